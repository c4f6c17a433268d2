//! Turns text into the terms that BM25 counts.

use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::korean;

/// English function words. Those that tell tools apart (`up`, `down`, `on`, `off`, `all`) are left out on purpose.
const STOP_WORDS: &[&str] = &[
    "a", "about", "also", "am", "an", "and", "any", "are", "as", "at", "be", "been", "being", "but", "by", "can",
    "could", "d", "did", "do", "does", "for", "from", "had", "has", "have", "he", "her", "him", "his", "how", "i",
    "if", "in", "into", "is", "it", "its", "just", "ll", "m", "me", "my", "of", "or", "our", "please", "re", "s",
    "she", "should", "so", "some", "such", "t", "than", "that", "the", "their", "them", "then", "there", "these",
    "they", "this", "those", "to", "ve", "very", "was", "we", "were", "what", "when", "where", "which", "who", "why",
    "will", "with", "would", "you", "your",
];

/// How a script marks the end of a word.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Script {
    Spaced,
    /// Spaced, but with particles and endings attached.
    Hangul,
    /// Chinese, Japanese, Thai, Lao, Burmese and Khmer.
    Unspaced,
}

fn script_of(letter: char) -> Option<Script> {
    match letter {
        _ if !letter.is_alphanumeric() && !is_combining_mark(letter) => None,
        // Variation selectors count as marks, but they follow emoji.
        '\u{FE00}'..='\u{FE0F}' => None,
        '가'..='힣' => Some(Script::Hangul),
        '\u{0E00}'..='\u{0EFF}'
        | '\u{1000}'..='\u{109F}'
        | '\u{1780}'..='\u{17FF}'
        | '\u{3005}'..='\u{30FF}'
        | '\u{3400}'..='\u{9FFF}'
        | '\u{20000}'..='\u{3FFFF}' => Some(Script::Unspaced),
        _ => Some(Script::Spaced),
    }
}

/// The terms of a text, with repeats.
pub(crate) fn terms(text: &str) -> Vec<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let letters: Vec<char> = text.nfkc().collect();
    let mut terms = Vec::new();
    let mut previous = None;
    for run in letters.chunk_by(|a, b| script_of(*a) == script_of(*b)) {
        let script = script_of(run[0]);
        match script {
            Some(Script::Spaced) => add_word(&String::from_iter(run), &stemmer, &mut terms),
            Some(Script::Hangul) => korean::add_terms(&String::from_iter(run), previous.is_some(), &mut terms),
            Some(Script::Unspaced) => {
                // A Chinese character is often a whole word; a letter of Thai or kana is not.
                terms.extend(run.iter().filter(|letter| **letter >= '\u{3400}').map(char::to_string));
                terms.extend(run.windows(2).map(String::from_iter));
            }
            None => {}
        }
        previous = script;
    }
    terms
}

/// Adds the parts of a camel-case word, and the whole as well, so that `github` finds `GitHub`.
fn add_word(word: &str, stemmer: &Stemmer, terms: &mut Vec<String>) {
    let whole = word.to_lowercase();
    let split = if whole == word { String::new() } else { word.to_snake_case() };
    let parts = split.split('_').filter(|part| !part.is_empty() && *part != whole);
    let words = parts.chain([whole.as_str()]).filter(|word| STOP_WORDS.binary_search(word).is_err());
    terms.extend(words.map(|word| stemmer.stem(word).into_owned()));
}

#[cfg(test)]
mod tests {
    #[test]
    fn stop_words_are_sorted_for_the_binary_search() {
        assert!(super::STOP_WORDS.is_sorted());
    }
}
