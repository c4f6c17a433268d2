//! Language models that run inside the goppi process.
//!
//! [`Engine`] answers Chat Completions requests with a small Llama model on the CPU. [`hub`] finds a model's files,
//! in a folder or in the Hugging Face cache, and downloads what is missing.

mod chat;
mod embedding;
mod engine;
mod error;
mod files;
mod generate;
pub mod hub;
mod llama;
mod settings;
mod vocabulary;

pub use embedding::Embedder;
pub use engine::{DEFAULT_MODEL, Engine, MAX_REPLY_TOKENS};
pub use error::Error;
pub use settings::{OnProgress, Progress, Settings};
