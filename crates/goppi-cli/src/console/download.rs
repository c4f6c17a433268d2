//! Files of any size, sent while they are being written.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use axum::{
    body::{Body, Bytes},
    http::header::{CONTENT_DISPOSITION, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use goppi::{Error, ExportFormat, Records};
use tokio::sync::mpsc;

use super::visit::{Visit, unusable};

const CHUNK_BYTES: usize = 1 << 16;

/// Hands bytes to the response, and waits while the browser is behind.
struct Pipe(mpsc::Sender<Result<Bytes, Error>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub async fn export(visit: Visit) -> Response {
    let (name, format) = match visit.get("format") {
        Some("csv") => ("results.csv", ExportFormat::Csv),
        Some("xlsx") => ("results.xlsx", ExportFormat::Xlsx),
        Some("jsonl") => ("results.jsonl", ExportFormat::Jsonl),
        _ => return visit.failure(&unusable("format")),
    };
    let run = visit.get("run").map(str::to_owned);
    send(&visit, name, move |records, out| records.export(run.as_deref(), format, out).map(drop)).await
}

pub async fn audit(visit: Visit) -> Response {
    let write = |records: &mut Records, out: &mut BufWriter<Pipe>| records.audit(|line| writeln!(out, "{line}"));
    send(&visit, "audit.jsonl", write).await
}

/// An error before the first bytes is shown as a page. A later one breaks the download off, so that it is not taken
/// for whole.
async fn send(
    visit: &Visit,
    name: &str,
    write: impl FnOnce(&mut Records, &mut BufWriter<Pipe>) -> Result<(), Error> + Send + 'static,
) -> Response {
    let (sender, mut chunks) = mpsc::channel(4);
    let (dir, path) = (visit.console.dir.clone(), PathBuf::from(name));
    tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, Pipe(sender.clone()));
        let written = Records::open(dir).and_then(|mut records| write(&mut records, &mut out));
        let flushed = written.and_then(|()| out.flush().map_err(|cause| Error::File { action: "send", path, cause }));
        let _ = flushed.map_err(|error| sender.blocking_send(Err(error)));
    });
    let first = match chunks.recv().await {
        Some(Err(error)) => return visit.failure(&error),
        first => first,
    };
    let body = Body::from_stream(stream::iter(first).chain(stream::poll_fn(move |waker| chunks.poll_recv(waker))));
    let disposition = format!("attachment; filename=\"{name}\"");
    ([(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, disposition.as_str())], body).into_response()
}
