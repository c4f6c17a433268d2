//! Turns text into vectors with a Sentence Transformers model of the BERT family.

mod bert;

use std::fs;
use std::path::Path;

use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokenizers::{Tokenizer, TruncationParams};

use crate::error::{At, first_line};
use crate::hub::{self, Snapshot};
use crate::{Error, OnProgress, Settings};
use bert::{Bert, Config};

/// Only this much of a text is read, since the time grows faster than the length.
const MAX_TOKENS: usize = 256;
/// More than [`MAX_TOKENS`] can hold. It spares the tokenizer the rest of a huge text.
const MAX_BYTES: usize = 8 << 10;

const CONFIG: &str = "config.json";
const POOLING: &str = "1_Pooling/config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";

#[derive(Deserialize)]
struct Pooling {
    pooling_mode_cls_token: bool,
    pooling_mode_mean_tokens: bool,
}

/// A loaded embedding model.
pub struct Embedder {
    bert: Bert,
    tokenizer: Tokenizer,
    pooling: Pooling,
    snapshot: Snapshot,
}

impl Embedder {
    /// Loads `model`, a folder or a name on the hub, and downloads it first if need be. Blocks.
    pub fn open(model: &str, settings: &Settings, on_progress: OnProgress) -> Result<Self, Error> {
        let snapshot = hub::fetch(model, &[CONFIG, POOLING, TOKENIZER, WEIGHTS], settings, on_progress)?;
        let path = |file| snapshot.dir.join(file);
        let config: Config = read_json(&path(CONFIG))?;
        let pooling: Pooling = read_json(&path(POOLING))?;
        if pooling.pooling_mode_cls_token == pooling.pooling_mode_mean_tokens {
            return Err(unusable(&path(POOLING), "it must pool by the first token or by the mean"));
        }
        let weights = path(WEIGHTS);
        let (bert, tokenizer) = rayon::join(
            || Bert::load(&config, &weights).map_err(|cause| unusable(&weights, first_line(&cause))),
            || load_tokenizer(&path(TOKENIZER), config.max_tokens().min(MAX_TOKENS)),
        );
        Ok(Self { bert: bert?, tokenizer: tokenizer?, pooling, snapshot })
    }

    /// Changes when the model does. Fit for a file name.
    pub fn identity(&self) -> String {
        format!("{}-{}", self.snapshot.name, self.snapshot.version)
    }

    /// The length of a vector.
    pub fn dimensions(&self) -> usize {
        self.bert.width()
    }

    /// Whether most of the text is in letters that the model has tokens for. An English model gives Korean a vector
    /// all the same, but one that means nothing.
    pub fn reads(&self, text: &str) -> bool {
        let is_known = |letter: &char| letter.is_ascii() || self.tokenizer.token_to_id(&letter.to_string()).is_some();
        let letters = || text.chars().filter(|letter| letter.is_alphabetic()).flat_map(char::to_lowercase);
        letters().filter(is_known).count() * 4 > letters().count() * 3
    }

    /// A vector of length 1 for each text. Texts are run one by one, so a vector never depends on the other texts.
    pub fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        texts.par_iter().map(|text| self.embed_one(text)).collect()
    }

    fn embed_one(&self, text: &str) -> Result<Vec<f32>, Error> {
        let tokens = self.tokenizer.encode_fast(&text[..text.floor_char_boundary(MAX_BYTES)], true);
        let tokens = tokens.map_err(|cause| Error::Inference(cause.to_string()))?;
        let states = self.bert.forward(tokens.get_ids())?;
        let pooled = if self.pooling.pooling_mode_cls_token { states.get(0) } else { states.mean(0) };
        let vector: Vec<f32> = pooled?.to_vec1()?;
        let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
        if !length.is_normal() {
            return Err(Error::Inference("it gave a vector with no direction".into()));
        }
        Ok(vector.into_iter().map(|value| value / length).collect())
    }
}

fn load_tokenizer(path: &Path, max_length: usize) -> Result<Tokenizer, Error> {
    let mut tokenizer = Tokenizer::from_file(path).map_err(|cause| unusable(path, cause))?;
    let truncation = TruncationParams { max_length, ..Default::default() };
    tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(|cause| unusable(path, cause))?;
    Ok(tokenizer)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    serde_json::from_slice(&fs::read(path).at(path)?).map_err(|cause| unusable(path, cause))
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Model(format!(
        "cannot run {}: {cause}; if it is damaged, delete the model and fetch it again, or else choose a Sentence \
         Transformers model of type bert, roberta or xlm-roberta",
        path.display()
    ))
}
