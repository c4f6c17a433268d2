//! Reading text files, and replacing files so that a reader never sees half of one.

mod text;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

pub(crate) use self::text::{Spelling, encoding_named, read_error, read_text, read_whole};
use crate::Error;

/// A crash can leave one behind; the next write into the same folder takes it over.
const UNFINISHED: &str = ".goppi-unfinished";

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
