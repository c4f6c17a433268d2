//! What can go wrong, sorted by what the caller may conclude from it.

/// A server could not be started or reached.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ConnectError {
    /// What happened.
    pub message: String,
    /// What the operator can do about it.
    pub hint: String,
}

impl ConnectError {
    /// Whether [`login`](super::login) is the remedy.
    pub fn needs_login(&self) -> bool {
        self.hint.starts_with(LOGIN_HINT)
    }
}

/// How the hint begins when a server wants a login.
pub(super) const LOGIN_HINT: &str = "run `goppi login";

/// A call brought no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The call provably never left, so it is safe to make it again.
    #[error("{message}")]
    NotSent {
        /// What happened.
        message: String,
    },
    /// The call was not run, and the operator must act: reconnecting has failed, or the credentials are refused.
    #[error("{message}")]
    Unavailable {
        /// What happened.
        message: String,
        /// What the operator can do about it.
        hint: String,
    },
    /// No answer came in time. The call may have taken effect.
    #[error("the server did not answer in time")]
    TimedOut,
    /// The answer was lost or cannot be read. The call may have taken effect.
    #[error("{message}")]
    Lost {
        /// What happened.
        message: String,
    },
}

impl CallError {
    pub(super) fn not_sent(message: impl Into<String>) -> Self {
        Self::NotSent { message: message.into() }
    }

    pub(super) fn lost(message: impl Into<String>) -> Self {
        Self::Lost { message: message.into() }
    }

    pub(super) fn unavailable(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Unavailable { message: message.into(), hint: hint.into() }
    }
}

impl From<ConnectError> for CallError {
    fn from(ConnectError { message, hint }: ConnectError) -> Self {
        Self::Unavailable { message, hint }
    }
}
