//! What a child writes besides messages: kept in a file of bounded size, and its last lines in memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::mcp::lock;
use crate::mcp::secrets::Secrets;

/// At this size the file becomes `NAME.log.old` and a new one is begun.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: u64 = 64 << 10;
const TAIL_LINES: usize = 12;
const TAIL_LINE_CHARS: usize = 300;

pub struct Log {
    path: PathBuf,
    secrets: Arc<Secrets>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Opened by the first line, with its size.
    file: Option<(BufWriter<File>, u64)>,
    tail: VecDeque<String>,
}

impl Log {
    pub(super) fn new(state_dir: &Path, server: &str, secrets: Arc<Secrets>) -> Self {
        let safe = |c: char| if c.is_alphanumeric() || c == '-' { c } else { '_' };
        let name: String = server.chars().take(48).map(safe).collect();
        Self { path: state_dir.join("logs").join(format!("server-{name}.log")), secrets, state: Mutex::default() }
    }

    /// Copies a stream to its end. This blocks, so that a flood costs the runtime nothing.
    pub(super) fn drain(&self, stream: impl Read) {
        let (mut reader, mut line) = (BufReader::new(stream), Vec::new());
        while (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            self.add(&String::from_utf8_lossy(&line), !reader.buffer().contains(&b'\n'));
            line.clear();
        }
    }

    pub(super) fn add(&self, line: &str, flush: bool) {
        let mut line = line.trim_end().to_owned();
        self.secrets.hide(&mut line);
        line.truncate(line.floor_char_boundary(MAX_LINE_BYTES as usize));
        let mut state = lock(&self.state);
        // A log that cannot be written is no reason to stop a server; the tail is still there.
        let _ = self.write(&mut state.file, &line, flush);
        if !line.is_empty() {
            if state.tail.len() == TAIL_LINES {
                state.tail.pop_front();
            }
            state.tail.push_back(line);
        }
    }

    fn write(&self, file: &mut Option<(BufWriter<File>, u64)>, line: &str, flush: bool) -> std::io::Result<()> {
        if file.take_if(|(_, size)| *size >= MAX_FILE_BYTES).is_some() {
            std::fs::rename(&self.path, self.path.with_extension("log.old"))?;
        }
        if file.is_none() {
            self.path.parent().map(std::fs::create_dir_all).transpose()?;
            let opened = File::options().create(true).append(true).open(&self.path)?;
            let size = opened.metadata()?.len();
            *file = Some((BufWriter::new(opened), size));
        }
        let Some((writer, size)) = file.as_mut().filter(|(_, size)| *size < MAX_FILE_BYTES) else { return Ok(()) };
        *size += line.len() as u64 + 1;
        writeln!(writer, "{line}")?;
        if flush { writer.flush() } else { Ok(()) }
    }

    pub(super) fn forget_tail(&self) {
        lock(&self.state).tail.clear();
    }

    /// The last lines, safe for a terminal, to be put after a message. Empty when the server has written nothing.
    pub(super) fn last_words(&self) -> String {
        let state = lock(&self.state);
        if state.tail.is_empty() {
            return String::new();
        }
        let mut text = format!(". The end of {}:", self.path.display());
        for line in &state.tail {
            text.push_str("\n  ");
            text.extend(line.chars().filter(|c| !c.is_control()).take(TAIL_LINE_CHARS));
        }
        text
    }
}
