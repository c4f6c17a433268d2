//! A Llama model's `config.json`, and the tensors that it implies.

use std::path::Path;

use candle_core::quantized::GgmlDType;
use serde::Deserialize;
use serde_json::Value;

use crate::Error;
use crate::error::{At, unusable};

const MAX_LAYERS: usize = 256;
const MAX_DIMENSION: usize = 1 << 20;

#[derive(Deserialize)]
pub(crate) struct Config {
    pub(crate) vocab_size: usize,
    pub(crate) max_position_embeddings: usize,
    pub(super) hidden_size: usize,
    intermediate_size: usize,
    pub(super) num_hidden_layers: usize,
    pub(super) num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    pub(super) rms_norm_eps: f32,
    rope_theta: Option<f32>,
    rope_scaling: Option<Value>,
    /// Where transformers 5 writes the two above.
    rope_parameters: Option<RopeParameters>,
    #[serde(default)]
    pub(super) tie_word_embeddings: bool,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    hidden_act: Option<String>,
}

#[derive(Deserialize)]
struct RopeParameters {
    rope_theta: f32,
    rope_type: String,
}

/// One tensor of the model, as it is named on the hub and as it is stored once quantized.
pub(super) struct TensorSpec {
    pub(super) name: String,
    pub(super) shape: Vec<usize>,
    /// Where it starts in the quantized file.
    pub(super) offset: u64,
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        let json: Value = serde_json::from_slice(&std::fs::read(path).at(path)?).map_err(|e| unusable(path, e))?;
        if json["model_type"] != "llama" {
            return Err(unusable(path, format!("its model_type is {}, and only \"llama\" runs", json["model_type"])));
        }
        let config = Self::deserialize(json).map_err(|e| unusable(path, e))?;
        config.problem().map_or(Ok(config), |problem| Err(unusable(path, problem)))
    }

    fn problem(&self) -> Option<&'static str> {
        let widths = [self.hidden_size, self.intermediate_size];
        let counts = [self.vocab_size, self.num_attention_heads, self.kv_heads()];
        if self.rope_scaling.is_some() || self.rope_parameters.as_ref().is_some_and(|r| r.rope_type != "default") {
            Some("scaled rotary positions are not supported")
        } else if self.attention_bias || self.mlp_bias || self.hidden_act.as_deref().is_some_and(|f| f != "silu") {
            Some("biases, and activations other than silu, are not supported")
        } else if !(1..=MAX_LAYERS).contains(&self.num_hidden_layers)
            || widths.iter().chain(&counts).any(|size| !(1..=MAX_DIMENSION).contains(size))
            || widths.iter().any(|width| !width.is_multiple_of(GgmlDType::Q8_0.block_size()))
            || !self.hidden_size.is_multiple_of(2 * self.num_attention_heads)
            || !self.num_attention_heads.is_multiple_of(self.kv_heads())
        {
            Some("its sizes are out of range or do not fit together")
        } else {
            None
        }
    }

    pub(super) fn kv_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub(super) fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }

    pub(super) fn rope_base(&self) -> f32 {
        self.rope_parameters.as_ref().map(|rope| rope.rope_theta).or(self.rope_theta).unwrap_or(10_000.0)
    }

    /// Every tensor, in the order of the quantized file.
    pub(super) fn tensors(&self) -> Vec<TensorSpec> {
        let (hidden, inner, kv) = (self.hidden_size, self.intermediate_size, self.kv_heads() * self.head_size());
        let mut tensors = Vec::new();
        let mut add = |name: &str, shape: &[usize]| {
            let offset = tensors.last().map_or(0, TensorSpec::end);
            tensors.push(TensorSpec { name: format!("{name}.weight"), shape: shape.to_vec(), offset });
        };
        add("model.embed_tokens", &[self.vocab_size, hidden]);
        if !self.tie_word_embeddings {
            add("lm_head", &[self.vocab_size, hidden]);
        }
        add("model.norm", &[hidden]);
        for layer in 0..self.num_hidden_layers {
            for (part, shape) in [
                ("input_layernorm", &[hidden][..]),
                ("self_attn.q_proj", &[hidden, hidden]),
                ("self_attn.k_proj", &[kv, hidden]),
                ("self_attn.v_proj", &[kv, hidden]),
                ("self_attn.o_proj", &[hidden, hidden]),
                ("post_attention_layernorm", &[hidden]),
                ("mlp.gate_proj", &[inner, hidden]),
                ("mlp.up_proj", &[inner, hidden]),
                ("mlp.down_proj", &[hidden, inner]),
            ] {
                add(&format!("model.layers.{layer}.{part}"), shape);
            }
        }
        tensors
    }
}

impl TensorSpec {
    /// Matrices are quantized. The norms are tiny and stay exact.
    pub(super) fn stored_as(&self) -> GgmlDType {
        if self.shape.len() == 1 { GgmlDType::F32 } else { GgmlDType::Q8_0 }
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() / self.stored_as().block_size() * self.stored_as().type_size()
    }

    pub(super) fn end(&self) -> u64 {
        self.offset + self.stored_bytes() as u64
    }
}
