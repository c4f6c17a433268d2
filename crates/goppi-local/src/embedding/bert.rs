//! The BERT encoder. RoBERTa is the same network with its positions counted from another start.

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::safetensors::BufferedSafetensors;
use candle_core::{DType, Device::Cpu, Module, Result, Tensor, bail};
use candle_nn::{Activation, LayerNorm, Linear};
use serde::Deserialize;

const WORDS: &str = "embeddings.word_embeddings.weight";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Family {
    Bert,
    #[serde(alias = "xlm-roberta")]
    Roberta,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Positions {
    Absolute,
}

/// The part of `config.json` that the weights' shapes do not tell.
#[derive(Deserialize)]
pub(super) struct Config {
    model_type: Family,
    hidden_size: NonZeroUsize,
    hidden_act: Activation,
    num_attention_heads: NonZeroUsize,
    num_hidden_layers: usize,
    layer_norm_eps: f64,
    max_position_embeddings: usize,
    pad_token_id: u16,
    #[expect(dead_code, reason = "reading it refuses the other kinds")]
    position_embedding_type: Option<Positions>,
}

impl Config {
    fn first_position(&self) -> usize {
        match self.model_type {
            Family::Bert => 0,
            Family::Roberta => usize::from(self.pad_token_id) + 1,
        }
    }

    /// The longest input that the model has positions for. It leaves room for more than the two special tokens.
    pub(super) fn max_tokens(&self) -> usize {
        self.max_position_embeddings.saturating_sub(self.first_position()).max(8)
    }
}

pub(super) struct Bert {
    /// The table of words is most of a multilingual model. It stays as it is in the file, and is read a row at a time.
    file: BufferedSafetensors,
    /// What is added to the word at each position.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
    width: usize,
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    attention_out: Linear,
    attention_norm: LayerNorm,
    up: Linear,
    activation: Activation,
    down: Linear,
    norm: LayerNorm,
    heads: usize,
}

impl Bert {
    pub(super) fn load(config: &Config, path: &Path) -> Result<Self> {
        let file = BufferedSafetensors::new(std::fs::read(path)?)?;
        let tensor = |name: &str, part: &str| file.load(&format!("{name}.{part}"), &Cpu)?.to_dtype(DType::F32);
        let norm =
            |name: &str| Ok(LayerNorm::new(tensor(name, "weight")?, tensor(name, "bias")?, config.layer_norm_eps));
        let layer = |index| -> Result<Layer> {
            let name = |part| format!("encoder.layer.{index}.{part}");
            let linear = |part| -> Result<Linear> {
                // Stored by columns, which is the order that the product reads them in.
                let weight = tensor(&name(part), "weight")?.t()?.contiguous()?.t()?;
                Ok(Linear::new(weight, Some(tensor(&name(part), "bias")?)))
            };
            Ok(Layer {
                query: linear("attention.self.query")?,
                key: linear("attention.self.key")?,
                value: linear("attention.self.value")?,
                attention_out: linear("attention.output.dense")?,
                attention_norm: norm(&name("attention.output.LayerNorm"))?,
                up: linear("intermediate.dense")?,
                activation: config.hidden_act,
                down: linear("output.dense")?,
                norm: norm(&name("output.LayerNorm"))?,
                heads: config.num_attention_heads.get(),
            })
        };
        let layers = (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?;
        let first_segment = tensor("embeddings.token_type_embeddings", "weight")?.get(0)?;
        let positions = tensor("embeddings.position_embeddings", "weight")?
            .narrow(0, config.first_position(), config.max_tokens())?
            .broadcast_add(&first_segment)?;
        let norm: Result<LayerNorm> = norm("embeddings.LayerNorm");
        Ok(Self { positions, norm: norm?, layers, width: config.hidden_size.get(), file })
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    /// A row for each token.
    pub(super) fn forward(&self, tokens: &[u32]) -> Result<Tensor> {
        let input = (self.words(tokens)? + self.positions.narrow(0, 0, tokens.len())?)?;
        self.layers.iter().try_fold(self.norm.forward(&input)?, |states, layer| layer.forward(&states))
    }

    fn words(&self, tokens: &[u32]) -> Result<Tensor> {
        let table = self.file.get(WORDS)?;
        let dtype = DType::try_from(table.dtype())?;
        if tokens.is_empty() || table.shape().get(1) != Some(&self.width) || dtype.size_in_bytes() == 0 {
            bail!("its tokenizer and {WORDS} do not fit its configuration");
        }
        let mut bytes = Vec::new();
        for &token in tokens {
            match table.data().chunks_exact(self.width * dtype.size_in_bytes()).nth(token as usize) {
                Some(row) => bytes.extend_from_slice(row),
                None => bail!("{WORDS} has no row for token {token}"),
            }
        }
        Tensor::from_raw_buffer(&bytes, dtype, &[tokens.len(), self.width], &Cpu)?.to_dtype(DType::F32)
    }
}

impl Layer {
    fn forward(&self, states: &Tensor) -> Result<Tensor> {
        let states = self.attention_norm.forward(&(self.attend(states)? + states)?)?;
        let fed = states.apply(&self.up)?.apply(&self.activation)?.apply(&self.down)?;
        self.norm.forward(&(fed + states)?)
    }

    fn attend(&self, states: &Tensor) -> Result<Tensor> {
        let (tokens, width) = states.dims2()?;
        let head_width = width / self.heads;
        let by_head = |part| states.apply(part)?.reshape((tokens, self.heads, head_width))?.transpose(0, 1);
        let scores = (by_head(&self.query)?.matmul(&by_head(&self.key)?.t()?)? / (head_width as f64).sqrt())?;
        let mixed = candle_nn::ops::softmax_last_dim(&scores)?.matmul(&by_head(&self.value)?)?;
        mixed.transpose(0, 1)?.reshape((tokens, width))?.apply(&self.attention_out)
    }
}
