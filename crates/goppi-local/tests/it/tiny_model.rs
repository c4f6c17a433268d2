//! Llama models small enough to make in a test, with a token for each byte.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use candle_core::{DType, Device::Cpu, Tensor};
use serde_json::{Value, json};

pub const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
pub const CONTEXT: usize = 1500;
const VOCABULARY: usize = 258;
const END_OF_TURN: usize = 257;
const HIDDEN: usize = 32;
const INNER: usize = 32;

/// Random weights: what it writes is noise, but depends on all that it has read.
pub fn random(dir: &Path, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    write(dir, 2, |_, shape| match shape {
        [size] => vec![1.0; *size],
        _ => (0..shape.iter().product()).map(|_| random.f32() - 0.5).collect(),
    });
}

/// A model that looks only at the latest byte. It likes each pair of bytes in `habits`, the earlier the better, where
/// `$` is the end of the turn. After anything else it prefers to end the turn, a list, an object or a string.
pub fn with_habits(dir: &Path, habits: &[&str]) {
    // Each byte of the habits has a dimension of its own, and all others share the last.
    let bytes = habits.concat().into_bytes();
    let dimension = |token: usize| bytes.iter().position(|byte| usize::from(*byte) == token).unwrap_or(HIDDEN - 1);
    let token = |byte: u8| if byte == b'$' { END_OF_TURN } else { usize::from(byte) };
    write(dir, 1, |name, shape| {
        let mut values = vec![if shape.len() == 1 { 1.0 } else { 0.0 }; shape.iter().product()];
        if name == "model.embed_tokens" {
            (0..VOCABULARY).for_each(|token| values[token * HIDDEN + dimension(token)] = 1.0);
        } else if name == "lm_head" {
            for (next, liking) in b"\"}]$".iter().zip([0.1, 0.2, 0.3, 0.4]) {
                values[token(*next) * HIDDEN..][..HIDDEN].fill(liking);
            }
            let pairs = habits.iter().flat_map(|habit| habit.as_bytes().windows(2));
            for (rank, pair) in pairs.enumerate() {
                values[token(pair[1]) * HIDDEN + dimension(token(pair[0]))] = 3.0 - rank as f32 / 10.0;
            }
        }
        values
    });
}

pub fn edit_json(path: &Path, edit: impl FnOnce(&mut Value)) {
    let mut json = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    edit(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

fn write(dir: &Path, layers: usize, mut values: impl FnMut(&str, &[usize]) -> Vec<f32>) {
    let config = json!({
        "model_type": "llama", "vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT, "hidden_size": HIDDEN,
        "intermediate_size": INNER, "num_hidden_layers": layers, "num_attention_heads": 2, "num_key_value_heads": 1,
        "rms_norm_eps": 1e-5, "rope_theta": 10000, "rope_scaling": null,
    });
    let mut tensors = HashMap::new();
    let mut add = |name: &str, shape: &[usize]| {
        let tensor = Tensor::from_vec(values(name, shape), shape, &Cpu).unwrap();
        tensors.insert(format!("{name}.weight"), tensor.to_dtype(DType::BF16).unwrap());
    };
    add("model.embed_tokens", &[VOCABULARY, HIDDEN]);
    add("lm_head", &[VOCABULARY, HIDDEN]);
    add("model.norm", &[HIDDEN]);
    for layer in (0..layers).map(|index| format!("model.layers.{index}")) {
        for norm in ["input", "post_attention"] {
            add(&format!("{layer}.{norm}_layernorm"), &[HIDDEN]);
        }
        for (part, rows) in [("q", HIDDEN), ("k", HIDDEN / 2), ("v", HIDDEN / 2), ("o", HIDDEN)] {
            add(&format!("{layer}.self_attn.{part}_proj"), &[rows, HIDDEN]);
        }
        for (part, shape) in [("gate", [INNER, HIDDEN]), ("up", [INNER, HIDDEN]), ("down", [HIDDEN, INNER])] {
            add(&format!("{layer}.mlp.{part}_proj"), &shape);
        }
    }
    fs::create_dir_all(dir).unwrap();
    fs::write(dir.join("config.json"), config.to_string()).unwrap();
    fs::write(dir.join("tokenizer.json"), tokenizer().to_string()).unwrap();
    candle_core::safetensors::save(&tensors, dir.join("model.safetensors")).unwrap();
}

fn tokenizer() -> Value {
    // A byte-level vocabulary spells each byte that does not print as a letter from U+0100 on.
    let mut stand_ins = '\u{100}'..;
    let mut spell = |byte: u8| match byte {
        b'!'..=b'~' | 0xA1..=0xAC | 0xAE.. => char::from(byte),
        _ => stand_ins.next().unwrap(),
    };
    let vocab: HashMap<String, u8> = (0..=255).map(|byte| (spell(byte).to_string(), byte)).collect();
    let special = |id: usize, content: &str| {
        json!({"id": id, "content": content, "special": true,
               "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    };
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    json!({
        "version": "1.0",
        "added_tokens": [special(256, "<|im_start|>"), special(END_OF_TURN, "<|im_end|>")],
        "pre_tokenizer": bytes,
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}
