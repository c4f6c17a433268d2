//! The line editor of a chat. It is the only reader of the terminal, and reads only while it shows a prompt.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use goppi::CancellationToken;
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};
use tokio::task::JoinHandle;

use crate::text::note;

const HISTORY_LINES: usize = 1_000;

/// Nobody reads a question and answers it in less.
const TOO_SOON: Duration = Duration::from_millis(150);

pub struct Editor {
    inner: Arc<Mutex<DefaultEditor>>,
    history: PathBuf,
    /// The prompt on show. It cannot be taken back, so it stays here if its reader gives up.
    shown: tokio::sync::Mutex<Option<JoinHandle<Result<String, ReadlineError>>>>,
}

impl Editor {
    pub fn open(history: PathBuf) -> Result<Self, ReadlineError> {
        // Prompts go to the terminal itself, so that stdout can be redirected.
        let config = Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_LINES)?.build();
        let mut inner = DefaultEditor::with_config(config)?;
        // There is none before the first chat, and a chat is worth having without it.
        let _ = inner.load_history(&history);
        Ok(Self { inner: Arc::new(Mutex::new(inner)), history, shown: tokio::sync::Mutex::default() })
    }

    /// The person's next message, or `None` at Ctrl-D. Ctrl-C gives up the line.
    pub async fn message(&self) -> Result<Option<String>, ReadlineError> {
        loop {
            let history = self.history.clone();
            let read = self.read(move |editor| {
                let line = editor.readline("> ")?;
                if editor.add_history_entry(&line)? {
                    let _ = editor.append_history(&history);
                }
                Ok(line)
            });
            match read.await {
                Ok(line) => return Ok(Some(line)),
                Err(ReadlineError::Eof) => return Ok(None),
                Err(ReadlineError::Interrupted) => note("Ctrl-D leaves the chat."),
                Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                    note("That was not UTF-8; set the terminal to it, and type the message again.");
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The answer to a question, if one is given. What was typed before it was shown is no answer. Ctrl-C cancels
    /// `stop`.
    pub async fn answer(&self, question: &str, stop: &CancellationToken) -> Option<String> {
        let (prompt, stop) = (format!("{question} "), stop.clone());
        let read = self.read(move |editor| {
            loop {
                let (is_clean, shown) = (discard_typed_ahead(), Instant::now());
                match editor.readline(prompt.as_str()) {
                    Ok(_) if !is_clean && shown.elapsed() < TOO_SOON => {}
                    Err(ReadlineError::Interrupted) => {
                        stop.cancel();
                        return Err(ReadlineError::Interrupted);
                    }
                    read => return read,
                }
            }
        });
        read.await.ok()
    }

    /// Waits until no prompt is on show, and the terminal is as it was found.
    pub async fn settle(&self) {
        let mut shown = self.shown.lock().await;
        if let Some(abandoned) = &mut *shown {
            if !abandoned.is_finished() {
                note("Press Enter to go on.");
            }
            let _ = abandoned.await;
            *shown = None;
        }
    }

    async fn read(
        &self,
        read: impl FnOnce(&mut DefaultEditor) -> Result<String, ReadlineError> + Send + 'static,
    ) -> Result<String, ReadlineError> {
        self.settle().await;
        let (mut shown, inner) = (self.shown.lock().await, Arc::clone(&self.inner));
        let reading = move || read(&mut inner.lock().unwrap_or_else(PoisonError::into_inner));
        let line = shown.insert(tokio::task::spawn_blocking(reading)).await;
        *shown = None;
        line.map_err(std::io::Error::other)?
    }
}

/// Gives whether it could.
#[cfg(unix)]
fn discard_typed_ahead() -> bool {
    nix::sys::termios::tcflush(std::io::stdin(), nix::sys::termios::FlushArg::TCIFLUSH).is_ok()
}

/// Windows has no safe call for it, so there a line that comes too soon is passed over.
#[cfg(not(unix))]
fn discard_typed_ahead() -> bool {
    false
}
