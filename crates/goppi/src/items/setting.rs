//! The job file's `items`. The comments here are also the descriptions in its JSON Schema.

use std::fmt;

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{self, Error as _, value},
};
use serde_json::Value;

use crate::files;

#[derive(Debug, JsonSchema)]
#[schemars(untagged)]
pub(crate) enum Items {
    File(#[schemars(with = "FileForms")] ItemsFile),
    Inline(Vec<Value>),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[allow(dead_code, reason = "it only describes the two ways to name a file")]
enum FileForms {
    Name(String),
    Table(ItemsFile),
}

/// A file of items, and what cannot be told from the file itself.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ItemsFile {
    /// A file, a glob, or `-` for standard input.
    pub file: String,
    /// Its format, in place of what its name suggests.
    pub format: Option<Format>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// The encoding of a file without a byte order mark, such as `cp949`.
    #[serde(default, deserialize_with = "encoding")]
    #[schemars(with = "Option<String>", !default)]
    pub encoding: Option<&'static Encoding>,
    /// The character between the cells of a CSV file.
    #[serde(default, deserialize_with = "delimiter")]
    #[schemars(with = "Option<char>")]
    pub delimiter: Option<u8>,
    /// The row that names the columns, counted from 1. With 0 there is none, and they are `column_1` and so on.
    pub header_row: Option<usize>,
    /// What becomes of rows that look like totals or closing notes. Without it, they are refused.
    pub footer: Option<Footer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ItemsFormat")]
pub(crate) enum Format {
    /// Rows of cells between commas, semicolons, tabs or bars.
    #[serde(alias = "tsv")]
    Csv,
    /// An Excel workbook.
    Xlsx,
    /// An array of items, or an object of statuses.
    Json,
    /// One JSON value a line.
    Jsonl,
    /// One item a line.
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Footer {
    /// They are left out.
    Skip,
    /// They are items.
    Keep,
}

impl Items {
    pub fn file(&self) -> Option<&ItemsFile> {
        match self {
            Self::File(file) => Some(file),
            Self::Inline(_) => None,
        }
    }
}

impl ItemsFile {
    pub fn is_stdin(&self) -> bool {
        self.file == "-"
    }

    /// The job file's line that adds `setting` to this file.
    pub fn with(&self, setting: &str) -> String {
        format!("`items = {{ file = {:?}, {setting} }}`", self.file)
    }
}

fn encoding<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'static Encoding>, D::Error> {
    let label = String::deserialize(deserializer)?;
    let unknown = || D::Error::custom(format!("{label:?} is not an encoding, as \"cp949\" and \"windows-1252\" are"));
    files::encoding_named(&label).map(Some).ok_or_else(unknown)
}

fn delimiter<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    match String::deserialize(deserializer)?.as_bytes() {
        [byte] if !b"\"\r\n".contains(byte) => Ok(Some(*byte)),
        _ => Err(D::Error::custom("a delimiter is one ASCII character, such as \";\" or \"\\t\"")),
    }
}

/// Serde's own untagged form would hide which key of a table is wrong.
impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Forms)
    }
}

struct Forms;

impl<'de> de::Visitor<'de> for Forms {
    type Value = Items;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a file name, { file = \"…\" } or a list of items")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Items, E> {
        Ok(Items::File(ItemsFile { file: name.to_owned(), ..ItemsFile::default() }))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Items, A::Error> {
        Vec::deserialize(value::SeqAccessDeserializer::new(items)).map(Items::Inline)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Items, A::Error> {
        ItemsFile::deserialize(value::MapAccessDeserializer::new(table)).map(Items::File)
    }
}
