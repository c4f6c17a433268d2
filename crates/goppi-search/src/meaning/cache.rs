//! Keeps vectors on disk, in one file per model that only grows at its end.
//!
//! A record is the hash of a text, its vector, and a hash of both. Writers take turns by an OS lock. A record that
//! an interruption cut short or spoiled fails its hash and is computed again, so nothing needs a sync.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Vectors of texts that are gone stay in the file. At this size it starts afresh.
const MAX_FILE_BYTES: u64 = 256 << 20;
const HASH_BYTES: usize = 32;
/// Change this with the layout of a record, or with how a text becomes a vector.
const EXTENSION: &str = "vectors-v1";

pub(super) type Key = [u8; HASH_BYTES];

pub(super) fn key(text: &str) -> Key {
    Sha256::digest(text).into()
}

pub(super) struct Cache<'a> {
    dir: &'a Path,
    path: PathBuf,
    record_bytes: usize,
}

impl<'a> Cache<'a> {
    pub(super) fn new(dir: &'a Path, model: &str, dimensions: usize) -> Self {
        let record_bytes = 2 * HASH_BYTES + dimensions * size_of::<f32>();
        Self { dir, path: dir.join(format!("{model}.{EXTENSION}")), record_bytes }
    }

    /// The sound records among those wanted. A file that cannot be read has none.
    pub(super) fn read(&self, is_wanted: impl Fn(&Key) -> bool) -> HashMap<Key, Vec<f32>> {
        let mut found = HashMap::new();
        let Ok(file) = File::open(&self.path).and_then(|file| file.lock_shared().map(|()| file)) else { return found };
        let mut file = BufReader::with_capacity(1 << 16, file);
        let mut record = vec![0; self.record_bytes];
        while file.read_exact(&mut record).is_ok() {
            let (body, hash) = record.split_at(self.record_bytes - HASH_BYTES);
            if let Some((key, values)) = body.split_first_chunk()
                && is_wanted(key)
                && Sha256::digest(body)[..] == *hash
            {
                found.insert(*key, values.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect());
            }
        }
        found
    }

    pub(super) fn append(&self, vectors: &[(Key, Vec<f32>)]) -> io::Result<()> {
        let mut records = Vec::new();
        for (key, vector) in vectors {
            let start = records.len();
            records.extend(key);
            records.extend(vector.iter().flat_map(|value| value.to_le_bytes()));
            records.extend(Sha256::digest(&records[start..]));
        }
        fs::create_dir_all(self.dir)?;
        let mut file = File::options().create(true).write(true).truncate(false).open(&self.path)?;
        file.lock()?;
        let size = file.metadata()?.len();
        let end = if size < MAX_FILE_BYTES { size - size % self.record_bytes as u64 } else { 0 };
        file.set_len(end)?;
        file.seek(SeekFrom::Start(end))?;
        file.write_all(&records)
    }
}
