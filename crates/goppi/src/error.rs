//! Why a command could not do its work. An item's own failure is not an error: it is recorded as its ending.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{model::ModelError, store::StoreError};

/// Something that the operator has to act on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The job file, or a file that it names, is wrong.
    #[error("{}{}: {message}", .file.display(), .line.map(|line| format!(":{line}")).unwrap_or_default())]
    Input {
        /// The file.
        file: PathBuf,
        /// The line or row, counted from 1.
        line: Option<usize>,
        /// What is wrong.
        message: String,
        /// How to mend it.
        hint: String,
    },
    /// The job has servers but allows none of their tools.
    #[error("the job file has servers but no [tools], so the agent could use none of them")]
    NoTools {
        /// A `[tools]` block for the tools that were found.
        block: String,
    },
    /// A provider or a server cannot be used.
    #[error("{message}")]
    Service {
        /// What is wrong.
        message: String,
        /// How to mend it.
        hint: String,
    },
    /// What was asked for does not exist, or does not apply as things stand.
    #[error("{message}")]
    Request {
        /// What is wrong.
        message: String,
        /// What to do instead.
        hint: String,
    },
    /// A file cannot be read or written.
    #[error("cannot {action} {}: {cause}", .path.display())]
    File {
        /// Such as `write`.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// A worker cannot go on with an item now. It or another will try again.
    #[error("{0}")]
    NotNow(&'static str),
    /// The store cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Error {
    /// The next step.
    pub fn hint(&self) -> &str {
        match self {
            Self::Input { hint, .. } | Self::Service { hint, .. } | Self::Request { hint, .. } => hint,
            Self::NoTools { .. } => "check which of these only read, then paste the block into goppi.toml",
            Self::File { cause, .. } if cause.kind() == io::ErrorKind::StorageFull => StoreError::FREE_SPACE,
            Self::File { .. } => "check the path and its permissions, then run the command again",
            Self::NotNow(_) => "",
            Self::Store(error) => error.hint(),
        }
    }

    pub(crate) fn input(file: &Path, line: Option<usize>, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Input { file: file.to_owned(), line, message: message.into(), hint: hint.into() }
    }

    pub(crate) fn request(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Request { message: message.into(), hint: hint.into() }
    }

    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }
}

impl From<ModelError> for Error {
    fn from(error: ModelError) -> Self {
        match error {
            ModelError::Operator { message, hint } => Self::Service { message, hint },
            other => Self::Service { message: other.to_string(), hint: "run the command again".into() },
        }
    }
}

/// `did you mean …?` for the closest of `known`, or else a list of them.
pub(crate) fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 30;
    let known: Vec<_> = known.into_iter().collect();
    let likeness = |candidate: &str| strsim::jaro_winkler(&name.to_lowercase(), &candidate.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(closest) if likeness(closest) > 0.75 => format!("did you mean `{closest}`?"),
        Some(_) if known.len() > LISTED => format!("use one of: {}, …", known[..LISTED].join(", ")),
        Some(_) => format!("use one of: {}", known.join(", ")),
        None => "there are none to choose from".into(),
    }
}
