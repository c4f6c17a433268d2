//! `budget_usd`: no model call is made unless the most that it can cost is still free.

use std::time::{Duration, Instant};

use goppi_core::{Stop, Task};
use tokio::sync::Mutex;

use crate::{
    Error,
    model::{Answer, Model, ModelError, Round},
    store::Writer,
};

/// How often the call at the head of the queue looks whether money has come back.
const LOOK_AGAIN: Duration = Duration::from_millis(5);

/// A reply with less room than this is not worth asking for.
const FEWEST_OUTPUT_TOKENS: u32 = 256;

/// A kill forfeits what is set aside. So beyond a few calls, those in flight hold no more than this part of a budget.
const SHARE_AT_RISK: f64 = 0.15;
const CALLS_AT_ANY_RISK: u32 = 8;

pub(super) struct Budget {
    usd: f64,
    /// Calls queue here in order when money is short.
    queue: Mutex<()>,
    /// Items that have not begun join the queue one at a time, so that the money goes to finishing the others.
    newcomers: Mutex<()>,
    /// For a worker: how long it waits while no money moves. What a dead worker holds comes back only when its items
    /// are taken over, and that needs a free slot.
    patience: Option<Duration>,
    /// What was free at the last look that found too little, and since when it has been.
    stuck: std::sync::Mutex<Option<(f64, Instant)>>,
}

/// A call that wants money.
pub(super) struct Wish<'a> {
    pub task: &'a Task,
    /// Its item's sequence number. A driver that was replaced must not touch the money of the next.
    pub seq: i64,
    pub model: &'a Model,
    /// No fewer than it will have.
    pub input_tokens: u64,
    pub output_tokens: u32,
    /// Whether its item has had a reply.
    pub is_begun: bool,
}

impl Budget {
    pub fn new(usd: f64, patience: Option<Duration>) -> Self {
        Self { usd, queue: Mutex::default(), newcomers: Mutex::default(), patience, stuck: Default::default() }
    }

    /// Waits until the call's money is set aside, and gives the limit on its reply, which is less than was wished for
    /// the last calls of a budget. Fails when the budget is used up.
    pub async fn reserve(&self, writer: &Writer, wish: &Wish<'_>) -> Result<u32, Error> {
        let (run, item, seq, budget) = (wish.task.run, wish.task.item, wish.seq, self.usd);
        let (mut output_tokens, has_schema) = (wish.output_tokens, wish.task.agent.output.is_some());
        let (mut place, mut is_short) = (None, self.queue.try_lock().is_err());
        loop {
            if is_short && place.is_none() {
                let newcomer = if wish.is_begun { None } else { Some(self.newcomers.lock().await) };
                place = Some((self.queue.lock().await, newcomer));
            }
            let usd = wish.model.most_cost(wish.input_tokens, output_tokens, has_schema).await?;
            let short = writer.run(false, move |log| {
                log.still_at(item, seq)?;
                let funds = log.funds(run, budget)?;
                let is_fair_risk = funds.holds < CALLS_AT_ANY_RISK || funds.held_usd + usd <= budget * SHARE_AT_RISK;
                match usd == 0.0 || (usd <= funds.free_usd && is_fair_risk) {
                    true => log.hold(run, item, usd).map(|()| None),
                    false => Ok(Some(funds)),
                }
            });
            match short.await? {
                None => return Ok(output_tokens),
                Some(_) if place.is_none() => is_short = true,
                Some(funds) if funds.holds > 0 && self.is_stuck_at(funds.free_usd) => {
                    return Err(Error::NotNow("the rest of the budget is set aside for calls that have not ended"));
                }
                Some(funds) if funds.holds > 0 => tokio::time::sleep(LOOK_AGAIN).await,
                Some(_) if output_tokens / 2 >= FEWEST_OUTPUT_TOKENS => output_tokens /= 2,
                Some(funds) => return Err(self.used_up(funds.abandoned_usd)),
            }
        }
    }

    /// Ends the hold of a call that leaves no reply to record. A reply that was cut off or refused for having less
    /// room than was wished for is not held against its item.
    pub async fn settle(
        &self,
        writer: &Writer,
        wish: &Wish<'_>,
        output_tokens: u32,
        Round { asked, lost_usd }: Round,
    ) -> Result<Option<Result<Answer, ModelError>>, Error> {
        let is_stinted = output_tokens < wish.output_tokens;
        let (lost_usd, is_used_up) = match &asked {
            Some(Ok(answer)) if is_stinted && answer.reply.stop == Stop::CutOff => (answer.reply.cost_usd, true),
            Some(Ok(_)) => return Ok(asked),
            Some(Err(ModelError::Rejected { .. })) => (lost_usd, is_stinted),
            Some(Err(_)) | None => (lost_usd, false),
        };
        let (run, item, seq, budget) = (wish.task.run, wish.task.item, wish.seq, self.usd);
        let funds = writer
            .run(false, move |log| {
                log.still_at(item, seq)?;
                log.end_hold(item, lost_usd)?;
                log.funds(run, budget)
            })
            .await?;
        if is_used_up { Err(self.used_up(funds.abandoned_usd)) } else { Ok(asked) }
    }

    fn is_stuck_at(&self, free_usd: f64) -> bool {
        let mut stuck = crate::lock(&self.stuck);
        stuck.take_if(|(before, _)| *before != free_usd);
        let (_, since) = stuck.get_or_insert_with(|| (free_usd, Instant::now()));
        self.patience.is_some_and(|patience| since.elapsed() > patience)
    }

    fn used_up(&self, abandoned_usd: f64) -> Error {
        let mut message =
            format!("this run has reached budget_usd = {}: what is left does not cover another model call", self.usd);
        if abandoned_usd > 0.0 {
            message += &format!(" (${abandoned_usd:.4} is counted for calls that left no reply but may be billed)");
        }
        let hint = "raise budget_usd under [limits] and run again; it goes on where it stopped".into();
        Error::Service { message, hint }
    }
}
