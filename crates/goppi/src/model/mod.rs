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

use goppi_core::{Message, Reply, Search, Setup, Usage};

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
    /// The input of an earlier call that went into the reply, which `heard` does not count.
    earlier_input: u64,
}

/// What a call that gave the item no reply may be charged for.
#[derive(Debug, PartialEq)]
enum Bill {
    Nothing,
    Used { usage: Usage, tier: Option<String> },
    Unknown,
}

/// How far a question got on no more than [`Model::most_cost`].
pub(crate) struct Round {
    /// `None` if the question is to be put again.
    pub asked: Option<Result<Answer, ModelError>>,
    /// What was spent without a reply to show for it; `None` if that is unknown.
    pub lost_usd: Option<f64>,
}

/// A model at a provider. All items of a run share one.
pub struct Model {
    encoder: Encoder,
    pricer: Pricer,
    backend: Backend,
    /// Why the cost of a call has no known bound, if it has none.
    bounded: Result<(), ModelError>,
    /// The dearer service tiers that the account's own settings may choose.
    dearer_tiers: &'static [&'static str],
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
                bounded: Ok(()),
                dearer_tiers: &[],
            });
        }
        let (vendor, wire, name) = endpoint::parse_spec(spec)?;
        let endpoint = Endpoint::new(vendor, wire, config, vars)?;
        let is_tier_open = config.request.get("service_tier").is_none_or(|tier| tier == "auto");
        let has_tiers = vendor == Vendor::OpenAi && endpoint.dialect == Dialect::Vendor;
        Ok(Model {
            bounded: config.check_bounded(),
            dearer_tiers: if has_tiers && is_tier_open { &["priority"] } else { &[] },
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

    /// Shares its provider's limits with `others`, who know of a pause that lasts for `quiet`. Gives what is left of the
    /// pause that holds now.
    #[cfg(feature = "cluster")]
    pub(crate) fn share(&self, others: u32, quiet: Duration) -> Duration {
        match &self.backend {
            Backend::Remote(remote) => remote.gate.share(others, quiet),
            #[cfg(feature = "local")]
            Backend::Local(_) => Duration::ZERO,
        }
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

    /// The most that one [`Round`] can cost with so many tokens. Under an output schema, Ollama may be asked twice.
    pub(crate) async fn most_cost(&self, input: u64, output: u32, has_schema: bool) -> Result<f64, ModelError> {
        self.bounded.clone()?;
        let calls = if has_schema && self.encoder.dialect == Dialect::Ollama { 2.0 } else { 1.0 };
        let most = self.pricer.most(input, output.into(), self.dearer_tiers).await.ok_or_else(|| {
            ModelError::operator(
                format!("the price of {} is unknown, so budget_usd cannot be kept", self.spec()),
                "Give it as `prices = { input = …, output = … }` under [provider], in dollars per million tokens.",
            )
        })?;
        Ok(most * calls)
    }

    /// The limit on a reply: the one in `[provider] request` if there is one, else `usual`.
    pub(crate) fn output_limit(&self, usual: u32) -> u32 {
        self.encoder.output_limit(usual)
    }

    /// Whether the provider itself loads the tools that `search` finds, so that the list of tools need not change.
    pub(crate) fn defers(&self, search: Option<Search>) -> bool {
        self.encoder.deferral(search).is_some()
    }

    /// Encodes what all requests of a run start with.
    pub fn prefix(&self, setup: &Setup, max_output_tokens: u32) -> Prefix {
        self.prefix_listing(setup, &[], self.output_limit(max_output_tokens))
    }

    /// The same with the deferred tools in `listed` put in view, and with exactly this limit on the reply.
    pub(crate) fn prefix_listing(&self, setup: &Setup, listed: &[String], max_output_tokens: u32) -> Prefix {
        self.encoder.prefix(setup, listed, max_output_tokens)
    }

    /// Asks for the next reply, waiting out throttling and outages. Dropping the future abandons the call.
    pub async fn ask(&self, mut ask: Ask<'_>) -> Result<Answer, ModelError> {
        loop {
            if let Some(asked) = self.round(&mut ask).await.asked {
                return asked;
            }
        }
    }

    /// Asks, but sends nothing more once a call may have been charged for.
    pub(crate) async fn round(&self, ask: &mut Ask<'_>) -> Round {
        let (began, mut bill) = (tokio::time::Instant::now(), Bill::Nothing);
        let exchange = match &self.backend {
            Backend::Remote(remote) => remote.ask(&self.encoder, ask, &mut bill).await.transpose(),
            #[cfg(feature = "local")]
            Backend::Local(local) => Some(local.ask(&self.encoder, ask).await),
        };
        let asked = match exchange {
            Some(Ok(exchange)) => Some(Ok(self.answer(exchange, began.elapsed()).await)),
            Some(Err(error)) => Some(Err(error)),
            None => None,
        };
        let lost_usd = match bill {
            Bill::Nothing => Some(0.0),
            Bill::Used { usage, tier } => self.pricer.cost(Some(usage), tier.as_deref()).await,
            Bill::Unknown => None,
        };
        Round { asked, lost_usd }
    }

    async fn answer(&self, exchange: Exchange, waited: Duration) -> Answer {
        let Exchange { heard: Heard { raw, text, calls, stop, usage, tier }, took, earlier_input } = exchange;
        let billed = usage.map(|usage| Usage { input: usage.input.saturating_add(earlier_input), ..usage });
        let cost_usd = self.pricer.cost(billed, tier.as_deref()).await;
        let usage = usage.unwrap_or_default();
        let reply = Reply { model: self.spec().to_owned(), raw, text, calls, stop, usage, cost_usd };
        Answer { reply, took, throttled: waited.saturating_sub(took) }
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Model").field(&self.spec()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No request is made: a scripted provider cannot stand at a vendor's own address.
    #[test]
    fn defer_loading_is_used_where_it_is_known_to_work() {
        let vars = [("OPENAI_API_KEY", "fictional"), ("ANTHROPIC_API_KEY", "fictional")].into_iter().collect();
        let defers = |spec, config: &ProviderConfig| {
            Model::new(spec, config, &vars, Arc::new(|_| {})).unwrap().defers(Some(Search::Own))
        };
        let gateway = ProviderConfig { base_url: Some("http://127.0.0.1:9/v1".into()), ..ProviderConfig::default() };
        for (spec, expected) in [
            ("openai:gpt-6-luna", true),
            ("openai:gpt-5.4-mini", true),
            ("openai:gpt-5.4-nano", false),
            ("openai:gpt-5.2", false),
            ("openai:gpt-4o", false),
            ("openai-chat:gpt-6-luna", false),
            ("anthropic:claude-haiku-5-5", true),
            ("anthropic:claude-opus-4-1-20250805", false),
        ] {
            assert_eq!((defers(spec, &ProviderConfig::default()), defers(spec, &gateway)), (expected, false), "{spec}");
        }
    }
}
