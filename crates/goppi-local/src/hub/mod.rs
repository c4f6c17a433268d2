//! Finds a model's files in a folder or in the Hugging Face cache, and downloads what the cache lacks.
//!
//! The cache has the layout and the locks of `huggingface_hub`, so either program uses what the other fetched.

mod cache;
mod client;
mod download;

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::error::At;
use crate::files::{human_size, lock, size_of};
use crate::{Error, OnProgress, Progress, Settings};
use cache::Cache;
use client::Client;

/// A folder that holds the files that were asked for.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The folder.
    pub dir: PathBuf,
    /// Tells this model from others. Fit for a file name.
    pub name: String,
    /// Changes when the files do. Fit for a file name.
    pub version: String,
}

/// Returns a folder with these `files` of `model`, which is a folder or a name on the hub such as `owner/name`.
///
/// Uses no network when the cache has them all. Blocks, and must not be called from an async task.
pub fn fetch(model: &str, files: &[&str], settings: &Settings, on_progress: OnProgress) -> Result<Snapshot, Error> {
    let folder = settings.base_dir.join(settings.expand(model)?);
    if folder.is_dir() {
        return from_folder(&folder, files);
    }
    if !is_hub_name(model) {
        return Err(Error::Model(format!(
            "there is no model folder at {}, and {model:?} is not a hub name such as owner/name; correct the model's name",
            folder.display()
        )));
    }
    let cache = Cache::new(&settings.hub_cache()?, model);
    if let Some(snapshot) = cache.current().filter(|snapshot| first_missing(&snapshot.dir, files).is_none()) {
        return Ok(snapshot);
    }
    if settings.offline() {
        return Err(Error::Model(format!(
            "{model} is not whole in {} and HF_HUB_OFFLINE is set; unset it for one run, or name a model folder",
            cache.dir().display()
        )));
    }
    from_hub(&Client::new(model, settings)?, &cache, files, on_progress)
}

fn from_hub(client: &Client, cache: &Cache, files: &[&str], on_progress: OnProgress) -> Result<Snapshot, Error> {
    // The first answer fixes the commit, so that a push in mid-download cannot mix two versions.
    let mut commit = "main".to_owned();
    let mut remotes = Vec::new();
    for file in files {
        let remote = client.describe(file, &commit)?;
        commit.clone_from(&remote.commit);
        remotes.push(remote);
    }
    let missing: u64 = remotes.iter().map(|remote| cache.bytes_missing(remote)).sum();
    if missing > 0 {
        let (size, dir) = (human_size(missing), cache.dir().display());
        on_progress(Progress::Info(format!("downloading {size} of {} to {dir}", client.model())));
    }
    for remote in &remotes {
        let _lock = lock(&cache.lock_path(&remote.hash), &format!("downloading {}", remote.name), on_progress)?;
        if !cache.holds(remote) {
            download::download(client, remote, &cache.blob(remote), on_progress)?;
        }
        cache.link(remote)?;
    }
    cache.make_current(&commit)
}

fn from_folder(folder: &Path, files: &[&str]) -> Result<Snapshot, Error> {
    if let Some(file) = first_missing(folder, files) {
        let folder = folder.display();
        return Err(Error::Model(format!(
            "the model folder {folder} has no {file}; copy it there from the model's page"
        )));
    }
    let short = |hash: &[u8]| hex::encode(&hash[..8]);
    let place = Sha256::digest(fs::canonicalize(folder).at(folder)?.as_os_str().as_encoded_bytes());
    // Hashing gigabytes at every start would cost more than loading them.
    let mut stamps = Sha256::new();
    for path in files.iter().map(|file| folder.join(file)) {
        let file = fs::metadata(&path).at(&path)?;
        let changed = file.modified().at(&path)?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        stamps.update(format!("{} {};", file.len(), changed.as_nanos()));
    }
    Ok(Snapshot {
        dir: folder.to_owned(),
        name: format!("folder--{}", short(&place)),
        version: short(&stamps.finalize()),
    })
}

fn first_missing<'a>(folder: &Path, files: &[&'a str]) -> Option<&'a str> {
    files.iter().copied().find(|file| size_of(&folder.join(file)).is_none())
}

/// The hub's rule for names, which also keeps a name harmless in a path and in an address.
fn is_hub_name(model: &str) -> bool {
    let is_part = |part: &str| {
        (1..=96).contains(&part.len())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            && !part.starts_with(['-', '.'])
            && !part.ends_with(['-', '.'])
    };
    model.split('/').count() <= 2 && model.split('/').all(is_part) && !model.contains("--") && !model.contains("..")
}

/// Whether this is a SHA-1 or a SHA-256 in hexadecimal. Commits and hashes become file names, so nothing else will do.
fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
