//! Results that an evaluation gives in place of a tool's.

use serde_json::Value;

use crate::Args;

/// What a tool is taken to say.
#[derive(Debug, Clone, PartialEq)]
pub struct StandIn {
    /// The tool, as the model knows it.
    pub tool: String,
    /// The calls that it answers have at least these arguments. Without any, it answers those that no other does.
    pub args: Option<Args>,
    /// The result.
    pub text: String,
    /// Whether the result is an error.
    pub is_error: bool,
}

/// The stand-in for a call that has been made `earlier` times already. Several for the same call are used in turn.
pub(crate) fn choose<'a>(stand_ins: &'a [StandIn], tool: &str, args: &Args, earlier: usize) -> Option<&'a StandIn> {
    let of_tool = || stand_ins.iter().filter(|stand_in| stand_in.tool == tool);
    let fitting = of_tool().filter(|stand_in| stand_in.args.as_ref().is_some_and(|part| has_fields(args, part)));
    fitting.take(earlier + 1).last().or_else(|| of_tool().find(|stand_in| stand_in.args.is_none()))
}

/// Whether `whole` has every field of `part`. Objects inside may have more fields too; all else must be equal.
pub fn has_fields(whole: &Args, part: &Args) -> bool {
    part.iter().all(|(name, part)| whole.get(name).is_some_and(|whole| covers(whole, part)))
}

fn covers(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => has_fields(whole, part),
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(a, b)| covers(a, b))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => whole == part,
    }
}
