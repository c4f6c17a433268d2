//! Column names: which spellings mean the same column, and which columns a job reads.

use std::{borrow::Cow, collections::BTreeMap};

use goppi_core::expr::Template;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::Identity;
use crate::{Job, job::file::ApproveFile};

/// An expression with one of these may be written to do without a column.
const GUARDS: [&str; 5] = ["default", "defined", "|d(", " if ", " or "];

const LISTED: usize = 40;

/// One spelling for ` Order ID `, `order-id` and `ORDER_ID`.
pub(crate) fn fold(name: &str) -> Cow<'_, str> {
    if name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '가'..='힣')) {
        return name.into();
    }
    let lower = name.nfkc().filter(|c| !matches!(c, '\u{feff}' | '\u{200b}')).collect::<String>().to_lowercase();
    let words: Vec<_> = lower.split(|c: char| c.is_whitespace() || c == '-').filter(|word| !word.is_empty()).collect();
    if words.is_empty() { lower.trim().to_owned().into() } else { words.join("_").into() }
}

/// The columns that a job names.
#[derive(Debug, Default)]
pub(super) struct Wanted {
    /// How its templates spell each, by folded name.
    spellings: BTreeMap<String, String>,
    needs: Vec<Need>,
    /// The folded name of the column that `id` names.
    id_column: Option<String>,
    /// Whether its `prompt` or `id` only makes sense for rows.
    pub takes_rows: bool,
}

#[derive(Debug)]
struct Need {
    column: String,
    /// The job file's key that reads it.
    key: String,
    /// Whether a person is asked when it is missing, so that the job can do without.
    asks: bool,
}

impl Wanted {
    pub fn of(job: &Job) -> Self {
        let mut wanted = Self::default();
        wanted.add("prompt", job.prompt.source(), false);
        match &job.identity {
            Identity::Template(template) => wanted.add("id", template.source(), false),
            Identity::Column(column) => wanted.id_column = Some(column.clone()),
            Identity::Content => {}
        }
        wanted.takes_rows = !wanted.spellings.is_empty() || wanted.id_column.is_some();
        job.file.report.iter().for_each(|report| wanted.add("report", report, false));
        let tools = job.role.all().into_iter().filter_map(|role| role.file.tools.as_ref());
        for (tool, rule) in tools.flat_map(|tools| &tools.write) {
            let key = |part: &str| format!("tools.write.{tool}.{part}");
            let calls =
                rule.check.iter().map(|it| ("check", &it.args)).chain(rule.undo.iter().map(|it| ("undo", &it.args)));
            for (part, args) in calls.chain([("bind", &rule.bind)]) {
                args.values().for_each(|value| wanted.add_within(&key(part), value));
            }
            rule.key.iter().for_each(|source| wanted.add(&key("key"), source, false));
            let when = if let ApproveFile::When { when } = &rule.approve { Some(when) } else { None };
            let checks = rule.check.iter().flat_map(|it| [&it.done].into_iter().chain(&it.not_done));
            let conditions = (when.into_iter().map(|it| ("approve", it, true)))
                .chain(rule.max_total.iter().map(|cap| ("max_total", &cap.of, true)))
                .chain(checks.map(|it| ("check", it, false)))
                .chain(rule.ok.iter().map(|it| ("ok", it, false)));
            conditions.for_each(|(part, source, asks)| wanted.add(&key(part), &format!("{{{{ {source} }}}}"), asks));
        }
        wanted
    }

    fn add_within(&mut self, key: &str, value: &Value) {
        match value {
            Value::String(source) => self.add(key, source, false),
            Value::Array(values) => values.iter().for_each(|value| self.add_within(key, value)),
            Value::Object(fields) => fields.values().for_each(|value| self.add_within(key, value)),
            _ => {}
        }
    }

    fn add(&mut self, key: &str, source: &str, asks: bool) {
        let reads = Template::parse(source).map(|template| template.reads()).unwrap_or_default();
        let dotted = reads.iter().filter_map(|name| name.strip_prefix("item.")?.split('.').next());
        // For `item["Order ID"]`, the parser only tells that `item` is read.
        let subscripted = source.split("item[").skip(1).filter(|_| reads.contains("item")).filter_map(|rest| {
            let quote = rest.trim_start().chars().next().filter(|c| "\"'".contains(*c))?;
            rest.split(quote).nth(1)
        });
        let is_guarded =
            source.contains("{%") || expressions(source).any(|it| GUARDS.iter().any(|guard| it.contains(guard)));
        for column in dotted.chain(subscripted) {
            self.spellings.entry(fold(column).into_owned()).or_insert_with(|| column.to_owned());
            if !is_guarded {
                self.needs.push(Need { column: column.to_owned(), key: key.to_owned(), asks });
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty() && self.id_column.is_none()
    }

    /// Whether the job names the column with this header.
    pub fn names(&self, header: &str) -> bool {
        let folded = fold(header);
        self.spellings.contains_key(&*folded) || self.id_column.as_deref() == Some(&folded)
    }

    /// The key that a header's cells have in an item: the job's spelling, or else the folded one.
    pub fn key_for(&self, header: &str) -> String {
        let folded = fold(header);
        self.spellings.get(&*folded).cloned().unwrap_or_else(|| folded.into_owned())
    }

    /// Gives the fields that the job reads the job's spelling. The others keep their own.
    pub fn respell(&self, item: &mut Value) {
        let Some(fields) = item.as_object_mut() else { return };
        for (folded, spelling) in &self.spellings {
            if !fields.contains_key(spelling)
                && let Some((index, key)) = fields.keys().cloned().enumerate().find(|(_, key)| fold(key) == *folded)
                && let Some(value) = fields.shift_remove(&key)
            {
                fields.shift_insert(index, spelling.clone(), value);
            }
        }
    }

    /// What is wrong, if a template needs a column that an item does not `have`.
    pub fn lacking(&self, have: impl Fn(&String) -> bool) -> Option<String> {
        let need = self.needs.iter().find(|need| !need.asks && !have(&need.column))?;
        Some(missing(&need.key, &need.column))
    }

    /// What is wrong, if the job cannot be run on a table with these keys.
    pub fn lacking_in(&self, keys: &[String]) -> Option<String> {
        let id = self.id_column.as_ref().filter(|id| !keys.iter().any(|key| fold(key) == **id));
        id.map(|column| missing("id", column)).or_else(|| self.lacking(|column| keys.contains(column)))
    }

    /// A warning for each rule that will ask a person because `item` lacks a column.
    pub fn warnings(&self, item: &Value) -> impl Iterator<Item = String> {
        self.needs.iter().filter(|need| need.asks && item.get(&need.column).is_none()).map(|need| {
            format!("`{}` reads the column `{}`, which is missing, so a person will be asked", need.key, need.column)
        })
    }
}

/// What stands between each `{{` and `}}`.
fn expressions(source: &str) -> impl Iterator<Item = &str> {
    source.split("{{").skip(1).filter_map(|rest| rest.split("}}").next())
}

/// Whether a template only inserts columns and ids, so that it can fail only for a column that is [`Wanted::lacking`].
pub(super) fn only_inserts(source: &str) -> bool {
    let is_column = |name: &str| name.chars().all(|c| c.is_alphabetic() || c == '_');
    let is_plain =
        |it: &str| matches!(it, "item" | "id" | "run.name") || it.strip_prefix("item.").is_some_and(is_column);
    !source.contains("{%") && expressions(source).map(str::trim).all(is_plain)
}

fn missing(key: &str, column: &str) -> String {
    format!("`{key}` needs the column `{column}`, which is missing")
}

/// A hint that lists the columns that there are.
pub(super) fn found<'k>(keys: impl Iterator<Item = &'k String>) -> String {
    let keys: Vec<String> = keys.take(LISTED + 1).map(|key| key.chars().take(60).collect()).collect();
    match keys.len() {
        0 => "this item has no columns: write `{{ item }}` for its text".into(),
        1..=LISTED => format!("the columns found are: {}", keys.join(", ")),
        _ => format!("the columns found are: {}, …", keys[..LISTED].join(", ")),
    }
}
