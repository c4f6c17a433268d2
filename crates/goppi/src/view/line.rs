//! One event, told so that it stands on its own. `show`, `audit` and `run -v` all print these.

use goppi_core::{
    Ending, Event, InputAnswer, Millis, Outcome, Reopening, Reply, Response, Returned, Shortening, State, Usage,
    digest_json,
    ledger::{Change, Draft, Invocation},
};
use serde::Serialize;
use serde_json::{Value, json};

/// One event of an item. Each field is present where it applies.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Line {
    /// Its place in the job's log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<i64>,
    /// When it was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    /// The run's name.
    pub run: String,
    /// The item's id.
    pub item: String,
    /// The sub-agent, as in `audit/lookup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// How many replies the item has had, this event's included.
    pub turn: u32,
    /// What happened, such as `tool_result` or `write_approved`.
    pub event: &'static str,
    /// The tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_name: Option<String>,
    /// Its arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    /// The SHA-256 of the arguments as compact JSON with sorted keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args_hash: Option<String>,
    /// How the call went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The rule that allowed, refused or questioned the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Who decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<String>,
    /// Why the attempt or the item ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_reason: Option<String>,
    /// The particulars, in the words of goppi or of a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// What the tool said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    /// What the model was told, or said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The calls that the model asked for: `tool_name` and `args` of each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Value>,
    /// The model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The tokens that the reply used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// What the reply cost, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// How long the model or the tool took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ms: Option<Millis>,
    /// How long the model call was held back before that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_ms: Option<Millis>,
}

/// JSON if it is, else text.
pub(crate) fn loosely(text: &str) -> Value {
    serde_json::from_str(text)
        .ok()
        .filter(|value: &Value| value.is_object() || value.is_array())
        .unwrap_or_else(|| text.into())
}

fn said(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

impl Line {
    /// Tells `event`, given the item's state before it and the ledger's draft of the write that it concerns, if any.
    pub(crate) fn of(run: &str, item: &str, agent: &str, state: &State, event: &Event, draft: Option<&Draft>) -> Self {
        let line = Self {
            run: run.to_owned(),
            item: item.to_owned(),
            agent: said(agent),
            turn: state.turn(),
            ..Self::default()
        };
        let of_call = |line: Self, number| match (draft, state.call(number)) {
            (Some(draft), _) => line.of_write(draft),
            (None, Some(call)) => line.of_call(&call.name, loosely(&call.args)),
            (None, None) => line,
        };
        match event {
            Event::Started { prompt, briefing, .. } => {
                Self { event: "started", text: said(format!("{prompt}\n\n{briefing}").trim_end()), ..line }
            }
            Event::Told { text, .. } => Self { event: "told", text: said(text), ..line },
            Event::Called { call, by } => {
                Self { event: "called", person: said(by), ..line.of_call(&call.name, loosely(&call.args)) }
            }
            Event::Replied { reply, ms, throttled_ms } => {
                Self { throttled_ms: Some(*throttled_ms).filter(|ms| *ms > 0), ..line.reply(reply, *ms) }
            }
            Event::Overflowed { message, .. } => Self { event: "overflowed", detail: said(message), ..line },
            Event::Shortened(how) => line.shortening(how),
            Event::Corrected { reason, text } => {
                Self { event: "corrected", rule: Some(reason.to_string()), text: said(text), ..line }
            }
            Event::Returned(returned) => of_call(line, returned.call).result(returned),
            Event::Lost { call, message, ms } => {
                Self { event: "tool_lost", detail: said(message), ms: Some(*ms), ..of_call(line, *call) }
            }
            Event::Asked(inquiry) => Self {
                event: "input_requested",
                detail: said(&inquiry.request.message),
                ..line.of_invocation(&inquiry.call)
            },
            Event::Answered(response) => line.response(response),
            Event::Write {
                change: change @ (Change::Proposed { draft, .. } | Change::Intent { draft, .. }), ..
            } => line.of_write(draft).change(change),
            Event::Write { id, change } if id.undo && draft.is_none() => line.change(change),
            Event::Write { id, change } => of_call(line, id.call).change(change),
            Event::Rehearsed { call, would } => {
                Self { event: "write_rehearsed", detail: said(would), ..line.of_invocation(call) }
            }
            Event::AttemptEnded { ending, .. } => line.ending("attempt_ended", ending),
            Event::Undoing { ending, by } => Self { person: by.clone(), ..line.ending("undoing", ending) },
            Event::Finished(ending) if ending.reason.is_completion() => line.ending("completed", ending),
            Event::Finished(ending) => line.ending("failed", ending),
            Event::Reopened(why) => {
                let detail = match why {
                    Reopening::Retry => "it had failed, and a new run took it up",
                    Reopening::Reset => "it was set back in the plan",
                    Reopening::Changed => "its row in the plan changed",
                };
                Self { event: "reopened", detail: said(detail), ..line }
            }
        }
    }

    fn of_call(self, tool: &str, args: Value) -> Self {
        Self { tool_name: Some(tool.to_owned()), args_hash: Some(digest_json(args.clone())), args: Some(args), ..self }
    }

    fn of_write(self, draft: &Draft) -> Self {
        self.of_call(&draft.name, Value::Object(draft.call.args.clone()))
    }

    fn of_invocation(self, call: &Invocation) -> Self {
        self.of_call(&call.target.tool, Value::Object(call.args.clone()))
    }

    fn response(self, response: &Response) -> Self {
        let (event, result) = match &response.answer {
            InputAnswer::Accept(fields) => ("input_given", Some(fields.clone())),
            InputAnswer::Decline => ("input_declined", None),
            InputAnswer::Cancel => ("input_withdrawn", None),
        };
        Self {
            event,
            result,
            person: response.by.clone(),
            detail: said(&response.why),
            ..self.of_invocation(&response.call)
        }
    }

    fn ending(self, event: &'static str, ending: &Ending) -> Self {
        Self { event, exit_reason: Some(ending.reason.to_string()), detail: said(&ending.detail), ..self }
    }

    fn reply(self, reply: &Reply, ms: Millis) -> Self {
        Self {
            event: "model_reply",
            turn: self.turn + 1,
            text: said(&reply.text),
            calls: reply
                .calls
                .iter()
                .map(|call| json!({"tool_name": call.name, "args": loosely(&call.args)}))
                .collect(),
            model: Some(reply.model.clone()),
            usage: Some(reply.usage),
            cost_usd: reply.cost_usd,
            ms: Some(ms),
            ..self
        }
    }

    fn shortening(self, how: &Shortening) -> Self {
        let turn = self.turn;
        let (detail, line) = match how {
            Shortening::Preview { bytes } => (format!("the latest results are cut to {bytes} bytes"), self),
            Shortening::Mask { before } => (format!("the results of the first {before} calls are left out"), self),
            Shortening::Summary { reply, ms } if how.is_void() => {
                ("the model gave no summary".into(), self.reply(reply, *ms))
            }
            Shortening::Summary { reply, ms } => ("earlier turns give way to a summary".into(), self.reply(reply, *ms)),
        };
        Self { event: "shortened", detail: Some(detail), turn, ..line }
    }

    fn result(self, returned: &Returned) -> Self {
        let rule = match returned.outcome {
            Outcome::Read => Some("listed in [tools] read"),
            Outcome::Answered => Some("listed in [agents]"),
            Outcome::Aided | Outcome::Instructed => Some("built in"),
            Outcome::Cached => Some("listed in [tools] cache"),
            Outcome::Repeat => Some("the ledger has this write as done"),
            Outcome::Denied => Some("denied by a person"),
            Outcome::NotAllowed => Some("not listed in [tools]"),
            Outcome::BadArguments => Some("the arguments do not fit the tool"),
            Outcome::Written | Outcome::Rehearsed | Outcome::Error => None,
        };
        let (outcome, result) = (Some(returned.outcome), Some(loosely(&returned.text)));
        Self { event: "tool_result", outcome, rule: rule.map(str::to_owned), result, ms: Some(returned.ms), ..self }
    }

    fn change(self, change: &Change) -> Self {
        let line = Self { person: change.person().map(str::to_owned), ..self };
        match change {
            Change::Proposed { why, .. } => Self { event: "write_proposed", rule: said(why), ..line },
            Change::Approved { .. } => Self { event: "write_approved", ..line },
            Change::Denied { reason, .. } => Self { event: "write_denied", detail: said(reason), ..line },
            Change::Withdrawn { why } => Self { event: "write_withdrawn", detail: said(why), ..line },
            Change::Intent { permit, doubt, .. } => {
                let detail = doubt.as_ref().map(|doubt| format!("sent again, which its rule makes safe: {doubt}"));
                Self { event: "write_intent", rule: Some(permit.to_string()), detail, ..line }
            }
            Change::Suspended => Self { event: "write_suspended", ..line },
            Change::NotSent { why } => Self { event: "write_not_sent", detail: said(why), ..line },
            Change::Done { text, .. } => Self { event: "write_done", result: Some(loosely(text)), ..line },
            Change::Failed { text } => Self { event: "write_failed", result: Some(loosely(text)), ..line },
            Change::Doubted { doubt } => Self { event: "write_in_doubt", detail: Some(doubt.to_string()), ..line },
            Change::Checked { finding, .. } => {
                Self { event: "write_checked", rule: said("check"), detail: said(finding), ..line }
            }
            Change::Settled { done, result, by } => Self {
                event: if *done { "write_resolved_done" } else { "write_resolved_not_done" },
                rule: by.is_none().then(|| "check".into()),
                result: result.clone(),
                ..line
            },
            Change::ReliedOn { .. } => Self { event: "write_relied_on", ..line },
            Change::Undone => Self { event: "write_undone", ..line },
        }
    }
}
