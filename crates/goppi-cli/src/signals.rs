//! Requests to stop.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

/// Ctrl-C, and the system's own request to end.
pub struct Signals {
    #[cfg(unix)]
    kinds: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    kinds: (tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak),
}

impl Signals {
    #[cfg(unix)]
    pub fn listen() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { kinds: (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?) })
    }

    #[cfg(windows)]
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self { kinds: (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?) })
    }

    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.kinds.0.recv() => Signal::Interrupt,
            _ = self.kinds.1.recv() => Signal::Terminate,
        }
    }
}
