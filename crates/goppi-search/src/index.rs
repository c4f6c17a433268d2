//! The index: scores every document and keeps the best.

use std::sync::OnceLock;

use unicode_normalization::UnicodeNormalization;

use crate::bm25::Bm25;
#[cfg(feature = "embeddings")]
use crate::meaning::Meaning;
use crate::{Document, Settings};

/// Only this much of a query is read.
pub const MAX_QUERY_CHARS: usize = 2_000;
/// Bounds the memory that scores take.
const QUERIES_AT_ONCE: usize = 64;
/// Added for a title that is the query. Words and meaning give at most 1 each.
const NAMED: f32 = 2.0;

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
    #[cfg(feature = "embeddings")]
    meaning: Option<Meaning>,
}

impl Index {
    /// Cheap: all work waits for the first search. Indexes that exist at the same time share their model.
    #[cfg_attr(not(feature = "embeddings"), expect(unused_variables))]
    pub fn new(documents: Vec<Document>, settings: Settings) -> Self {
        Self {
            documents,
            words: OnceLock::new(),
            #[cfg(feature = "embeddings")]
            meaning: Meaning::new(settings),
        }
    }

    /// At most `limit` documents, best first, and none for a query that relates to none. A document whose title is
    /// the query comes first.
    ///
    /// Blocks, at first perhaps for a download: call it from `spawn_blocking` or a thread.
    pub fn search(&self, query: &str, limit: usize) -> Vec<Hit> {
        self.search_many(&[query], limit).pop().unwrap_or_default()
    }

    /// What [`Self::search`] returns for each of the queries, on all cores.
    pub fn search_many(&self, queries: &[&str], limit: usize) -> Vec<Vec<Hit>> {
        let queries: Vec<String> = queries.iter().map(|query| clip(query)).collect();
        let mut hits = Vec::new();
        for batch in queries.chunks(QUERIES_AT_ONCE) {
            let mut scores: Vec<_> = batch.iter().map(|query| self.words().scores(query)).collect();
            self.add_meaning(batch, &mut scores);
            hits.extend(batch.iter().zip(scores).map(|(query, scores)| self.best(query, scores, limit)));
        }
        hits
    }

    /// Like [`Self::search`], but by BM25 alone, so it never waits for a model.
    pub fn search_words(&self, query: &str, limit: usize) -> Vec<Hit> {
        let query = clip(query);
        self.best(&query, self.words().scores(&query), limit)
    }

    fn words(&self) -> &Bm25 {
        self.words.get_or_init(|| Bm25::new(&self.documents))
    }

    #[cfg_attr(not(feature = "embeddings"), expect(unused_variables))]
    fn add_meaning(&self, queries: &[String], scores: &mut [Vec<f32>]) {
        #[cfg(feature = "embeddings")]
        self.meaning.iter().for_each(|meaning| meaning.add_to(scores, queries, &self.documents));
    }

    fn best(&self, query: &str, scores: Vec<f32>, limit: usize) -> Vec<Hit> {
        let is_named = |index: usize| !query.is_empty() && self.documents[index].title.eq_ignore_ascii_case(query);
        let hit = |(index, score)| Hit { index, score: if is_named(index) { NAMED + score } else { score } };
        let mut hits: Vec<Hit> = scores.into_iter().enumerate().map(hit).filter(|hit| hit.score > 0.0).collect();
        // The sort is stable, so equal scores keep the documents' order.
        hits.sort_by(|a, b| b.score.total_cmp(&a.score));
        hits.truncate(limit);
        hits
    }
}

/// The part of a query that is read, with Hangul composed.
fn clip(query: &str) -> String {
    query.trim().nfc().take(MAX_QUERY_CHARS).collect()
}
