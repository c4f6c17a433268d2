//! Showing a chat as it goes: the agent's words on stdout, and what it does on stderr.

use std::{
    io::{self, IsTerminal, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use console::style;
use goppi::{Line, Progress, Story, Watcher};
use serde_json::Value;

use crate::{
    narrate,
    progress::Display,
    text::{brief, indented, note, plain, print},
};

const WIDTH: usize = 160;

/// How many messages and answers of a resumed chat are shown again.
const RECALLED: usize = 6;

pub struct Transcript {
    display: Arc<Display>,
    is_verbose: bool,
    /// Whether words are shown as they arrive. A pipe gets whole answers, and none that was then given up.
    is_live: bool,
    reply: Mutex<Reply>,
}

/// What has been shown of the reply that is arriving.
#[derive(Default)]
struct Reply {
    has_begun: bool,
    is_mid_line: bool,
    /// Whether the last piece ended with what may be half of `\r\n`.
    holds_return: bool,
}

impl Reply {
    /// `piece` as it may be shown. Each character is made harmless by itself, so an escape sequence stays text however
    /// it is split.
    fn next(&mut self, piece: &str) -> String {
        let mut text = if self.holds_return { format!("\r{piece}") } else { piece.to_owned() };
        self.holds_return = text.ends_with('\r');
        text.truncate(text.len() - usize::from(self.holds_return));
        self.has_begun = true;
        if !text.is_empty() {
            self.is_mid_line = !text.ends_with('\n');
        }
        plain(&text)
    }
}

impl Transcript {
    pub fn new(display: &Arc<Display>, is_verbose: bool) -> Arc<Self> {
        let is_live = io::stdout().is_terminal();
        Arc::new(Self { display: Arc::clone(display), is_verbose, is_live, reply: Mutex::default() })
    }

    pub fn watcher(self: &Arc<Self>) -> Watcher {
        let (transcript, otherwise) = (Arc::clone(self), self.display.watcher());
        Arc::new(move |progress: Progress<'_>| match progress {
            Progress::Text { text, .. } => transcript.words(text),
            Progress::Step(line) => transcript.step(line),
            Progress::Tool { tool, progress, .. } => {
                transcript.aside(&format!("… {}", narrate::progress(tool, progress)))
            }
            Progress::Tally(..) => {}
            other => {
                transcript.end_line();
                otherwise(other);
            }
        })
    }

    fn reply(&self) -> MutexGuard<'_, Reply> {
        self.reply.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn words(&self, piece: &str) {
        if self.is_live {
            let mut stdout = io::stdout().lock();
            let _ = stdout.write_all(self.reply().next(piece).as_bytes()).and_then(|()| stdout.flush());
        }
    }

    fn end_line(&self) {
        if std::mem::take(&mut self.reply().is_mid_line) {
            let _ = print("");
        }
    }

    fn aside(&self, line: &str) {
        self.end_line();
        self.display.say(&style(format!("  {line}")).for_stderr().dim().to_string());
    }

    fn step(&self, line: &Line) {
        if line.event == "model_reply" && line.agent.is_none() {
            // Not every model streams.
            if !self.reply().has_begun {
                self.words(line.text.as_deref().unwrap_or_default());
            }
            self.end_reply();
        } else if line.event == "attempt_ended" && line.agent.is_none() {
            self.end_reply();
        }
        let lines = if self.is_verbose { vec![narrate::step(line, WIDTH)] } else { doings(line) };
        lines.iter().for_each(|line| self.aside(line));
    }

    pub fn end_reply(&self) {
        self.end_line();
        *self.reply() = Reply::default();
    }

    /// Prints an answer, unless it was shown as it came.
    pub fn answer(&self, answer: &str) -> io::Result<()> {
        if self.is_live { Ok(()) } else { print(plain(answer.trim_end())) }
    }
}

/// What a person wants to know of an event while they wait for an answer.
fn doings(line: &Line) -> Vec<String> {
    let cut = |value: &Value| brief(&narrate::compact(value), WIDTH);
    let (tool, detail) = (line.tool_name.as_deref().unwrap_or_default(), line.detail.as_deref().unwrap_or_default());
    let (tool, detail) = (brief(tool, 80), brief(detail, WIDTH));
    let lines = match (line.event, line.outcome) {
        ("model_reply", _) => {
            line.calls.iter().map(|call| format!("→ {} {}", cut(&call["tool_name"]), cut(&call["args"]))).collect()
        }
        (_, Some(outcome)) => {
            let mark = if outcome.succeeded() { '←' } else { '✗' };
            vec![format!("{mark} {tool}: {}", line.result.as_ref().map(cut).unwrap_or_default())]
        }
        ("tool_lost" | "write_in_doubt", _) => vec![format!("✗ {tool}: {detail}")],
        ("attempt_ended", _) => vec![format!("trying again: {detail}")],
        ("corrected", _) => vec!["that answer fell short, and the model is asked again".into()],
        ("shortened", _) => vec![format!("the conversation was shortened: {detail}")],
        _ => Vec::new(),
    };
    let agent = line.agent.as_ref().map(|agent| format!("  {agent}: ")).unwrap_or_default();
    lines.into_iter().map(|line| format!("{agent}{line}")).collect()
}

/// Shows how a chat that is resumed left off.
pub fn recall(story: &Story) {
    let own = story.steps.iter().filter(|line| line.agent.is_none() && matches!(line.event, "told" | "model_reply"));
    let said: Vec<_> = own.filter_map(|line| Some((line.event == "told", line.text.as_deref()?))).collect();
    for (is_message, text) in &said[said.len().saturating_sub(RECALLED)..] {
        note(style(indented(text, if *is_message { "> " } else { "  " })).for_stderr().dim());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_shows_the_same_wherever_it_is_split() {
        let text = "가\u{1b}]0;title\u{7}\r\n\u{1b}[2J\rb\u{9b}";
        for (at, _) in text.char_indices() {
            let mut reply = Reply::default();
            assert_eq!(reply.next(&text[..at]) + &reply.next(&text[at..]), plain(text));
        }
    }
}
