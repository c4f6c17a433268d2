//! File handling that downloads and conversions share: one writer at a time, and no name until a file is whole.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use crate::error::At;
use crate::{Error, OnProgress, Progress};

/// Opens a file for writing without emptying it, and makes its folder if need be.
pub(crate) fn open_to_write(path: &Path) -> Result<File, Error> {
    make_parent(path)?;
    File::options().create(true).write(true).truncate(false).open(path).at(path)
}

pub(crate) fn make_parent(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), |folder| fs::create_dir_all(folder).at(folder))
}

/// Takes an OS lock, which lasts until the result is dropped or the process ends.
pub(crate) fn lock(path: &Path, activity: &str, on_progress: OnProgress) -> Result<File, Error> {
    let file = open_to_write(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            on_progress(Progress::Info(format!("waiting for another process that is {activity}")));
            file.lock().at(path)?;
        }
        Err(TryLockError::Error(cause)) => return Err(cause).at(path),
    }
    Ok(file)
}

/// Gives a finished file its name. The sync comes first, so that a power cut cannot leave the name without the data.
pub(crate) fn publish(partial: &Path, whole: &Path) -> Result<(), Error> {
    open_to_write(partial)?.sync_all().at(partial)?;
    fs::rename(partial, whole).at(whole)
}

/// The size of a file, if there is one. Links are followed.
pub(crate) fn size_of(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len())
}

/// A size in decimal units, as the hub shows it.
pub(crate) fn human_size(bytes: u64) -> String {
    match bytes {
        1_000_000_000.. => format!("{:.1} GB", bytes as f64 / 1e9),
        1_000_000.. => format!("{:.0} MB", bytes as f64 / 1e6),
        _ => format!("{} kB", bytes.div_ceil(1000)),
    }
}
