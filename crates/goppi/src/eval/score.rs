//! Holding one trial against its case.

use goppi_core::{Args, Reason, has_fields, without_code_fence};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::{
    PathCall, Trial,
    case::{Case, Matching},
    path,
};
use crate::Story;

/// The trial, with every check but the rubric's applied.
pub(super) fn score(case: &Case, story: &Story, calls: &[PathCall], seconds: f64) -> Trial {
    let mut trial = Trial {
        passed: false,
        failures: Vec::new(),
        path: path::align(&case.file.calls, calls, case.file.matching),
        answer: story.answer.clone(),
        exit_reason: story.exit_reason.clone().unwrap_or_default(),
        turns: story.usage.model_calls,
        cost_usd: story.cost_usd,
        seconds,
    };
    let wanted = case.file.exit_reason.unwrap_or(Reason::Completed).to_string();
    if trial.exit_reason != wanted {
        let detail = story.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        trial.failures.push(format!("it ended as {}, not as {wanted}{detail}", trial.exit_reason));
    }
    let checks = [
        of_path(case, &trial),
        of_answer(case, story.answer.as_deref().unwrap_or_default()),
        of_ceilings(case, &trial),
    ];
    trial.failures.extend(checks.into_iter().flatten());
    Trial { passed: trial.failures.is_empty(), ..trial }
}

fn of_path(case: &Case, trial: &Trial) -> Vec<String> {
    let shown = |call: &PathCall| format!("{} {}", call.tool, Value::Object(call.args.clone()));
    let place = if case.file.matching == Matching::AnyOrder { "" } else { " in its place" };
    let faults = trial.path.iter().filter_map(|row| match (&row.expected, &row.actual) {
        (Some(expected), None) => Some(format!("{} was not called{place}", shown(expected))),
        (None, Some(actual)) if case.file.forbid.contains(&actual.tool) => {
            Some(format!("{} is forbidden", shown(actual)))
        }
        (None, Some(actual)) if case.file.matching == Matching::Exact => {
            Some(format!("{} was not expected", shown(actual)))
        }
        _ => None,
    });
    faults.collect()
}

fn of_answer(case: &Case, answer: &str) -> Vec<String> {
    let composed = |text: &str| text.nfc().collect::<String>();
    let (checks, answer) = (&case.file.answer, composed(answer));
    let has = |text: &&String| answer.contains(&composed(text));
    let mut faults: Vec<_> = checks
        .contains
        .all()
        .iter()
        .filter(|text| !has(text))
        .map(|text| format!("the answer lacks {text:?}"))
        .collect();
    faults.extend(checks.excludes.all().iter().filter(has).map(|text| format!("the answer has {text:?}")));
    faults.extend(
        checks
            .equals
            .iter()
            .filter(|text| composed(text).trim() != answer.trim())
            .map(|text| format!("the answer is not {text:?}")),
    );
    faults.extend(
        case.pattern
            .iter()
            .filter(|pattern| !pattern.is_match(&answer))
            .map(|pattern| format!("the answer does not match /{pattern}/")),
    );
    let given: Option<Args> = serde_json::from_str(without_code_fence(&answer)).ok();
    for (name, wanted) in checks.fields.iter().flatten() {
        if !given.as_ref().is_some_and(|given| has_fields(given, &Args::from_iter([(name.clone(), wanted.clone())]))) {
            let found = given.as_ref().and_then(|given| given.get(name)).map_or("missing".into(), Value::to_string);
            faults.push(format!("the answer's `{name}` is {found}, not {wanted}"));
        }
    }
    faults
}

fn of_ceilings(case: &Case, trial: &Trial) -> Vec<String> {
    let turns = case
        .file
        .max_turns
        .filter(|most| trial.turns > most.get().into())
        .map(|most| format!("it took {} turns, above {most}", trial.turns));
    let cost = case.file.max_cost_usd.and_then(|most| match trial.cost_usd {
        Some(cost) => (cost > most).then(|| format!("it cost ${cost:.6}, above ${most}")),
        None => Some("its cost is unknown, so max_cost_usd cannot be shown to hold".into()),
    });
    let time = case
        .file
        .max_time
        .filter(|most| trial.seconds > most.0.as_secs_f64())
        .map(|most| format!("it took {:.2}s, above {:?}", trial.seconds, most.0));
    [turns, cost, time].into_iter().flatten().collect()
}
