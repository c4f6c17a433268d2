//! Text to tokens and back, for prompts in the ChatML format and for the grammar engine.

use std::path::Path;

use llguidance::toktrie::{TokRxInfo, TokTrie, TokenizerEnv};
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::Error;
use crate::error::{At, unusable};

pub(crate) struct Vocabulary {
    tokenizer: Tokenizer,
    trie: TokTrie,
    turn_start: u32,
    turn_end: u32,
}

/// One message of a prompt.
pub(crate) struct Turn {
    pub(crate) role: &'static str,
    pub(crate) text: String,
}

/// A prompt that ends where the assistant is to speak.
pub(crate) struct Prompt {
    pub(crate) tokens: Vec<u32>,
    /// How many tokens the first turn has.
    pub(crate) system_len: usize,
}

impl Vocabulary {
    /// Reads a `tokenizer.json` for a network that knows `size` tokens.
    pub(crate) fn read(path: &Path, size: usize) -> Result<Self, Error> {
        let bytes = std::fs::read(path).at(path)?;
        let mut tokenizer = Tokenizer::from_bytes(&bytes).map_err(|e| unusable(path, e))?;
        // A turn marker inside a message is then plain text, and cannot open a turn of its own.
        tokenizer.set_encode_special_tokens(true);
        tokenizer.with_padding(None).with_truncation(None).map_err(|e| unusable(path, e))?;
        let marker =
            |name| tokenizer.token_to_id(name).ok_or_else(|| unusable(path, format!("it has no {name} token")));
        let (turn_start, turn_end) = (marker("<|im_start|>")?, marker("<|im_end|>")?);
        let json: Value = serde_json::from_slice(&bytes).map_err(|e| unusable(path, e))?;
        if json["decoder"]["type"] != "ByteLevel" {
            return Err(unusable(path, "it is not a byte-level tokenizer"));
        }
        let mut words = llguidance::token_bytes_from_tokenizer_json(&json).map_err(|e| unusable(path, e))?;
        if words.len() > size {
            return Err(unusable(path, format!("it has {} tokens, and the model only {size}", words.len())));
        }
        words.resize(size, Vec::new());
        let trie = TokTrie::from(&TokRxInfo::new(size as u32, turn_end), &words);
        Ok(Self { tokenizer, trie, turn_start, turn_end })
    }

    pub(crate) fn prompt(&self, turns: &[Turn]) -> Result<Prompt, Error> {
        let mut tokens = Vec::new();
        let mut system_len = None;
        for turn in turns {
            tokens.push(self.turn_start);
            tokens.extend(self.encode(&format!("{}\n{}", turn.role, turn.text))?);
            tokens.push(self.turn_end);
            tokens.extend(self.encode("\n")?);
            system_len.get_or_insert(tokens.len());
        }
        tokens.push(self.turn_start);
        tokens.extend(self.encode("assistant\n")?);
        Ok(Prompt { tokens, system_len: system_len.unwrap_or(0) })
    }

    pub(crate) fn decode(&self, tokens: &[u32]) -> String {
        self.trie.decode_str(tokens)
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        let encoding = self.tokenizer.encode_fast(text, false).map_err(|e| Error::Inference(e.to_string()))?;
        Ok(encoding.get_ids().to_vec())
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        let encode = |text: &str| self.encode(text).unwrap_or_else(|_| self.trie.greedy_tokenize(text.as_bytes()));
        self.trie.tokenize_with_greedy_fallback(bytes, encode)
    }
}
