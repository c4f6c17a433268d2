//! A loaded model, and the course of one request through its two phases.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use llguidance::Matcher;

use crate::chat::figures::Figures;
use crate::chat::grammar::Grammars;
use crate::chat::prompt;
use crate::chat::request::{Offer, Request};
use crate::chat::response::{self, Call, Reply, Usage};
use crate::generate::generate;
use crate::llama::{self, Config, Llama, Prefixes, WEIGHTS_FILE};
use crate::vocabulary::{Turn, Vocabulary};
use crate::{Error, OnProgress, Settings, hub};

/// The model that an empty name stands for.
pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
/// The longest reply, whatever a request allows. A small model that goes on for longer is repeating itself.
pub const MAX_REPLY_TOKENS: usize = 1024;

/// Bounds the memory for attention, whatever the model allows.
const MAX_CONTEXT_TOKENS: usize = 8192;
/// A prompt that leaves less than this for the reply is too long.
const MIN_REPLY_TOKENS: usize = 64;
const MAX_PICKS: usize = 3;
const QUEUE_POLL: Duration = Duration::from_millis(10);
const CONFIG_FILE: &str = "config.json";
const TOKENIZER_FILE: &str = "tokenizer.json";

/// A chat model in this process. It serves one request at a time, on every core.
pub struct Engine {
    name: String,
    context_tokens: usize,
    llama: Llama,
    vocabulary: Arc<Vocabulary>,
    grammars: Grammars,
    prefixes: Mutex<Prefixes>,
}

/// One request while it has the model.
struct Session<'a> {
    engine: &'a Engine,
    prefixes: MutexGuard<'a, Prefixes>,
    cancel: &'a AtomicBool,
    max_tokens: usize,
    usage: Usage,
}

impl Engine {
    /// Loads `model`: a name on the hub, a folder, or `""` for [`DEFAULT_MODEL`]. The first time, it is downloaded and
    /// quantized. Blocks, and must not be called from an async task.
    pub fn open(model: &str, settings: &Settings, on_progress: OnProgress) -> Result<Self, Error> {
        let name = if model.is_empty() { DEFAULT_MODEL } else { model };
        // One kilobyte tells whether the gigabytes would be of any use.
        Config::read(&hub::fetch(name, &[CONFIG_FILE], settings, &|_| {})?.dir.join(CONFIG_FILE))?;
        let snapshot = hub::fetch(name, &[CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE], settings, on_progress)?;
        let config = Config::read(&snapshot.dir.join(CONFIG_FILE))?;
        let vocabulary = Arc::new(Vocabulary::read(&snapshot.dir.join(TOKENIZER_FILE), config.vocab_size)?);
        let quantized = llama::quantized(&snapshot, &config, &settings.assets_cache()?, on_progress)?;
        Ok(Self {
            name: name.to_owned(),
            context_tokens: config.max_position_embeddings.min(MAX_CONTEXT_TOKENS),
            llama: Llama::load(&quantized, config)?,
            grammars: Grammars::new(vocabulary.clone())?,
            vocabulary,
            prefixes: Mutex::default(),
        })
    }

    /// The most tokens that a prompt and its reply may hold together.
    pub fn context_tokens(&self) -> usize {
        self.context_tokens
    }

    /// Answers a Chat Completions request body with a response body.
    ///
    /// Blocks, also while another request has the model. Setting `cancel` ends the wait or the work.
    pub fn complete(&self, request: &[u8], cancel: &AtomicBool) -> Result<String, Error> {
        let request = Request::parse(request, self.context_tokens)?;
        let mut session = Session {
            engine: self,
            prefixes: self.wait_for_model(cancel)?,
            cancel,
            max_tokens: request.max_tokens().unwrap_or(usize::MAX).min(MAX_REPLY_TOKENS),
            usage: Usage::default(),
        };
        let reply = session.reply(&request)?;
        Ok(response::body(&self.name, reply, &session.usage))
    }

    fn wait_for_model(&self, cancel: &AtomicBool) -> Result<MutexGuard<'_, Prefixes>, Error> {
        while !cancel.load(Ordering::Relaxed) {
            match self.prefixes.try_lock() {
                Ok(prefixes) => return Ok(prefixes),
                // A memory lists a token only once it is stored, so a panic leaves it sound.
                Err(TryLockError::Poisoned(poisoned)) => return Ok(poisoned.into_inner()),
                Err(TryLockError::WouldBlock) => std::thread::sleep(QUEUE_POLL),
            }
        }
        Err(Error::Cancelled)
    }
}

impl Session<'_> {
    fn reply(&mut self, request: &Request) -> Result<Reply, Error> {
        if let Some(offer) = request.offer()? {
            match self.pick_calls(request, offer)? {
                None => return Ok(Reply::CutOff(String::new())),
                Some(calls) if calls.is_empty() => {}
                Some(calls) => return Ok(Reply::Calls(calls)),
            }
        }
        let grammars = &self.engine.grammars;
        let (text, cut_off) = self.write(&prompt::for_answer(request), |turns| grammars.answer(request, turns))?;
        Ok(if cut_off { Reply::CutOff(text) } else { Reply::Answer(text) })
    }

    /// The calls that the latest message needs, or `None` if they were cut off.
    fn pick_calls(&mut self, request: &Request, mut offer: Offer) -> Result<Option<Vec<Call>>, Error> {
        let turns = prompt::for_calls(request, &offer, &request.messages);
        if offer.required {
            return self.write_calls(&turns, &offer);
        }
        let known = Figures::of(&turns);
        for _ in 0..MAX_PICKS {
            let Some(calls) = self.write_calls(&turns, &offer)? else { return Ok(None) };
            let (invented, sound): (Vec<_>, _) = calls.into_iter().partition(|call| call.invents_a_figure(&known));
            if !sound.is_empty() {
                let is_echo =
                    sound.iter().all(|call| call.was_made_in(request)) && self.is_small_talk(request, &offer)?;
                return Ok(Some(if is_echo { Vec::new() } else { sound }));
            }
            // A tool that wants an id which nobody gave is the wrong one, so the model picks again without it.
            offer.tools.retain(|tool| invented.iter().all(|call| call.name != tool.name));
            if invented.is_empty() || offer.tools.is_empty() {
                break;
            }
        }
        Ok(Some(Vec::new()))
    }

    /// With an earlier call in sight the model copies it even for "thanks", so it is shown the latest message alone.
    fn is_small_talk(&mut self, request: &Request, offer: &Offer) -> Result<bool, Error> {
        let turns = prompt::for_calls(request, offer, &request.messages[request.messages.len() - 1..]);
        Ok(self.write_calls(&turns, offer)?.is_some_and(|calls| calls.is_empty()))
    }

    fn write_calls(&mut self, turns: &[Turn], offer: &Offer) -> Result<Option<Vec<Call>>, Error> {
        let grammars = &self.engine.grammars;
        let (text, cut_off) = self.write(turns, |_| grammars.calls(offer))?;
        (!cut_off).then(|| response::parse_calls(&text)).transpose()
    }

    /// What the model writes after `turns`, and whether it was cut off.
    fn write(
        &mut self,
        turns: &[Turn],
        grammar: impl FnOnce(&[Turn]) -> Result<Matcher, Error>,
    ) -> Result<(String, bool), Error> {
        let Engine { llama, vocabulary, context_tokens, .. } = self.engine;
        let prompt = vocabulary.prompt(turns)?;
        let room = context_tokens.saturating_sub(prompt.tokens.len());
        if room < MIN_REPLY_TOKENS.min(self.max_tokens).max(1) {
            return Err(Error::Overflow { prompt_tokens: prompt.tokens.len(), context_tokens: *context_tokens });
        }
        // Built only now that the prompt is known to fit, which bounds the work.
        let grammar = grammar(turns)?;
        let memory = self.prefixes.recall(&prompt.tokens, prompt.system_len, MAX_CONTEXT_TOKENS);
        self.usage.prompt += prompt.tokens.len();
        self.usage.cached += memory.len();
        let written = generate(llama, memory, &prompt.tokens, grammar, self.max_tokens.min(room), self.cancel)?;
        self.usage.completion += written.tokens.len();
        Ok((vocabulary.decode(&written.tokens), written.cut_off))
    }
}
