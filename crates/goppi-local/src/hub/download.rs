//! Downloads one file: resumes what is there, checks the hash, and only then gives it its name.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::client::{Client, Remote, with_retries};
use crate::error::At;
use crate::files::{open_to_write, publish, size_of};
use crate::{Error, OnProgress, Progress};

const REPORT_EVERY_BYTES: u64 = 4 << 20;

pub(super) fn partial_path(blob: &Path) -> PathBuf {
    blob.with_extension("incomplete")
}

/// The caller holds the blob's lock.
pub(super) fn download(client: &Client, remote: &Remote, blob: &Path, on_progress: OnProgress) -> Result<(), Error> {
    let partial = partial_path(blob);
    // What an earlier run left may be the damaged part, so a fresh start gets its own try.
    let tries = if partial.exists() { 2 } else { 1 };
    for _ in 0..tries {
        fill(client, remote, &partial, on_progress)?;
        if matches_hash(remote, &partial)? {
            return publish(&partial, blob);
        }
        fs::remove_file(&partial).at(&partial)?;
    }
    Err(Error::Hub(format!(
        "{} of {} arrived damaged (its hash is not the hub's) and was deleted; run again, and check any proxy if it recurs",
        remote.name,
        client.model()
    )))
}

/// Brings the partial file to its full size. A lost connection counts against the retries only if it brought nothing.
fn fill(client: &Client, remote: &Remote, partial: &Path, on_progress: OnProgress) -> Result<(), Error> {
    let mut file = open_to_write(partial)?;
    let on_disk = || size_of(partial).unwrap_or(0);
    while on_disk() < remote.size {
        let furthest = on_disk();
        with_retries(|| match append(client, remote, &mut file, partial, on_progress) {
            Err(Error::Network(_)) if on_disk() > furthest => Ok(()),
            outcome => outcome,
        })?;
    }
    Ok(())
}

fn append(
    client: &Client,
    remote: &Remote,
    file: &mut File,
    path: &Path,
    on_progress: OnProgress,
) -> Result<(), Error> {
    let report = |done| on_progress(Progress::Download { file: remote.name.clone(), done, total: remote.size });
    let mut body = client.read(remote, file.metadata().at(path)?.len())?;
    let mut done = file.seek(SeekFrom::Start(body.start)).at(path)?;
    report(done);
    while done < remote.size {
        let ended_early = || Error::Network(format!("{} ended after {done} of {} bytes", remote.name, remote.size));
        let chunk = body.next_chunk()?.ok_or_else(ended_early)?;
        file.write_all(chunk.as_ref()).at(path)?;
        let before = done;
        done += chunk.as_ref().len() as u64;
        if done >= remote.size || done / REPORT_EVERY_BYTES > before / REPORT_EVERY_BYTES {
            report(done.min(remote.size));
        }
    }
    Ok(())
}

fn matches_hash(remote: &Remote, path: &Path) -> Result<bool, Error> {
    let found = match remote.hash.len() {
        64 => hash_file(Sha256::new(), path)?,
        _ => hash_file(Sha1::new_with_prefix(format!("blob {}\0", remote.size)), path)?,
    };
    Ok(found.eq_ignore_ascii_case(&remote.hash))
}

fn hash_file(mut hasher: impl Digest, path: &Path) -> Result<String, Error> {
    let mut file = File::open(path).at(path)?;
    let mut buffer = vec![0; 1 << 20];
    loop {
        match file.read(&mut buffer).at(path)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}
