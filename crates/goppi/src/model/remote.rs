//! Asks a provider until it answers, or until waiting cannot help.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use goppi_core::{Message, Stop};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::{
    Ask, Exchange, ModelError, Notice, Notify,
    endpoint::{Endpoint, Vendor},
    fault::{Fault, Part, address_hint},
    ollama,
    pace::{Gate, News, Outcome, Permit},
    request::{Encoder, Shape},
    transport::Transport,
    wire::Heard,
};

/// A call that is refused more often than this steps aside for a while, in case it is one that never fits.
const REFUSALS_IN_LINE: u32 = 2;
const MAX_STEP_ASIDE: Duration = Duration::from_secs(30);

/// A model behind an HTTP API.
pub(super) struct Remote {
    transport: Transport,
    gate: Arc<Gate>,
    notify: Notify,
    /// For Ollama, which cuts a long prompt without a word.
    window: Option<ollama::Window>,
    reached: AtomicBool,
    cache_refused: AtomicBool,
}

impl Remote {
    pub fn new(endpoint: Endpoint, model: &str, notify: Notify) -> Self {
        Self {
            gate: Gate::shared(&endpoint, model),
            window: (endpoint.vendor == Vendor::Ollama).then(ollama::Window::default),
            transport: Transport::new(endpoint),
            notify,
            reached: AtomicBool::new(false),
            cache_refused: AtomicBool::new(false),
        }
    }

    /// What the server has said of the model's context, if anything.
    pub fn context_window(&self) -> Option<u64> {
        self.window.as_ref()?.tokens()
    }

    pub async fn ask(&self, encoder: &Encoder, ask: &mut Ask<'_>) -> Result<Exchange, ModelError> {
        if !ask.prefix.format_blocks_tools {
            return self.exchange(encoder, ask, true).await;
        }
        // The model is first left free to call tools. If it answers instead, and not in JSON, it is asked again.
        let on_text = ask.on_text.take();
        let mut exchange = self.exchange(encoder, ask, false).await?;
        let Heard { stop, calls, text, usage, .. } = &exchange.heard;
        if *stop == Stop::Finished && calls.is_empty() && serde_json::from_str::<IgnoredAny>(text).is_err() {
            ask.time_left = ask.time_left.saturating_sub(exchange.took);
            let mut second = self.exchange(encoder, ask, true).await?;
            // The input is counted once, since the loop reads it as the size of the context.
            if let (Some(first), Some(second)) = (usage, &mut second.heard.usage) {
                second.output = second.output.saturating_add(first.output);
            }
            exchange = Exchange { took: exchange.took + second.took, ..second };
        }
        on_text.inspect(|on_text| on_text(&exchange.heard.text));
        Ok(exchange)
    }

    async fn exchange(&self, encoder: &Encoder, ask: &mut Ask<'_>, format: bool) -> Result<Exchange, ModelError> {
        let (since, item) = (Instant::now(), item_of(ask.messages));
        let stream = encoder.should_stream(ask.prefix, ask.on_text.is_some());
        let (mut priority, mut refusals) = (ask.messages.len() > 1, 0);
        loop {
            encoder.catch_up(ask.transcript, ask.messages);
            let permit = self.gate.enter(priority, ask.prefix.estimate_tokens(ask.transcript), since).await?;
            let shape = Shape { stream, format, cache: !self.cache_refused.load(Relaxed) };
            let began = Instant::now();
            // Boxed so that the thousands of calls that may be waiting stay small.
            let call = Box::pin(self.call(encoder, ask, shape, &permit));
            match tokio::time::timeout(ask.time_left, call).await.map_err(|_| ModelError::TimedOut)? {
                Ok(heard) => {
                    self.finish(permit, Outcome::Answered { item }, "")?;
                    return Ok(Exchange { heard, took: began.elapsed() });
                }
                Err(Fault::Throttled { message, retry_after }) => {
                    self.finish(permit, Outcome::Throttled { retry_after: seconds(retry_after) }, &message)?;
                    refusals += 1;
                    if refusals > REFUSALS_IN_LINE {
                        let pause = retry_after.unwrap_or_default().max(Duration::from_millis(50));
                        let doublings = (refusals - REFUSALS_IN_LINE).min(16);
                        tokio::time::sleep((pause * 2u32.pow(doublings)).min(MAX_STEP_ASIDE)).await;
                    }
                }
                Err(Fault::Failed { message, retry_after }) => {
                    self.finish(permit, Outcome::Failed { item, retry_after: seconds(retry_after) }, &message)?;
                    if !self.gate.is_down() {
                        return Err(ModelError::Transient { message, retry_after });
                    }
                    // The next probe is another item's, in case the fault is this one's own.
                    priority = false;
                }
                Err(Fault::Unreachable { message }) if !self.reached.load(Relaxed) => {
                    let hint = match message.contains("certificate") {
                        true => {
                            "Add the issuer to the system's certificates, or name its file in SSL_CERT_FILE.".to_owned()
                        }
                        false => address_hint(self.transport.endpoint.vendor),
                    };
                    return Err(ModelError::Operator { message, hint });
                }
                Err(Fault::Unreachable { message }) => self.finish(permit, Outcome::Unreachable, &message)?,
                Err(Fault::NoSockets) => self.finish(permit, Outcome::NoSockets, "too many open files (ulimit -n)")?,
                Err(Fault::Unwanted { part: Part::CacheControls, .. }) if shape.cache => {
                    self.cache_refused.store(true, Relaxed);
                }
                Err(Fault::Unwanted { part: Part::Pictures, .. }) if ask.transcript.drop_images() => {}
                Err(Fault::Unwanted { otherwise: error, .. } | Fault::Final(error)) => return Err(error),
            }
        }
    }

    async fn call(&self, encoder: &Encoder, ask: &Ask<'_>, shape: Shape, permit: &Permit<'_>) -> Result<Heard, Fault> {
        let body = || ask.prefix.join(ask.transcript, shape);
        let response = self.transport.send(body()).await?;
        self.reached.store(true, Relaxed);
        permit.observe(response.headers());
        let heard = self.transport.read(response, encoder, ask.on_text).await?;
        if let (Some(window), Some(usage)) = (&self.window, heard.usage) {
            window.check(&self.transport, &encoder.name, &body(), usage.input).await.map_err(Fault::Final)?;
        }
        Ok(heard)
    }

    /// Tells the gate how a call ended, and the operator what follows from that.
    fn finish(&self, permit: Permit<'_>, outcome: Outcome, cause: &str) -> Result<(), ModelError> {
        let line = match permit.finish(outcome) {
            None => return Ok(()),
            Some(News::Throttled) => format!("The provider is throttling calls, so they are being paced ({cause})"),
            Some(News::Down) => format!("The provider is down, so calls wait until it is back ({cause})"),
            Some(News::Back) => "The provider is back.".to_owned(),
            Some(News::GiveUp { after }) => {
                let after = humantime::format_duration(Duration::from_secs(after));
                let error = ModelError::operator(
                    format!("the provider is taking no calls for {after} or more: {cause}"),
                    "Check the provider's status and the account's limits, then run again to go on from here.",
                );
                self.gate.dismiss(&error);
                return Err(error);
            }
        };
        (self.notify)(Notice::Info(line));
        Ok(())
    }
}

/// Tells items apart by their prompts, which stay the same from one attempt to the next.
fn item_of(messages: &[Message]) -> u64 {
    let mut hasher = DefaultHasher::new();
    if let Some(Message::User(prompt)) = messages.first() {
        prompt.hash(&mut hasher);
    }
    hasher.finish()
}

fn seconds(duration: Option<Duration>) -> Option<f64> {
    duration.as_ref().map(Duration::as_secs_f64)
}
