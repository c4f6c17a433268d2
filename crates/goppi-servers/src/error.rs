//! What can go wrong: for the operator who starts a server, and for the model that calls a tool.

use std::{fmt::Display, path::PathBuf};

use crate::Builtin;

/// Why a server could not be opened or served. The message holds the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No server has this name.
    #[error("there is no built-in server {0:?}; choose one of {names}", names = Builtin::ALL.map(Builtin::name).join(", "))]
    UnknownServer(String),
    /// A variable has a value that cannot be used.
    #[error("{name}: {problem}")]
    Variable {
        /// The variable.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// A data file, folder or database cannot be used.
    #[error("{}: {problem}", path.display())]
    File {
        /// Where it is.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The address is malformed, taken or not this machine's.
    #[error("cannot listen on {address:?}: {problem}; give a free port, such as 8000 or 127.0.0.1:8000")]
    Listen {
        /// The address as it was given.
        address: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The address is not loopback, and there is no token.
    #[error("other machines can reach {0}, so it needs a bearer token; set GOPPI_TOKEN, or listen on 127.0.0.1")]
    TokenRequired(String),
    /// The token could not be sent in a header.
    #[error("the bearer token must be printable ASCII with no spaces, and not empty")]
    BadToken,
    /// Serving ended abnormally.
    #[error("the MCP server stopped: {0}")]
    Stopped(String),
}

impl Error {
    pub(crate) fn file(path: impl Into<PathBuf>, problem: impl Display) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn listen(address: &str, problem: impl Display) -> Self {
        Self::Listen { address: address.into(), problem: problem.to_string() }
    }

    pub(crate) fn stopped(cause: impl Display) -> Self {
        Self::Stopped(cause.to_string())
    }
}

/// A failed call, in words for the model. It goes out as a result with `isError`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ToolError(pub String);

impl From<rusqlite::Error> for ToolError {
    fn from(error: rusqlite::Error) -> Self {
        Self(format!("The database failed: {error}."))
    }
}

impl From<tokio::task::JoinError> for ToolError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self(format!("The call was cut short: {error}."))
    }
}
