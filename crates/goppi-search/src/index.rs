//! The index: scores every document and keeps the best.

use std::sync::OnceLock;

use crate::bm25::Bm25;
use crate::{Document, Settings};

/// Only this much of a query is read.
pub const MAX_QUERY_CHARS: usize = 2_000;

/// A document that a search found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hit {
    /// The document's place in the list that [`Index::new`] was given.
    pub index: usize,
    /// Higher is better. Compare it only with other hits of the same search.
    pub score: f32,
}

/// A fixed list of documents to search.
pub struct Index {
    documents: Vec<Document>,
    words: OnceLock<Bm25>,
}

impl Index {
    /// Cheap: all work waits for the first search.
    pub fn new(documents: Vec<Document>, _settings: Settings) -> Self {
        Self { documents, words: OnceLock::new() }
    }

    /// At most `limit` documents, best first, and none for a query that relates to none. A document whose title is
    /// the query comes first.
    ///
    /// Blocks, at first perhaps for a download: call it from `spawn_blocking` or a thread.
    pub fn search(&self, query: &str, limit: usize) -> Vec<Hit> {
        self.search_many(&[query], limit).pop().unwrap_or_default()
    }

    /// What [`Self::search`] returns for each of the queries.
    pub fn search_many(&self, queries: &[&str], limit: usize) -> Vec<Vec<Hit>> {
        let words = self.words.get_or_init(|| Bm25::new(&self.documents));
        queries.iter().map(|query| clip(query)).map(|query| self.best(query, words.scores(query), limit)).collect()
    }

    fn best(&self, query: &str, scores: Vec<f32>, limit: usize) -> Vec<Hit> {
        let above_all = scores.iter().copied().fold(0.0, f32::max) + 1.0;
        let is_named = |index: usize| !query.is_empty() && self.documents[index].title.eq_ignore_ascii_case(query);
        let hit = |(index, score)| Hit { index, score: if is_named(index) { above_all + score } else { score } };
        let mut hits: Vec<Hit> = scores.into_iter().enumerate().map(hit).filter(|hit| hit.score > 0.0).collect();
        // The sort is stable, so equal scores keep the documents' order.
        hits.sort_by(|a, b| b.score.total_cmp(&a.score));
        hits.truncate(limit);
        hits
    }
}

fn clip(query: &str) -> &str {
    let query = query.trim();
    query.char_indices().nth(MAX_QUERY_CHARS).map_or(query, |(end, _)| &query[..end])
}
