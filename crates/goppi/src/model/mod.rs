//! Asks a model for its next reply, whoever serves it.
//!
//! A request is joined from pieces that are encoded once: the run's [`Prefix`] and the item's [`Transcript`].

mod config;
mod endpoint;
mod error;
mod fault;
#[cfg(feature = "local")]
mod local;
mod ollama;
mod pace;
mod price;
mod remote;
mod request;
mod schema;
mod shared;
mod transport;
mod wire;

use std::{sync::Arc, time::Duration};

use goppi_core::{Message, Reply, Setup};

pub use self::{
    config::{Prices, ProviderConfig},
    error::ModelError,
    request::{Prefix, Transcript},
};
use self::{
    endpoint::{Endpoint, Vendor},
    price::Pricer,
    remote::Remote,
    request::Encoder,
    wire::{Chat, Dialect, Heard},
};
use crate::vars::Vars;

const DEFAULT_OPENAI_MODEL: &str = "gpt-6-luna";
const DEFAULT_ANTHROPIC_MODEL: &str = "claude-haiku-5-5";

/// The model for a job that names none: OpenAI's or Anthropic's if that key is set, else the embedded one, if this
/// build has it.
pub fn default_model(vars: &Vars) -> Option<String> {
    if Vendor::OpenAi.key(vars).is_some() {
        Some(format!("openai:{}", vars.get("OPENAI_MODEL").unwrap_or(DEFAULT_OPENAI_MODEL)))
    } else if Vendor::Anthropic.key(vars).is_some() {
        Some(format!("anthropic:{DEFAULT_ANTHROPIC_MODEL}"))
    } else {
        embedded_default()
    }
}

#[cfg(feature = "local")]
fn embedded_default() -> Option<String> {
    Some(format!("local:{}", goppi_local::DEFAULT_MODEL))
}

#[cfg(not(feature = "local"))]
fn embedded_default() -> Option<String> {
    None
}

/// Something that the person watching a run should know.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// One line of news, such as that the provider is throttling calls.
    Info(String),
    /// How far the download of a model's file has come.
    Download {
        /// The file's name.
        file: String,
        /// Bytes on disk.
        done: u64,
        /// Bytes in all.
        total: u64,
    },
}

/// Receives each [`Notice`], on any thread.
pub type Notify = Arc<dyn Fn(Notice) + Send + Sync>;

type OnText<'a> = Option<&'a (dyn Fn(&str) + Send + Sync)>;

/// One question to a model.
pub struct Ask<'a> {
    /// From [`Model::prefix`] of the same model.
    pub prefix: &'a Prefix,
    /// The encoded form of `messages`, which the call brings up to date.
    pub transcript: &'a mut Transcript,
    /// The whole conversation so far.
    pub messages: &'a [Message],
    /// How long the model may take. Time spent throttled or queued is not counted.
    pub time_left: Duration,
    /// Receives the reply's text as it arrives.
    pub on_text: Option<&'a (dyn Fn(&str) + Send + Sync)>,
}

/// A reply, and how long it took.
#[derive(Debug)]
pub struct Answer {
    /// What the model said.
    pub reply: Reply,
    /// The time that the model took, without `throttled`.
    pub took: Duration,
    /// The time spent throttled or queued.
    pub throttled: Duration,
}

/// A reply before it is priced.
struct Exchange {
    heard: Heard,
    took: Duration,
}

/// A model at a provider. All items of a run share one.
pub struct Model {
    encoder: Encoder,
    pricer: Pricer,
    backend: Backend,
}

enum Backend {
    Remote(Box<Remote>),
    #[cfg(feature = "local")]
    Local(Arc<local::Local>),
}

impl Backend {
    #[cfg(feature = "local")]
    fn local(name: &str, config: &ProviderConfig, vars: &Vars, notify: Notify) -> Result<Self, ModelError> {
        Ok(Self::Local(local::Local::shared(name, config, vars, notify)))
    }

    #[cfg(not(feature = "local"))]
    fn local(_: &str, _: &ProviderConfig, _: &Vars, _: Notify) -> Result<Self, ModelError> {
        Err(ModelError::operator(
            "this build of goppi has no embedded model",
            "Install it again without --no-default-features (as a library: with the `local` feature), or use ollama:.",
        ))
    }
}

impl Model {
    /// Checks `spec` (such as `openai:gpt-6-luna`), the address and the key. Uses no network.
    pub fn new(spec: &str, config: &ProviderConfig, vars: &Vars, notify: Notify) -> Result<Model, ModelError> {
        config.check()?;
        if let Some(name) = spec.strip_prefix("local:") {
            return Ok(Model {
                encoder: Encoder::new(spec, name, &Chat, Dialect::Embedded, config),
                pricer: Pricer::free(config.prices),
                backend: Backend::local(name, config, vars, notify)?,
            });
        }
        let (vendor, wire, name) = endpoint::parse_spec(spec)?;
        let endpoint = Endpoint::new(vendor, wire, config, vars)?;
        Ok(Model {
            encoder: Encoder::new(spec, name, wire, endpoint.dialect, config),
            pricer: Pricer::new(vendor, name, &endpoint.shown, config.prices),
            backend: Backend::Remote(Box::new(Remote::new(endpoint, name, notify))),
        })
    }

    /// Downloads and loads a `local:` model, once. Returns at once for any other.
    pub async fn ready(&self) -> Result<(), ModelError> {
        self.pricer.warm();
        match &self.backend {
            Backend::Remote(_) => Ok(()),
            #[cfg(feature = "local")]
            Backend::Local(local) => local.engine().await.map(drop),
        }
    }

    /// The model as the job names it.
    pub fn spec(&self) -> &str {
        self.encoder.spec()
    }

    /// Whether the model runs inside this process.
    pub fn is_embedded(&self) -> bool {
        !matches!(self.backend, Backend::Remote(_))
    }

    /// How many tokens the model can take in, if that is known.
    ///
    /// The first call may wait some tens of milliseconds for the price table, so leave it until a reply has come.
    pub fn context_window(&self) -> Option<u64> {
        match &self.backend {
            Backend::Remote(remote) => remote.context_window().or_else(|| self.pricer.context_window()),
            #[cfg(feature = "local")]
            Backend::Local(local) => local.context_window(),
        }
    }

    /// What a call with this usage costs, if the price is known.
    pub async fn cost(&self, usage: goppi_core::Usage) -> Option<f64> {
        self.pricer.cost(Some(usage), None).await
    }

    /// Encodes what all requests of a run start with.
    pub fn prefix(&self, setup: &Setup, max_output_tokens: u32) -> Prefix {
        self.encoder.prefix(setup, max_output_tokens)
    }

    /// Asks for the next reply, waiting out throttling and outages. Dropping the future abandons the call.
    pub async fn ask(&self, mut ask: Ask<'_>) -> Result<Answer, ModelError> {
        let began = tokio::time::Instant::now();
        let Exchange { heard, took } = match &self.backend {
            Backend::Remote(remote) => remote.ask(&self.encoder, &mut ask).await?,
            #[cfg(feature = "local")]
            Backend::Local(local) => local.ask(&self.encoder, &mut ask).await?,
        };
        let throttled = began.elapsed().saturating_sub(took);
        let Heard { raw, text, calls, stop, usage, tier } = heard;
        let cost_usd = self.pricer.cost(usage, tier.as_deref()).await;
        let usage = usage.unwrap_or_default();
        let reply = Reply { model: self.spec().to_owned(), raw, text, calls, stop, usage, cost_usd };
        Ok(Answer { reply, took, throttled })
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Model").field(&self.spec()).finish()
    }
}
