//! The plan: reading its rows, naming them, and loading them into a run.

mod columns;
mod delimited;
mod folder;
pub(crate) mod formula;
mod header;
mod identity;
mod intake;
mod json;
mod load;
mod plan_json;
mod reading;
mod report_path;
mod setting;
mod stdin;
mod table;
mod tape;
mod workbook;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use self::{columns::Wanted, reading::Reading};
pub(crate) use self::{
    columns::fold as fold_column,
    identity::{Identity, cell_text, is_same_content},
    load::{Loaded, load, plan_file},
    plan_json::PlanFile,
    report_path::{ReportPath, ReportTemplate},
    setting::{Items, ItemsFile},
    stdin::Piped,
    table::MOST_COLUMNS,
};
use crate::{Error, store::Mark};

/// In bytes. It is several times what any model can take in.
const LARGEST_ROW: usize = 16 << 20;
const LARGEST_FILE: u64 = 4 << 30;

/// One row as its file has it.
pub(crate) struct Row {
    /// Its line, counted from 1.
    pub line: usize,
    pub input: Value,
    /// Its status, if the file is a `plan.json`.
    pub mark: Option<Mark>,
}

/// Takes each row as it is read.
type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<(), Error>;

/// What the last reading of a run's plan found besides its items. The store keeps it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    /// The hash of the file, and of what the job says about reading it.
    fingerprint: Option<String>,
    is_plan_json: bool,
    notices: Vec<String>,
    /// The keys of a table's columns, each with its header as the file spells it.
    pub labels: Vec<(String, String)>,
}

/// An id as the store keeps it.
pub fn normal_name(id: &str) -> String {
    // The store parts a sub-agent's name from its item's with this character.
    tidy(id.replace('\u{1f}', " "))
}

/// macOS and some exports spell Hangul in pieces, which must give the same item.
fn composed(text: String) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii() || ('가'..='힣').contains(&c));
    if is_plain || is_nfc_quick(text.chars()) == IsNormalized::Yes { text } else { text.nfc().collect() }
}

/// A cell or a line, without the spaces around it.
fn tidy(text: String) -> String {
    composed(if text.trim().len() == text.len() { text } else { text.trim().to_owned() })
}
