//! Cuts a text into passages that are short enough to rank and to quote.

use crate::text::MAX_NAME_CHARS;

/// In bytes, since that comes to about 200 tokens in English and in Korean alike.
const MAX_BYTES: usize = 800;
/// Where a long section is cut, best first.
const BREAKS: [&str; 7] = ["\n\n", "\n\r\n", "\n", ". ", "。", ", ", " "];

/// A piece of a text, exactly as it stands there.
pub(super) struct Passage<'a> {
    /// The Markdown heading that it is under, or nothing.
    pub heading: &'a str,
    /// Where it starts, from 1.
    pub line: usize,
    pub text: &'a str,
}

/// Every part of the text but white space is in one passage. A heading starts a new one.
pub(super) fn split(text: &str) -> Vec<Passage<'_>> {
    let mut passages = Vec::new();
    let mut line = 1;
    for (heading, mut rest) in sections(text.trim_start_matches('\u{feff}')) {
        while !rest.is_empty() {
            let start = rest.len() - rest.trim_start().len();
            let (piece, after) = rest.split_at(if start > 0 { start } else { first_cut(rest) });
            if start == 0 {
                passages.push(Passage { heading, line, text: piece.trim_end() });
            }
            line += piece.matches('\n').count();
            rest = after;
        }
    }
    passages
}

/// Each heading with its section. A heading that has no text of its own stays with the next.
fn sections(text: &str) -> Vec<(&str, &str)> {
    let mut sections = Vec::new();
    let (mut heading, mut start, mut end) = ("", 0, 0);
    let (mut has_text, mut in_code) = (false, false);
    for line in text.split_inclusive('\n') {
        in_code ^= line.starts_with("```") || line.starts_with("~~~");
        if let Some(next) = heading_of(line).filter(|_| !in_code) {
            if has_text {
                sections.push((heading, &text[start..end]));
                start = end;
            }
            (heading, has_text) = (next, false);
        } else {
            has_text |= !line.trim().is_empty();
        }
        end += line.len();
    }
    sections.push((heading, &text[start..]));
    sections
}

fn heading_of(line: &str) -> Option<&str> {
    let heading = line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' ')?.trim();
    heading.chars().nth(MAX_NAME_CHARS).is_none().then_some(heading)
}

/// The length of the first passage: up to the best break in the latter half of what fits.
fn first_cut(text: &str) -> usize {
    if text.len() <= MAX_BYTES {
        return text.len();
    }
    let fits = &text[..text.floor_char_boundary(MAX_BYTES)];
    let after = |mark: &&str| fits.rfind(mark).map(|at| at + mark.len()).filter(|end| *end > MAX_BYTES / 2);
    BREAKS.iter().find_map(after).unwrap_or(fits.len())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn passages_are_short_lose_nothing_and_know_their_line(text in "(# |```|\r?\n{1,2}|\\. | |[a가😀]{1,200}){0,40}") {
            let passages = split(&text);
            for passage in &passages {
                prop_assert!((1..=MAX_BYTES).contains(&passage.text.len()));
                let (line, first) = (text.lines().nth(passage.line - 1).unwrap(), passage.text.lines().next().unwrap());
                prop_assert!(line.contains(first));
            }
            let kept: String = passages.iter().flat_map(|passage| passage.text.split_whitespace()).collect();
            prop_assert_eq!(kept, String::from_iter(text.split_whitespace()));
        }
    }
}
