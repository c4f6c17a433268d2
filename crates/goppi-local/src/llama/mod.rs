//! The Llama network at Q8_0: tokens in, scores for the next token out.
//!
//! candle-transformers has one too, but it builds a hundred other models with it, and its attention cache cannot be
//! cut back to a shared prefix.

mod config;
mod memory;
mod weights;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use candle_core::quantized::QMatMul;
use candle_core::{Device::Cpu, Module, Tensor};
use candle_nn::ops::{rms_norm, softmax_last_dim};
use candle_nn::rotary_emb::rope;

use crate::Error;
pub(crate) use config::Config;
use memory::LayerMemory;
pub(crate) use memory::{Memory, Prefixes};
pub(crate) use weights::{WEIGHTS_FILE, quantized};

/// Tokens read in one pass. More would be no faster, and attention needs memory in proportion.
const BATCH_TOKENS: usize = 128;

pub(crate) struct Llama {
    config: Config,
    embedding: QMatMul,
    layers: Vec<Layer>,
    norm: Tensor,
    head: QMatMul,
}

struct Layer {
    attention_norm: Tensor,
    query: QMatMul,
    key: QMatMul,
    value: QMatMul,
    output: QMatMul,
    mlp_norm: Tensor,
    gate: QMatMul,
    up: QMatMul,
    down: QMatMul,
}

/// Where a batch of tokens stands in its text. Every layer needs the same.
struct Positions {
    start: usize,
    cos: Tensor,
    sin: Tensor,
    /// Hides later tokens from earlier ones. A lone token needs none.
    mask: Option<Tensor>,
}

impl Llama {
    pub(crate) fn load(quantized: &Path, config: Config) -> Result<Self, Error> {
        let tensors = weights::load(quantized, &config)?;
        let tensor = |name: &str| {
            tensors
                .get(&format!("{name}.weight"))
                .cloned()
                .ok_or_else(|| Error::Inference(format!("{name} is missing")))
        };
        let matrix = |name: &str| tensor(name).map(QMatMul::QTensor);
        let vector = |name: &str| Ok::<_, Error>(tensor(name)?.dequantize(&Cpu)?);
        let layer = |index: usize| {
            let name = |part: &str| format!("model.layers.{index}.{part}");
            Ok(Layer {
                attention_norm: vector(&name("input_layernorm"))?,
                query: matrix(&name("self_attn.q_proj"))?,
                key: matrix(&name("self_attn.k_proj"))?,
                value: matrix(&name("self_attn.v_proj"))?,
                output: matrix(&name("self_attn.o_proj"))?,
                mlp_norm: vector(&name("post_attention_layernorm"))?,
                gate: matrix(&name("mlp.gate_proj"))?,
                up: matrix(&name("mlp.up_proj"))?,
                down: matrix(&name("mlp.down_proj"))?,
            })
        };
        Ok(Self {
            embedding: matrix("model.embed_tokens")?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_, Error>>()?,
            norm: vector("model.norm")?,
            head: matrix(if config.tie_word_embeddings { "model.embed_tokens" } else { "lm_head" })?,
            config,
        })
    }

    /// Adds `tokens` to `memory` and scores every token that could come next.
    pub(crate) fn read(&self, memory: &mut Memory, tokens: &[u32], cancel: &AtomicBool) -> Result<Vec<f32>, Error> {
        Cpu.with_context(|| {
            let mut last = None;
            for batch in tokens.chunks(BATCH_TOKENS) {
                last = Some(self.read_batch(memory, batch, cancel)?.narrow(0, batch.len() - 1, 1)?);
            }
            let last = last.ok_or_else(|| Error::Inference("there were no tokens to read".into()))?;
            let last = rms_norm(&last, &self.norm, self.config.rms_norm_eps)?;
            Ok(self.head.forward(&last)?.flatten_all()?.to_vec1()?)
        })
    }

    fn read_batch(&self, memory: &mut Memory, batch: &[u32], cancel: &AtomicBool) -> Result<Tensor, Error> {
        let positions = Positions::new(&self.config, memory.tokens.len(), batch.len())?;
        let epsilon = self.config.rms_norm_eps;
        let mut x = self.embedding.embedding(&Tensor::new(batch, &Cpu)?)?;
        memory.layers.resize_with(self.layers.len(), LayerMemory::default);
        for (layer, remembered) in self.layers.iter().zip(&mut memory.layers) {
            if cancel.load(Ordering::Relaxed) {
                return Err(Error::Cancelled);
            }
            let normed = rms_norm(&x, &layer.attention_norm, epsilon)?;
            x = (x + layer.attend(&normed, &self.config, &positions, remembered)?)?;
            let normed = rms_norm(&x, &layer.mlp_norm, epsilon)?;
            let gated = (layer.gate.forward(&normed)?.silu()? * layer.up.forward(&normed)?)?;
            x = (x + layer.down.forward(&gated)?)?;
        }
        // Last, so that a batch that was cut short leaves the memory as it was.
        memory.tokens.extend_from_slice(batch);
        Ok(x)
    }
}

impl Layer {
    fn attend(
        &self,
        x: &Tensor,
        config: &Config,
        at: &Positions,
        memory: &mut LayerMemory,
    ) -> candle_core::Result<Tensor> {
        let (count, size) = (x.dim(0)?, config.head_size());
        let (heads, kv_heads) = (config.num_attention_heads, config.kv_heads());
        let split = |matrix: &QMatMul| matrix.forward(x)?.reshape((1, count, (), size))?.transpose(1, 2)?.contiguous();
        let queries = (rope(&split(&self.query)?, &at.cos, &at.sin)? / (size as f64).sqrt())?;
        let keys = rope(&split(&self.key)?, &at.cos, &at.sin)?.squeeze(0)?;
        let keys = memory.keys.write(at.start, &keys)?;
        let values = memory.values.write(at.start, &split(&self.value)?.squeeze(0)?)?;
        // Heads that share keys become more rows of one product, so that no key is copied.
        let mut scores = queries.reshape((kv_heads, (), size))?.matmul(&keys.t()?)?.reshape((heads, count, ()))?;
        if let Some(mask) = &at.mask {
            scores = scores.broadcast_add(mask)?;
        }
        let mixed = softmax_last_dim(&scores)?.reshape((kv_heads, (), at.start + count))?.matmul(&values)?;
        self.output.forward(&mixed.reshape((heads, count, size))?.transpose(0, 1)?.reshape((count, heads * size))?)
    }
}

impl Positions {
    fn new(config: &Config, start: usize, count: usize) -> candle_core::Result<Self> {
        let (end, pairs, base) = (start + count, config.head_size() / 2, config.rope_base());
        let angle = |position: usize, pair: usize| position as f32 * base.powf(-(pair as f32) / pairs as f32);
        let angles = (start..end).flat_map(|position| (0..pairs).map(move |pair| angle(position, pair)));
        let angles = Tensor::from_iter(angles, &Cpu)?.reshape((count, pairs))?;
        let hidden =
            (start..end).flat_map(|from| (0..end).map(move |to| if to > from { f32::NEG_INFINITY } else { 0.0 }));
        let mask = (count > 1).then(|| Tensor::from_iter(hidden, &Cpu)?.reshape((count, end))).transpose()?;
        Ok(Self { start, cos: angles.cos()?, sin: angles.sin()?, mask })
    }
}
