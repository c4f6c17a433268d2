//! An English-only BERT small enough to make in a test. The words of a topic share a direction.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};

const TOPICS: [&[&str]; 4] =
    [&["[UNK]", "[CLS]", "[SEP]"], &["rain", "umbrella"], &["money", "refund"], &["song", "music"]];
const WIDTH: usize = 2 * TOPICS.len();
const POSITIONS: usize = 32;

pub fn write(dir: &Path) {
    let config = json!({
        "model_type": "bert", "hidden_size": WIDTH, "hidden_act": "gelu", "num_attention_heads": 2,
        "num_hidden_layers": 0, "layer_norm_eps": 1e-12, "max_position_embeddings": POSITIONS, "pad_token_id": 0,
    });
    let pooling = json!({"pooling_mode_cls_token": false, "pooling_mode_mean_tokens": true});
    let vocabulary: Map<_, _> =
        TOPICS.concat().into_iter().zip(0..).map(|(word, id)| (word.into(), json!(id))).collect();
    let tokenizer = json!({
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    });
    fs::create_dir_all(dir.join("1_Pooling")).unwrap();
    for (file, json) in [("config.json", config), ("1_Pooling/config.json", pooling), ("tokenizer.json", tokenizer)] {
        fs::write(dir.join(file), json.to_string()).unwrap();
    }
    fs::write(dir.join("model.safetensors"), weights()).unwrap();
}

fn weights() -> Vec<u8> {
    let direction =
        |topic: usize| (0..WIDTH).map(move |axis| if axis / 2 == topic { [1.0, -1.0][axis % 2] } else { 0.0 });
    let words = TOPICS.iter().enumerate().flat_map(|(topic, words)| words.iter().flat_map(move |_| direction(topic)));
    let tensors: [(&str, Value, Vec<f32>); 5] = [
        ("word_embeddings.weight", json!([TOPICS.concat().len(), WIDTH]), words.collect()),
        ("position_embeddings.weight", json!([POSITIONS, WIDTH]), vec![0.0; POSITIONS * WIDTH]),
        ("token_type_embeddings.weight", json!([1, WIDTH]), vec![0.0; WIDTH]),
        ("LayerNorm.weight", json!([WIDTH]), vec![1.0; WIDTH]),
        ("LayerNorm.bias", json!([WIDTH]), vec![0.0; WIDTH]),
    ];
    let (mut header, mut data) = (json!({}), Vec::new());
    for (name, shape, values) in tensors {
        let start = data.len();
        data.extend(values.into_iter().flat_map(f32::to_le_bytes));
        header[format!("embeddings.{name}")] =
            json!({"dtype": "F32", "shape": shape, "data_offsets": [start, data.len()]});
    }
    let header = header.to_string().into_bytes();
    [(header.len() as u64).to_le_bytes().to_vec(), header, data].concat()
}
