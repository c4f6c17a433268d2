//! What the network remembers of a text (the attention cache), and the memories that are kept between requests.

use candle_core::{DType, Device::Cpu, Result, Tensor};

const GROW_BY_TOKENS: usize = 128;
/// Two phases each for a few agents.
const MAX_KEPT: usize = 8;

/// The keys and values of every layer for `tokens`.
#[derive(Default)]
pub(crate) struct Memory {
    pub(super) tokens: Vec<u32>,
    pub(super) layers: Vec<LayerMemory>,
}

#[derive(Default)]
pub(super) struct LayerMemory {
    pub(super) keys: Rows,
    pub(super) values: Rows,
}

/// A buffer of heads × positions × head size, which grows in its positions.
#[derive(Default)]
pub(super) struct Rows(Option<Tensor>);

/// Memories of recent prompts, the latest last.
///
/// Prompts with the same system message share one memory, which each cuts back to what it has in common with the one
/// before. So the two phases, and different agents, do not displace each other, and nothing is copied.
#[derive(Default)]
pub(crate) struct Prefixes(Vec<Memory>);

impl Memory {
    pub(crate) fn len(&self) -> usize {
        self.tokens.len()
    }

    fn capacity(&self) -> usize {
        self.layers.first().map_or(0, |layer| layer.keys.capacity())
    }
}

impl Rows {
    fn capacity(&self) -> usize {
        self.0.as_ref().map_or(0, |buffer| buffer.dims()[1])
    }

    /// Stores `new` from position `start` on, and returns everything up to its end.
    pub(super) fn write(&mut self, start: usize, new: &Tensor) -> Result<Tensor> {
        let (heads, count, size) = new.dims3()?;
        let capacity = (start + count).next_multiple_of(GROW_BY_TOKENS);
        let buffer = match &self.0 {
            // One long item must not hold its memory for the rest of the run.
            Some(buffer) if (capacity..=capacity * 2).contains(&self.capacity()) => buffer,
            old => {
                let resized = Tensor::zeros((heads, capacity, size), DType::F32, &Cpu)?;
                if let Some(old) = old.as_ref().filter(|_| start > 0) {
                    resized.slice_set(&old.narrow(1, 0, start)?.contiguous()?, 1, 0)?;
                }
                self.0.insert(resized)
            }
        };
        buffer.slice_set(new, 1, start)?;
        buffer.narrow(1, 0, start + count)
    }
}

impl Prefixes {
    /// The memory for `prompt`, whose first `system_len` tokens are its system message, holding as much of the prompt
    /// as is known. Others are dropped, the oldest first, until all fit in `budget` tokens.
    pub(crate) fn recall(&mut self, prompt: &[u32], system_len: usize, budget: usize) -> &mut Memory {
        let shared = |memory: &Memory| memory.tokens.iter().zip(prompt).take_while(|(a, b)| a == b).count();
        let found = self.0.iter().position(|memory| shared(memory) >= system_len.min(memory.len()));
        let mut memory = found.map(|index| self.0.remove(index)).unwrap_or_default();
        // The last token is read again, because scores are not kept.
        memory.tokens.truncate(shared(&memory).min(prompt.len().saturating_sub(1)));
        let room = budget.saturating_sub(prompt.len());
        while self.0.len() >= MAX_KEPT || self.0.iter().map(Memory::capacity).sum::<usize>() > room {
            self.0.remove(0);
        }
        self.0.push_mut(memory)
    }
}
