//! `goppi export`.

use std::{
    io::{self, IsTerminal, Write},
    path::Path,
};

use anyhow::Result;
use goppi::{ExportFormat, Records};

use crate::{
    args::{Export, Format},
    exit::refuse,
    text::{counted, note, one_line, plain},
};

pub fn export(dir: &Path, args: &Export) -> Result<()> {
    let file = args.output.as_deref().filter(|path| *path != Path::new("-"));
    let format = match (args.format, file) {
        (Some(Format::Csv), _) | (None, None) => ExportFormat::Csv,
        (Some(Format::Jsonl), _) => ExportFormat::Jsonl,
        (Some(Format::Xlsx), _) => ExportFormat::Xlsx,
        (None, Some(path)) => ExportFormat::of_file(path).ok_or_else(|| {
            refuse(
                format!("the name {} tells no format", path.display()),
                "end it in .csv, .jsonl or .xlsx, or give --format",
            )
        })?,
    };
    let (mut records, run, out) = (Records::open(dir)?, args.name.as_deref(), io::stdout().lock());
    let exported = match file {
        Some(path) => records.export_to(run, format, path)?,
        None if !out.is_terminal() => records.export(run, format, out)?,
        None if format == ExportFormat::Xlsx => {
            return Err(refuse("a workbook cannot be shown in a terminal", "name a file, as in `-o results.xlsx`"));
        }
        None => records.export(run, format, Screen { out, line: Vec::new() })?,
    };
    if let Some(path) = file {
        note(format!("Wrote {} to {}", counted(exported.rows, "row"), one_line(&path.to_string_lossy())));
    }
    if exported.cut_cells > 0 {
        let cells = counted(exported.cut_cells, "cell");
        note(format!("note: {cells} cut to Excel's limit of 32,767 characters; csv and jsonl have the whole text"));
    }
    Ok(())
}

/// Passes on whole lines, with what a terminal would obey spelled out.
struct Screen<W> {
    out: W,
    line: Vec<u8>,
}

impl<W: Write> Write for Screen<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.out.write_all(plain(&String::from_utf8_lossy(&std::mem::take(&mut self.line))).as_bytes())?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
