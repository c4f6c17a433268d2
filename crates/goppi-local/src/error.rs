//! What can go wrong, each with its cause and the next step.

use std::io;
use std::path::{Path, PathBuf};

/// Why a model could not be opened or could not answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The prompt leaves no room for a reply.
    #[error(
        "the prompt has {prompt_tokens} tokens, which leaves no room for a reply in the local model's context of \
         {context_tokens}; shorten the skill, offer fewer tools or use a larger model"
    )]
    Overflow {
        /// The size of the prompt.
        prompt_tokens: usize,
        /// The most that the prompt and the reply may hold together.
        context_tokens: usize,
    },
    /// The caller gave up on the request.
    #[error("the request to the local model was cancelled")]
    Cancelled,
    /// The request is malformed, or asks for something that this engine cannot do.
    #[error("the local model cannot take this request: {0}")]
    Request(String),
    /// There is no such model, or its files are not of a kind that this engine runs.
    #[error("{0}")]
    Model(String),
    /// A variable has a value that cannot be used.
    #[error("{name} {problem}; correct it or unset it")]
    Variable {
        /// The variable's name.
        name: &'static str,
        /// What is wrong with its value.
        problem: String,
    },
    /// The hub could not be reached or stopped sending. Trying again may help.
    #[error("{0}; check the connection (and SSL_CERT_FILE behind a private CA), then run again to resume")]
    Network(String),
    /// The hub refused, or sent something other than the file.
    #[error("{0}")]
    Hub(String),
    /// A file could not be read or written.
    #[error("cannot use {}: {cause}; check its permissions and the free space (HF_HOME moves the cache)", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The arithmetic or the grammar failed.
    #[error("the local model failed: {0}; try another model")]
    Inference(String),
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self::Inference(error.to_string())
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::File { path: path.to_owned(), cause })
    }
}

/// One of a model's own files does not hold what it should.
pub(crate) fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Model(format!(
        "cannot run {}: {cause}; if it is damaged, delete the model and fetch it again, or else choose a SmolLM2 \
         Instruct model",
        path.display()
    ))
}

/// The grammar engine follows its message with a dump of its state.
pub(crate) fn first_line(cause: &impl ToString) -> String {
    cause.to_string().lines().next().unwrap_or_default().to_owned()
}
