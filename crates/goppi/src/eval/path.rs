//! The calls that an item made, and how they line up with those that a case expects.

use goppi_core::{Args, Event, ItemId, Outcome, State, has_fields, ledger::WriteId};
use serde::{Deserialize, Serialize};

use super::case::{ExpectedCall, Matching};
use crate::store::{Log, StoreError};

/// One call of a path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PathCall {
    /// The tool.
    pub tool: String,
    /// Its arguments, with those that goppi fills in.
    pub args: Args,
    /// How it went. An expected call has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The sub-agent that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

/// A row of two paths side by side. A row with both is a match.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PathRow {
    /// What the case expects.
    pub expected: Option<PathCall>,
    /// What the agent did.
    pub actual: Option<PathCall>,
}

/// A call that an item made, with its result.
pub(super) struct Made {
    pub call: PathCall,
    pub result: String,
    /// Where the context that it belongs to began in the log.
    pub context: i64,
}

/// The calls of an item and its sub-agents, in the order they were asked for. Tool search and paging are left out: they
/// are how a model finds its way, not what it does.
pub(super) fn made(log: &Log<'_>, root: ItemId) -> Result<Vec<Made>, StoreError> {
    let (mut made, mut contexts) = (Vec::new(), Vec::new());
    for item in [root].into_iter().chain(log.children_of(root)?) {
        let agent = Some(log.item(item)?.agent().to_owned()).filter(|agent| !agent.is_empty());
        let (mut state, mut asked_at, mut rehearsed) = (State::default(), 0, None);
        for stored in log.events_of(item)? {
            let event = stored.event()?;
            match &event {
                Event::Started { .. } if item == root => contexts.push(stored.position),
                Event::Replied { .. } => asked_at = stored.position,
                Event::Rehearsed { call, .. } => rehearsed = Some(call.args.clone()),
                Event::Returned(returned) => {
                    let sent = log
                        .entry(WriteId { item, call: returned.call, undo: false })?
                        .map(|entry| entry.draft.call.args);
                    if let Some(call) = state.call(returned.call).filter(|_| returned.outcome != Outcome::Aided) {
                        let args = rehearsed
                            .take()
                            .or(sent)
                            .unwrap_or_else(|| serde_json::from_str(&call.args).unwrap_or_default());
                        let call = PathCall {
                            tool: call.name.clone(),
                            args,
                            outcome: Some(returned.outcome),
                            agent: agent.clone(),
                        };
                        let context = contexts.iter().copied().rfind(|began| *began < asked_at).unwrap_or_default();
                        made.push(((asked_at, returned.call), Made { call, result: returned.text.clone(), context }));
                    }
                }
                _ => {}
            }
            state.apply(stored.at, event);
        }
    }
    made.sort_by_key(|(order, _)| *order);
    Ok(made.into_iter().map(|(_, made)| made).collect())
}

/// A call that goppi refused never reached its tool, and so is not the call that was expected.
fn fits(expected: &ExpectedCall, actual: &PathCall) -> bool {
    let was_refused = matches!(actual.outcome, Some(Outcome::NotAllowed | Outcome::BadArguments));
    expected.tool == actual.tool && !was_refused && has_fields(&actual.args, &expected.args)
}

/// Both paths side by side, with as many calls matched as `matching` allows.
pub(super) fn align(expected: &[ExpectedCall], actual: &[PathCall], matching: Matching) -> Vec<PathRow> {
    let partners =
        if matching == Matching::AnyOrder { in_any_order(expected, actual) } else { in_order(expected, actual) };
    let shown = |index: usize| {
        let ExpectedCall { tool, args, .. } = expected[index].clone();
        PathCall { tool, args, outcome: None, agent: None }
    };
    let mut missing = (0..expected.len()).filter(|index| !partners.contains(&Some(*index))).peekable();
    let mut rows = Vec::new();
    for (call, partner) in actual.iter().zip(&partners) {
        while let Some(index) = missing.next_if(|index| partner.is_some_and(|partner| *index < partner)) {
            rows.push(PathRow { expected: Some(shown(index)), actual: None });
        }
        rows.push(PathRow { expected: partner.map(shown), actual: Some(call.clone()) });
    }
    rows.extend(missing.map(|index| PathRow { expected: Some(shown(index)), actual: None }));
    rows
}

/// For each actual call, its expected one in a longest common subsequence.
fn in_order(expected: &[ExpectedCall], actual: &[PathCall]) -> Vec<Option<usize>> {
    let mut longest = vec![vec![0_u32; actual.len() + 1]; expected.len() + 1];
    for e in (0..expected.len()).rev() {
        for a in (0..actual.len()).rev() {
            longest[e][a] = if fits(&expected[e], &actual[a]) {
                longest[e + 1][a + 1] + 1
            } else {
                longest[e + 1][a].max(longest[e][a + 1])
            };
        }
    }
    let (mut partners, mut e, mut a) = (vec![None; actual.len()], 0, 0);
    while e < expected.len() && a < actual.len() {
        if fits(&expected[e], &actual[a]) {
            (partners[a], e, a) = (Some(e), e + 1, a + 1);
        } else if longest[e + 1][a] > longest[e][a + 1] {
            e += 1;
        } else {
            a += 1;
        }
    }
    partners
}

/// For each actual call, its expected one in a largest matching. Taking the first that fits would let a loose
/// expectation use up the call that a strict one needs.
fn in_any_order(expected: &[ExpectedCall], actual: &[PathCall]) -> Vec<Option<usize>> {
    fn place(
        e: usize,
        fits: &dyn Fn(usize, usize) -> bool,
        partners: &mut [Option<usize>],
        tried: &mut [bool],
    ) -> bool {
        (0..partners.len()).any(|a| {
            let is_won = fits(e, a)
                && !std::mem::replace(&mut tried[a], true)
                && partners[a].is_none_or(|other| place(other, fits, partners, tried));
            if is_won {
                partners[a] = Some(e);
            }
            is_won
        })
    }
    let mut partners = vec![None; actual.len()];
    for e in 0..expected.len() {
        place(e, &|e, a| fits(&expected[e], &actual[a]), &mut partners, &mut vec![false; actual.len()]);
    }
    partners
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn calls<T: serde::de::DeserializeOwned>(tools: &[u8]) -> Vec<T> {
        tools
            .iter()
            .map(|tool| serde_json::from_value(json!({"tool": tool.to_string(), "args": {}})).unwrap())
            .collect()
    }

    #[test]
    fn a_loose_expectation_leaves_a_strict_one_its_call() {
        let expected: Vec<_> =
            serde_json::from_value(json!([{"tool": "a"}, {"tool": "a", "args": {"n": 1.0}}])).unwrap();
        let actual: Vec<_> =
            serde_json::from_value(json!([{"tool": "a", "args": {"n": 1}}, {"tool": "a", "args": {"n": 2}}])).unwrap();
        assert_eq!(in_any_order(&expected, &actual), [Some(1), Some(0)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn all_match_exactly_when_the_expected_path_is_a_subsequence(
            expected in prop::collection::vec(0_u8..3, 0..5),
            actual in prop::collection::vec(0_u8..3, 0..8),
        ) {
            let rows = align(&calls(&expected), &calls(&actual), Matching::InOrder);
            let mut rest = actual.iter();
            let is_subsequence = expected.iter().all(|tool| rest.any(|other| other == tool));
            prop_assert_eq!(rows.iter().all(|row| row.actual.is_some()), is_subsequence);
            prop_assert_eq!(rows.iter().filter_map(|row| row.expected.clone()).collect::<Vec<_>>(), calls::<PathCall>(&expected));
            prop_assert_eq!(rows.iter().filter_map(|row| row.actual.clone()).collect::<Vec<_>>(), calls::<PathCall>(&actual));
        }
    }
}
