//! One model's part of the Hugging Face cache: `blobs/HASH`, `snapshots/COMMIT/FILE` and `refs/main`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::client::Remote;
use super::download::partial_path;
use super::{Snapshot, is_hash};
use crate::Error;
use crate::error::At;
use crate::files::{lock, make_parent, publish, size_of};

pub(super) struct Cache {
    name: String,
    dir: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(super) fn new(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { dir: root.join(&name), locks: root.join(".locks").join(&name), name }
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    /// The snapshot that was fetched last. It may lack files.
    pub(super) fn current(&self) -> Option<Snapshot> {
        let commit = fs::read_to_string(self.dir.join("refs").join("main")).ok()?;
        is_hash(commit.trim()).then(|| self.snapshot(commit.trim()))
    }

    pub(super) fn make_current(&self, commit: &str) -> Result<Snapshot, Error> {
        let _lock = lock(&self.lock_path("main"), "updating the cache", &|_| {})?;
        // Not in `refs`, where `huggingface_hub` takes every file for a branch.
        let partial = self.dir.join("main.incomplete");
        let reference = self.dir.join("refs").join("main");
        make_parent(&reference)?;
        fs::write(&partial, commit).at(&partial)?;
        publish(&partial, &reference)?;
        Ok(self.snapshot(commit))
    }

    pub(super) fn lock_path(&self, name: &str) -> PathBuf {
        self.locks.join(format!("{name}.lock"))
    }

    pub(super) fn blob(&self, remote: &Remote) -> PathBuf {
        self.dir.join("blobs").join(&remote.hash)
    }

    /// Where links are not allowed, `huggingface_hub` keeps a file in the snapshot and has no blob.
    pub(super) fn holds(&self, remote: &Remote) -> bool {
        [self.blob(remote), self.pointer(remote)].iter().any(|path| size_of(path) == Some(remote.size))
    }

    pub(super) fn bytes_missing(&self, remote: &Remote) -> u64 {
        if self.holds(remote) {
            return 0;
        }
        remote.size.saturating_sub(size_of(&partial_path(&self.blob(remote))).unwrap_or(0))
    }

    /// Puts a blob in its snapshot. The caller holds the blob's lock.
    pub(super) fn link(&self, remote: &Remote) -> Result<(), Error> {
        let pointer = self.pointer(remote);
        if size_of(&pointer) == Some(remote.size) {
            return Ok(());
        }
        make_parent(&pointer)?;
        if pointer.symlink_metadata().is_ok() {
            fs::remove_file(&pointer).at(&pointer)?;
        }
        let mut relative: PathBuf = std::iter::repeat_n("..", remote.name.split('/').count() + 1).collect();
        relative.extend(["blobs", &remote.hash]);
        symlink(&relative, &pointer).or_else(|_| fs::rename(self.blob(remote), &pointer)).at(&pointer)
    }

    fn pointer(&self, remote: &Remote) -> PathBuf {
        self.snapshot(&remote.commit).dir.join(&remote.name)
    }

    fn snapshot(&self, commit: &str) -> Snapshot {
        Snapshot { dir: self.dir.join("snapshots").join(commit), name: self.name.clone(), version: commit.to_owned() }
    }
}

fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_file(target, link);
}
