//! Exit codes, and how an error is shown.

use std::{io, process::ExitCode};

use console::style;
use goppi::Outcome;

use crate::text::{note, plain, print};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Operator = 2,
    Waiting = 3,
    Interrupted = 130,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Completed => Self::Done,
            Outcome::Failed => Self::Failed,
            Outcome::Waiting => Self::Waiting,
            Outcome::Interrupted => Self::Interrupted,
        }
    }
}

/// An error of the command itself, with the next step.
pub fn refuse(message: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    goppi::Error::Request { message: message.into(), hint: hint.into() }.into()
}

/// Prints the cause, then the next step.
pub fn report(error: &anyhow::Error) -> Exit {
    let ours = error.downcast_ref::<goppi::Error>();
    let cause = match ours {
        Some(goppi::Error::File { cause, .. }) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    // Whoever read our output has had enough, as `head` does.
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return Exit::Done;
    }
    note(format!("{} {}", style("error:").for_stderr().red().bold(), plain(&error.to_string())));
    if let Some(hint) = ours.map(goppi::Error::hint).filter(|hint| !hint.is_empty()) {
        note(format!("{} {}", style("hint:").for_stderr().cyan().bold(), plain(hint)));
    }
    if let Some(goppi::Error::NoTools { block }) = ours {
        let _ = print(format!("\n{}", plain(block.trim_end())));
    }
    Exit::Operator
}
