//! An evaluation's result, in lines for a terminal.

use console::{Alignment, pad_str};
use goppi::eval::{CaseResult, Comparison, Evaluation, PathCall, Rate};

use crate::text::{brief, counted, dollars, duration, one_line};

const COLUMN: usize = 52;

fn percent(rate: &Rate) -> String {
    format!("{:.0}% (95% interval {:.0}–{:.0}%)", rate.value * 100.0, rate.low * 100.0, rate.high * 100.0)
}

fn price(cost_usd: Option<f64>) -> String {
    cost_usd.map_or("unknown".into(), dollars)
}

pub fn tell(evaluation: &Evaluation) -> Vec<String> {
    let mut lines: Vec<_> = evaluation.cases.iter().filter(|case| !case.passed).flat_map(failure).collect();
    let Evaluation { passed, repeat, latency, .. } = evaluation;
    let times = if *repeat > 1 { format!(" all {repeat} times") } else { String::new() };
    lines.push(format!(
        "{passed} of {} passed{times} on {}",
        counted(evaluation.cases.len() as u64, "case"),
        one_line(&evaluation.model)
    ));
    lines.push(format!("  pass@1   {}", percent(&evaluation.pass_at_1)));
    lines.extend((*repeat > 1).then(|| format!("  pass^{repeat:<3} {}", percent(&evaluation.pass_hat_k))));
    let judging = if evaluation.judge_cost_usd == Some(0.0) {
        String::new()
    } else {
        format!("; judging {}", price(evaluation.judge_cost_usd))
    };
    lines.push(format!(
        "  cost     {}, {} a trial{judging}",
        price(evaluation.cost_usd),
        price(evaluation.cost_per_trial_usd())
    ));
    lines.push(format!("  latency  p50 {}, p95 {}", duration(latency.p50), duration(latency.p95)));
    lines.extend(evaluation.comparison.iter().flat_map(comparison));
    lines
}

/// The first trial that failed, with both paths side by side.
fn failure(case: &CaseResult) -> Vec<String> {
    let Some(trial) = case.trials.iter().find(|trial| !trial.passed) else { return Vec::new() };
    let passes = if case.trials.len() > 1 {
        format!(", passed {} of {}", case.passes(), case.trials.len())
    } else {
        String::new()
    };
    let mut lines = vec![format!("FAIL {} (line {}{passes})", brief(&case.name, 100), case.line)];
    lines.extend(trial.failures.iter().map(|failure| format!("  - {}", brief(failure, 400))));
    let cell = |call: Option<&PathCall>, width| {
        call.map_or("·".into(), |call| {
            let agent = call.agent.as_ref().map(|agent| format!("{agent}: ")).unwrap_or_default();
            let fault = call
                .outcome
                .filter(|outcome| outcome.failed())
                .map(|outcome| format!("[{outcome}] "))
                .unwrap_or_default();
            let args = if call.args.is_empty() {
                String::new()
            } else {
                serde_json::Value::Object(call.args.clone()).to_string()
            };
            brief(&format!("{fault}{agent}{} {args}", call.tool), width)
        })
    };
    let row = |left: &str, right: &str| format!("    {} │ {right}", pad_str(left, COLUMN, Alignment::Left, Some("…")));
    lines.extend((!trial.path.is_empty()).then(|| row("expected", "actual")));
    lines.extend(trial.path.iter().map(|it| row(&cell(it.expected.as_ref(), COLUMN), &cell(it.actual.as_ref(), 100))));
    lines.extend(trial.answer.iter().map(|answer| format!("    answer: {}", brief(answer, 300))));
    lines.push(String::new());
    lines
}

fn comparison(comparison: &Comparison) -> Vec<String> {
    let Comparison { baseline, model, pass_at_1, cost_per_trial_usd, latency, regressed, fixed, unshared } = comparison;
    let mut lines = vec![
        format!(
            "Against {} on {}: {} regressed, {} fixed",
            one_line(baseline),
            one_line(model),
            regressed.len(),
            fixed.len()
        ),
        format!(
            "  there    pass@1 {}, {} a trial, p50 {}",
            percent(pass_at_1),
            price(*cost_per_trial_usd),
            duration(latency.p50)
        ),
    ];
    for (word, flips) in [("regressed", regressed), ("fixed", fixed)] {
        lines.extend(flips.iter().map(|it| {
            format!("  {word}  {} ({:.0}% → {:.0}%)", brief(&it.case, 100), it.before * 100.0, it.after * 100.0)
        }));
    }
    lines.extend((*unshared > 0).then(|| format!("  {} in only one of the two", counted(*unshared as u64, "case"))));
    lines
}
