//! Finding the row that names a table's columns, below whatever title a portal or a person put above it.

use super::{Reading, tidy};

/// How many rows that are not empty are looked at to find the header.
pub(super) const SAMPLE_ROWS: usize = 100;

/// One row of a table.
#[derive(Debug)]
pub(super) struct Cells {
    pub line: usize,
    pub cells: Vec<String>,
    /// Whether its file writes out empty cells too, so that their number means something.
    pub is_counted: bool,
    /// The columns that hold a number too long for a workbook to have kept its digits.
    pub rounded: Vec<usize>,
}

impl Cells {
    pub fn new(line: usize, cells: Vec<String>, is_counted: bool) -> Self {
        Self { line, cells: cells.into_iter().map(tidy).collect(), is_counted, rounded: Vec::new() }
    }

    pub fn values(&self) -> impl Iterator<Item = &String> {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }

    pub fn filled(&self) -> usize {
        self.values().count()
    }

    /// How many of the job's columns it names.
    fn matches(&self, reading: &Reading<'_>) -> usize {
        self.values().filter(|cell| reading.wanted.names(cell)).count()
    }
}

/// Which of a table's first rows is its header.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub index: usize,
    /// Whether the job says so, by its row or by the columns that it reads.
    pub is_certain: bool,
}

/// `None` if there are no rows, or none with the number that the job gives.
pub(super) fn find(reading: &Reading<'_>, rows: &[Cells]) -> Option<Found> {
    if let Some(line) = reading.file.header_row {
        return rows
            .iter()
            .position(|row| line == 0 || row.line == line)
            .map(|index| Found { index, is_certain: true });
    }
    let most = rows.iter().map(|row| row.matches(reading)).max()?;
    if most > 0 {
        // Details above a table, such as `Account, 123`, can have one of its column names too, and so can its data.
        let candidates = || rows.iter().enumerate().filter(|(_, row)| row.matches(reading) == most);
        let is_words = |row: &Cells| !row.values().any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()));
        let (index, _) = candidates().min_by_key(|(_, row)| (row.filled() == 1, !is_words(row)))?;
        return Some(Found { index, is_certain: true });
    }
    // A title has one cell, and so has each row of a list in which a few rows happen to hold a comma.
    let is_wide = |row: &Cells| row.filled() > 1;
    let is_table = rows.iter().filter(|row| is_wide(row)).count() > 1;
    let index = rows.iter().position(is_wide).filter(|_| is_table).unwrap_or(0);
    Some(Found { index, is_certain: false })
}

/// How well rows do as the job's table. Greater is better.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fit {
    /// How many of the job's columns the header names.
    pub matches: usize,
    pub has_columns: bool,
    /// How many rows, from the header on, are as wide as it.
    even_rows: usize,
}

pub(super) fn fit(reading: &Reading<'_>, rows: &[Cells]) -> Fit {
    let Some(Found { index, .. }) = find(reading, rows) else { return Fit::default() };
    let header = &rows[index];
    Fit {
        matches: header.matches(reading),
        has_columns: header.cells.len() > 1 && (header.is_counted || header.filled() > 1),
        even_rows: rows[index..].iter().filter(|row| row.cells.len() == header.cells.len()).count(),
    }
}
