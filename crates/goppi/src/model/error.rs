//! Why a model gave no reply, sorted by who can act.

use std::time::Duration;

/// Why a model gave no reply. No message holds a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ModelError {
    /// A server's error or a broken reply. It costs the item an attempt.
    #[error("{message}")]
    Transient {
        /// What happened.
        message: String,
        /// How long the provider asked us to wait.
        retry_after: Option<Duration>,
    },
    /// The time given ran out.
    #[error("the model did not answer in time")]
    TimedOut,
    /// The conversation is too long for the model.
    #[error("{message}")]
    Overflow {
        /// What the provider said.
        message: String,
    },
    /// This item's request was refused, and would be again.
    #[error("{message}")]
    Rejected {
        /// What the provider said.
        message: String,
    },
    /// No item can go on until the operator acts.
    #[error("{message}")]
    Operator {
        /// The cause.
        message: String,
        /// The next step.
        hint: String,
    },
}

impl ModelError {
    pub(super) fn operator(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Operator { message: message.into(), hint: hint.into() }
    }

    pub(super) fn transient(message: impl Into<String>) -> Self {
        Self::Transient { message: message.into(), retry_after: None }
    }
}
