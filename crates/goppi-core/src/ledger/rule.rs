//! One `[tools.write.NAME]` table, compiled.

use std::time::Duration;

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::{Draft, Invocation, Key};
use crate::{
    Args, ItemId, Target,
    expr::{Condition, ExprError, Names, Scope, Template, ValueTemplate},
};

/// How one tool's writes are allowed, told apart, settled and reversed.
#[derive(Debug, Default)]
pub struct WriteRule {
    /// The tool.
    pub target: Target,
    /// Who allows a write.
    pub approve: Approve,
    /// Arguments that goppi fills in.
    pub bind: Vec<(String, ValueTemplate)>,
    /// What makes two calls the same write.
    pub key: Option<Template>,
    /// Arguments whose rewording does not make it another write.
    pub ignore: Vec<String>,
    /// What a result must show for the write to count as made.
    pub ok: Option<Condition>,
    /// How to find out whether a write in doubt was made.
    pub check: Option<Check>,
    /// The call that reverses a write.
    pub undo: Option<CallTemplate>,
    /// What the undo's own result must show for it to count as made.
    pub undo_ok: Option<Condition>,
    /// The argument by which the server drops repeats.
    pub idempotency_arg: Option<String>,
    /// Whether doing it twice is harmless.
    pub repeatable: bool,
    /// How many writes a run may make unasked.
    pub max_count: Option<u64>,
    /// How much a run may write unasked.
    pub max_total: Option<TotalCap>,
}

/// Who allows a write.
#[derive(Debug, Default)]
pub enum Approve {
    /// A person, every time.
    #[default]
    Ask,
    /// A person, whatever the job file says, for this reason.
    Overruled(String),
    /// Nobody needs to.
    Auto,
    /// A person, unless this is certainly false.
    When(Condition),
}

/// A read that shows whether a write was made.
#[derive(Debug)]
pub struct Check {
    /// The read.
    pub call: CallTemplate,
    /// Holds if the write was made.
    pub done: Condition,
    /// Holds if it was not.
    pub not_done: Option<Condition>,
    /// How long a write that was sent can still take effect.
    pub settle_after: Duration,
}

/// A call that goppi makes by itself.
#[derive(Debug)]
pub struct CallTemplate {
    /// The tool.
    pub target: Target,
    /// Its arguments.
    pub args: Vec<(String, ValueTemplate)>,
}

/// A bound on the sum of a run's writes.
#[derive(Debug)]
pub struct TotalCap {
    /// One write's amount.
    pub of: Condition,
    /// The bound.
    pub is: f64,
}

impl Check {
    /// Whether it makes the same read for both writes, and asks the same of the result.
    pub(super) fn confuses(&self, a: &Draft, b: &Draft) -> bool {
        let read = |draft: &Draft| self.call.render(draft.scope.names().with_args(&draft.call.args)).ok();
        let differs = |name: &String| match name.split('.').collect::<Vec<_>>()[..] {
            ["args"] => a.call.args != b.call.args,
            ["args", field, ..] => a.call.args.get(field) != b.call.args.get(field),
            _ => false,
        };
        read(a) == read(b) && !self.done.reads().iter().any(differs)
    }
}

impl CallTemplate {
    pub(super) fn render(&self, names: Names<'_>) -> Result<Invocation, ExprError> {
        Ok(Invocation { target: self.target.clone(), args: ValueTemplate::render_fields(&self.args, names)? })
    }
}

impl WriteRule {
    /// Stands in for the real value, which has the same form, while arguments are checked.
    pub(crate) const SAMPLE_IDEMPOTENCY_VALUE: &str = "00000000-0000-4000-8000-000000000000";

    /// The arguments that are goppi's to give, and so are hidden from the model.
    pub fn filled_in(&self) -> impl Iterator<Item = &String> {
        self.bind.iter().map(|(name, _)| name).chain(&self.idempotency_arg)
    }

    /// The ledger key of a write with these arguments, made for the plan's item `root`.
    pub fn key_of(&self, scope: &Scope, args: &Args, root: ItemId) -> Result<Key, ExprError> {
        Ok(match &self.key {
            Some(template) => {
                let text: String = template.render(scope.names().with_args(args))?.nfc().collect();
                Key::named(self.target.clone(), text.trim())
            }
            None => Key::private(self.target.clone(), root),
        })
    }

    /// What a write adds towards `max_total`, if that is set and the amount can be read.
    pub fn amount_of(&self, scope: &Scope, args: &Args) -> Option<f64> {
        let amount = self.max_total.as_ref()?.of.number(scope.names().with_args(args)).ok()?;
        // A negative amount would make room under the cap.
        (amount >= 0.0).then_some(amount)
    }

    /// Changes whenever the keys or amounts of earlier writes would.
    pub fn fingerprint(&self) -> String {
        let (key, of) = (self.key.as_ref().map(Template::source), self.max_total.as_ref().map(|cap| cap.of.source()));
        Value::from_iter([key, of]).to_string()
    }

    pub(super) fn same_args(&self, a: &Args, b: &Args) -> bool {
        let counts = |name: &&String| !self.ignore.contains(name);
        a.keys().chain(b.keys()).filter(counts).all(|name| a.get(name) == b.get(name))
    }
}
