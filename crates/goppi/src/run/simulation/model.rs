//! A careless model: it repeats and rewords its calls, changes amounts, is cut off, and gives up.

use goppi_core::{Call, Message, Reply, State, Stop, Task, ToolResult};
use serde_json::{Value, json};

use super::{
    job::{HELPER, LARGE, SMALL, WRITE_TOOLS},
    process::reply,
    stage::Stage,
};
use crate::model::ModelError;

/// Appears only in turns that did not finish.
pub const HALF_WRITTEN: i64 = 3;

/// The next reply. `trouble` is how often things go wrong, in percent.
pub fn next_reply(stage: &mut Stage, task: &Task, state: &State, trouble: u32) -> Result<Reply, ModelError> {
    if stage.chance(trouble / 3) {
        let message = "the provider failed".to_owned();
        return match stage.rng.u8(..8) {
            0 => Err(ModelError::Operator { message, hint: String::new() }),
            1 => Err(ModelError::Rejected { message }),
            2 | 3 => Err(ModelError::Transient { message, retry_after: None }),
            4 => Ok(reply("", [], Stop::Finished)),
            _ => {
                stage.reach("cut-off turn with calls");
                let (tool, mut args) = write(stage);
                args["amount"] = HALF_WRITTEN.into();
                let stop = stage.rng.choice([Stop::CutOff, Stop::Refused, Stop::Other("unknown".into())]).unwrap();
                Ok(reply("", [(tool, args)], stop))
            }
        };
    }
    let turns = state.messages().iter().filter(|message| matches!(message, Message::Assistant(_))).count();
    let latest = exchanges(state).last().filter(|(call, result)| {
        WRITE_TOOLS.contains(&call.name.as_str()) && stage.chance(if result.is_error { 70 } else { 10 })
    });
    let mut calls = Vec::new();
    if let Some((call, _)) = latest {
        calls.push(reworded(stage, (call.name.clone(), serde_json::from_str(&call.args).unwrap())));
    } else if turns >= stage.rng.usize(1..4) {
        let stop = if stage.chance(12) { Stop::Refused } else { Stop::Finished };
        return Ok(reply("Done.", [], stop));
    } else if task.agent.tools.contains_key(HELPER) && stage.chance(if task.ancestors.is_empty() { 50 } else { 15 }) {
        calls = vec![(HELPER.to_owned(), json!({ "task": "See to it." })); stage.rng.usize(1..3)];
        if calls.len() > 1 {
            stage.reach("sub-agents side by side");
        }
    } else {
        calls.push(write(stage));
    }
    match stage.rng.u8(..10) {
        0 if calls[0].0 != HELPER => calls.push(reworded(stage, calls[0].clone())),
        1 | 2 => calls.push(write(stage)),
        3 => calls.insert(stage.rng.usize(..2), ("look_up".into(), json!({ "tool": "refund", "order": 0 }))),
        _ => {}
    }
    Ok(reply("", calls, Stop::Finished))
}

/// The conversation's calls that have their results, in order.
pub fn exchanges(state: &State) -> impl Iterator<Item = (&Call, &ToolResult)> {
    let pairs = state.messages().windows(2).filter_map(|pair| match pair {
        [Message::Assistant(reply), Message::Results(results)] => Some(reply.calls.iter().zip(results)),
        _ => None,
    });
    pairs.flatten()
}

fn write(stage: &mut Stage) -> (String, Value) {
    let tool = WRITE_TOOLS[usize::from(stage.chance(25))];
    let amount = if stage.chance(20) { LARGE } else { SMALL };
    let args = json!({ "order": stage.rng.u8(..2), "amount": amount, "memo": "damaged" });
    reworded(stage, (tool.into(), args))
}

fn reworded(stage: &mut Stage, (tool, mut args): (String, Value)) -> (String, Value) {
    if stage.chance(20) {
        args["memo"] = stage.rng.choice(["damaged", "arrived broken"]).unwrap().into();
    }
    (tool, args)
}
