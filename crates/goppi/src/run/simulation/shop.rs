//! The simulated tool server. It drops repeats only by their idempotency value, and fails in every way that it can.

use goppi_core::{Args, ItemId, Millis, ToolFault, ToolReply, ledger::WriteId};
use serde_json::{Value, json};

use super::{
    job::{Order, SETTLE_AFTER, TOOL_TIMEOUT, Undo},
    process::Served,
    stage::Promise,
    writes::Writes,
};
use crate::{Error, tools::Request};

/// A send that the driver was cleared to make. The ledger is believed only as to who sends it.
#[derive(Debug, Clone)]
pub struct Sent {
    pub id: WriteId,
    pub lineage: Vec<ItemId>,
    /// The run's name and the item's.
    pub owner: (String, String),
    pub args: Args,
    /// `None` for an undo.
    pub order: Option<Order>,
    /// Names the effect that it makes or, for an undo, reverses. Sends with one idempotency value share it.
    pub receipt: String,
    pub is_answered_with_error: bool,
}

/// A write that took effect.
#[derive(Debug)]
pub struct Effect {
    pub sent: Sent,
    pub order: Order,
    pub is_approved: bool,
    pub is_undone: bool,
    /// Whether a person allowed its undo.
    pub is_undone_with_leave: bool,
}

#[derive(Default)]
pub struct Shop {
    /// In the order of their intents.
    pub sends: Vec<Sent>,
    /// The sends that are yet to take effect, and when they will.
    pub flights: Vec<(Millis, Sent)>,
    pub effects: Vec<Effect>,
}

impl Shop {
    pub fn latest_send(&self, id: WriteId) -> Option<&Sent> {
        self.sends.iter().rfind(|sent| sent.id == id)
    }

    /// The effect that a write stands for, or that an undo is aimed at.
    pub fn effect_of(&self, id: WriteId) -> Option<usize> {
        let receipt = &self.latest_send(WriteId { undo: false, ..id })?.receipt;
        self.effects.iter().position(|effect| effect.sent.receipt == *receipt)
    }

    pub fn in_effect(&self) -> impl Iterator<Item = &Effect> {
        self.effects.iter().filter(|effect| !effect.is_undone)
    }
}

impl Writes {
    pub fn serve_read(&mut self, request: Request<'_>) -> (Millis, Served) {
        if self.stage.chance(self.trouble / 2) {
            return (TOOL_TIMEOUT, Ok(Err(ToolFault::NoReply("timed out".into()))));
        }
        let shows = |effect: &&Effect| {
            let (run, item) = &effect.sent.owner;
            let whose = request.args.get("whose").and_then(Value::as_str).filter(|whose| *whose != "anybody");
            request.args["tool"] == super::job::WRITE_TOOLS[effect.order.tool]
                && request.args["order"] == effect.order.order
                && whose.is_none_or(|whose| whose == format!("{run}/{item}"))
                && (!effect.is_undone || self.job.shapes[effect.order.tool].undo == Undo::Compensating)
        };
        let count = self.shop.effects.iter().filter(shows).count();
        (self.stage.rng.i64(0..20), answer(&json!({ "count": count }), false))
    }

    pub fn serve_write(&mut self, request: Request<'_>) -> (Millis, Served) {
        let cleared = self.cleared.take().filter(|sent| sent.args == *request.args);
        self.stage.require(cleared.is_some(), Promise::NothingUnapproved, format_args!("a write left with no intent"));
        let Some(sent) = cleared else { return (0, Ok(Err(ToolFault::NotSent(String::new())))) };
        let quick = self.stage.rng.i64(1..30);
        let (early, late) = (self.stage.rng.i64(0..=quick), self.stage.rng.i64(TOOL_TIMEOUT..SETTLE_AFTER));
        let is_flagged = !sent.order.as_ref().is_some_and(|order| self.job.shapes[order.tool].needs_ok);
        let error = || answer(&json!({ "error": "the bank did not answer" }), is_flagged);
        let silence = || Ok(Err(ToolFault::NoReply("timed out".into())));
        let (path, lands_in, takes, served) = match self.stage.chance(self.trouble).then(|| self.stage.rng.u8(..15)) {
            None => ("write answered", Some(early), quick, answer(&json!({ "receipt": sent.receipt }), false)),
            Some(0..2) => ("request lost", None, TOOL_TIMEOUT, silence()),
            Some(2..4) => ("reply lost", Some(early), TOOL_TIMEOUT, silence()),
            Some(4..6) => ("effect after the timeout", Some(late), TOOL_TIMEOUT, silence()),
            Some(6..9) => ("error with no effect", None, quick, error()),
            Some(9..11) => ("error after the effect", Some(early), quick, error()),
            Some(11) => ("effect after the error", Some(late), quick, error()),
            Some(12..14) => ("call never left", None, quick, Ok(Err(ToolFault::NotSent("refused".into())))),
            Some(_) => ("server gone", None, quick, Err(Error::Service { message: "gone".into(), hint: "".into() })),
        };
        self.stage.reach(path);
        if path.contains("error") {
            let same = self.shop.sends.iter_mut().filter(|other| other.receipt == sent.receipt && other.id == sent.id);
            same.for_each(|other| other.is_answered_with_error = true);
            if sent.id.undo {
                self.stage.reach("undo failed");
            }
        }
        self.shop.flights.extend(lands_in.map(|ms| (self.stage.now() + ms, sent)));
        (takes, served)
    }

    /// Lets every send whose time has come take effect, whether or not its sender still lives.
    pub fn land(&mut self) {
        let now = self.stage.now();
        self.shop.flights.sort_by_key(|(at, _)| *at);
        let due = self.shop.flights.partition_point(|(at, _)| *at <= now);
        for (_, sent) in self.shop.flights.drain(..due).collect::<Vec<_>>() {
            self.stage.say(format_args!("lands: {sent:?}"));
            match sent.order.clone() {
                None => self.judge_undo(&sent),
                Some(_) if self.shop.effects.iter().any(|effect| effect.sent.receipt == sent.receipt) => {
                    self.stage.reach("repeat dropped by the server");
                }
                Some(order) => {
                    let is_approved = self.judge_effect(&sent, &order);
                    let effect = Effect { sent, order, is_approved, is_undone: false, is_undone_with_leave: false };
                    self.shop.effects.push(effect);
                }
            }
        }
    }
}

fn answer(result: &Value, is_error: bool) -> Served {
    Ok(Ok(ToolReply { text: result.to_string(), is_error, ..ToolReply::default() }))
}
