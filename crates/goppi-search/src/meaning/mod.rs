//! Matching by meaning, and the choice of a model for each query.
//!
//! Unless the user names one, English gets an English model, which ranks it better and is a quarter of the size.
//! Everything else gets a multilingual one. Each is loaded only when a query needs it.

mod cache;
mod model;
mod scorer;

use std::sync::OnceLock;

use crate::{Document, MODEL_VARIABLE, Settings};
use scorer::Scorer;

const ENGLISH_MODEL: &str = "ibm-granite/granite-embedding-30m-english";
const MULTILINGUAL_MODEL: &str = "ibm-granite/granite-embedding-107m-multilingual";

pub(crate) struct Meaning {
    general: Scorer,
    english: Option<Scorer>,
    documents_are_english: OnceLock<bool>,
}

impl Meaning {
    /// `None` if the settings switch the model off.
    pub(crate) fn new(settings: Settings) -> Option<Self> {
        let scorer = |model| Scorer::new(model, settings.clone());
        let (general, english) = match settings.vars.get(MODEL_VARIABLE).map_or("", |name| name.trim()) {
            "" => (scorer(MULTILINGUAL_MODEL), Some(scorer(ENGLISH_MODEL))),
            name if name.eq_ignore_ascii_case("none") => return None,
            name => (scorer(name), None),
        };
        Some(Self { general, english, documents_are_english: OnceLock::new() })
    }

    /// Adds to the BM25 scores of each query.
    pub(crate) fn add_to(&self, scores: &mut [Vec<f32>], queries: &[String], documents: &[Document]) {
        let all_english = || documents.iter().all(|document| is_english(&document.title) && is_english(&document.text));
        let english = self.english.as_ref().filter(|_| *self.documents_are_english.get_or_init(all_english));
        let (in_english, others) =
            scores.iter_mut().zip(queries).partition(|(_, query)| english.is_some() && is_english(query));
        if let Some(english) = english {
            english.add_to(in_english, documents);
        }
        self.general.add_to(others, documents);
    }
}

/// Goes by the letters alone, and allows for the odd accent or foreign name.
fn is_english(text: &str) -> bool {
    let letters = || text.chars().filter(|letter| letter.is_alphabetic());
    letters().filter(|letter| !letter.is_ascii()).count() * 10 <= letters().count()
}
