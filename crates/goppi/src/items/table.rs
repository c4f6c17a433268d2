//! Rows of cells to items, alike for CSV and workbooks. What could be read two ways is refused.

use std::collections::HashMap;

use goppi_core::expr::read_number;
use serde_json::{Map, Value};

use super::{
    Reading, Row, Visit,
    columns::{self, fold},
    formula,
    header::{self, Cells, Found},
    setting::Footer,
};
use crate::Error;

/// As many as a worksheet can have.
pub(crate) const MOST_COLUMNS: usize = 16_384;

/// How many rows of one cell each can be notes below a table.
const LONGEST_FOOTER: usize = 20;

const TOTALS: [&str; 15] = [
    "total",
    "totals",
    "subtotal",
    "grandtotal",
    "sum",
    "summe",
    "합계",
    "총계",
    "소계",
    "누계",
    "계",
    "총합",
    "총합계",
    "合計",
    "合计",
];

struct Table<'r> {
    reading: &'r Reading<'r>,
    /// The header's cells, to know it when it comes again.
    labels: Vec<String>,
    /// Each column's key; empty if it has no name.
    keys: Vec<String>,
    /// The columns before this one are called by their number if they have no name.
    numbered_before: usize,
    /// Whether goppi wrote it, and so has guarded its cells against being taken for formulas.
    is_export: bool,
    /// Rows of one cell, which are notes if no fuller row follows.
    held: Vec<Cells>,
    has_full_row: bool,
    short: Lines,
    footers: Lines,
}

/// How many rows of some kind there are, and the first of them.
#[derive(Default)]
struct Lines(Option<(usize, usize)>);

impl Lines {
    fn add(&mut self, line: usize) {
        self.0.get_or_insert((0, line)).0 += 1;
    }

    fn notice(&self, what: &str) -> Option<String> {
        self.0.map(|(count, first)| format!("{what}: {count}, the first on row {first}"))
    }
}

pub(super) fn read(
    reading: &Reading<'_>,
    rows: impl Iterator<Item = Result<Cells, Error>>,
    visit: Visit<'_>,
) -> Result<(), Error> {
    let mut rows = rows.filter(|row| !row.as_ref().is_ok_and(|row| row.filled() == 0));
    let mut above = 0;
    let is_above = |row: &Result<Cells, Error>| {
        let is_above = row.as_ref().is_ok_and(|row| reading.file.header_row.is_some_and(|line| row.line < line));
        above += usize::from(is_above);
        is_above
    };
    let sample: Vec<_> = rows.by_ref().skip_while(is_above).take(header::SAMPLE_ROWS).collect::<Result<_, _>>()?;
    let Some(found) = header::find(reading, &sample) else {
        let line = reading.file.header_row.filter(|line| *line > 0 && above + sample.len() > 0);
        let message = if line.is_some() { "`header_row` names this row, which is empty" } else { "it is empty" };
        return Err(Error::input(reading.path, line, message, "a table has a row that names its columns"));
    };
    let mut table = Table::new(reading, &sample[found.index..], found)?;
    if found.index > 0 {
        reading.note(format!("the header is on row {}; the rows above it are left out", sample[found.index].line));
    }
    let skipped = found.index + usize::from(reading.file.header_row != Some(0));
    sample.into_iter().skip(skipped).map(Ok).chain(rows).try_for_each(|row| table.add(row?, visit))?;
    table.finish(visit)
}

impl<'r> Table<'r> {
    /// `rows` begin with the header.
    fn new(reading: &'r Reading<'r>, rows: &[Cells], found: Found) -> Result<Self, Error> {
        let header = &rows[0];
        let labels = match reading.file.header_row {
            Some(0) => (0..rows.iter().map(|row| row.cells.len()).max().unwrap_or(0)).map(numbered).collect(),
            _ => header.cells.clone(),
        };
        let is_export = formula::is_export(&labels) && header.is_counted;
        let shown = |label: &String| if is_export { formula::unguarded(label.clone()) } else { label.clone() };
        let keys: Vec<_> = labels.iter().map(|label| reading.wanted.key_for(&shown(label))).collect();
        reading.set_labels(keys.iter().cloned().zip(labels.iter().map(shown)));
        let mut named = (0..keys.len()).filter(|column| !keys[*column].is_empty());
        let numbered_before = if found.is_certain { named.next_back() } else { named.next() }.unwrap_or(0);
        let table = Self {
            reading,
            labels,
            keys,
            numbered_before,
            is_export,
            held: Vec::new(),
            has_full_row: false,
            short: Lines::default(),
            footers: Lines::default(),
        };
        table.check_header(rows, found).map(|()| table)
    }

    fn check_header(&self, rows: &[Cells], found: Found) -> Result<(), Error> {
        let (header, reading) = (&rows[0], self.reading);
        let refuse = |message: String, hint: String| Err(Error::input(reading.path, Some(header.line), message, hint));
        let named = self.keys.iter().filter(|key| !key.is_empty());
        if self.keys.len() > MOST_COLUMNS {
            return refuse(format!("it has more than {MOST_COLUMNS} columns"), "put each item on its own row".into());
        }
        if let Some(message) = reading.wanted.lacking_in(&self.keys) {
            return refuse(message, columns::found(named));
        }
        let mut seen = HashMap::new();
        for (column, key) in self.keys.iter().enumerate().filter(|(_, key)| !key.is_empty()) {
            if let Some(first) = seen.insert(key, column) {
                let message =
                    format!("columns {} and {} are both named {:?}", first + 1, column + 1, self.labels[first]);
                return refuse(message, "rename or remove one of them".into());
            }
        }
        let is_data = |cell: &&String| is_number(cell) && !matches!(cell.parse(), Ok(1900..2100));
        if let Some(number) = header.values().find(is_data).filter(|_| !found.is_certain) {
            return refuse(format!("this row would be the header, but {number:?} looks like data"), self.header_hint());
        }
        match rows {
            [_, units, data, ..] if is_units(units, data) && reading.file.header_row.is_none() => Err(Error::input(
                reading.path,
                Some(units.line),
                "this row looks like units or a second header, not an item",
                format!(
                    "remove it, or keep it as an item with {}",
                    reading.file.with(&format!("header_row = {}", header.line))
                ),
            )),
            _ => Ok(()),
        }
    }

    fn header_hint(&self) -> String {
        format!("give the header's row, or 0 for none, as in {}", self.reading.file.with("header_row = 1"))
    }

    fn add(&mut self, row: Cells, visit: Visit<'_>) -> Result<(), Error> {
        // Files that were joined, or printed in pages, repeat their header.
        if row.cells == self.labels && self.labels.len() > 1 {
            return Ok(());
        }
        let is_lone = row.filled() == 1;
        if is_lone && self.has_full_row && self.held.len() < LONGEST_FOOTER {
            self.held.push(row);
            return Ok(());
        }
        self.has_full_row = row.filled() > 2 || (self.has_full_row && !is_lone);
        for row in std::mem::take(&mut self.held).into_iter().chain([row]) {
            if !is_totals(&row) || self.keeps(&row, "a line of totals")? {
                visit(self.item(row)?)?;
            }
        }
        Ok(())
    }

    fn finish(mut self, visit: Visit<'_>) -> Result<(), Error> {
        for row in std::mem::take(&mut self.held) {
            if self.keeps(&row, "a note below the table")? {
                visit(self.item(row)?)?;
            }
        }
        let short = self.short.notice("rows with fewer cells than the header, whose last cells are taken as empty");
        let footers = self.footers.notice("totals and notes left out");
        short.into_iter().chain(footers).for_each(|notice| self.reading.note(notice));
        Ok(())
    }

    /// Whether a row that looks like `what` is an item.
    fn keeps(&mut self, row: &Cells, what: &str) -> Result<bool, Error> {
        match self.reading.file.footer {
            Some(Footer::Keep) => Ok(true),
            Some(Footer::Skip) => {
                self.footers.add(row.line);
                Ok(false)
            }
            None => {
                let start: String = row.values().take(1).flat_map(|cell| cell.chars()).take(40).collect();
                let setting = self.reading.file.with("footer = \"skip\"");
                let hint = format!("leave such rows out with {setting}, or run them with `footer = \"keep\"`");
                Err(Error::input(
                    self.reading.path,
                    Some(row.line),
                    format!("this row ({start:?}) looks like {what}"),
                    hint,
                ))
            }
        }
    }

    fn item(&mut self, mut row: Cells) -> Result<Row, Error> {
        let (reading, line) = (self.reading, row.line);
        let is_read = |key: &String| reading.wanted.is_empty() || reading.wanted.names(key);
        if let Some(key) = row.rounded.iter().filter_map(|column| self.keys.get(*column)).find(|key| is_read(key)) {
            let message = format!("`{key}` is a number of more than 15 digits, of which Excel keeps only 15");
            return Err(Error::input(
                reading.path,
                Some(line),
                message,
                "format the column as text, then enter it again",
            ));
        }
        if row.cells.len() < self.keys.len() {
            if row.is_counted && self.keys[row.cells.len()..].iter().any(|key| !key.is_empty()) {
                self.short.add(line);
            }
            row.cells.resize(self.keys.len(), String::new());
        }
        let mut fields = Map::with_capacity(self.keys.len());
        for (column, cell) in row.cells.into_iter().enumerate() {
            let key = match self.keys.get(column).filter(|key| !key.is_empty()) {
                Some(key) => key.clone(),
                None if cell.is_empty() => continue,
                None if column < self.numbered_before && !self.keys.contains(&numbered(column)) => numbered(column),
                None => {
                    let message =
                        format!("this row has a value in column {}, which the header does not name", column + 1);
                    let hint =
                        format!("name the column, quote a cell that holds the delimiter, or {}", self.header_hint());
                    return Err(Error::input(reading.path, Some(line), message, hint));
                }
            };
            fields.insert(key, Value::String(if self.is_export { formula::unguarded(cell) } else { cell }));
        }
        Ok(Row { line, input: fields.into(), mark: None })
    }
}

fn numbered(column: usize) -> String {
    format!("column_{}", column + 1)
}

fn is_number(cell: &str) -> bool {
    read_number(cell).is_ok()
}

/// A word such as `Total`, and besides it only figures.
fn is_totals(row: &Cells) -> bool {
    let mut values = row.values();
    let is_figure = |cell: &String| {
        cell == "-"
            || (cell.contains(|c: char| c.is_ascii_digit()) && cell.chars().filter(|c| c.is_alphabetic()).count() <= 3)
    };
    let is_label = |cell: &String| {
        cell.len() <= 24
            && !cell.contains(|c: char| c.is_ascii_digit())
            && TOTALS.contains(&&*fold(cell).replace(|c: char| !c.is_alphabetic(), ""))
    };
    row.filled() > 1 && values.next().is_some_and(is_label) && values.all(is_figure)
}

/// It has only words, and only where the row below has numbers.
fn is_units(row: &Cells, below: &Cells) -> bool {
    let is_unit = |(column, cell): (usize, &String)| {
        cell.is_empty()
            || (!cell.contains(|c: char| c.is_ascii_digit()) && below.cells.get(column).is_some_and(|it| is_number(it)))
    };
    row.filled() < below.filled() && row.cells.iter().enumerate().all(is_unit)
}
