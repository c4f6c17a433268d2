//! Ranks tools and documents against a query.
//!
//! BM25 matches words. With the `embeddings` feature it is blended with a model that matches meaning.

mod bm25;
mod document;
mod index;
mod korean;
#[cfg(feature = "embeddings")]
mod meaning;
mod settings;
mod terms;

pub use document::Document;
pub use index::{Hit, Index, MAX_QUERY_CHARS};
pub use settings::{MODEL_VARIABLE, Settings};
