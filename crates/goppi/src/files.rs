//! Reading text files, looking at many files at once, and replacing files so that a reader never sees half of one.

mod text;

use std::{
    fs::{self, File},
    io::{self, Write},
    panic::resume_unwind,
    path::Path,
    thread,
};

pub(crate) use self::text::{Spelling, encoding_named, read_error, read_text, read_whole};
use crate::Error;

/// A crash can leave one behind; the next write into the same folder takes it over.
const UNFINISHED: &str = ".goppi-unfinished";

/// They wait for the disk rather than compute, so their number does not follow that of the cores.
const MOST_THREADS: usize = 16;
/// Fewer files than this are not worth starting a thread for.
const FILES_PER_THREAD: usize = 256;

/// The `entries` that `keep` is true of, in order. It looks at a file for each, and does so on several threads, since
/// on a cold cache every look waits for the disk.
pub(crate) fn filter_at_once<'a, T: Sync>(entries: &'a [T], keep: impl Fn(&T) -> bool + Sync) -> Vec<&'a T> {
    let filter = |share: &'a [T]| share.iter().filter(|entry| keep(entry)).collect::<Vec<_>>();
    let mut shares = entries.chunks(entries.len().div_ceil(MOST_THREADS).max(FILES_PER_THREAD));
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let start = |share| thread::Builder::new().spawn_scoped(scope, move || filter(share)).map_err(|_| share);
        let others: Vec<_> = shares.map(start).collect();
        let mut kept = filter(own);
        for other in others {
            kept.extend(match other {
                Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
                // The system had no thread to spare.
                Err(share) => filter(share),
            });
        }
        kept
    })
}

/// Refuses a file of `size` bytes if that is above `limit`.
pub(crate) fn check_size(path: &Path, size: u64, limit: u64) -> Result<(), Error> {
    if size > limit {
        return Err(Error::input(
            path,
            None,
            format!("it is larger than the limit of {} MiB", limit >> 20),
            "split it",
        ));
    }
    Ok(())
}

/// The line, counted from 1, that holds the byte at `offset`.
pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    text.as_bytes()[..offset.min(text.len())].iter().filter(|byte| **byte == b'\n').count() + 1
}

/// Whether a replaced file must outlast a power cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    Synced,
    Unsynced,
}

/// Puts `content` at `path` in one step, making its folders as needed. For each durability, one caller at a time.
pub(crate) fn replace(path: &Path, content: &[u8], durability: Durability) -> Result<(), Error> {
    let unfinished =
        path.with_file_name(UNFINISHED).with_extension(if durability == Durability::Synced { "1" } else { "0" });
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write = || {
        let mut file = match File::create(&unfinished) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                fs::create_dir_all(folder)?;
                File::create(&unfinished)?
            }
            file => file?,
        };
        file.write_all(content)?;
        if durability == Durability::Synced {
            if let Ok(old) = fs::metadata(path) {
                file.set_permissions(old.permissions())?;
            }
            file.sync_all()?;
        }
        drop(file);
        fs::rename(&unfinished, path)?;
        // Windows cannot open a folder, and journals the rename by itself.
        if durability == Durability::Synced && cfg!(unix) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    };
    write().map_err(|cause| {
        let _ = fs::remove_file(&unfinished);
        Error::file("write", path)(cause)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filtering_at_once_misses_nothing_and_keeps_the_order() {
        for count in [0, 1, FILES_PER_THREAD, FILES_PER_THREAD + 1, FILES_PER_THREAD * MOST_THREADS + 1] {
            let entries: Vec<_> = (0..count).collect();
            let keep = |entry: &usize| entry % 3 != 2;
            assert_eq!(filter_at_once(&entries, keep), entries.iter().filter(|entry| keep(entry)).collect::<Vec<_>>());
        }
    }
}
