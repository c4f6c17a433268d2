//! `budget_usd`: no model call is made unless the most that it can cost is still free.

use std::time::Duration;

use goppi_core::{Stop, Task, Usage};
use tokio::sync::Mutex;

use crate::{
    Error,
    model::{Answer, Model, ModelError},
    store::Writer,
};

/// How often the call at the head of the queue looks whether money has come back.
const LOOK_AGAIN: Duration = Duration::from_millis(5);

/// A reply with less room than this is not worth asking for.
const FEWEST_OUTPUT_TOKENS: u32 = 256;

pub(super) struct Budget {
    usd: f64,
    /// Calls queue here in order when money is short.
    queue: Mutex<()>,
}

/// Leave to make one call.
pub(super) struct Allowance {
    /// Less than the agent's limit for the last calls of a budget.
    pub max_output_tokens: u32,
}

impl Budget {
    pub fn new(usd: f64) -> Self {
        Self { usd, queue: Mutex::default() }
    }

    /// The most that `input` and `output` tokens can cost. Writing to a cache can cost more than plain input.
    pub async fn most(model: &Model, input: u64, output: u32) -> Result<f64, Error> {
        let plain = Usage { input, output: output.into(), ..Usage::default() };
        match (model.cost(plain).await, model.cost(Usage { cache_write: input, ..plain }).await) {
            (Some(plain), cached) => Ok(plain.max(cached.unwrap_or(plain))),
            (None, _) => Err(Error::Service {
                message: format!("the price of {} is unknown, so budget_usd cannot be kept", model.spec()),
                hint: "give it as `prices = { input = …, output = … }` under [provider], in dollars per million tokens"
                    .into(),
            }),
        }
    }

    /// Waits until the call's money is set aside. Fails when the budget is used up.
    pub async fn reserve(
        &self,
        writer: &Writer,
        model: &Model,
        task: &Task,
        input_tokens: u64,
    ) -> Result<Allowance, Error> {
        let (run, item, budget) = (task.run, task.item, self.usd);
        let mut max_output_tokens = task.agent.limits.max_output_tokens;
        let mut place = None;
        loop {
            let usd = Self::most(model, input_tokens, max_output_tokens).await?;
            if place.is_none() && self.queue.try_lock().is_err() {
                place = Some(self.queue.lock().await);
            }
            let short = writer.run(false, move |log| match log.funds(run, budget)? {
                funds if usd <= funds.free_usd || usd == 0.0 => log.hold(run, item, usd).map(|()| None),
                funds => Ok(Some(funds)),
            });
            match short.await? {
                None => return Ok(Allowance { max_output_tokens }),
                Some(_) if place.is_none() => place = Some(self.queue.lock().await),
                Some(funds) if funds.is_held => tokio::time::sleep(LOOK_AGAIN).await,
                Some(_) if max_output_tokens / 2 >= FEWEST_OUTPUT_TOKENS => max_output_tokens /= 2,
                Some(_) => return Err(self.used_up()),
            }
        }
    }

    /// Ends the hold of a call that leaves no reply to record. A reply that was cut off only for lack of money is not
    /// held against its item.
    pub async fn settle(
        &self,
        writer: &Writer,
        task: &Task,
        allowance: &Allowance,
        asked: &Result<Answer, ModelError>,
    ) -> Result<(), Error> {
        let is_stinted = allowance.max_output_tokens < task.agent.limits.max_output_tokens;
        let abandoned_usd = match asked {
            Ok(answer) if is_stinted && answer.reply.stop == Stop::CutOff => answer.reply.cost_usd,
            Ok(_) => return Ok(()),
            Err(error) if error.may_be_billed() => None,
            Err(_) => Some(0.0),
        };
        let item = task.item;
        writer.run(false, move |log| log.end_hold(item, abandoned_usd)).await?;
        if asked.is_ok() { Err(self.used_up()) } else { Ok(()) }
    }

    fn used_up(&self) -> Error {
        Error::Service {
            message: format!(
                "this run has reached budget_usd = {}: what is left does not cover another model call",
                self.usd
            ),
            hint: "raise budget_usd under [limits] and run again; it goes on where it stopped".into(),
        }
    }
}
