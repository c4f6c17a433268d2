//! Running the trials of an evaluation.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{CaseResult, Evaluation, Settings, Trial, case::Case, judge, path, score::score};
pub(super) use crate::run::Bench;
use crate::{Counts, Error, Job, Options, Progress};

/// `None` if it was stopped.
pub(super) async fn run(
    job: &Arc<Job>,
    cases: &[Case],
    settings: &Settings,
    name: String,
    options: &Options,
) -> Result<Option<Evaluation>, Error> {
    let bench = Bench::open(job, options).await?;
    let evaluated = async {
        let (catalog, agent) = bench.tools();
        let cases = cases.iter().map(|case| case.resolved(&catalog, &agent)).collect::<Result<Vec<_>, _>>()?;
        let judge = judge::open(job, &cases, settings.judge.as_ref(), bench.model(), options).await?;
        let results = run_all(&bench, judge.as_ref(), &cases, settings.repeat.max(1) as usize, options).await;
        if let Some(judge) = judge {
            judge.close().await?;
        }
        Ok(results?.map(|(cases, judge_cost)| Evaluation::new(name, bench.model().to_owned(), cases, judge_cost)))
    };
    let evaluated = evaluated.await;
    bench.close().await.and(evaluated)
}

async fn run_all(
    bench: &Bench,
    judge: Option<&Bench>,
    cases: &[Case],
    repeat: usize,
    options: &Options,
) -> Result<Option<(Vec<CaseResult>, Option<f64>)>, Error> {
    for bench in [bench].into_iter().chain(judge) {
        bench.ready().await?;
    }
    let case_of = |nth: usize| &cases[nth / repeat];
    let all = 0..cases.len() * repeat;
    let mut counts = Counts { total: all.len() as u64, pending: all.len() as u64, ..Counts::default() };
    let mut running = stream::iter(all)
        .map(|nth| async move { (nth, trial(bench, case_of(nth)).await) })
        .buffer_unordered(bench.concurrency());
    let mut trials = Vec::new();
    while let Some((nth, trial)) = running.next().await {
        let Some(trial) = trial? else { return Ok(None) };
        *(if trial.passed { &mut counts.completed } else { &mut counts.failed }) += 1;
        counts.pending -= 1;
        options.tell(Progress::Tally(counts, bench.spending().await?));
        trials.push((nth, trial));
    }
    trials.sort_by_key(|(nth, _)| *nth);

    let mut judge_cost = Some(0.0);
    if let Some(judge) = judge {
        judge.count_spent(bench.spending().await?).await?;
        let judging =
            trials.iter_mut().map(|(nth, trial)| judge::judge(judge, case_of(*nth), trial)).collect::<Vec<_>>();
        let costs: Vec<_> = stream::iter(judging).buffer_unordered(judge.concurrency()).try_collect().await?;
        let Some(costs): Option<Vec<_>> = costs.into_iter().collect() else { return Ok(None) };
        judge_cost = costs.into_iter().sum();
    }
    let mut trials = trials.into_iter().map(|(_, trial)| trial);
    let result = |case: &Case| {
        let trials: Vec<_> = trials.by_ref().take(repeat).collect();
        CaseResult { name: case.name.clone(), line: case.line, passed: trials.iter().all(|trial| trial.passed), trials }
    };
    Ok(Some((cases.iter().map(result).collect(), judge_cost)))
}

async fn trial(bench: &Bench, case: &Case) -> Result<Option<Trial>, Error> {
    let Some(done) = bench.run(case.scope.clone(), case.prompt.clone(), case.stand_ins()).await? else {
        return Ok(None);
    };
    let calls: Vec<_> =
        bench.read(move |log| path::made(log, done.item)).await?.into_iter().map(|made| made.call).collect();
    Ok(Some(score(case, &done.story, &calls, done.seconds)))
}
