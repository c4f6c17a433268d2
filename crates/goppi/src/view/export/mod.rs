//! A run's results as a table: each item's input, then what became of it, in the order of the plan.

mod layout;
mod writers;

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use self::layout::Layout;
use super::{Records, Results, status::find_run};
use crate::{Error, JOB_FILE, Job, items::Items, store::Log};

/// The form of an export.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExportFormat {
    /// UTF-8 with a byte order mark, as Excel needs it.
    Csv,
    /// One JSON object a line.
    Jsonl,
    /// An Excel workbook.
    Xlsx,
}

impl ExportFormat {
    /// The format that a file's extension names.
    pub fn of_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "csv" => Some(Self::Csv),
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "xlsx" => Some(Self::Xlsx),
            _ => None,
        }
    }
}

/// What an export holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Exported {
    /// How many items.
    pub rows: u64,
    /// How many cells were cut to the 32,767 characters that a workbook's cell can hold.
    pub cut_cells: u64,
}

impl Records {
    /// Writes the results of the run with this name, or of the latest run, to `out`. Memory does not grow with the run.
    pub fn export(&mut self, run: Option<&str>, format: ExportFormat, mut out: impl Write) -> Result<Exported, Error> {
        self.read(|log| export(log, run, format, &mut out, Path::new("the export")))
    }

    /// As [`export`](Self::export), to a file that appears whole or not at all. The job's own items are never replaced.
    pub fn export_to(&mut self, run: Option<&str>, format: ExportFormat, path: &Path) -> Result<Exported, Error> {
        // A link is written through, not replaced.
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.own_files().any(|own| own == real) {
            let message = format!("{} is a file of the job, which an export may not replace", path.display());
            return Err(Error::request(message, "export to another file"));
        }
        if real.exists() && !real.is_file() {
            let mut device = File::create(path).map_err(Error::file("write", path))?;
            return self.read(|log| export(log, run, format, &mut device, path));
        }
        let unfinished = tempfile::Builder::new().make_in(real.with_file_name("."), |path| File::create_new(path));
        let mut unfinished = unfinished.map_err(Error::file("write", path))?;
        let exported = self.read(|log| export(log, run, format, unfinished.as_file_mut(), path))?;
        unfinished.persist(&real).map_err(|error| Error::file("write", path)(error.error))?;
        Ok(exported)
    }

    fn own_files(&self) -> impl Iterator<Item = PathBuf> {
        let file = Job::peek(&self.dir).unwrap_or_default();
        let items = file.items.as_ref().and_then(Items::file).map(|items| items.file.clone());
        let names = [items, file.skill, file.output, Some(JOB_FILE.to_owned())];
        names.into_iter().flatten().filter_map(|name| self.dir.join(name).canonicalize().ok())
    }
}

/// `name` is what errors call `out`.
fn export(
    log: &Log<'_>,
    run: Option<&str>,
    format: ExportFormat,
    out: &mut dyn Write,
    name: &Path,
) -> Result<Exported, Error> {
    let run =
        find_run(log, run)?.ok_or_else(|| Error::request("the job has not run yet", "start it with `goppi run`"))?;
    if format == ExportFormat::Xlsx && log.counts(run.id)?.total > writers::MOST_SHEET_ROWS {
        let message = format!("a worksheet holds no more than {} items", writers::MOST_SHEET_ROWS);
        return Err(Error::request(message, "export as csv or jsonl"));
    }
    let failed = |cause: io::Error| Error::file("write", name)(cause);
    let (mut results, mut rows) = (Results::new(log), 0);
    let layout = Layout::of(log, run.id, &mut results)?;
    let mut table = writers::begin(format, layout.header(), out).map_err(failed)?;
    log.each_planned(run.id, |item| {
        rows += 1;
        table.add(&layout.row(log, results.of(item.id)?, item)?).map_err(failed)
    })?;
    Ok(Exported { rows, cut_cells: table.finish().map_err(failed)? })
}
