//! Writing a table as CSV, JSON Lines or a workbook, one row at a time.

use std::io::{self, BufWriter, Seek, Write};

use rust_xlsxwriter::{Format, Workbook, XlsxError};
use serde::Serializer as _;
use serde_json::Value;

use super::ExportFormat;
use crate::items::{cell_text, formula};

/// Below the header.
pub(super) const MOST_SHEET_ROWS: u64 = 1_048_575;

/// In UTF-16 units, as Excel counts.
const LONGEST_CELL: usize = 32_767;

/// Excel shows a longer number with an exponent.
const LONGEST_NUMBER: usize = 11;

const BUFFER: usize = 64 << 10;

pub(super) trait Table {
    fn add(&mut self, row: &[Value]) -> io::Result<()>;

    /// Gives how many cells had to be cut.
    fn finish(&mut self) -> io::Result<u64>;
}

pub(super) fn begin<'a>(
    format: ExportFormat,
    header: Vec<String>,
    out: &'a mut dyn Write,
) -> io::Result<Box<dyn Table + 'a>> {
    Ok(match format {
        ExportFormat::Jsonl => Box::new(JsonLines { header, out: BufWriter::with_capacity(BUFFER, out) }),
        ExportFormat::Xlsx => Box::new(Sheet::new(&header, out).map_err(io_error)?),
        ExportFormat::Csv => {
            // Without the mark, Excel reads the file in the system's code page.
            out.write_all("\u{feff}".as_bytes())?;
            // Quotes also keep a program that splits at semicolons or tabs from finding a formula within a cell.
            let mut builder = csv::WriterBuilder::new();
            builder.terminator(csv::Terminator::CRLF).quote_style(csv::QuoteStyle::NonNumeric).buffer_capacity(BUFFER);
            let mut table = builder.from_writer(out);
            table.add(&header.into_iter().map(Value::from).collect::<Vec<_>>())?;
            Box::new(table)
        }
    })
}

impl<W: Write> Table for csv::Writer<W> {
    fn add(&mut self, row: &[Value]) -> io::Result<()> {
        // A NUL would make the file no text, to Excel and as items.
        let cells = row.iter().map(|value| formula::guarded(&cell_text(value)).replace('\0', "\u{fffd}"));
        self.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(cause) => cause,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    fn finish(&mut self) -> io::Result<u64> {
        self.flush().map(|()| 0)
    }
}

struct JsonLines<W: Write> {
    header: Vec<String>,
    out: BufWriter<W>,
}

impl<W: Write> Table for JsonLines<W> {
    fn add(&mut self, row: &[Value]) -> io::Result<()> {
        serde_json::Serializer::new(&mut self.out).collect_map(self.header.iter().zip(row))?;
        self.out.write_all(b"\n")
    }

    fn finish(&mut self) -> io::Result<u64> {
        self.out.flush().map(|()| 0)
    }
}

/// Its rows wait in a temporary file. No cell of a workbook is a formula unless it is written as one.
struct Sheet<W> {
    workbook: Workbook,
    last_row: u32,
    cut_cells: u64,
    out: W,
}

impl<W> Sheet<W> {
    fn new(header: &[String], out: W) -> Result<Self, XlsxError> {
        let (mut workbook, bold) = (Workbook::new(), Format::new().set_bold());
        let sheet = workbook.add_worksheet_with_constant_memory()?.set_name("results")?.set_freeze_panes(1, 0)?;
        for (name, column) in header.iter().zip(0..) {
            sheet.set_column_width(column, 16)?.write_string_with_format(0, column, name, &bold)?;
        }
        Ok(Self { workbook, last_row: 0, cut_cells: 0, out })
    }

    fn write(&mut self, row: &[Value]) -> Result<(), XlsxError> {
        self.last_row += 1;
        let sheet = self.workbook.worksheet_from_index(0)?;
        for (value, column) in row.iter().zip(0..) {
            let text = cell_text(value);
            // Amounts can then be summed, while `0012` and `1.50` stay as they were typed.
            let is_plain = |number: &f64| number.is_finite() && text != "-0" && number.to_string() == text;
            let typed = value.as_str().and(text.parse().ok()).filter(is_plain).or(value.as_f64());
            match typed.filter(|_| text.len() <= LONGEST_NUMBER) {
                Some(number) => sheet.write_number(self.last_row, column, number)?,
                None if text.is_empty() => continue,
                None => match cut(&text) {
                    Some(start) => {
                        self.cut_cells += 1;
                        sheet.write_string(self.last_row, column, format!("{start}…"))?
                    }
                    None => sheet.write_string(self.last_row, column, text)?,
                },
            };
        }
        Ok(())
    }
}

/// As much of `text` as leaves room for an ellipsis, if a cell cannot hold it all.
fn cut(text: &str) -> Option<&str> {
    if text.len() <= LONGEST_CELL || text.encode_utf16().count() <= LONGEST_CELL {
        return None;
    }
    let mut units = 0;
    let end = text.find(|c: char| {
        units += c.len_utf16();
        units >= LONGEST_CELL
    });
    end.map(|end| &text[..end])
}

impl<W: Write> Table for Sheet<W> {
    fn add(&mut self, row: &[Value]) -> io::Result<()> {
        self.write(row).map_err(io_error)
    }

    fn finish(&mut self) -> io::Result<u64> {
        // The library wants a writer that can move to another thread, which a locked stdout cannot.
        let mut packed = tempfile::tempfile()?;
        self.workbook.save_to_writer(&mut packed).map_err(io_error)?;
        packed.rewind()?;
        io::copy(&mut packed, &mut self.out)?;
        self.out.flush().map(|()| self.cut_cells)
    }
}

fn io_error(error: XlsxError) -> io::Error {
    match error {
        XlsxError::IoError(cause) => cause,
        other => io::Error::other(other),
    }
}
