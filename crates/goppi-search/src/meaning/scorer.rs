//! Scores documents by how near their meaning is to a query's.
//!
//! A cosine says little alone. Unrelated texts have about 0.0 in one model and 0.5 in another, and a short, vague
//! document is near everything. So it is rescaled: 1 is the same meaning, and 0 is how near the query and the
//! document are, on average, to some sentences about nothing in particular.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use goppi_local::{Embedder, Error};
use heck::ToSnakeCase;
use unicode_normalization::UnicodeNormalization;

use super::cache::{self, Cache, Key};
use super::model::Model;
use crate::{Document, Settings};

/// Below this, a document that shares no word with the query is not a hit.
const RELATED: f32 = 0.25;
/// Keeps rounding errors from counting as nearness where both texts are like the background.
const MIN_SCALE: f32 = 0.01;
/// An interruption loses the work on at most this many documents.
const DOCUMENTS_AT_ONCE: usize = 64;
/// From this many documents on, the wait is long enough to explain.
const MANY_DOCUMENTS: usize = 100;

const BACKGROUND: [&str; 12] = [
    "The old bridge was painted green last spring.",
    "Returns the number of entries in a list.",
    "Whisk the eggs and leave the batter to rest.",
    "The committee will meet again after the recess.",
    "Sets the brightness of a lamp.",
    "Granite forms when magma cools slowly.",
    "He lost the second set and won the third.",
    "Checks whether a parcel has a label.",
    "할머니는 마당에 감나무를 심으셨다.",
    "선택한 항목의 색상을 바꿉니다.",
    "합창단은 목요일 저녁마다 연습한다.",
    "펭귄은 날지 못하지만 헤엄을 잘 친다.",
];

/// One model, with its vectors of the documents.
pub(super) struct Scorer {
    settings: Settings,
    model: Arc<Model>,
    vectors: OnceLock<Option<Vectors>>,
}

struct Vectors {
    /// The mean of the vectors of [`BACKGROUND`].
    background: Vec<f32>,
    /// Each vector with its mean cosine to the background.
    documents: Vec<(Vec<f32>, f32)>,
}

impl Scorer {
    pub(super) fn new(model: &str, settings: Settings) -> Self {
        Self { model: Model::shared(model, &settings), settings, vectors: OnceLock::new() }
    }

    /// Adds to the BM25 scores of each query. They stay as they are if there is no model or it cannot read the query.
    pub(super) fn add_to(&self, searches: Vec<(&mut Vec<f32>, &String)>, documents: &[Document]) {
        if searches.is_empty() || documents.is_empty() {
            return;
        }
        let Some((embedder, vectors)) = self.ready(documents) else { return };
        let readable = searches.into_iter().filter(|(_, query)| embedder.reads(query));
        let (scores, queries): (Vec<_>, Vec<&str>) = readable.map(|(scores, query)| (scores, query.as_str())).unzip();
        match embedder.embed(&queries) {
            Ok(queries) => queries.iter().zip(scores).for_each(|(query, scores)| vectors.add_to(scores, query)),
            Err(error) => self.model.complain(&error, &self.settings),
        }
    }

    fn ready(&self, documents: &[Document]) -> Option<(&Embedder, &Vectors)> {
        let embedder = self.model.load(&self.settings)?;
        let embed = || self.embed(embedder, documents).inspect_err(|error| self.model.complain(error, &self.settings));
        Some((embedder, self.vectors.get_or_init(|| embed().ok()).as_ref()?))
    }

    /// Takes from the cache what it has, and adds the rest to it.
    fn embed(&self, embedder: &Embedder, documents: &[Document]) -> Result<Vectors, Error> {
        let texts: Vec<String> = BACKGROUND.map(String::from).into_iter().chain(documents.iter().map(prose)).collect();
        let keys: Vec<Key> = texts.iter().map(|text| cache::key(text)).collect();
        let mut missing: HashMap<Key, &str> = keys.iter().copied().zip(texts.iter().map(String::as_str)).collect();
        let cache = Cache::new(&self.settings.cache_dir, &embedder.identity(), embedder.dimensions());
        let mut known = cache.read(|key| missing.contains_key(key));
        missing.retain(|key, _| !known.contains_key(key));
        if missing.len() >= MANY_DOCUMENTS {
            (self.settings.on_notice)(&format!("indexing {} texts for search, once", missing.len()));
        }
        let mut saved = Ok(());
        for batch in Vec::from_iter(missing).chunks(DOCUMENTS_AT_ONCE) {
            let (keys, texts): (Vec<Key>, Vec<&str>) = batch.iter().copied().unzip();
            let fresh: Vec<_> = keys.into_iter().zip(embedder.embed(&texts)?).collect();
            saved = saved.and_then(|()| cache.append(&fresh));
            known.extend(fresh);
        }
        if let Err(cause) = saved {
            let dir = self.settings.cache_dir.display();
            (self.settings.on_notice)(&format!(
                "cannot keep the search index in {dir}: {cause}; it will be made again"
            ));
        }
        let mut vectors = keys.iter().map(|key| known.get(key).cloned().unwrap_or_default());
        let mut background = vec![0.0; embedder.dimensions()];
        for vector in vectors.by_ref().take(BACKGROUND.len()) {
            background.iter_mut().zip(vector).for_each(|(mean, value)| *mean += value / BACKGROUND.len() as f32);
        }
        let with_vagueness = |vector: Vec<f32>| {
            let vagueness = dot(&vector, &background);
            (vector, vagueness)
        };
        Ok(Vectors { documents: vectors.map(with_vagueness).collect(), background })
    }
}

impl Vectors {
    fn add_to(&self, scores: &mut [f32], query: &[f32]) {
        let query_vagueness = dot(query, &self.background);
        for (score, (document, vagueness)) in scores.iter_mut().zip(&self.documents) {
            let unrelated = query_vagueness.midpoint(*vagueness);
            let nearness = (dot(query, document) - unrelated) / (1.0 - unrelated).max(MIN_SCALE);
            if *score > 0.0 || nearness >= RELATED {
                *score += nearness.clamp(0.0, 1.0);
            }
        }
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// A document as the model reads it. Models learn from prose, so `getOrder` becomes `get order`.
fn prose(document: &Document) -> String {
    let title: String = document.title.nfc().collect();
    format!("{}: {}", title.to_snake_case().replace('_', " "), document.text.nfc())
}
