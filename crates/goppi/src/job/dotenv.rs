//! `.env`, read as python-dotenv reads it, since such files are usually carried over from a Python script. The Rust
//! readers follow the shell instead, and would drop the `$word` of `pa$word` without a sign.

use std::{collections::BTreeMap, path::Path};

use super::shown;
use crate::{
    Error, files,
    vars::{self, Vars},
};

/// What is wrong and how to mend it. Neither quotes the line, which may hold a key.
type Fault = (&'static str, &'static str);

/// `vars`, and where they have no value, those of the `.env` in `dir`.
pub fn with_dotenv(dir: &Path, vars: &Vars) -> Result<Vars, Error> {
    let path = shown(dir.join(".env"));
    // Python users often keep a virtual environment under that name.
    let text = if path.is_file() { files::read_text(&path)? } else { String::new() };
    let from_file =
        parse(&text, vars).map_err(|(line, (message, hint))| Error::input(&path, Some(line), message, hint))?;
    let set =
        vars.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.to_owned(), value.to_owned()));
    Ok(from_file.into_iter().chain(set).collect())
}

/// Fails with the line at fault.
pub(super) fn parse(text: &str, vars: &Vars) -> Result<BTreeMap<String, String>, (usize, Fault)> {
    let (mut found, mut rest) = (BTreeMap::<String, String>::new(), text.trim_start());
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let look_up = |name: &str| vars.get(name).map(str::to_owned).or_else(|| found.get(name).cloned());
        let binding = binding(&mut rest, look_up).map_err(|fault| (files::line_at(text, start), fault))?;
        found.extend(binding);
        rest = rest.trim_start();
    }
    Ok(found)
}

/// Takes one `NAME=value`, or a line that sets nothing, off the front of `rest`.
fn binding(rest: &mut &str, look_up: impl Fn(&str) -> Option<String>) -> Result<Option<(String, String)>, Fault> {
    let line = rest.lines().next().unwrap_or_default();
    let (name, value) = line.split_once('=').map_or((line, None), |(name, value)| (name, Some(value)));
    let name = name.strip_prefix("export").filter(|name| name.starts_with(char::is_whitespace)).unwrap_or(name).trim();
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
    let Some(value) = value.filter(|_| is_name) else {
        *rest = &rest[line.len()..];
        let sets_nothing =
            line.starts_with('#') || (is_name && name.chars().all(|c| c.is_ascii_uppercase() || c == '_'));
        return if sets_nothing { Ok(None) } else { Err(("this line sets no variable", "write NAME=value")) };
    };
    let from_value = &rest[line.len() - value.trim_start().len()..];
    let quote = value.trim_start().chars().next().filter(|c| "\"'“‘".contains(*c));
    let value = match quote {
        Some('“' | '‘') => return Err(("its value is in curly quotes", "use straight quotes, or none")),
        Some(quote) => {
            let (value, after) = unquote(&from_value[1..], quote)?;
            let end = after.lines().next().unwrap_or_default();
            if !end.trim().is_empty() && !end.trim_start().starts_with('#') {
                return Err(("there is text after its closing quote", "put the whole value in one pair of quotes"));
            }
            *rest = &after[end.len()..];
            value
        }
        None => {
            let comment = value.match_indices('#').find(|(at, _)| value[..*at].ends_with(char::is_whitespace));
            *rest = &rest[line.len()..];
            value[..comment.map_or(value.len(), |(at, _)| at)].trim().to_owned()
        }
    };
    Ok(Some((name.to_owned(), expand(&value, quote == Some('\''), look_up)?)))
}

/// The value up to the closing `quote`, and what follows that.
fn unquote(text: &str, quote: char) -> Result<(String, &str), Fault> {
    let is_windows_path = text.get(1..3) == Some(":\\") || text.starts_with(".\\") || text.starts_with("..\\");
    let (mut value, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        if c == quote {
            return Ok((value, chars.as_str()));
        }
        let Some(escaped) = (c == '\\').then(|| chars.next()).flatten() else {
            value.push(c);
            continue;
        };
        match "abtnvfr".find(escaped).filter(|_| quote == '"') {
            Some(_) if is_windows_path => {
                return Err(("a backslash in its path would be read as an escape", "leave out the double quotes"));
            }
            // They stand for the control characters from 7 on, in this order.
            Some(index) => value.push(char::from(7 + index as u8)),
            None if [quote, '\\', '\''].contains(&escaped) => value.push(escaped),
            None => value.extend([c, escaped]),
        }
    }
    Err(("its quote is never closed", "close it; a backslash before the quote must be doubled"))
}

/// Fills in `${NAME}` and `${NAME:-default}`. A `$` without braces is only a `$`.
fn expand(value: &str, is_single_quoted: bool, look_up: impl Fn(&str) -> Option<String>) -> Result<String, Fault> {
    let (mut expanded, mut rest) = (String::new(), value);
    while let Some((before, (inner, after))) =
        rest.split_once("${").and_then(|(before, after)| Some((before, after.split_once('}')?)))
    {
        let (name, default) = vars::name_and_default(inner);
        let found = look_up(name).or(default.map(str::to_owned));
        if found.is_none() && (is_single_quoted || !(name.is_empty() || vars::is_name(name))) {
            let hint = "for a `${` that is part of the value, write `${:-$}{`";
            return Err(("its `${…}` names no variable that is set, and may be meant as text", hint));
        }
        expanded.extend([before, &found.unwrap_or_default()]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Result<String, usize> {
        let found = parse(text, &Vars::from_iter([("HOME", "/h")])).map_err(|(line, _)| line)?;
        Ok(found["K"].clone())
    }

    #[test]
    fn values_are_those_that_python_dotenv_gives() {
        for (text, expected) in [
            ("export K = two words  # note", "two words"),
            ("K=pa$$w0rd$HOME#1", "pa$$w0rd$HOME#1"),
            (r"K=C:\new\table", r"C:\new\table"),
            (r"K='C:\new\\it\'s'", r"C:\new\it's"),
            (r#"K="a\n\t\"b\" \d # c" # note"#, "a\n\t\"b\" \\d # c"),
            ("# it's a note\nBARE\nK=\"one\ntwo\"\nL=3", "one\ntwo"),
            ("K=it's {\"a\": 1}", "it's {\"a\": 1}"),
            ("A=1\nK=${A}${HOME}${NONE}${NONE:-d}", "1/hd"),
            ("K=a${:-$}{b}", "a${b}"),
            ("K= # nothing\nL='x'", ""),
            ("K=\nL='x'", ""),
            ("K=1\nK=#2", "#2"),
        ] {
            assert_eq!(value(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_would_be_dropped_or_garbled_is_refused() {
        for line in ["K: v", "sk-abc123", "set K=v", "K=\"open", "K='a'b", r#"K="C:\new""#, "K=“v”", "K='a${b}'", "=v"]
        {
            assert_eq!(value(&format!("A=1\n\n{line}\n")), Err(3), "{line}");
        }
    }
}
