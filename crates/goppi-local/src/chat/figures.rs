//! Keeps the model to the figures that it was shown.
//!
//! A small model slips a digit when it adds thousands separators (45000 becomes 450,000), and makes up an id when it
//! has none. It is poor at sums too, so little is lost by accepting a long number only if the prompt has it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::vocabulary::Turn;

/// Counts, days and rounded decimals are this short, and are free.
const FREE_DIGITS: usize = 2;

/// The long numbers of a prompt, without separators.
pub(crate) struct Figures(BTreeSet<String>);

impl Figures {
    pub(crate) fn of(prompt: &[Turn]) -> Self {
        Self(prompt.iter().flat_map(|turn| long_numbers(&turn.text)).collect())
    }

    /// A regular expression for any text that has no other long number. Separators are optional.
    pub(super) fn pattern(&self) -> String {
        let mut figure = format!("[0-9]{{1,{FREE_DIGITS}}}");
        for number in &self.0 {
            figure += &format!("|{number}|{}", with_separators(number));
        }
        // A bare comma does not part two numbers, or 45,000 could go on as 45,000,00.
        format!("[^0-9]*(({figure})([^0-9,]|,[^0-9])[^0-9]*)*(({figure}),?)?")
    }

    /// Whether a string in `value` has some other long number. A JSON number may be knowledge, such as a latitude.
    pub(crate) fn invented_in(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => long_numbers(text).any(|number| !self.0.contains(&number)),
            Value::Array(items) => items.iter().any(|item| self.invented_in(item)),
            Value::Object(fields) => fields.values().any(|field| self.invented_in(field)),
            _ => false,
        }
    }
}

fn long_numbers(text: &str) -> impl Iterator<Item = String> {
    let runs = text.split(|c: char| !c.is_ascii_digit() && c != ',').map(|run| run.trim_matches(','));
    let numbers = runs.flat_map(|run| {
        // Commas are thousands separators if they fit, and else those of a list.
        let digits = run.replace(',', "");
        if with_separators(&digits) == run { vec![digits] } else { run.split(',').map(str::to_owned).collect() }
    });
    numbers.filter(|number| number.len() > FREE_DIGITS)
}

fn with_separators(digits: &str) -> String {
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}
