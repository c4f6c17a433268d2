//! What the caller tells this crate, and what it hears back while a model is made ready.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use crate::Error;

/// Where models are kept and fetched from.
#[derive(Clone, Default)]
pub struct Settings {
    /// Environment variables. Those of `huggingface_hub` are read from here and not from the process.
    pub vars: BTreeMap<String, String>,
    /// A relative model folder starts here.
    pub base_dir: PathBuf,
}

/// A step in making a model ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// A line for the user, such as the size of a download that is about to start.
    Info(String),
    /// How far the download of one file has come.
    Download {
        /// The file's name in the model.
        file: String,
        /// Bytes on disk, including those of an earlier try.
        done: u64,
        /// The file's size in bytes.
        total: u64,
    },
}

/// Receives [`Progress`].
pub type OnProgress<'a> = &'a (dyn Fn(Progress) + Send + Sync);

// The variables hold keys.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("base_dir", &self.base_dir).finish_non_exhaustive()
    }
}

impl Settings {
    /// A variable's value. A blank one counts as unset.
    pub(crate) fn var(&self, name: &str) -> Option<&str> {
        self.vars.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(crate) fn offline(&self) -> bool {
        let value = self.var("HF_HUB_OFFLINE").or_else(|| self.var("TRANSFORMERS_OFFLINE"));
        value.is_some_and(|value| ["1", "on", "yes", "true"].iter().any(|yes| value.eq_ignore_ascii_case(yes)))
    }

    /// Where downloads are kept.
    pub(crate) fn hub_cache(&self) -> Result<PathBuf, Error> {
        self.location(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"], "hub")
    }

    /// Where libraries keep what they derive from downloads.
    pub(crate) fn assets_cache(&self) -> Result<PathBuf, Error> {
        self.location(&["HF_ASSETS_CACHE", "HUGGINGFACE_ASSETS_CACHE"], "assets")
    }

    /// `HF_TOKEN`, or else the token that `hf auth login` saved.
    pub(crate) fn token(&self) -> Option<String> {
        let saved = || std::fs::read_to_string(self.location(&["HF_TOKEN_PATH"], "token").ok()?).ok();
        let token = self.var("HF_TOKEN").map(str::to_owned).or_else(saved)?;
        Some(token.trim().to_owned()).filter(|token| !token.is_empty())
    }

    /// A path with a leading `~/` expanded.
    pub(crate) fn expand(&self, path: &str) -> Result<PathBuf, Error> {
        let Some(rest) = path.strip_prefix("~/").or_else(|| path.strip_prefix("~\\")) else {
            return Ok(path.into());
        };
        let named = self.var(if cfg!(windows) { "USERPROFILE" } else { "HOME" }).map(PathBuf::from);
        let home = named.or_else(std::env::home_dir).ok_or_else(|| {
            Error::Model("there is no home folder to keep models in; set HF_HOME to a full path".into())
        })?;
        Ok(home.join(rest))
    }

    fn location(&self, overrides: &[&str], in_hf_home: &str) -> Result<PathBuf, Error> {
        if let Some(path) = overrides.iter().find_map(|name| self.var(name)) {
            return self.expand(path);
        }
        let hf_home = match self.var("HF_HOME") {
            Some(path) => self.expand(path)?,
            None => self.expand(self.var("XDG_CACHE_HOME").unwrap_or("~/.cache"))?.join("huggingface"),
        };
        Ok(hf_home.join(in_hf_home))
    }
}
