//! The model that runs inside this process. It is asked in Chat Completions, like a server.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use goppi_local::{Engine, Error, Progress, Settings};
use tokio::time::Instant;

use super::{
    Ask, Exchange, ModelError, Notice, Notify, ProviderConfig,
    pace::Gate,
    request::{Encoder, Shape},
    shared::Registry,
};
use crate::vars::Vars;

/// A model takes gigabytes, so all agents that name it use one copy.
static MODELS: Registry<(String, std::path::PathBuf), Local> = Registry::new();

/// A `local:` model, loaded on first use.
pub(super) struct Local {
    engine: Shared<BoxFuture<'static, Result<Arc<Engine>, ModelError>>>,
    /// One call at a time has every core.
    gate: Gate,
}

impl Local {
    pub fn shared(name: &str, config: &ProviderConfig, vars: &Vars, notify: Notify) -> Arc<Self> {
        let vars = vars.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let settings = Settings { vars, base_dir: config.job_dir.clone() };
        MODELS.share((name.to_owned(), config.job_dir.clone()), || Self {
            engine: open(name.to_owned(), settings, notify).boxed().shared(),
            gate: Gate::new(1),
        })
    }

    pub async fn engine(&self) -> Result<Arc<Engine>, ModelError> {
        self.engine.clone().await
    }

    /// Known once the model is loaded.
    pub fn context_window(&self) -> Option<u64> {
        Some(self.engine.peek()?.as_ref().ok()?.context_tokens() as u64)
    }

    pub async fn ask(&self, encoder: &Encoder, ask: &mut Ask<'_>) -> Result<Exchange, ModelError> {
        let engine = self.engine().await?;
        let _turn = self.gate.enter(ask.messages.len() > 1, 0, Instant::now()).await?;
        encoder.catch_up(ask.prefix, ask.transcript, ask.messages);
        let request = ask.prefix.join(ask.transcript, Shape { stream: false, cache: false, format: true });
        let (began, cancel) = (Instant::now(), CancelOnDrop::default());
        let cancelled = cancel.0.clone();
        let work = on_own_thread(move || engine.complete(&request, &cancelled));
        let body = tokio::time::timeout(ask.time_left, work).await.map_err(|_| ModelError::TimedOut)?;
        let body = body.map_err(|error| match error {
            Error::Overflow { .. } => ModelError::Overflow { message: error.to_string() },
            Error::Request(_) => ModelError::Rejected { message: error.to_string() },
            _ => ModelError::transient(error.to_string()),
        })?;
        let heard = encoder.wire.read(&body).map_err(|unread| ModelError::transient(unread.to_string()))?;
        ask.on_text.inspect(|on_text| on_text(&heard.text));
        Ok(Exchange { heard, took: began.elapsed(), earlier_input: 0 })
    }
}

async fn open(name: String, settings: Settings, notify: Notify) -> Result<Arc<Engine>, ModelError> {
    let on_progress = move |progress| {
        notify(match progress {
            Progress::Info(line) => Notice::Info(line),
            Progress::Download { file, done, total } => Notice::Download { file, done, total },
        });
    };
    let engine = on_own_thread(move || Engine::open(&name, &settings, &on_progress)).await;
    engine.map(Arc::new).map_err(|error| {
        ModelError::operator(error.to_string(), "Or set `model` to an openai:, anthropic: or ollama: model.")
    })
}

/// Not Tokio's blocking pool, which a stopping runtime would wait for until a download of gigabytes had ended.
async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (sender, result) = tokio::sync::oneshot::channel();
    let spawned = std::thread::Builder::new().name("local-model".into()).spawn(move || drop(sender.send(work())));
    spawned.map_err(|error| Error::Inference(error.to_string()))?;
    result.await.unwrap_or_else(|_| Err(Error::Inference("it stopped without a result".into())))
}

/// Stops the engine's work when nobody waits for it any more.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
