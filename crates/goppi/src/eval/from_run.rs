//! Cases made from the completed items of a real run.

use std::io;

use goppi_core::{Args, ItemId, Outcome, without_code_fence};
use serde_json::{Value, json};

use super::{case::ExpectedCall, path};
use crate::{Error, Job, Records, job::file::AgentFile, store::Log, view};

const PAGE: u32 = 1_024;

impl Records {
    /// Gives `visit` a case for each completed item of the run with this name, or of the latest, and counts them.
    ///
    /// A case expects the calls that succeeded, and has their results stand in for the tools, since the run itself
    /// may have changed what they would say now.
    pub fn cases(&mut self, run: Option<&str>, mut visit: impl FnMut(&Value) -> io::Result<()>) -> Result<u64, Error> {
        let agent = Job::peek(self.dir())?.agent();
        self.read(|log| {
            let Some(run) = view::find_run(log, run)? else { return Ok(0) };
            let (mut position, mut count) = (i64::MIN, 0);
            loop {
                let page = log.answered_after(run.id, position, PAGE)?;
                let Some((last, ..)) = page.last() else { return Ok(count) };
                position = *last;
                for (_, item, ..) in page {
                    visit(&case(log, &agent, item)?).map_err(Error::file("write", "the cases".as_ref()))?;
                    count += 1;
                }
            }
        })
    }
}

fn case(log: &Log<'_>, agent: &AgentFile, item: ItemId) -> Result<Value, Error> {
    let made = path::made(log, item)?;
    let last_context = made.iter().map(|made| made.context).max();
    // Reads of an attempt that came to nothing were made again by the next; its writes were not.
    let counts = |made: &path::Made| match made.call.outcome {
        Some(Outcome::Written) => true,
        outcome => outcome.is_some_and(|outcome| !outcome.failed()) && Some(made.context) == last_context,
    };
    let expected = |made: path::Made| {
        let is_delegated = made.call.outcome == Some(Outcome::Answered);
        let mut args = made.call.args;
        // A model words these anew each time.
        args.retain(|name, _| !is_delegated && !is_ignored(agent, &made.call.tool, name));
        let result =
            (!is_delegated && made.call.outcome != Some(Outcome::Instructed)).then(|| view::loosely(&made.result));
        ExpectedCall { tool: made.call.tool, args, result }
    };
    let made: Vec<_> = made.into_iter().filter(counts).collect();
    // Sub-agents work side by side, in no fixed order.
    let has_agents = made.iter().any(|made| made.call.agent.is_some());
    let calls: Vec<_> = made.into_iter().map(expected).collect();
    let mut case = json!({"name": log.item(item)?.name, "item": log.input(item)?, "calls": calls});
    if has_agents {
        case["match"] = "any_order".into();
    }
    let answer = log
        .state_of(item)?
        .answer()
        .filter(|_| agent.output.is_some())
        .and_then(|text| serde_json::from_str(without_code_fence(text)).ok());
    let mut fields: Args = answer.unwrap_or_default();
    fields.retain(|_, value| {
        value.is_number() || value.is_boolean() || value.as_str().is_some_and(|text| !text.contains(' '))
    });
    if !fields.is_empty() {
        case["answer"] = json!({"fields": fields});
    }
    Ok(case)
}

fn is_ignored(agent: &AgentFile, tool: &str, argument: &String) -> bool {
    let mut writes = agent.tools.iter().flat_map(|tools| &tools.write);
    writes.any(|(name, write)| {
        tool.ends_with(name.rsplit('.').next().unwrap_or_default()) && write.ignore.contains(argument)
    }) || agent.agents.values().any(|child| is_ignored(child, tool, argument))
}
