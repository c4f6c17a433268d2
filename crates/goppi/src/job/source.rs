//! Parsing `goppi.toml`: variables are expanded in its values, and every key remembers its line.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use toml::de::{DeTable, DeValue, Deserializer};

use super::file::JobFile;
use crate::{
    Error,
    error::suggest,
    files::line_at,
    vars::{self, Vars},
};

pub(super) const SEE_SCHEMA: &str = "`goppi schema` describes every key and its form";

/// What an unset variable without a default leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unset {
    Refuse,
    /// For commands that use neither a model nor a server, and so need none of their secrets.
    Keep,
}

/// Where each key of a job file stands.
#[derive(Debug)]
pub(crate) struct Source {
    path: PathBuf,
    lines: BTreeMap<Vec<String>, usize>,
}

/// A key of the job file, to blame errors on.
#[derive(Clone)]
pub(crate) struct Place<'a> {
    source: &'a Source,
    keys: Vec<String>,
}

impl Source {
    pub fn at(&self, key: &str) -> Place<'_> {
        self.top().at(key)
    }

    /// The file as a whole.
    pub fn top(&self) -> Place<'_> {
        Place { source: self, keys: Vec::new() }
    }
}

impl Place<'_> {
    pub fn at(&self, key: &str) -> Self {
        Self { source: self.source, keys: self.keys.iter().cloned().chain([key.to_owned()]).collect() }
    }

    /// The key of this table that `message` speaks of first, or else the table.
    pub fn nearest_in(&self, message: &str) -> Self {
        let keys = message.split(|c: char| !c.is_alphanumeric() && c != '_').map(|word| self.at(word));
        keys.into_iter().find(|place| self.source.lines.contains_key(&place.keys)).unwrap_or_else(|| self.clone())
    }

    /// An error about this key, on its line or that of the nearest table that exists.
    pub fn error(&self, message: impl std::fmt::Display, hint: impl Into<String>) -> Error {
        let line = (1..=self.keys.len()).rev().find_map(|length| self.source.lines.get(&self.keys[..length]));
        Error::input(&self.source.path, line.copied(), format!("{}: {message}", self.keys.join(".")), hint)
    }
}

pub(super) fn parse(path: &Path, text: &str, vars: &Vars, unset: Unset) -> Result<(JobFile, Source), Error> {
    let refuse = |error: toml::de::Error| {
        let (message, hint) = explain(error.message());
        Error::input(path, error.span().map(|span| line_at(text, span.start)), message, hint)
    };
    let mut table = DeTable::parse(text).map_err(refuse)?;
    let mut walk = Walk { path, text, vars, unset, keys: Vec::new(), lines: BTreeMap::new(), values: Vec::new() };
    walk.table(table.get_mut())?;
    let file = JobFile::deserialize(Deserializer::from(table)).map_err(|error| {
        let (at, (message, hint)) = (error.span().map(|span| span.start), explain(error.message()));
        let key =
            walk.values.iter().rfind(|(start, _)| Some(*start) == at).filter(|_| !message.starts_with("unknown key"));
        let message = key.map_or_else(|| message.clone(), |(_, key)| format!("{key}: {message}"));
        Error::input(path, at.map(|at| line_at(text, at)), message, hint)
    })?;
    Ok((file, Source { path: path.to_owned(), lines: walk.lines }))
}

/// For an unknown key or value, serde lists every name that it would have taken; the nearest is of more use.
pub(crate) fn explain_serde(message: &str) -> Option<(String, String)> {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.split_once(" `")?.0, quoted.next()?) {
        ("unknown field", name) => Some((format!("unknown key `{name}`"), suggest(name, quoted))),
        ("unknown variant", name) => Some((format!("unknown value `{name}`"), suggest(name, quoted))),
        _ => None,
    }
}

fn explain(message: &str) -> (String, String) {
    const TOP_LEVEL: [&str; 11] =
        ["model", "skill", "skills", "prompt", "items", "id", "report", "output", "require", "on_failure", "store"];
    let misplaced = TOP_LEVEL.iter().find(|name| message.starts_with(&format!("unknown field `{name}`")));
    match (explain_serde(message), misplaced) {
        (Some((message, _)), Some(name)) => (message, format!("`{name}` belongs above the first [table] of the file")),
        (Some(explained), None) => explained,
        // Serde quotes the value, which may have been expanded from a secret.
        _ if message.starts_with("invalid type: string") => {
            let expected = message.rsplit_once(", expected ").map_or("another type", |(_, expected)| expected);
            (
                format!("expected {}, not text", in_plain_words(expected)),
                "write lists as [\"a\"] and numbers without quotes".into(),
            )
        }
        _ if message.contains("escape") || message.contains("unicode value") => {
            (message.to_owned(), "write text with backslashes in single quotes, as in 'C:\\jobs'".into())
        }
        _ => (in_plain_words(message), SEE_SCHEMA.into()),
    }
}

fn in_plain_words(message: &str) -> String {
    message.replace("a nonzero u32", "a whole number above 0").replace("a sequence", "a list")
}

struct Walk<'a> {
    path: &'a Path,
    text: &'a str,
    vars: &'a Vars,
    unset: Unset,
    keys: Vec<String>,
    lines: BTreeMap<Vec<String>, usize>,
    /// Where each key's value starts.
    values: Vec<(usize, String)>,
}

impl Walk<'_> {
    fn table(&mut self, table: &mut DeTable<'_>) -> Result<(), Error> {
        for (key, value) in table.iter_mut() {
            self.keys.push(key.get_ref().to_string());
            // Items can be many, and each look-up of a line reads the text up to it.
            let is_item_data = self.keys.len() > 1 && self.keys[0] == "items";
            if !is_item_data {
                self.lines.insert(self.keys.clone(), line_at(self.text, key.span().start));
                self.values.push((value.span().start, self.keys.join(".")));
            }
            self.value(value)?;
            self.keys.pop();
        }
        Ok(())
    }

    fn value(&mut self, value: &mut toml::Spanned<DeValue<'_>>) -> Result<(), Error> {
        let start = value.span().start;
        match value.get_mut() {
            DeValue::Table(table) => self.table(table)?,
            DeValue::Array(values) => values.iter_mut().try_for_each(|value| self.value(value))?,
            DeValue::String(text) if text.contains("${") => match expand(text, self.vars) {
                Ok(expanded) => *text = expanded.into(),
                Err(_) if self.unset == Unset::Keep => {}
                Err(name) => {
                    let hint = format!("set it, put it in .env beside the job file, or give a default: ${{{name}:-…}}");
                    let line = Some(line_at(self.text, start));
                    return Err(Error::input(self.path, line, format!("the variable {name} is not set"), hint));
                }
            },
            // JSON has no dates, and serde would hand over TOML's private form of one.
            date @ DeValue::Datetime(_) => {
                *date = DeValue::String(date.as_datetime().map(ToString::to_string).unwrap_or_default().into());
            }
            _ => {}
        }
        Ok(())
    }
}

/// Expands `${NAME}` and `${NAME:-default}`, and turns `$${` into `${`. Anything else, such as the `${{ item.price }}`
/// of a template, stays. Fails with the name of a variable that is not set.
fn expand(text: &str, vars: &Vars) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        let reference = after.split_once('}').and_then(|(inner, tail)| {
            let (name, default) = vars::name_and_default(inner);
            vars::is_name(name).then_some((name, default, tail))
        });
        match (reference, before.strip_suffix('$')) {
            (Some((name, default, tail)), None) => {
                expanded.extend([before, vars.get(name).or(default).ok_or(name)?]);
                rest = tail;
            }
            (reference, escaped) => {
                expanded.extend([escaped.filter(|_| reference.is_some()).unwrap_or(before), "${"]);
                rest = after;
            }
        }
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_references_expand() {
        let vars = Vars::from_iter([("A", "${B}"), ("EMPTY", "")]);
        for (text, expected) in [
            ("x${A}y", "x${B}y"),
            ("${EMPTY:-d} ${NONE:-}.", "d ."),
            ("$A $${A} ${{ item.price }} ${ A } ${", "$A ${A} ${{ item.price }} ${ A } ${"),
        ] {
            assert_eq!(expand(text, &vars).as_deref(), Ok(expected));
        }
        assert_eq!(expand("${NONE}", &vars), Err("NONE".into()));
    }
}
