//! Asking the person at the terminal about a write, while the other items go on.

use std::{
    io::{self, IsTerminal, Write},
    sync::Arc,
    thread,
};

use futures_util::future::BoxFuture;
use goppi::{Approval, Approver, Decision, WriteState};
use tokio::sync::{Mutex, mpsc};

use crate::{args::login_name, commands::decide::parse_result, narrate, progress::Display, text::note};

pub struct Terminal {
    display: Arc<Display>,
    /// Started at the first question: a run in the background must not touch the terminal before it has to.
    lines: Mutex<Option<mpsc::UnboundedReceiver<String>>>,
}

impl Terminal {
    /// An approver, if there is a person to ask.
    pub fn approver(display: &Arc<Display>) -> Option<Arc<dyn Approver>> {
        let is_attended = io::stdin().is_terminal() && io::stderr().is_terminal();
        is_attended.then(|| Arc::new(Self { display: Arc::clone(display), lines: Mutex::default() }) as _)
    }

    /// The person's next line, or `None` at the end of input.
    async fn read(&self, question: &str) -> Option<String> {
        let mut lines = self.lines.lock().await;
        let lines = match &mut *lines {
            Some(lines) => lines,
            None => {
                let lines = lines.insert(listen());
                // Long enough for whatever was typed ahead to arrive.
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                lines
            }
        };
        // What was typed before the question was shown is no answer to it.
        while lines.try_recv().is_ok() {}
        let _ = write!(io::stderr(), "{question} ");
        lines.recv().await.map(|line| line.trim().to_owned())
    }

    async fn converse(&self, approval: &Approval) -> Option<Decision> {
        let is_doubt = approval.state == WriteState::InDoubt;
        let question =
            if is_doubt { "Did it take effect? [y]es, [n]o, [l]ater:" } else { "[a]pprove, [d]eny, [l]ater:" };
        loop {
            match (self.read(question).await?.to_lowercase().as_str(), is_doubt) {
                ("a" | "approve" | "y" | "yes", false) => return Some(Decision::Approve),
                ("d" | "deny" | "n" | "no", false) => {
                    return Some(Decision::Deny(self.read("Reason, for the model:").await?));
                }
                ("y" | "yes", true) => {
                    let result = self.read("Its result, if you know it:").await?;
                    return Some(Decision::Done((!result.is_empty()).then(|| parse_result(&result))));
                }
                ("n" | "no", true) => return Some(Decision::NotDone),
                ("l" | "later", _) => return None,
                _ => {}
            }
        }
    }
}

fn listen() -> mpsc::UnboundedReceiver<String> {
    let (sender, receiver) = mpsc::unbounded_channel();
    thread::spawn(move || {
        // Erasing Hangul in some terminals leaves stray bytes behind, which must not end the conversation.
        let lines = io::BufRead::split(io::stdin().lock(), b'\n').map_while(Result::ok);
        lines.map(|line| String::from_utf8_lossy(&line).into_owned()).try_for_each(|line| sender.send(line))
    });
    receiver
}

impl Approver for Terminal {
    fn name(&self) -> String {
        login_name()
    }

    fn decide<'a>(&'a self, approval: &'a Approval) -> BoxFuture<'a, Option<Decision>> {
        Box::pin(async move {
            self.display.hold();
            note(format!("\n{}", narrate::approval(approval)));
            let decision = self.converse(approval).await;
            self.display.release();
            decision
        })
    }
}
