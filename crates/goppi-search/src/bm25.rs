//! Okapi BM25, with Lucene's constants and its inverse document frequency, which is never negative.

use std::collections::{BTreeSet, HashMap};

use crate::Document;
use crate::terms::terms;

const K1: f32 = 1.2;
const B: f32 = 0.75;
/// A word of the title counts as this many words of the text.
const TITLE_WEIGHT: f32 = 2.0;

/// The documents that hold a term, in order, each with its count.
type Postings = Vec<(usize, f32)>;

pub(crate) struct Bm25 {
    postings: HashMap<String, Postings>,
    lengths: Vec<f32>,
    mean_length: f32,
}

impl Bm25 {
    pub(crate) fn new(documents: &[Document]) -> Self {
        let mut postings: HashMap<String, Postings> = HashMap::new();
        let mut lengths = vec![0.0; documents.len()];
        for (index, document) in documents.iter().enumerate() {
            for (field, weight) in [(&document.title, TITLE_WEIGHT), (&document.text, 1.0)] {
                for term in terms(field) {
                    lengths[index] += weight;
                    let holders = postings.entry(term).or_default();
                    match holders.last_mut() {
                        Some((last, count)) if *last == index => *count += weight,
                        _ => holders.push((index, weight)),
                    }
                }
            }
        }
        let mean_length = lengths.iter().sum::<f32>() / lengths.len() as f32;
        Self { postings, lengths, mean_length }
    }

    /// A score for each document, as a share of the most that this query could score: from 0, where it has none of
    /// the query's terms, towards 1. One stray word of a long query thus stays small, even if nothing does better.
    pub(crate) fn scores(&self, query: &str) -> Vec<f32> {
        let mut scores = vec![0.0; self.lengths.len()];
        let mut most = f32::MIN_POSITIVE;
        // In sorted order, so that the sums round the same way every time.
        for term in BTreeSet::from_iter(terms(query)) {
            let holders = self.postings.get(&term).map_or(&[][..], Vec::as_slice);
            let rarity = ((self.lengths.len() as f32 + 1.0) / (holders.len() as f32 + 0.5)).ln();
            most += rarity;
            for &(index, count) in holders {
                let saturation = K1 * (1.0 - B + B * self.lengths[index] / self.mean_length);
                scores[index] += rarity * count / (count + saturation);
            }
        }
        scores.into_iter().map(|score| score / most).collect()
    }
}
