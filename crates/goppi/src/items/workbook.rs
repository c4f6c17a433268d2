//! The cells of one sheet of an xlsx workbook, read as a stream.

use std::{fmt::Display, fs::File, io::BufReader, path::Path};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};

use super::{
    LARGEST_FILE, LARGEST_ROW, Reading, Visit,
    columns::fold,
    header::{self, Cells},
    table::{self, MOST_COLUMNS},
    tape, tidy,
};
use crate::{Error, error::suggest, files};

type Workbook = Xlsx<BufReader<File>>;

/// Every part but the sheets is held in memory, the table of the workbook's texts among them.
const LARGEST_HELD_PART: u64 = 512 << 20;

/// Excel keeps 15 digits of a number, and writes zeros for the rest.
const FIRST_ROUNDED: f64 = 1e15;

pub(super) fn read(reading: &Reading<'_>, file: File, visit: Visit<'_>) -> Result<(), Error> {
    check_unpacked_size(reading.path, &file)?;
    let mut workbook = Workbook::new(BufReader::new(file)).map_err(|error| unreadable(reading.path, error))?;
    let sheet = choose_sheet(reading, &mut workbook)?;
    table::read(reading, rows(reading.path, &mut workbook, &sheet)?, visit)
}

fn unreadable(path: &Path, error: impl Display) -> Error {
    Error::input(path, None, format!("this workbook cannot be read: {error}"), "save it again as .xlsx or as CSV")
}

fn check_unpacked_size(path: &Path, file: &File) -> Result<(), Error> {
    let mut archive = zip::ZipArchive::new(file).map_err(|error| unreadable(path, error))?;
    (0..archive.len()).try_for_each(|index| {
        let part = archive.by_index_raw(index).map_err(|error| unreadable(path, error))?;
        let is_sheet = part.name_raw().starts_with(b"xl/worksheets/");
        files::check_size(path, part.size(), if is_sheet { LARGEST_FILE } else { LARGEST_HELD_PART })
    })
}

/// The sheet that the job names, or else the only one that can be meant.
fn choose_sheet(reading: &Reading<'_>, workbook: &mut Workbook) -> Result<String, Error> {
    let sheets = workbook.sheets_metadata().to_vec();
    if let Some(wanted) = &reading.file.sheet {
        let names = || sheets.iter().map(|sheet| sheet.name.as_str());
        let found = names().find(|name| name == wanted).or_else(|| names().find(|name| fold(name) == fold(wanted)));
        let missing =
            || Error::input(reading.path, None, format!("it has no sheet {wanted:?}"), suggest(wanted, names()));
        return found.map(str::to_owned).ok_or_else(missing);
    }
    let mut filled = Vec::new();
    for sheet in sheets.iter().filter(|it| it.typ == SheetType::WorkSheet && it.visible == SheetVisible::Visible) {
        let start =
            rows(reading.path, workbook, &sheet.name)?.take(header::SAMPLE_ROWS).collect::<Result<Vec<_>, _>>()?;
        let fit = header::fit(reading, &start);
        filled.extend(
            (!start.is_empty()).then_some((sheet.name.as_str(), (fit.matches > 0, fit.matches > 0 || fit.has_columns))),
        );
    }
    let best = filled.iter().map(|(_, rank)| *rank).max();
    let candidates: Vec<_> = filled.iter().filter(|(_, rank)| Some(*rank) == best).map(|(name, _)| *name).collect();
    match candidates[..] {
        [] => Err(Error::input(reading.path, None, "it is empty", "a table has a row that names its columns")),
        [only] => {
            if filled.len() > 1 {
                reading.note(format!("the items are on the sheet {only:?}; the other sheets are left out"));
            }
            Ok(only.to_owned())
        }
        [first, ..] => Err(Error::input(
            reading.path,
            None,
            format!("several sheets could hold the items: {}", candidates.join(", ")),
            format!("choose one, as in {}", reading.file.with(&format!("sheet = {first:?}"))),
        )),
    }
}

/// The rows that are not empty.
fn rows(
    path: &Path,
    workbook: &mut Workbook,
    sheet: &str,
) -> Result<impl Iterator<Item = Result<Cells, Error>>, Error> {
    let mut reader = workbook.worksheet_cells_reader(sheet).map_err(|error| unreadable(path, error))?;
    let (mut open, mut size, mut has_ended) = (None::<Cells>, 0, false);
    let mut next = move || {
        while !has_ended {
            let Some((cell, style)) = reader.next_cell_with_style_id().map_err(|error| unreadable(path, error))? else {
                has_ended = true;
                break;
            };
            let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
            let text = tidy(text_of(cell.get_value(), format.map_or("", |format| &format.format_code)));
            let (line, column) = (cell.get_position().0 as usize + 1, cell.get_position().1 as usize);
            if text.is_empty() {
                continue;
            }
            let whole = open.take_if(|row| row.line != line);
            size = text.len() + if whole.is_some() { 0 } else { size };
            if size > LARGEST_ROW || column >= MOST_COLUMNS {
                return Err(tape::too_large(path, line));
            }
            let row = open.get_or_insert_with(|| Cells::new(line, Vec::new(), false));
            row.cells.resize(row.cells.len().max(column + 1), String::new());
            row.cells[column] = text;
            if matches!(cell.get_value(), DataRef::Float(number) if number.abs() >= FIRST_ROUNDED) {
                row.rounded.push(column);
            }
            if whole.is_some() {
                return Ok(whole);
            }
        }
        Ok(open.take())
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

fn text_of(value: &DataRef<'_>, format: &str) -> String {
    match value {
        DataRef::Empty => String::new(),
        DataRef::SharedString(text) => text.replace("\r\n", "\n"),
        DataRef::String(text) | DataRef::DurationIso(text) => text.replace("\r\n", "\n"),
        DataRef::DateTimeIso(text) => text.strip_suffix("T00:00:00").unwrap_or(text).to_owned(),
        DataRef::Int(number) => number_text(*number as f64, format),
        DataRef::Float(number) => number_text(*number, format),
        DataRef::Bool(value) => if *value { "TRUE" } else { "FALSE" }.to_owned(),
        DataRef::DateTime(time) => time_text(time),
        DataRef::Error(error) => error.to_string(),
    }
}

/// All digits that Excel keeps, with the zeros that a format such as `0000` or `#,##0.00` adds. Never rounded to fit it.
fn number_text(number: f64, format: &str) -> String {
    let kept: f64 = format!("{number:.14e}").parse().unwrap_or(number);
    let (digits, sign) = (kept.abs().to_string(), if kept < 0.0 { "-" } else { "" });
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let pattern = format.split([';', '_']).next().filter(|it| it.len() < 40 && it.chars().all(|c| "#,0.".contains(c)));
    let pattern = pattern.unwrap_or_default();
    let (before, after) = pattern.split_once('.').unwrap_or((pattern, ""));
    let (width, decimals) = (before.matches('0').count(), after.matches('0').count());
    let point = if fraction.is_empty() && decimals == 0 { "" } else { "." };
    format!("{sign}{whole:0>width$}{point}{fraction:0<decimals$}")
}

fn time_text(time: &ExcelDateTime) -> String {
    // A time of day has no date.
    if time.is_duration() || time.as_f64() < 1.0 {
        let (seconds, sign) =
            ((time.as_f64().abs() * 86_400.0).round() as u64, if time.as_f64() < 0.0 { "-" } else { "" });
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3_600, seconds / 60 % 60, seconds % 60);
    }
    // Past the year 9999, it is a number that happens to have a date's format.
    if time.as_f64() >= 2_958_466.0 {
        return number_text(time.as_f64(), "");
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second, milli) {
        (0, 0, 0, 0) => date,
        (.., 0) => format!("{date}T{hour:02}:{minute:02}:{second:02}"),
        _ => format!("{date}T{hour:02}:{minute:02}:{second:02}.{milli:03}"),
    }
}
