//! Asks a provider until it answers, or until waiting cannot help.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use goppi_core::{Message, Setup, Stop};
use reqwest::StatusCode;
use serde::de::IgnoredAny;
use tokio::{sync::OnceCell, time::Instant};

use super::{
    Ask, Bill, Exchange, ModelError, Notice, Notify, Prefix, Transcript,
    endpoint::{Endpoint, Vendor},
    fault::{EVERY_ITEM_HINT, Fault, Part, address_hint},
    ollama,
    pace::{Gate, News, Outcome, Permit},
    request::{Encoder, Shape},
    transport::Transport,
    wire::Heard,
};

/// A call that is refused more often than this steps aside for a while, in case it is one that never fits.
const REFUSALS_IN_LINE: u32 = 2;
const MAX_STEP_ASIDE: Duration = Duration::from_secs(30);

/// What is asked in place of an item's prompt, to learn whether a fault is the item's own.
const CANARY: &str = "Reply with the one word OK.";
const CANARY_TIME: Duration = Duration::from_secs(30);

/// A model behind an HTTP API.
pub(super) struct Remote {
    transport: Transport,
    pub gate: Arc<Gate>,
    notify: Notify,
    /// For Ollama, which cuts a long prompt without a word.
    window: Option<ollama::Window>,
    reached: AtomicBool,
    answered: AtomicBool,
    said_down: AtomicBool,
    cache_refused: AtomicBool,
    /// How the job's request was refused with no item in it, if it was.
    refusal_of_all: OnceCell<Option<String>>,
}

impl Remote {
    pub fn new(endpoint: Endpoint, model: &str, notify: Notify) -> Self {
        Self {
            gate: Gate::shared(&endpoint, model),
            window: (endpoint.vendor == Vendor::Ollama).then(ollama::Window::default),
            transport: Transport::new(endpoint),
            notify,
            reached: AtomicBool::new(false),
            answered: AtomicBool::new(false),
            said_down: AtomicBool::new(false),
            cache_refused: AtomicBool::new(false),
            refusal_of_all: OnceCell::new(),
        }
    }

    /// What the server has said of the model's context, if anything.
    pub fn context_window(&self) -> Option<u64> {
        self.window.as_ref()?.tokens()
    }

    /// Gives `None` when the question is to be put again after a call that has run up a `bill`.
    pub async fn ask(
        &self,
        encoder: &Encoder,
        ask: &mut Ask<'_>,
        bill: &mut Bill,
    ) -> Result<Option<Exchange>, ModelError> {
        if !ask.prefix.format_blocks_tools {
            return self.exchange(encoder, ask, true, bill).await;
        }
        let on_text = ask.on_text.take();
        let exchange = self.exchange_in_two(encoder, ask, bill).await;
        ask.on_text = on_text;
        if let (Some(on_text), Ok(Some(exchange))) = (on_text, &exchange) {
            on_text(&exchange.heard.text);
        }
        exchange
    }

    /// The model is first left free to call tools. If it answers instead, and not in JSON, it is asked again.
    async fn exchange_in_two(
        &self,
        encoder: &Encoder,
        ask: &mut Ask<'_>,
        bill: &mut Bill,
    ) -> Result<Option<Exchange>, ModelError> {
        let Some(first) = self.exchange(encoder, ask, false, bill).await? else { return Ok(None) };
        let Heard { stop, calls, text, usage, .. } = &first.heard;
        if *stop != Stop::Finished || !calls.is_empty() || serde_json::from_str::<IgnoredAny>(text).is_ok() {
            return Ok(Some(first));
        }
        ask.time_left = ask.time_left.saturating_sub(first.took);
        let second = self.exchange(encoder, ask, true, bill).await;
        let Ok(Some(mut second)) = second else {
            *bill = Bill::Unknown;
            return second;
        };
        // The first call's input is kept apart, since the loop reads the input as the size of the context.
        if let (Some(first), Some(both)) = (usage, &mut second.heard.usage) {
            (both.output, second.earlier_input) = (both.output.saturating_add(first.output), first.input);
        }
        Ok(Some(Exchange { took: first.took + second.took, ..second }))
    }

    async fn exchange(
        &self,
        encoder: &Encoder,
        ask: &mut Ask<'_>,
        format: bool,
        bill: &mut Bill,
    ) -> Result<Option<Exchange>, ModelError> {
        let (since, item) = (Instant::now(), item_of(ask.messages));
        let stream = encoder.should_stream(ask.prefix, ask.on_text.is_some());
        let (mut priority, mut refusals) = (ask.messages.len() > 1, 0);
        while *bill == Bill::Nothing {
            if let Some(permit) = self.gate.enter_canary() {
                Box::pin(self.look_for_outage(encoder, ask.prefix.max_output_tokens, permit, bill)).await?;
                continue;
            }
            encoder.catch_up(ask.prefix, ask.transcript, ask.messages);
            let permit = self.gate.enter(priority, ask.prefix.estimate_tokens(ask.transcript), since).await?;
            let shape = Shape { stream, format, cache: !self.cache_refused.load(Relaxed) };
            let began = Instant::now();
            // Boxed so that the thousands of calls that may be waiting stay small.
            match Box::pin(self.call(encoder, ask, shape, &permit, bill)).await {
                Ok(heard) => {
                    self.finish(permit, Outcome::Answered { item }, "")?;
                    return Ok(Some(Exchange { heard, took: began.elapsed(), earlier_input: 0 }));
                }
                Err(Fault::Throttled { message, retry_after }) => {
                    self.finish(permit, Outcome::Throttled { retry_after: seconds(retry_after) }, &message)?;
                    refusals += 1;
                    step_aside(refusals, retry_after).await;
                }
                Err(Fault::Failed { message, retry_after }) => {
                    self.finish(permit, Outcome::Failed { item, retry_after: seconds(retry_after) }, &message)?;
                    if !self.gate.is_down() {
                        return Err(ModelError::Transient { message, retry_after });
                    }
                    // The next probe is another item's, in case the fault is this one's own.
                    priority = false;
                }
                Err(Fault::Unreachable { message }) if !self.reached.load(Relaxed) => return Err(self.absent(message)),
                Err(Fault::Unreachable { message }) => self.finish(permit, Outcome::Unreachable, &message)?,
                Err(Fault::NoSockets) => self.finish(permit, Outcome::NoSockets, "too many open files (ulimit -n)")?,
                Err(Fault::Unwanted { part: Part::CacheControls, .. }) if shape.cache => {
                    self.cache_refused.store(true, Relaxed);
                }
                Err(Fault::Unwanted { part: Part::Pictures, .. }) if ask.transcript.drop_images() => {}
                Err(Fault::Unexplained { message }) => {
                    return Err(Box::pin(self.explain(message, encoder, (ask.prefix, shape), &permit, bill)).await);
                }
                Err(Fault::Unwanted { otherwise: error, .. } | Fault::Final(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Makes one call. If it gives no reply, `bill` says whether it may be charged for all the same.
    async fn call(
        &self,
        encoder: &Encoder,
        ask: &Ask<'_>,
        shape: Shape,
        permit: &Permit<'_>,
        bill: &mut Bill,
    ) -> Result<Heard, Fault> {
        let body = || ask.prefix.join(ask.transcript, shape);
        let mut may_have_worked = true;
        let call = async {
            let sent = self.transport.send(body()).await;
            let response = sent.inspect_err(|fault| may_have_worked = matches!(fault, Fault::Failed { .. }))?;
            self.reached.store(true, Relaxed);
            permit.observe(response.headers());
            may_have_worked = may_follow_work(response.status());
            let heard = self.transport.read(response, encoder, ask.on_text).await?;
            self.answered.store(true, Relaxed);
            if let (Some(window), Some(usage)) = (&self.window, heard.usage) {
                window.check(&self.transport, &encoder.name, &body(), usage.input).await.map_err(Fault::Final)?;
            }
            Ok(heard)
        };
        let heard = tokio::time::timeout(ask.time_left, call).await.unwrap_or(Err(Fault::Final(ModelError::TimedOut)));
        if may_have_worked && !matches!(heard, Ok(_) | Err(Fault::Throttled { .. })) {
            *bill = Bill::Unknown;
        }
        heard
    }

    async fn canary(
        &self,
        encoder: &Encoder,
        (prefix, shape): (&Prefix, Shape),
        permit: &Permit<'_>,
        bill: &mut Bill,
    ) -> Result<(), Fault> {
        let (transcript, messages) = (&mut Transcript::default(), &[Message::User(CANARY.into())]);
        encoder.catch_up(prefix, transcript, messages);
        let ask = Ask { prefix, transcript, messages, time_left: CANARY_TIME, on_text: None };
        let Heard { usage, tier, .. } = self.call(encoder, &ask, shape, permit, bill).await?;
        *bill = usage.map_or(Bill::Unknown, |usage| Bill::Used { usage, tier });
        Ok(())
    }

    /// Several items have failed. If the smallest of requests is answered, the fault is their own.
    async fn look_for_outage(
        &self,
        encoder: &Encoder,
        max_output_tokens: u32,
        permit: Permit<'_>,
        bill: &mut Bill,
    ) -> Result<(), ModelError> {
        let prefix = encoder.prefix(&Setup::default(), &[], max_output_tokens);
        let shape = Shape { stream: encoder.should_stream(&prefix, false), cache: false, format: false };
        match self.canary(encoder, (&prefix, shape), &permit, bill).await {
            Ok(()) => return self.finish(permit, Outcome::Answered { item: item_of(&[]) }, ""),
            Err(Fault::Failed { message, .. }) => self.say_down(&message),
            Err(_) => self.say_down("it fails call after call"),
        }
        Ok(())
    }

    /// Until a call has been answered, a refusal may be of what all items share. It is, if the same request with no
    /// item in it is refused in the same words.
    async fn explain(
        &self,
        message: String,
        encoder: &Encoder,
        request: (&Prefix, Shape),
        permit: &Permit<'_>,
        bill: &mut Bill,
    ) -> ModelError {
        let refusal = async {
            match self.canary(encoder, request, permit, bill).await {
                Err(Fault::Unexplained { message }) => Some(message),
                _ => None,
            }
        };
        let is_in_question = || !self.answered.load(Relaxed);
        if is_in_question()
            && self.refusal_of_all.get_or_init(|| refusal).await.as_ref() == Some(&message)
            && is_in_question()
        {
            return ModelError::operator(message, EVERY_ITEM_HINT);
        }
        ModelError::Rejected { message }
    }

    /// The error for a provider that has never been reached.
    fn absent(&self, message: String) -> ModelError {
        let hint = match message.contains("certificate") {
            true => "Add the issuer to the system's certificates, or name its file in SSL_CERT_FILE.".to_owned(),
            false => address_hint(self.transport.endpoint.vendor),
        };
        ModelError::Operator { message, hint }
    }

    fn say_down(&self, cause: &str) {
        if self.gate.is_down() && !self.said_down.swap(true, Relaxed) {
            (self.notify)(Notice::Info(format!("The provider is down, so calls wait until it is back ({cause})")));
        }
    }

    /// Tells the gate how a call ended, and the operator what follows from that.
    fn finish(&self, permit: Permit<'_>, outcome: Outcome, cause: &str) -> Result<(), ModelError> {
        let line = match permit.finish(outcome) {
            None => return Ok(()),
            Some(News::Throttled) => format!("The provider is throttling calls, so they are being paced ({cause})"),
            // A canary is about to show whether it is.
            Some(News::Down) if matches!(outcome, Outcome::Failed { retry_after: None, .. }) => return Ok(()),
            Some(News::Down) => {
                self.say_down(cause);
                return Ok(());
            }
            Some(News::Back) if self.said_down.swap(false, Relaxed) => "The provider is back.".to_owned(),
            Some(News::Back) => return Ok(()),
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

/// A provider charges nothing for an error of its own. But when a gateway stops waiting (524 is Cloudflare's word for
/// it), the model behind it works on.
fn may_follow_work(status: StatusCode) -> bool {
    status.is_success() || matches!(status.as_u16(), 408 | 504 | 524)
}

async fn step_aside(refusals: u32, retry_after: Option<Duration>) {
    if refusals > REFUSALS_IN_LINE {
        let pause = retry_after.unwrap_or_default().max(Duration::from_millis(50));
        let doublings = (refusals - REFUSALS_IN_LINE).min(16);
        tokio::time::sleep((pause * 2u32.pow(doublings)).min(MAX_STEP_ASIDE)).await;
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
