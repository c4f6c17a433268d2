//! The cells of CSV and TSV text, read as a stream.

use std::io::{Cursor, Read};

use csv::{ReaderBuilder, StringRecord};

use super::{
    Reading, Visit,
    header::{self, Cells},
    table,
    tape::Tape,
};
use crate::{Error, files};

/// In the order in which they win a tie between single columns.
const DELIMITERS: [u8; 4] = *b",\t;|";
const SAMPLE_BYTES: u64 = 256 << 10;

pub(super) fn read(reading: &Reading<'_>, mut text: impl Read, visit: Visit<'_>) -> Result<(), Error> {
    let mut start = Vec::new();
    text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut start).map_err(|error| files::read_error(reading.path, error))?;
    // Excel's own way to name the delimiter. Its line is left empty, so that the others keep their numbers.
    let named = match start.first_chunk() {
        Some([b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', _, b'\n']) => start.drain(..5).next_back(),
        _ => None,
    };
    let delimiter = reading.file.delimiter.or(named).map_or_else(|| choose_delimiter(reading, &start), Ok)?;
    let tape = Tape::new(reading.path);
    table::read(reading, rows(reading, &tape, Cursor::new(start).chain(text), delimiter), visit)
}

/// The delimiter under which the header has the job's columns, and most rows are as wide as the header. A sniffing
/// library cannot be told those columns, and guesses where two delimiters fit instead of refusing.
fn choose_delimiter(reading: &Reading<'_>, start: &[u8]) -> Result<u8, Error> {
    let fits = DELIMITERS.map(|delimiter| {
        let tape = Tape::new(reading.path);
        let rows = rows(reading, &tape, start, delimiter).map_while(Result::ok);
        header::fit(reading, &rows.filter(|row| row.filled() > 0).take(header::SAMPLE_ROWS).collect::<Vec<_>>())
    });
    let best = fits.iter().max().copied().unwrap_or_default();
    let mut winners = DELIMITERS.into_iter().zip(fits).filter(|(_, fit)| *fit == best).map(|(delimiter, _)| delimiter);
    match (winners.next(), winners.next()) {
        (Some(one), Some(other)) if best.has_columns => {
            let message =
                format!("its cells could be separated by {:?} or by {:?}", char::from(one), char::from(other));
            let hint = format!("say which, as in {}", reading.file.with("delimiter = \";\""));
            Err(Error::input(reading.path, None, message, hint))
        }
        (first, _) => Ok(first.unwrap_or(b',')),
    }
}

fn rows(
    reading: &Reading<'_>,
    tape: &Tape<'_>,
    text: impl Read,
    delimiter: u8,
) -> impl Iterator<Item = Result<Cells, Error>> {
    let mut reader =
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(tape.record(text));
    let (mut record, mut consumed) = (StringRecord::new(), 0);
    let mut next = move || {
        let has_record = reader.read_record(&mut record).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => files::read_error(reading.path, error),
            _ => Error::input(reading.path, Some(tape.line()), "this row cannot be read", "save the file as CSV again"),
        })?;
        let length = (reader.position().byte() - std::mem::replace(&mut consumed, reader.position().byte())) as usize;
        let is_sound = !record.as_slice().contains('\n') || tape.check(length, |raw| is_well_quoted(&record, raw));
        let line = tape.cut(length, b"\n");
        if !is_sound {
            let hint = "close it, and double any quote that is part of the text";
            return Err(Error::input(reading.path, Some(line), "a quote that opens in this row is not closed", hint));
        }
        Ok(has_record.then(|| Cells::new(line, cells(&record, delimiter), true)))
    };
    std::iter::from_fn(move || next().transpose())
}

/// The parser takes any text, and lets a stray quote swallow the rows below it.
fn is_well_quoted(record: &StringRecord, raw: &[u8]) -> bool {
    let raw = String::from_utf8_lossy(raw);
    let is_in_quotes = |cell: &str| raw.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
    record.iter().filter(|cell| cell.contains('\n')).all(is_in_quotes)
}

fn cells(record: &StringRecord, delimiter: u8) -> Vec<String> {
    let (mut cells, mut index) = (Vec::with_capacity(record.len()), 0);
    while let Some(cell) = record.get(index) {
        let is_padded_quote = cell.starts_with(' ') && cell.trim_start().starts_with('"');
        let mended = is_padded_quote.then(|| rejoin(record, index, delimiter)).flatten();
        let (cell, next) = mended.unwrap_or_else(|| (cell.to_owned(), index + 1));
        cells.push(cell);
        index = next;
    }
    cells
}

/// The parser sees no quotes that follow a space, as in `a, "b, c"`. Gives the cell, and the index of the next.
fn rejoin(record: &StringRecord, first: usize, delimiter: u8) -> Option<(String, usize)> {
    let (mut joined, mut next) = (record.get(first)?.to_owned(), first + 1);
    let has_odd_quotes = |text: &str| text.matches('"').count() % 2 == 1;
    let mut is_open = has_odd_quotes(&joined);
    while is_open {
        let piece = record.get(next)?;
        joined.extend([char::from(delimiter)].into_iter().chain(piece.chars()));
        (is_open, next) = (!has_odd_quotes(piece), next + 1);
    }
    Some((joined.trim().strip_prefix('"')?.strip_suffix('"')?.replace("\"\"", "\""), next))
}
