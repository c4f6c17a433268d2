//! Printing. Data goes to stdout and everything else to stderr; neither panics when its reader has gone.

use std::{
    fmt::Display,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use goppi::Spending;
use serde::Serialize;

/// Prints a line of data. If its reader has had enough, the command still finishes and keeps its exit code.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{line}")
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(json(&serde_json::to_string_pretty(value)?))
}

/// Prints a line about the work.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Whether a terminal would obey `c`, or reorder what follows it, instead of showing it.
fn is_command(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Foreign text as text: what a terminal would obey is spelled out.
pub fn plain(text: &str) -> String {
    let spell = |c: char| if is_command(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    if text.contains(is_command) { text.replace("\r\n", "\n").chars().map(spell).collect() } else { text.to_owned() }
}

/// Encoded JSON that is safe to show. JSON reads the spelling of [`plain`] as the same characters.
pub fn json(encoded: &str) -> String {
    plain(encoded)
}

/// Foreign text on one line, of any length.
pub fn one_line(text: &str) -> String {
    plain(text).replace('\n', "\\n")
}

/// Foreign text on one line of at most `limit` characters.
pub fn brief(text: &str, limit: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    let start: String = words.take(limit + 2).collect();
    match start.trim_end().char_indices().nth(limit) {
        Some((end, _)) => plain(&start[..end]) + "…",
        None => plain(start.trim_end()),
    }
}

/// Foreign text of several lines, each indented, so that none passes for one of ours.
pub fn indented(text: &str, indent: &str) -> String {
    plain(text).lines().map(|line| format!("{indent}{line}")).collect::<Vec<_>>().join("\n")
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn dollars(amount: f64) -> String {
    let decimals = if amount == 0.0 || amount >= 0.1 {
        2
    } else if amount >= 0.001 {
        4
    } else {
        6
    };
    format!("${amount:.decimals$}")
}

pub fn cost(spending: &Spending) -> String {
    match spending.cost_usd() {
        Some(cost) => dollars(cost),
        None if spending.unpriced_calls == spending.model_calls => "cost unknown".into(),
        None => {
            format!("{} and {} of unknown cost", dollars(spending.priced_usd), counted(spending.unpriced_calls, "call"))
        }
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0}ms", seconds * 1e3),
        ..60.0 => format!("{seconds:.1}s"),
        _ => humantime::format_duration(Duration::from_secs(seconds as u64)).to_string(),
    }
}

/// `word` as one argument of a shell.
pub fn quoted(word: &str) -> String {
    let is_bare = |c: char| c.is_alphanumeric() || "_-./:=@+".contains(c) || (cfg!(windows) && c == '\\');
    if !word.is_empty() && word.chars().all(is_bare) {
        return word.to_owned();
    }
    format!("'{}'", one_line(word).replace('\'', if cfg!(windows) { "''" } else { r"'\''" }))
}

/// A goppi command on the job in `dir`, ready to paste.
pub fn command(dir: &Path, rest: &str) -> String {
    if dir == Path::new(".") {
        format!("goppi {rest}")
    } else {
        format!("goppi -C {} {rest}", quoted(&dir.to_string_lossy()))
    }
}

/// An id as the last argument of a command.
pub fn id_argument(id: &str) -> String {
    format!("{}{}", if id.starts_with('-') { "-- " } else { "" }, quoted(id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_obeys_nothing_in_foreign_text() {
        assert_eq!(plain("a\u{1b}[2J\rb\u{9b}\u{202e}\r\n서울"), "a\\u001b[2J\\u000db\\u009b\\u202e\n서울");
        assert_eq!(brief("one\n  two three", 7), "one two…");
    }

    #[test]
    fn shown_json_keeps_its_value() {
        let value = serde_json::json!({"a": "\u{9b}\u{202e}\u{1b}\r\n"});
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json(&value.to_string())).unwrap(), value);
    }
}
