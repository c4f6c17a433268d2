//! `plan.json`: `{"Tokyo": "pending"}`. goppi changes only its status words, so it keeps its order and layout.

use std::{
    collections::HashMap,
    fmt,
    ops::Range,
    path::{Path, PathBuf},
};

use encoding_rs::Encoding;
use goppi_core::RunId;
use serde::{Deserializer, de};
use serde_json::{Map, Value, value::RawValue};

use super::{Row, normal_name};
use crate::{
    Error,
    files::{self, Durability},
    store::{Log, Mark},
};

const FORM: &str = r#"a .json file holds an array of items, or one object of statuses as in {"Tokyo": "pending"}; name a file of JSON lines .jsonl"#;

/// A `plan.json` to keep up to date.
#[derive(Clone)]
pub(crate) struct PlanFile {
    pub path: PathBuf,
    /// The one that the job file names.
    pub(super) encoding: Option<&'static Encoding>,
}

/// A parsed plan: each name, with where its status stands in the text.
pub(super) struct PlanJson<'a> {
    path: &'a Path,
    text: &'a str,
    entries: Vec<(String, Range<usize>)>,
}

/// The fields of an object, repeated ones too, with their values unparsed.
pub(super) struct Entries;

impl<'de> de::Visitor<'de> for Entries {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of names and statuses")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

impl<'a> PlanJson<'a> {
    pub fn parse(path: &'a Path, text: &'a str) -> Result<Self, Error> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let entries = parser.deserialize_map(Entries).and_then(|entries| parser.end().map(|()| entries));
        let entries = entries.map_err(|error| Error::input(path, Some(error.line()), error.to_string(), FORM))?;
        let span = |raw: &RawValue| {
            let start = raw.get().as_ptr().addr() - text.as_ptr().addr();
            start..start + raw.get().len()
        };
        Ok(Self { path, text, entries: entries.into_iter().map(|(name, raw)| (name, span(raw))).collect() })
    }

    pub fn rows(self) -> Result<Vec<Row>, Error> {
        let (mut line, mut counted, mut marks) = (1, 0, HashMap::new());
        let row = |(name, span): (String, Range<usize>)| {
            line += files::line_at(&self.text[counted..], span.start - counted) - 1;
            counted = span.start;
            let status = &self.text[span];
            if status.starts_with(['[', '{']) {
                return Err(Error::input(self.path, Some(line), format!("{name:?} holds data, not a status"), FORM));
            }
            let word = status.trim_matches('"').trim();
            let Some(mark) = Mark::ALL.into_iter().find(|mark| word.eq_ignore_ascii_case(mark.as_str())) else {
                let message = format!("{name:?} has the status {status}");
                return Err(Error::input(
                    self.path,
                    Some(line),
                    message,
                    r#"use "pending", "completed" or "failed"; rows of data belong in an array"#,
                ));
            };
            let name = normal_name(&name);
            if marks.insert(name.clone(), mark).is_some_and(|earlier| earlier != mark) {
                let message = format!("{name:?} is listed twice, with different statuses");
                return Err(Error::input(self.path, Some(line), message, "remove one of the two"));
            }
            Ok(Row { line, input: name.into(), mark: Some(mark) })
        };
        self.entries.into_iter().map(row).collect()
    }
}

impl PlanFile {
    /// Writes the run's plan as the store has it.
    pub fn restore(&self, log: &Log<'_>, run: RunId) -> Result<(), Error> {
        let marks = log.marks(run, false)?;
        let plan: Map<_, _> = marks.iter().map(|(name, mark)| (name.clone(), mark.as_str().into())).collect();
        files::replace(&self.path, format!("{:#}\n", Value::Object(plan)).as_bytes(), Durability::Synced)?;
        Ok(log.set_mirrored(run, &marks)?)
    }

    /// Sets these statuses in the file as it is now, so that edits made meanwhile stay. It is synced, since an old
    /// version coming back after a power cut would read as a wish to run its items again.
    pub fn update(&self, marks: &[(String, Mark)]) -> Result<(), Error> {
        let marks: HashMap<_, _> = marks.iter().map(|(name, mark)| (name.as_str(), mark)).collect();
        // A link is written through, not replaced.
        let path = &self.path.canonicalize().map_err(Error::file("read", &self.path))?;
        let (text, spelling) = files::read_whole(path, self.encoding, true)?;
        let mut updated = String::with_capacity(text.len());
        let mut copied = 0;
        for (name, span) in PlanJson::parse(&self.path, &text)?.entries {
            if let Some(mark) = marks.get(normal_name(&name).as_str()) {
                updated.extend([&text[copied..span.start], "\"", mark.as_str(), "\""]);
                copied = span.end;
            }
        }
        files::replace(path, &spelling.encode(&(updated + &text[copied..])), Durability::Synced)
    }
}
