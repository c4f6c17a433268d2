//! What the caller tells an index.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// The variable that chooses the embedding model: a hub name, a folder, or `none`.
pub const MODEL_VARIABLE: &str = "GOPPI_EMBEDDING_MODEL";

/// Where an index gets its embedding model and keeps its vectors.
#[derive(Clone)]
pub struct Settings {
    /// Environment variables: [`MODEL_VARIABLE`] and those of `huggingface_hub`.
    pub vars: BTreeMap<String, String>,
    /// Holds the documents' vectors. It is made when needed and may be deleted at any time.
    pub cache_dir: PathBuf,
    /// Receives lines for the user, such as the start of a download.
    pub on_notice: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Settings {
    /// BM25 alone: no model, no download and no files.
    pub fn words_only() -> Self {
        let vars = BTreeMap::from([(MODEL_VARIABLE.to_owned(), "none".to_owned())]);
        Self { vars, cache_dir: PathBuf::new(), on_notice: Arc::new(|_| {}) }
    }
}

// The variables hold keys.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("cache_dir", &self.cache_dir).finish_non_exhaustive()
    }
}
