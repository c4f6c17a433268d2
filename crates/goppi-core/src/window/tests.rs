//! Whatever the model and the tools do, each request fits and keeps what must stay.

use std::{collections::BTreeSet, sync::Arc};

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{json, value::to_raw_value};

use super::{Need, fit};
use crate::{
    Agent, Call, Event, Message, Outcome, RECALL, Reply, Returned, Shortening, State, Stop, Task, Usage, recall,
};

const PROMPT: &str = "Settle the accounts.";

/// A call's outcome, and the size of its result in characters.
type Turn = Vec<(Outcome, usize)>;

fn task() -> Task {
    Task {
        item: 1,
        ancestors: Vec::new(),
        run: 1,
        scope: crate::expr::Scope::default(),
        prompt: PROMPT.into(),
        agent: Arc::new(Agent { visible_bytes: 1_500, ..Agent::default() }),
        write_rules: Arc::new([]),
        salt: "".into(),
        driver_began: 0,
        dry_run: false,
        stand_ins: Arc::new([]),
    }
}

fn started() -> State {
    let (mut state, setup, briefing) = (State::default(), String::new(), String::new());
    state.apply(0, Event::Started { setup, input: json!(null), prompt: PROMPT.into(), briefing, written: Vec::new() });
    state
}

fn reply(text: &str, calls: Vec<Call>, stop: Stop) -> Reply {
    let raw = to_raw_value(&(text, &calls)).unwrap();
    Reply { model: String::new(), raw, text: text.into(), calls, stop, usage: Usage::default(), cost_usd: None }
}

fn summary(text: &str, stop: Stop) -> Event {
    Event::Shortened(Shortening::Summary { reply: reply(text, Vec::new(), stop), ms: 0 })
}

fn play(state: &mut State, said: usize, turn: &Turn) {
    let numbers = state.context.next_call()..state.context.next_call() + turn.len() as u32;
    let calls = numbers.clone().map(|call| Call { id: call.to_string(), name: "tool".into(), args: "{}".into() });
    let reply = reply(&"x".repeat(said), calls.collect(), Stop::Finished);
    state.apply(0, Event::Replied { reply, ms: 0, throttled_ms: 0 });
    for (call, (outcome, size)) in numbers.zip(turn) {
        let found = if *outcome == Outcome::Aided { vec![format!("found_{}", call % 7)] } else { Vec::new() };
        let text = format!("<{call}>{}", "원".repeat(*size));
        state.apply(0, Event::Returned(Returned { found, ..Returned::new(call, *outcome, text) }));
    }
}

/// Shortens until the model could be asked. False if the attempt ends instead.
fn settle(state: &mut State, task: &Task, window: u64) -> bool {
    for _ in 0..8 {
        match fit(state, task, Some(window)) {
            None => return true,
            Some(Need::GiveUp(_)) => return false,
            Some(Need::Record(event)) => state.apply(0, event),
            Some(Need::Summary(record)) => {
                assert!(record.len() as u64 <= window * 2, "the record must fit the window too");
                state.apply(0, summary("Notes.", Stop::Finished));
            }
        }
    }
    unreachable!("shortening goes round in circles")
}

fn check_what_stays(state: &State) {
    let (mut shown, mut brought, mut open_calls) = (String::new(), BTreeSet::new(), Vec::new());
    for message in state.messages() {
        match message {
            Message::User(text) => shown += text,
            Message::Assistant(reply) => open_calls.extend(reply.calls.iter().map(|call| &call.id)),
            Message::Results(results) => {
                assert!(results.iter().map(|result| &result.call_id).eq(open_calls.drain(..)));
                results.iter().for_each(|result| shown += &result.text);
                brought.extend(results.iter().flat_map(|result| &result.found));
            }
        }
    }
    assert!(shown.starts_with(PROMPT) && open_calls.is_empty());
    for call in state.context.calls.iter().filter(|call| call.is_lasting()) {
        assert!(shown.contains(&format!("<{}>", call.number)), "a write or a skill is gone");
    }
    assert!(state.loaded().iter().all(|name| brought.contains(name) || state.listed().contains(name)));
    assert_eq!(state.listed().iter().any(|name| name == RECALL), state.rewritten() > 0);
}

fn turns() -> impl Strategy<Value = Vec<(usize, Turn)>> {
    let call = prop_oneof![
        20 => (Just(Outcome::Read), prop_oneof![0..100usize, 0..8_000usize]),
        2 => (Just(Outcome::Error), 0..500usize),
        2 => (Just(Outcome::Aided), 0..300usize),
        1 => (prop_oneof![Just(Outcome::Written), Just(Outcome::Instructed)], 0..60usize),
    ];
    prop::collection::vec((0..2_000usize, prop::collection::vec(call, 1..6)), 1..40)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_request_fits_and_keeps_what_must_stay(turns in turns(), window in 6_000..40_000u64) {
        let (mut state, task) = (started(), task());
        for (said, turn) in &turns {
            let before = (state.rewritten(), state.listed().to_vec(), format!("{:?}", state.messages().first()));
            play(&mut state, *said, turn);
            prop_assert!(settle(&mut state, &task, window));
            prop_assert!(state.tokens(&task) <= window * 3 / 4 + 1 || window > 32_768);
            prop_assert!(state.tokens(&task) <= window - 1_000 && state.tokens(&task) <= state.tokens_at_most(&task));
            check_what_stays(&state);
            let is_as_before = before.1 == state.listed() && before.2 == format!("{:?}", state.messages().first());
            prop_assert!(is_as_before || state.rewritten() == state.messages().len(), "a change is owned up to");
        }
    }

    #[test]
    fn a_provider_that_refuses_everything_is_not_asked_for_ever(turns in turns()) {
        let (mut state, task) = (started(), task());
        turns.iter().for_each(|(said, turn)| play(&mut state, *said, turn));
        let mut refusals = 0;
        while settle(&mut state, &task, 1_000_000) {
            check_what_stays(&state);
            state.apply(0, Event::Overflowed { tokens: state.tokens(&task), message: String::new() });
            refusals += 1;
            prop_assert!(refusals < 12);
        }
    }

    #[test]
    fn pages_add_up_to_the_whole_result(text in "[a-z원😀\n]{0,3000}", bytes in 400..2_000usize) {
        let mut state = started();
        let calls = vec![Call { id: "0".into(), name: "tool".into(), args: String::new() }];
        state.apply(0, Event::Replied { reply: reply("", calls, Stop::Finished), ms: 0, throttled_ms: 0 });
        state.apply(0, Returned::event(0, Outcome::Read, &text));
        state.apply(0, Event::Shortened(Shortening::Preview { bytes }));
        let mut read = String::new();
        while read.len() < text.len() {
            let args = json!({"id": 0, "offset": read.len()});
            let page = recall::answer(&state.context, args.as_object().unwrap()).unwrap();
            prop_assert!(page.len() <= bytes, "a page is never cut again");
            read += page.rsplit_once("\n[Bytes ").unwrap().0;
        }
        prop_assert_eq!(read, text);
    }
}

#[test]
fn a_summary_that_says_nothing_replaces_nothing() {
    let (mut state, task) = (started(), task());
    (0..20).for_each(|_| play(&mut state, 2_000, &vec![(Outcome::Read, 1)]));
    for useless in [summary(" \n", Stop::Finished), summary("I cannot help with that.", Stop::Refused)] {
        assert!(matches!(fit(&state, &task, Some(8_000)), Some(Need::Summary(_))));
        state.apply(0, useless);
        assert_eq!((state.messages().len(), state.rewritten()), (41, 0));
    }
    assert!(matches!(fit(&state, &task, Some(8_000)), Some(Need::GiveUp(_))));
}
