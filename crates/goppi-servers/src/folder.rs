//! The files that a server may read, and nothing beyond them.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use walkdir::WalkDir;

/// Even as Base64, such a file fits the 16 MiB that clients take in one message.
const MAX_FILE_BYTES: u64 = 8 << 20;
pub(crate) const MAX_FILES: usize = 10_000;

/// A data folder. Its files are named by their path inside it, with `/` between the parts.
pub(crate) enum Folder {
    /// Fictional files inside the program, by name.
    Sample(&'static [(&'static str, &'static [u8])]),
    /// A folder on disk, by its canonical path.
    Disk(PathBuf),
}

impl Folder {
    pub fn root(&self) -> &Path {
        match self {
            Self::Sample(_) => Path::new("sample"),
            Self::Disk(root) => root,
        }
    }

    /// A file's bytes, or `None` if the folder offers no such file.
    pub fn read(&self, name: &str) -> io::Result<Option<Cow<'static, [u8]>>> {
        match self {
            Self::Sample(files) => Ok(files.iter().find(|(file, _)| *file == name).map(|(_, bytes)| Cow::from(*bytes))),
            Self::Disk(root) => {
                let file = confine(root, Path::new(name));
                file.map(|path| read_file(&path, MAX_FILE_BYTES).map(Cow::from)).transpose()
            }
        }
    }

    /// The names of its files, or `None` if there are more than [`MAX_FILES`].
    pub fn names(&self) -> Option<Vec<String>> {
        let names: Vec<String> = match self {
            Self::Sample(files) => files.iter().map(|(name, _)| (*name).into()).collect(),
            Self::Disk(root) => names_under(root).take(MAX_FILES + 1).collect(),
        };
        (names.len() <= MAX_FILES).then_some(names)
    }
}

/// The whole of a file that is at most `max_bytes` long.
pub(crate) fn read_file(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", max_bytes >> 20)));
    }
    Ok(bytes)
}

/// Where `name` really is, if both it and any link's target are plain, unhidden files inside `root`.
fn confine(root: &Path, name: &Path) -> Option<PathBuf> {
    if !is_visible(name) {
        return None;
    }
    let real = root.join(name).canonicalize().ok()?;
    (is_visible(real.strip_prefix(root).ok()?) && real.is_file()).then_some(real)
}

/// Relative, never upwards, and not hidden: a data folder may sit beside a `.env`.
fn is_visible(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b".")))
}

fn names_under(root: &Path) -> impl Iterator<Item = String> {
    let entries = WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
    entries.filter_entry(|entry| is_visible(entry.file_name().as_ref())).filter_map(move |entry| {
        let entry = entry.ok()?;
        let name = entry.path().strip_prefix(root).ok()?;
        confine(root, name)?;
        Some(name.to_str()?.replace(std::path::MAIN_SEPARATOR, "/"))
    })
}
