//! Reading a user's records from CSV or JSON, with errors that name the row.

use std::{collections::HashMap, path::Path};

use serde_json::{Map, Number, Value};

use crate::{Error, folder::read_file, text};

/// The most bytes in a table: some hundreds of thousands of rows.
const MAX_TABLE_BYTES: u64 = 64 << 20;

/// One record, by column name.
pub(crate) struct Row(Map<String, Value>);

impl Row {
    /// The column's text, or `None` if it is missing or blank.
    pub fn optional(&self, column: &str) -> Result<Option<String>, String> {
        match self.0.get(column) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(value)) => Ok(Some(text::tidy(value)).filter(|value| !value.is_empty())),
            Some(Value::Number(value)) => Ok(Some(value.to_string())),
            Some(_) => Err(format!("{column} must be text or a number")),
        }
    }

    pub fn text(&self, column: &str) -> Result<String, String> {
        self.optional(column)?.ok_or_else(|| match self.0.contains_key(column) {
            true => format!("{column} is empty"),
            false => format!("{column} is missing; the columns found are {:?}", Vec::from_iter(self.0.keys())),
        })
    }

    /// A sum of money: `89000`, `89,000` or `12.50`. Other uses of a comma are refused, since `12,50` is not 1250.
    pub fn money(&self, column: &str) -> Result<Number, String> {
        let value = self.text(column)?;
        let (whole, fraction) = value.split_once('.').unwrap_or((&value, ""));
        let grouped = whole.split(',').skip(1).all(|group| group.len() == 3) && !fraction.contains(',');
        let number = value.replace(',', "").parse::<Number>().ok();
        number
            .filter(|number| grouped && number.as_f64().is_some_and(|sum| (0.0..1e15).contains(&sum)))
            .ok_or_else(|| format!("{column} is {value:?}; write a sum of zero or more, such as 89000 or 12.50"))
    }

    /// The `currency` column, which is won unless it says otherwise.
    pub fn currency(&self) -> Result<String, String> {
        Ok(self.optional("currency")?.unwrap_or_else(|| "KRW".into()))
    }
}

/// Reads the table at `path`. See [`parse`].
pub(crate) fn load<T>(path: &Path, key: &str, convert: fn(&Row) -> Result<T, String>) -> Result<Vec<T>, Error> {
    let bytes = read_file(path, MAX_TABLE_BYTES)
        .map_err(|error| Error::file(path, format_args!("cannot read this file: {error}")))?;
    parse(path, &bytes, key, convert)
}

/// Converts every row of a table, whose format goes by the ending of `path` and whose `key` column is unique.
pub(crate) fn parse<T>(
    path: &Path,
    bytes: &[u8],
    key: &str,
    convert: fn(&Row) -> Result<T, String>,
) -> Result<Vec<T>, Error> {
    let refuse = |problem: String| Error::file(path, problem);
    let source = str::from_utf8(bytes).map(|source| source.trim_start_matches('\u{feff}'));
    let source = source.map_err(|_| refuse("this is not UTF-8; save it as UTF-8".into()));
    let (unit, rows) = match path.extension().map(|ending| ending.to_ascii_lowercase()) {
        Some(ending) if ending == "csv" => ("line", csv_rows(source?).map_err(|error| refuse(error.to_string()))?),
        Some(ending) if ending == "json" => ("entry", json_rows(source?).map_err(refuse)?),
        _ => return Err(refuse("the name must end in .csv or .json".into())),
    };
    if rows.is_empty() {
        return Err(refuse("it has no rows; add at least one".into()));
    }
    let mut seen = HashMap::new();
    let mut convert_once = |position: u64, row: &Row| {
        let id = row.text(key)?;
        match seen.insert(id.clone(), position) {
            Some(first) => Err(format!("{key} {id:?} is already used by {unit} {first}")),
            None => convert(row),
        }
    };
    rows.iter()
        .map(|(position, row)| convert_once(*position, row).map_err(|why| refuse(format!("{unit} {position}: {why}"))))
        .collect()
}

fn csv_rows(source: &str) -> csv::Result<Vec<(u64, Row)>> {
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(source.as_bytes());
    let columns = reader.headers()?.clone();
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record?;
        // Spreadsheets export trailing rows of empty cells.
        if record.iter().any(|cell| !cell.is_empty()) {
            let cells = columns.iter().zip(&record).map(|(column, cell)| (column.into(), cell.into()));
            rows.push((record.position().map_or(0, csv::Position::line), Row(cells.collect())));
        }
    }
    Ok(rows)
}

fn json_rows(source: &str) -> Result<Vec<(u64, Row)>, String> {
    let rows: Vec<Map<String, Value>> =
        serde_json::from_str(source).map_err(|error| format!("this must be a JSON array of objects: {error}"))?;
    Ok((1..).zip(rows.into_iter().map(Row)).collect())
}
