//! One reading of a file of items: telling its format, and handing it to that format's reader.

use std::{
    cell::RefCell,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
};

use super::{Findings, ItemsFile, Row, Visit, Wanted, delimited, json, setting::Format, tape::Tape, tidy, workbook};
use crate::{
    Error,
    files::{self, Spelling},
};

const ZIP: &[u8] = b"PK\x03\x04";

/// The container of `.xls` files, and of any workbook that has a password.
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";

pub(super) struct Reading<'a> {
    /// What errors call the file.
    pub path: &'a Path,
    pub file: &'a ItemsFile,
    pub wanted: &'a Wanted,
    pub findings: &'a RefCell<Findings>,
}

impl Reading<'_> {
    /// Tells the operator how something was read.
    pub fn note(&self, notice: String) {
        self.findings.borrow_mut().notices.push(format!("{}: {notice}", self.path.display()));
    }

    pub fn set_labels(&self, labels: impl Iterator<Item = (String, String)>) {
        self.findings.borrow_mut().labels = labels.filter(|(key, _)| !key.is_empty()).collect();
    }

    pub fn note_guess(&self, spelling: Spelling) {
        if let Some(name) = spelling.legacy_name().filter(|_| self.file.encoding.is_none()) {
            self.note(format!("it is not UTF-8, and is read as {name}"));
        }
    }

    pub fn read(&self, mut file: File, visit: Visit<'_>) -> Result<(), Error> {
        let mut magic = Vec::new();
        let peeked = file.rewind().and_then(|()| (&file).take(4).read_to_end(&mut magic)).and_then(|_| file.rewind());
        peeked.map_err(Error::file("read", self.path))?;
        let named = named_format(self.file);
        if magic == COMPOUND_FILE {
            let hint = "save it as .xlsx or as CSV, without a password";
            return Err(Error::input(self.path, None, "this is an old .xls workbook, or it has a password", hint));
        } else if magic == ZIP || named == Some(Format::Xlsx) {
            return workbook::read(self, file, visit);
        } else if self.file.sheet.is_some() {
            return Err(Error::input(self.path, None, "it is not a workbook, so it has no sheets", "take out `sheet`"));
        }
        let spelling = Spelling::of(self.path, &mut file, self.file.encoding)?;
        self.note_guess(spelling);
        let opening = opening(self.path, &mut file, spelling)?;
        let text = spelling.reader(self.path, file);
        let has_layout = self.file.delimiter.is_some() || self.file.header_row.is_some();
        let is_named_text = extension(self.file) == "txt";
        match (named, opening) {
            (Some(Format::Json), None) => Err(Error::input(self.path, None, "it is empty", "write `[]` for no items")),
            (Some(Format::Json | Format::Jsonl), _) => json::read(self, text, opening == Some(b'['), visit),
            (None, Some(b'[' | b'{')) if !is_named_text => json::read(self, text, opening == Some(b'['), visit),
            // Banks give web pages the name of a workbook.
            (None, Some(b'<')) if extension(self.file) == "xls" => Err(Error::input(
                self.path,
                None,
                "this is a web page, not a workbook",
                "open it in Excel, and save it as .xlsx",
            )),
            (Some(Format::Csv), _) => delimited::read(self, text, visit),
            (None, _) if self.wanted.takes_rows || has_layout => delimited::read(self, text, visit),
            _ => self.lines(text, visit),
        }
    }

    fn lines(&self, text: impl Read, visit: Visit<'_>) -> Result<(), Error> {
        let tape = Tape::new(self.path);
        for text in BufReader::new(tape.record(text)).lines() {
            let text = text.map_err(|error| files::read_error(self.path, error))?;
            let (line, text) = (tape.cut(text.len() + 1, b""), tidy(text));
            if !text.is_empty() {
                visit(Row { line, input: text.into(), mark: None })?;
            }
        }
        Ok(())
    }
}

fn extension(file: &ItemsFile) -> String {
    Path::new(&file.file).extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// The format that the job or the file's name gives. Excel's "Unicode text" is a table, so `.txt` gives none.
pub(super) fn named_format(file: &ItemsFile) -> Option<Format> {
    file.format.or(match extension(file).as_str() {
        "csv" | "tsv" | "tab" => Some(Format::Csv),
        "xlsx" | "xlsm" => Some(Format::Xlsx),
        "json" => Some(Format::Json),
        "jsonl" | "ndjson" => Some(Format::Jsonl),
        _ => None,
    })
}

/// The first byte of the text that is not white space. Leaves `file` at its start.
pub(super) fn opening(path: &Path, file: &mut File, spelling: Spelling) -> Result<Option<u8>, Error> {
    let is_telling = |byte: &io::Result<u8>| !byte.as_ref().is_ok_and(u8::is_ascii_whitespace);
    let first = BufReader::new(spelling.reader(path, &*file)).bytes().find(is_telling).transpose();
    first.and_then(|first| file.rewind().map(|()| first)).map_err(|error| files::read_error(path, error))
}
