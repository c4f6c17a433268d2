//! The encoder's arithmetic, against values computed in double precision with NumPy.

use std::collections::HashMap;
use std::fs;

use candle_core::{Device::Cpu, Tensor};
use goppi_local::{Embedder, Error, Settings};
use serde_json::json;

const WIDTH: usize = 6;

/// Scattered values that follow from the tensor's name.
fn tensor(name: String, shape: &[usize]) -> (String, Tensor) {
    let seed: usize = name.bytes().map(usize::from).sum();
    let middle = if name.ends_with("LayerNorm.weight") { 0.5 } else { -0.5 };
    let values = (0..shape.iter().product()).map(|i: usize| ((i * i * 7 + i * 13 + seed * 31) % 101) as f32 / 101.0);
    (name, Tensor::from_vec(values.map(|value| value + middle).collect(), shape, &Cpu).unwrap())
}

fn weights() -> HashMap<String, Tensor> {
    let tables = [("word", 4), ("position", 12), ("token_type", 2)];
    let tables = tables.map(|(kind, rows)| tensor(format!("embeddings.{kind}_embeddings.weight"), &[rows, WIDTH]));
    let mut tensors = HashMap::from(tables);
    let mut add = |name: &str, shape: &[usize]| {
        tensors.extend([tensor(format!("{name}.weight"), shape), tensor(format!("{name}.bias"), &shape[..1])]);
    };
    add("embeddings.LayerNorm", &[WIDTH]);
    for layer in ["encoder.layer.0", "encoder.layer.1"] {
        for part in ["self.query", "self.key", "self.value", "output.dense"] {
            add(&format!("{layer}.attention.{part}"), &[WIDTH, WIDTH]);
        }
        add(&format!("{layer}.attention.output.LayerNorm"), &[WIDTH]);
        add(&format!("{layer}.intermediate.dense"), &[8, WIDTH]);
        add(&format!("{layer}.output.dense"), &[WIDTH, 8]);
        add(&format!("{layer}.output.LayerNorm"), &[WIDTH]);
    }
    tensors
}

fn open(model_type: &str, by_first_token: bool) -> Result<Embedder, Error> {
    let dir = tempfile::tempdir().unwrap();
    let config = json!({
        "model_type": model_type, "hidden_size": WIDTH, "hidden_act": "gelu", "num_attention_heads": 2,
        "num_hidden_layers": 2, "layer_norm_eps": 1e-12, "max_position_embeddings": 12, "pad_token_id": 1,
    });
    let pooling = json!({"pooling_mode_cls_token": by_first_token, "pooling_mode_mean_tokens": !by_first_token});
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "b": 2, "가": 3, "beyond": 4}, "unk_token": "?"},
    });
    fs::create_dir(dir.path().join("1_Pooling")).unwrap();
    for (file, json) in [("config.json", config), ("1_Pooling/config.json", pooling), ("tokenizer.json", tokenizer)] {
        fs::write(dir.path().join(file), json.to_string()).unwrap();
    }
    candle_core::safetensors::save(&weights(), dir.path().join("model.safetensors")).unwrap();
    Embedder::open(dir.path().to_str().unwrap(), &Settings::default(), &|_| {})
}

#[test]
fn both_families_and_both_poolings_give_the_reference_vectors() {
    for (model_type, by_first_token, expected) in [
        ("bert", false, [0.73816, -0.19415, 0.13931, 0.25804, -0.51212, -0.26299]),
        ("xlm-roberta", true, [-0.48808, 0.46243, 0.61962, -0.03202, -0.26733, -0.30253]),
    ] {
        let vectors = open(model_type, by_first_token).unwrap().embed(&["a 가 b 가", &"가 ".repeat(9000)]).unwrap();
        assert_eq!(vectors[0].len(), WIDTH);
        assert!(vectors[0].iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4), "{model_type}: {vectors:?}");
    }
}

#[test]
fn what_a_model_cannot_do_is_told() {
    assert!(open("mpnet", false).err().unwrap().to_string().contains("bert, roberta or xlm-roberta"));
    let model = open("bert", false).unwrap();
    assert!(model.embed(&["beyond"]).unwrap_err().to_string().contains("no row for token 4"));
    assert_eq!(["Zebra 가", "나무 a", "123"].map(|text| model.reads(text)), [true, false, false]);
}
