//! The tool calls of a reply: the allow-list, their arguments, and the order they run in.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    Access, Aid, Args, Delegation, Ending, Event, OnToolError, Outcome, Read, Reason, Returned, State, Step, Task,
    Tool, Work,
    context::CallState,
    expr::ValueTemplate,
    json::{excerpt, settle_numbers},
    ledger::{Claim, Consult, Purpose, WriteRule},
    recall, schema, stand_in,
    state::Kind,
};

const FAILURES_IN_A_ROW: usize = 3;
const READ_PAUSE: Duration = Duration::from_millis(250);

enum Plan {
    /// The harness answers by itself.
    Answer(Event),
    Work(Work),
    Write(Box<Claim>),
    /// An evaluation answers in place of the tool.
    Rehearse(Vec<Event>),
}

enum Unusable {
    /// The model can mend it.
    Arguments(String),
    /// Only the job's author can.
    Rule(String),
}

/// The next step towards a result for each open call. Reads run side by side, but never ahead of a write that the
/// model listed before them.
pub(crate) fn advance(state: &State, task: &Arc<Task>) -> Result<Step, Ending> {
    if let Some(ending) = stopped_by_error(state, task) {
        return Err(ending);
    }
    let open = state.context.latest_calls().iter().filter(|call| call.result.is_none());
    if open.clone().flat_map(|call| &call.inquiries).any(|(_, answer)| answer.is_none()) {
        return Ok(Step::WaitForInput);
    }
    let (mut answers, mut work, mut claims) = (Vec::new(), Vec::new(), Vec::new());
    for call in open {
        match plan(state, task, call).map(|plan| stood_in(state, task, call, plan)) {
            Ok(Plan::Rehearse(events)) => answers.extend(events),
            Ok(Plan::Write(claim)) => claims.push(*claim),
            Ok(_) if !claims.is_empty() => {}
            Ok(Plan::Answer(event)) => answers.push(event),
            Ok(Plan::Work(next)) => work.push(next),
            Err(Unusable::Arguments(fault)) => {
                // A person's own call has no model to instruct.
                let advice = if state.kind == Kind::Call { "" } else { ". Correct the arguments and call again." };
                let text = format!("The call was not made: {fault}{advice}");
                answers.push(Returned::event(call.number, Outcome::BadArguments, text));
            }
            Err(Unusable::Rule(fault)) => {
                return Err(Ending::new(Reason::RuleError, format!("{}: {fault}", call.call.name)));
            }
        }
    }
    if !answers.is_empty() {
        return Ok(Step::Record(answers));
    }
    if work.is_empty() {
        return Ok(Step::Consult(Consult::new(task, Purpose::Calls { claims, first_call: state.context.first_call })));
    }
    let time_left = state.time_left(task)?;
    for next in &mut work {
        if let Work::Read(read) = next {
            read.timeout = read.timeout.min(time_left);
        }
    }
    Ok(Step::Work(work))
}

fn plan(state: &State, task: &Task, open: &CallState) -> Result<Plan, Unusable> {
    let answer = |outcome, text: String| Ok(Plan::Answer(Returned::event(open.number, outcome, text)));
    let name = &open.call.name;
    let Some(tool) = (if state.kind == Kind::Call { task.agent.any_tool(name) } else { task.agent.tools.get(name) })
    else {
        let name = excerpt(name, 100);
        return answer(
            Outcome::NotAllowed,
            format!("The tool {name:?} is not available. Use only the tools on offer."),
        );
    };
    let args = parse(&open.call.args).map_err(Unusable::Arguments)?;
    let (cache, aid) = match &tool.access {
        Access::Write(rule) => return plan_write(state, task, open, tool, rule, args),
        Access::Read { cache } => (*cache, None),
        // A skill's instructions outlast shortening. Its files, which can be large, are reads like any other.
        Access::Aid(Aid::Skill) if args.get("file").is_some_and(|file| file != "") => (false, None),
        Access::Aid(aid) => (false, Some(*aid)),
        Access::Recall => {
            let recalled = recall::answer(&state.context, &checked(tool, args, None)?);
            return answer(Outcome::Aided, recalled.map_err(Unusable::Arguments)?);
        }
        Access::Agent(agent) => {
            let prompt = checked(tool, args, None)?.get("task").and_then(Value::as_str).unwrap_or_default().to_owned();
            return Ok(Plan::Work(Work::Delegate(Delegation { call: open.number, agent: Arc::clone(agent), prompt })));
        }
    };
    let args = checked(tool, args, None)?;
    if cache && let Some(earlier) = cached(state, open, &args) {
        let repeat = Returned { call: open.number, outcome: Outcome::Cached, ms: 0, ..earlier.clone() };
        return Ok(Plan::Answer(Event::Returned(repeat)));
    }
    let (sends, why) = &open.lost;
    if *sends >= task.agent.limits.tool_attempts {
        return answer(Outcome::Error, format!("The tool gave no reply in {sends} tries: {why}"));
    }
    let (timeout, pause) = (task.agent.limits.tool_timeout, READ_PAUSE * (*sends).min(20));
    Ok(Plan::Work(Work::Read(Read {
        call: open.number,
        target: tool.target.clone(),
        args,
        timeout,
        pause,
        inquiries: open.inquiries.clone(),
        aid,
    })))
}

/// The plan, or the evaluation's own result for a call that would reach a tool.
fn stood_in(state: &State, task: &Task, open: &CallState, plan: Plan) -> Plan {
    if task.stand_ins.is_empty() {
        return plan;
    }
    let (name, asked) = (&open.call.name, parse(&open.call.args).unwrap_or_default());
    let (args, success) = match &plan {
        Plan::Work(Work::Read(read)) => (&read.args, Outcome::Read),
        Plan::Work(Work::Delegate(_)) => (&asked, Outcome::Answered),
        Plan::Write(claim) => (&claim.call().args, Outcome::Rehearsed),
        Plan::Answer(_) | Plan::Rehearse(_) => return plan,
    };
    let is_earlier = |call: &&CallState| {
        call.number < open.number && call.call.name == *name && parse(&call.call.args).as_ref() == Ok(&asked)
    };
    let earlier = state.context.calls.iter().filter(is_earlier).count();
    let Some(stand_in) = stand_in::choose(&task.stand_ins, name, args, earlier) else { return plan };
    let result =
        Returned::event(open.number, if stand_in.is_error { Outcome::Error } else { success }, stand_in.text.as_str());
    Plan::Rehearse(match &plan {
        Plan::Write(claim) => {
            vec![Event::Rehearsed { call: claim.call().clone(), would: "go through its rule".into() }, result]
        }
        _ => vec![result],
    })
}

fn plan_write(
    state: &State,
    task: &Task,
    open: &CallState,
    tool: &Tool,
    rule: &Arc<WriteRule>,
    mut args: Args,
) -> Result<Plan, Unusable> {
    // A person who calls by hand has no item, and gives every argument.
    let bind = if state.kind == Kind::Call { &[] } else { rule.bind.as_slice() };
    let bound = ValueTemplate::render_fields(bind, task.scope.names().with_args(&args));
    args.extend(bound.map_err(|error| Unusable::Rule(format!("`bind` cannot be filled in: {error}")))?);
    if let Some(name) = &rule.idempotency_arg {
        args.insert(name.clone(), WriteRule::SAMPLE_IDEMPOTENCY_VALUE.into());
    }
    let mut args = checked(tool, args, Some(rule))?;
    if let Some(name) = &rule.idempotency_arg {
        args.shift_remove(name);
    }
    let said = state.context.latest_reply().map_or("", |reply| &reply.text);
    let claim = Claim::new(task, rule, open.number, &open.call.name, args, said);
    claim.map(|claim| Plan::Write(Box::new(claim))).map_err(|error| {
        let fault = format!("the write's `key` cannot be made: {error}");
        let reads_args = rule.key.iter().flat_map(|key| key.reads()).any(|name| name.starts_with("args"));
        if reads_args { Unusable::Arguments(fault) } else { Unusable::Rule(fault) }
    })
}

fn parse(text: &str) -> Result<Args, String> {
    if text.trim().is_empty() {
        return Ok(Args::new());
    }
    let mut value =
        serde_json::from_str(text).map_err(|error| format!("the arguments are not valid JSON ({error})"))?;
    settle_numbers(&mut value)?;
    match value {
        Value::Object(args) => Ok(args),
        Value::Null => Ok(Args::new()),
        _ => Err("the arguments must be a JSON object".into()),
    }
}

fn checked(tool: &Tool, args: Args, rule: Option<&WriteRule>) -> Result<Args, Unusable> {
    let value = Value::Object(args);
    let faults = tool.schema.faults(&value);
    let is_ours = |field: &String| rule.is_some_and(|rule| rule.filled_in().any(|name| name == field));
    if let Some(fault) = faults.iter().find(|fault| fault.field.as_ref().is_some_and(is_ours)) {
        return Err(Unusable::Rule(format!("a value that goppi fills in does not fit the tool: {}", fault.message)));
    }
    match value {
        Value::Object(args) if faults.is_empty() => Ok(args),
        _ => Err(Unusable::Arguments(schema::list(&faults))),
    }
}

/// The same read since the item last wrote, or had a sub-agent at work.
fn cached<'a>(state: &'a State, open: &CallState, args: &Args) -> Option<&'a Returned> {
    let earlier = state
        .context
        .calls
        .iter()
        .rev()
        .take_while(|call| !matches!(call.outcome(), Some(Outcome::Written | Outcome::Answered)));
    earlier
        .filter(|call| call.outcome() == Some(Outcome::Read) && call.call.name == open.call.name)
        .find(|call| parse(&call.call.args).as_ref() == Ok(args))
        .and_then(|call| call.result.as_ref())
}

/// Why the results so far end the attempt, if they do.
pub(crate) fn dead_end(state: &State, task: &Task) -> Option<Ending> {
    stopped_by_error(state, task).or_else(|| {
        let [first, rest @ ..] = state.context.exchange_calls().last_chunk::<FAILURES_IN_A_ROW>()?;
        let result = first.result.as_ref().filter(|result| !result.outcome.succeeded())?;
        let fails_alike = |call: &CallState| {
            call.outcome().is_some_and(|outcome| !outcome.succeeded())
                && call.call.name == first.call.name
                && parse(&call.call.args) == parse(&first.call.args)
        };
        rest.iter().all(fails_alike).then(|| Ending::new(Reason::RepeatedFailure, describe(first, result)))
    })
}

fn stopped_by_error(state: &State, task: &Task) -> Option<Ending> {
    if task.agent.limits.on_tool_error != OnToolError::Stop {
        return None;
    }
    let call = state.context.latest_calls().iter().find(|call| call.outcome() == Some(Outcome::Error))?;
    Some(Ending::new(Reason::ToolError, describe(call, call.result.as_ref()?)))
}

fn describe(call: &CallState, result: &Returned) -> String {
    format!("{}: {}", excerpt(&call.call.name, 100), excerpt(&result.text, 300))
}
