//! Writes a reply a token at a time: always the likeliest one that the grammar allows.

use std::sync::atomic::AtomicBool;

use llguidance::Matcher;

use crate::Error;
use crate::llama::{Llama, Memory};

pub(crate) struct Generated {
    pub(crate) tokens: Vec<u32>,
    /// Whether the limit came before the end.
    pub(crate) cut_off: bool,
}

/// Continues `prompt`, a start of which `memory` holds, for at most `limit` tokens.
pub(crate) fn generate(
    llama: &Llama,
    memory: &mut Memory,
    prompt: &[u32],
    mut grammar: Matcher,
    limit: usize,
    cancel: &AtomicBool,
) -> Result<Generated, Error> {
    let end_of_turn = grammar.tok_env().map_err(failed)?.eos_token();
    let mut text = prompt.to_vec();
    let end = prompt.len() + limit;
    let finished = loop {
        // Where the grammar leaves no choice, the tokens are read in one pass with the next that is needed.
        if !grammar.is_stopped() {
            text.extend(grammar.consume_ff_tokens());
        }
        if let Some(cause) = grammar.get_error() {
            return Err(failed(cause));
        }
        if grammar.is_stopped() || text.len() >= end {
            break grammar.is_stopped() && text.len() <= end;
        }
        let allowed = grammar.compute_mask().map_err(failed)?;
        let scores = llama.read(memory, &text[memory.len()..], cancel)?;
        let candidates = (0..).zip(scores).filter(|(token, _)| allowed.is_allowed(*token));
        let (next, _) = candidates.max_by(|a, b| a.1.total_cmp(&b.1)).ok_or_else(|| failed("no token fits"))?;
        if next == end_of_turn {
            break true;
        }
        grammar.consume_token(next).map_err(failed)?;
        text.push(next);
    };
    text.truncate(end);
    Ok(Generated { tokens: text.split_off(prompt.len()), cut_off: !finished })
}

fn failed(cause: impl ToString) -> Error {
    Error::Inference(crate::error::first_line(&cause))
}
