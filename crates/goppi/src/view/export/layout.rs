//! Which columns an export has, and what is in them.

use std::collections::HashSet;

use goppi_core::RunId;
use serde_json::{Map, Value, json};

use crate::{
    Error,
    items::{
        MOST_COLUMNS, fold_column,
        formula::{ID_COLUMN, REASON_COLUMN},
    },
    store::{Listed, Log, StoreError},
    view::{Results, results::Outcome, time},
};

/// The column of an item, and of an answer, that has no fields.
const ITEM: &str = "item";
const ANSWER: &str = "answer";

const BEFORE_ANSWER: [&str; 2] = [ID_COLUMN, "status"];
const AFTER_ANSWER: [&str; 8] =
    [REASON_COLUMN, "exit_detail", "writes", "input_tokens", "output_tokens", "cost_usd", "seconds", "finished_at"];

pub(super) struct Layout {
    /// The keys of the inputs, each with its heading.
    inputs: Map<String, Value>,
    /// The keys of the answers.
    answers: Map<String, Value>,
}

fn fields(value: Value, sole_name: &str) -> Map<String, Value> {
    match value {
        Value::Object(fields) => fields,
        other => Map::from_iter([(sole_name.to_owned(), other)]),
    }
}

fn input_of(item: &Listed) -> Result<Map<String, Value>, StoreError> {
    Ok(fields(serde_json::from_str(&item.input)?, ITEM))
}

impl Layout {
    /// Goes through the run once, since any item can have a field that the others lack.
    pub fn of(log: &Log<'_>, run: RunId, results: &mut Results<'_>) -> Result<Self, Error> {
        let inputs = log.findings(run)?.labels.into_iter().map(|(key, label)| (key, label.into())).collect();
        let (mut layout, may_have_fields) = (Self { inputs, answers: Map::new() }, log.has_had_output()?);
        let add = |columns: &mut Map<String, Value>, fields: Map<String, Value>| {
            for (key, _) in fields {
                if !columns.contains_key(&key) {
                    columns.insert(key.clone(), key.into());
                }
            }
        };
        log.each_planned(run, |item| {
            add(&mut layout.inputs, input_of(&item)?);
            if may_have_fields && let Some(answer) = results.of(item.id)?.answer {
                add(&mut layout.answers, fields(answer, ANSWER));
            }
            if layout.inputs.len() + layout.answers.len() + BEFORE_ANSWER.len() + AFTER_ANSWER.len() > MOST_COLUMNS {
                let message = format!("the items and answers have more than {MOST_COLUMNS} different fields");
                return Err(Error::request(message, "read single items with `goppi show ID --json`"));
            }
            Ok(())
        })?;
        if layout.answers.is_empty() {
            layout.answers.insert(ANSWER.into(), ANSWER.into());
        }
        Ok(layout)
    }

    /// The input's columns keep their names, then goppi's. A name that is taken gets `_2`, then `_3`.
    pub fn header(&self) -> Vec<String> {
        let mut taken = HashSet::new();
        let mut unique = |name: &str| {
            let name = if name.trim().is_empty() { "column" } else { name };
            let mut names = [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}_{number}")));
            names.find(|name| taken.insert(fold_column(name).into_owned())).unwrap_or_default()
        };
        let inputs: Vec<_> = self.inputs.values().filter_map(Value::as_str).map(&mut unique).collect();
        let (before, after) = (BEFORE_ANSWER.map(&mut unique), AFTER_ANSWER.map(&mut unique));
        inputs.into_iter().chain(before).chain(self.answers.keys().map(|key| unique(key))).chain(after).collect()
    }

    /// An item's cells, in the order of the header.
    pub fn row(&self, log: &Log<'_>, outcome: Outcome, item: Listed) -> Result<Vec<Value>, StoreError> {
        let pick = |columns: &Map<String, Value>, mut fields: Map<String, Value>| -> Vec<Value> {
            columns.keys().map(|key| fields.get_mut(key).map(Value::take).unwrap_or_default()).collect()
        };
        let Outcome { answer, ending, finished_at, usage, worked_ms } = outcome;
        let writes: Vec<_> = log.entries_of(item.id)?.iter().map(crate::view::approval::write).collect();
        let writes =
            writes.into_iter().map(|write| json!({"tool": write.tool, "args": write.args, "state": write.state}));
        let before: [Value; BEFORE_ANSWER.len()] = [item.name.as_str().into(), item.status.as_str().into()];
        let after: [Value; AFTER_ANSWER.len()] = [
            ending.as_ref().map(|ending| ending.reason.to_string()).into(),
            ending.map(|ending| ending.detail).filter(|detail| !detail.is_empty()).into(),
            (writes.len() > 0).then(|| writes.collect::<Value>()).into(),
            usage.input_tokens.into(),
            usage.output_tokens.into(),
            usage.cost_usd().map(|cost| (cost * 1e9).round() / 1e9).into(),
            (worked_ms as f64 / 1e3).into(),
            finished_at.map(time).into(),
        ];
        let mut row = pick(&self.inputs, input_of(&item)?);
        let answer = pick(&self.answers, answer.map(|answer| fields(answer, ANSWER)).unwrap_or_default());
        row.extend(before.into_iter().chain(answer).chain(after));
        Ok(row)
    }
}
