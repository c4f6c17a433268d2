//! Deterministic simulation: the real driver, core and store, in a world where a seed decides everything else.
//!
//! `GOPPI_SIM_SCHEDULES` sets how many schedules of writes are played, and `GOPPI_SIM_SEED` replays one.

mod clock;
mod job;
mod model;
mod oracle;
mod person;
mod process;
mod restart;
mod schedule;
mod shop;
mod stage;
mod writes;

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc,
    thread,
};

use rusqlite::Connection;

use self::{
    stage::{Promise, Report, Stage, new_disk},
    writes::Sabotage,
};

const WRITE_SCHEDULES: u64 = 400;
const RESTART_SCHEDULES: u64 = 30;
const FAILURES_LISTED: usize = 20;
const MOST_THREADS: usize = 4;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

/// Plays one schedule after another on one store, as its statements are then prepared only once.
fn reports(seeds: impl Iterator<Item = u64>, play: impl Fn(Stage) -> Stage) -> impl Iterator<Item = (u64, Report)> {
    let mut kept = None::<Connection>;
    seeds.map(move |seed| {
        let stage = Stage::new(kept.take().unwrap_or_else(new_disk), seed, false);
        let played = catch_unwind(AssertUnwindSafe(|| play(stage)));
        let Stage { disk, report, .. } = played.unwrap_or_else(|_| panic!("GOPPI_SIM_SEED={seed} panics"));
        kept = Some(disk);
        (seed, report)
    })
}

fn replay(seed: u64, play: impl Fn(Stage) -> Stage) -> Report {
    play(Stage::new(new_disk(), seed, true)).report
}

/// Requires that no schedule breaks a promise, and that together they reach each of `paths`.
fn check(schedules: u64, paths: &[&'static str], play: impl Fn(Stage) -> Stage + Sync) {
    let show = |seed| {
        let report = replay(seed, &play);
        println!("{}", report.trace.unwrap_or_default().join("\n"));
        assert_eq!(report.broken, None, "replay it with GOPPI_SIM_SEED={seed}");
    };
    if let Some(seed) = setting("GOPPI_SIM_SEED") {
        return show(seed);
    }
    let mut reached: BTreeMap<_, _> = paths.iter().map(|path| (*path, 0)).collect();
    let (mut failed, threads) = (Vec::new(), thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS));
    thread::scope(|scope| {
        let (sender, played) = mpsc::channel();
        for first in 0..threads as u64 {
            let (sender, play) = (sender.clone(), &play);
            scope.spawn(move || reports((first..schedules).step_by(threads), play).all(|it| sender.send(it).is_ok()));
        }
        drop(sender);
        for (seed, report) in played {
            report.reached.iter().for_each(|(path, count)| *reached.get_mut(path).expect(path) += count);
            if let Some(broken) = report.broken {
                println!("seed {seed} breaks {broken:?}");
                failed.push(seed);
            }
            if failed.len() == FAILURES_LISTED {
                break;
            }
        }
    });
    if let Some(seed) = failed.iter().min() {
        show(*seed);
        panic!("seed {seed} failed, but not when it was replayed");
    }
    println!("{schedules} schedules reached: {reached:#?}");
    reached.retain(|_, count| *count == 0);
    assert!(reached.is_empty(), "{schedules} schedules never reached {reached:?}");
}

fn assert_repeats_a_write(sabotage: Sabotage) {
    let mut reports = reports(0..2_000, |stage| schedule::play(stage, Some(sabotage)));
    let found = reports.find(|(_, report)| matches!(report.broken, Some((Promise::NothingRepeated, _))));
    let (seed, report) = found.expect("the oracle must see a repeated write");
    println!("{sabotage:?}: seed {seed} breaks {:?}", report.broken);
}

#[test]
fn writes_keep_every_promise() {
    let schedules = setting("GOPPI_SIM_SCHEDULES").unwrap_or(WRITE_SCHEDULES);
    check(schedules, schedule::PATHS, |stage| schedule::play(stage, None));
}

#[test]
fn a_restart_after_every_event_changes_nothing() {
    check(RESTART_SCHEDULES, restart::PATHS, restart::play);
}

#[test]
fn without_the_sync_before_a_send_a_write_is_repeated() {
    assert_repeats_a_write(Sabotage::NoSyncBeforeSend);
}

#[test]
fn without_the_key_claim_a_write_is_repeated() {
    assert_repeats_a_write(Sabotage::NoKeyClaim);
}

#[test]
fn a_seed_gives_the_same_schedule_every_time() {
    for seed in 0..3 {
        let trace = || replay(seed, |stage| schedule::play(stage, None)).trace;
        assert_eq!(trace(), trace());
    }
}
