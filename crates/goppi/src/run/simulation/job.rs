//! A random job: two write tools, each under a random rule. The oracle reads its plain description, never the rule.

use std::{sync::Arc, time::Duration};

use goppi_core::{
    Access, Agent, Args, Limits, Millis, OnToolError, Schema, Target, Tool,
    expr::{Condition, Template, ValueTemplate},
    ledger::{Approve, CallTemplate, Check, TotalCap, WriteRule},
};
use serde_json::{Value, json};

use super::{process::Rules, stage::Stage};

pub const WRITE_TOOLS: [&str; 2] = ["refund", "credit"];
pub const HELPER: &str = "helper";
pub const TOOL_TIMEOUT: Millis = 200;
pub const SETTLE_AFTER: Millis = 600;
pub const SMALL: i64 = 30;
/// Needs a person under `when`.
pub const LARGE: i64 = 80;

/// Two ways to name the same writes.
const KEYS: [&str; 2] = ["{{ args.order }}", "order {{ args.order }}"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asks {
    Always,
    WhenLarge,
    Never,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Undo {
    Impossible,
    ByArguments,
    /// Cannot be filled in when the write's reply was lost.
    ByResult,
    /// The original still shows afterwards.
    Compensating,
}

/// One tool's rule.
#[derive(Debug, Clone)]
pub struct Shape {
    pub asks: Asks,
    pub has_key: bool,
    pub ignores_memo: bool,
    pub binds_order: bool,
    /// Whether the tool reports failure as an ordinary result.
    pub needs_ok: bool,
    has_check: bool,
    has_not_done: bool,
    is_idempotent: bool,
    pub is_repeatable: bool,
    pub undo: Undo,
    pub max_count: Option<u64>,
    pub max_total: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct Job {
    pub shapes: [Shape; 2],
    pub items: Vec<Value>,
    /// For the job's agent and each level of sub-agent, whether it has `on_failure = "undo"`.
    undoes: Vec<bool>,
    limits: Limits,
    concurrency: usize,
}

/// A write, as the shop understands it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Order {
    /// An index into [`WRITE_TOOLS`].
    pub tool: usize,
    pub order: i64,
    pub amount: i64,
    pub memo: String,
}

impl Order {
    pub fn read(tool: &str, args: &Args) -> Option<Self> {
        Some(Self {
            tool: WRITE_TOOLS.iter().position(|name| *name == tool)?,
            order: args.get("order")?.as_i64()?,
            amount: args.get("amount")?.as_i64()?,
            memo: args.get("memo")?.as_str()?.to_owned(),
        })
    }

    pub fn has_key_of(&self, other: &Self) -> bool {
        (self.tool, self.order) == (other.tool, other.order)
    }
}

impl Shape {
    fn random(stage: &mut Stage) -> Self {
        let (has_key, is_repeatable) = (stage.chance(80), stage.chance(10));
        let asks = stage.rng.choice([Asks::Always, Asks::WhenLarge, Asks::Never, Asks::Never]).unwrap();
        let undo = [Undo::Impossible, Undo::ByArguments, Undo::ByArguments, Undo::ByResult, Undo::Compensating];
        Self {
            asks: if has_key || is_repeatable { asks } else { Asks::Always },
            has_key,
            ignores_memo: stage.chance(70),
            binds_order: stage.chance(30),
            needs_ok: stage.chance(30),
            // Neither says much of a write that may be made any number of times.
            has_check: !is_repeatable && stage.chance(55),
            undo: if is_repeatable { Undo::Impossible } else { stage.rng.choice(undo).unwrap() },
            has_not_done: stage.chance(80),
            is_idempotent: stage.chance(35),
            is_repeatable,
            max_count: stage.chance(20).then(|| stage.rng.u64(1..3)),
            max_total: stage.chance(20).then(|| stage.rng.i64(SMALL..SMALL + LARGE)),
        }
    }

    pub fn needs_person_for(&self, order: &Order) -> bool {
        self.asks == Asks::Always || (self.asks == Asks::WhenLarge && order.amount >= LARGE)
    }

    fn compile(&self, tool: &str, key: &str) -> WriteRule {
        let condition = |source: &str| Condition::parse(source).unwrap();
        // Without a key, two items can write to one order, so the check asks about the item's own writes.
        let whose = if self.has_key { "anybody" } else { "{{ run.name }}/{{ id }}" };
        let check = || Check {
            call: call("look_up", &json!({ "tool": tool, "order": "{{ args.order }}", "whose": whose })),
            done: condition("result.count > 0"),
            not_done: self.has_not_done.then(|| condition("result.count == 0")),
            settle_after: Duration::from_millis(SETTLE_AFTER.unsigned_abs()),
        };
        WriteRule {
            undo_ok: None,
            target: target(tool),
            approve: match self.asks {
                Asks::Always => Approve::Ask,
                Asks::WhenLarge => Approve::When(condition(&format!("args.amount >= {LARGE}"))),
                Asks::Never => Approve::Auto,
            },
            bind: if self.binds_order { fields(&json!({ "order": "{{ item.order }}" })) } else { Vec::new() },
            key: self.has_key.then(|| Template::identifying(key).unwrap()),
            ignore: self.ignores_memo.then(|| "memo".to_owned()).into_iter().collect(),
            ok: self.needs_ok.then(|| condition("result.receipt")),
            check: self.has_check.then(check),
            undo: match self.undo {
                Undo::Impossible => None,
                Undo::ByResult => Some(call("cancel", &json!({ "receipt": "{{ result.receipt }}" }))),
                _ => Some(call("cancel", &json!({ "order": "{{ args.order }}" }))),
            },
            idempotency_arg: self.is_idempotent.then(|| "request".to_owned()),
            repeatable: self.is_repeatable,
            max_count: self.max_count,
            max_total: self.max_total.map(|is| TotalCap { of: condition("args.amount"), is: is as f64 }),
        }
    }
}

impl Job {
    pub fn random(stage: &mut Stage) -> Self {
        let limits = Limits {
            turns: stage.rng.u32(3..7),
            tool_timeout: Duration::from_millis(TOOL_TIMEOUT.unsigned_abs()),
            attempts: stage.rng.u32(1..3),
            tool_attempts: stage.rng.u32(1..4),
            on_tool_error: if stage.chance(10) { OnToolError::Stop } else { OnToolError::Continue },
            ..Limits::default()
        };
        Self {
            shapes: [Shape::random(stage), Shape::random(stage)],
            items: (0..stage.rng.u8(1..4)).map(|_| json!({ "order": stage.rng.u8(..2) })).collect(),
            undoes: (0..stage.rng.choice([1, 1, 1, 2, 2, 3]).unwrap()).map(|_| stage.chance(50)).collect(),
            limits,
            concurrency: stage.rng.usize(2..4),
        }
    }

    pub fn has_sub_agents(&self) -> bool {
        self.undoes.len() > 1
    }

    /// Whether the two are the same write, apart from wording that the rule ignores.
    pub fn is_alike(&self, a: &Order, b: &Order) -> bool {
        a.has_key_of(b) && a.amount == b.amount && (a.memo == b.memo || self.shapes[a.tool].ignores_memo)
    }

    /// The job file in its `edition`, which decides how keys are spelt.
    pub fn compile(&self, edition: usize) -> Rules {
        let rule = |(shape, name): (&Shape, &str)| Arc::new(shape.compile(name, KEYS[edition % KEYS.len()]));
        let writes: Arc<[_]> = self.shapes.iter().zip(WRITE_TOOLS).map(rule).collect();
        Rules { agent: self.agent(0, &writes), writes, concurrency: self.concurrency }
    }

    /// The agent at `depth`, which has the one below it as a tool.
    fn agent(&self, depth: usize, writes: &[Arc<WriteRule>]) -> Arc<Agent> {
        let write_tools = writes.iter().map(|rule| tool(&rule.target.tool, Access::Write(Arc::clone(rule))));
        let helper =
            (depth + 1 < self.undoes.len()).then(|| tool(HELPER, Access::Agent(self.agent(depth + 1, writes))));
        Arc::new(Agent {
            name: vec![HELPER; depth].join("."),
            tools: write_tools.chain(helper).chain([tool("look_up", Access::Read { cache: false })]).collect(),
            undo_on_failure: self.undoes[depth],
            limits: self.limits.clone(),
            ..Agent::default()
        })
    }
}

pub fn tool(name: &str, access: Access) -> (String, Tool) {
    (name.to_owned(), Tool { target: target(name), schema: Schema::new(&json!({ "type": "object" })).unwrap(), access })
}

fn target(tool: &str) -> Target {
    Target { server: "shop".into(), tool: tool.into() }
}

fn call(tool: &str, args: &Value) -> CallTemplate {
    CallTemplate { target: target(tool), args: fields(args) }
}

fn fields(args: &Value) -> Vec<(String, ValueTemplate)> {
    let field = |(name, value): (&String, &Value)| (name.clone(), ValueTemplate::parse(value).unwrap());
    args.as_object().unwrap().iter().map(field).collect()
}
