//! Keeps the text that a parser has read since its last row, to know that row's line and to bound its size.

use std::{
    cell::{Cell, RefCell},
    io::{self, Read},
    path::Path,
};

use super::LARGEST_ROW;
use crate::Error;

pub(super) struct Tape<'a> {
    path: &'a Path,
    held: RefCell<Vec<u8>>,
    /// The line on which `held` begins.
    line: Cell<usize>,
}

impl<'a> Tape<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, held: RefCell::default(), line: Cell::new(1) }
    }

    /// `text`, with whatever is read from it kept on this tape.
    pub fn record(&self, text: impl Read) -> impl Read {
        Recording { tape: self, text }
    }

    pub fn line(&self) -> usize {
        self.line.get()
    }

    /// Whether the first `length` bytes on the tape pass `test`.
    pub fn check(&self, length: usize, test: impl FnOnce(&[u8]) -> bool) -> bool {
        self.held.borrow().get(..length).is_some_and(test)
    }

    /// Takes up to `length` bytes off the tape. Gives the line of the first that is not among `padding`.
    pub fn cut(&self, length: usize, padding: &[u8]) -> usize {
        let mut held = self.held.borrow_mut();
        let length = length.min(held.len());
        let lines = |bytes: &[u8]| bytes.iter().filter(|byte| **byte == b'\n').count();
        let start = held[..length].iter().position(|byte| !padding.contains(byte)).unwrap_or_default();
        let line = self.line.replace(self.line.get() + lines(&held[..length])) + lines(&held[..start]);
        held.drain(..length);
        line
    }
}

struct Recording<'t, R> {
    tape: &'t Tape<'t>,
    text: R,
}

impl<R: Read> Read for Recording<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut held = self.tape.held.borrow_mut();
        if held.len() > LARGEST_ROW {
            return Err(io::Error::other(too_large(self.tape.path, self.tape.line())));
        }
        let length = self.text.read(buffer)?;
        held.extend_from_slice(&buffer[..length]);
        Ok(length)
    }
}

pub(super) fn too_large(path: &Path, line: usize) -> Error {
    let message = format!("this row is larger than the limit of {} MiB", LARGEST_ROW >> 20);
    Error::input(path, Some(line), message, "look for a quote that is never closed, or split the row")
}
