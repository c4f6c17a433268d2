//! Searches through the public interface.

#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

#[cfg(feature = "embeddings")]
mod meaning;
#[cfg(feature = "embeddings")]
mod tiny_model;
mod words;
