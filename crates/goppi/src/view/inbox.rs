//! The questions for a person a page at a time, each with the evidence for it, and what became of earlier ones.

use goppi_core::{Outcome, ledger::Entry};
use serde::Serialize;
use serde_json::Value;

use super::{Approval, Line, Page, Records, Write, approval, story};
use crate::{
    Decision, Error, WriteState,
    store::{Log, StoreError},
};

const CASES_A_PAGE: usize = 20;
const LATEST_SETTLED: usize = 12;
const MOST_READS: usize = 5;

/// A question about a write, with what the agent knew when it asked for that write.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Case {
    /// The question. If it is no longer open, its `state` tells what became of the write.
    #[serde(flatten)]
    pub approval: Approval,
    /// Who last decided on the write.
    pub person: Option<String>,
    /// Its item's data.
    pub data: Value,
    /// The last few results of reads and sub-agents before it, oldest first.
    pub reads: Vec<Line>,
    /// How many there were before those.
    pub more_reads: usize,
}

/// A write that was open to a decision, and waits for none now.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Settled {
    /// The write as it stands.
    #[serde(flatten)]
    pub write: Write,
    /// Who last decided on it.
    pub person: Option<String>,
}

impl Records {
    /// What waits for a person, oldest first: all of it, or what is in `state`. `after` is the [`Page::next`] of the
    /// page before.
    pub fn inbox(&mut self, state: Option<WriteState>, after: Option<i64>) -> Result<Page<Case>, Error> {
        self.read(|log| {
            let mut entries = Vec::new();
            for open in [WriteState::Proposed, WriteState::InDoubt] {
                if state.is_none_or(|state| state == open) {
                    entries.extend(log.open_entries_after(&open.to_string(), after.unwrap_or(0), CASES_A_PAGE + 1)?);
                }
            }
            entries.sort_by_key(|(row, _)| *row);
            let Page { rows, next } = Page::of(entries, CASES_A_PAGE);
            Ok(Page { rows: rows.iter().map(|entry| case(log, entry)).collect::<Result<_, _>>()?, next })
        })
    }

    /// The question with this [`Approval::id`], open or not. There is none once its write has been put to a person anew.
    pub fn case(&mut self, id: &str) -> Result<Option<Case>, Error> {
        self.read(|log| Ok(log.entry_by_question(id)?.map(|entry| case(log, &entry)).transpose()?))
    }

    /// Whether [`decide`](Self::decide) would take this kind of decision on the question `id` now.
    pub fn is_open_to(&mut self, id: &str, decision: &Decision) -> Result<bool, Error> {
        self.read(|log| Ok(log.entry_by_question(id)?.is_some_and(|entry| entry.decide(decision.clone(), "").is_ok())))
    }

    /// The latest outcomes of writes that were open to a decision, newest first.
    pub fn settled(&mut self) -> Result<Vec<Settled>, Error> {
        let settled = |entry: Entry| Settled { write: approval::write(&entry), person: entry.person };
        self.read(|log| Ok(log.settled_entries(LATEST_SETTLED)?.into_iter().map(settled).collect()))
    }
}

fn case(log: &Log<'_>, entry: &Entry) -> Result<Case, StoreError> {
    let (approval, mut story) = (approval::of(log, entry)?, story(log, entry.root())?);
    let asks_for_it = |step: &Line| {
        matches!(step.event, "write_proposed" | "write_intent")
            && step.args.as_ref().and_then(Value::as_object) == Some(&approval.args)
    };
    story.steps.truncate(story.steps.iter().rposition(asks_for_it).unwrap_or(usize::MAX));
    story.steps.retain(|step| matches!(step.outcome, Some(Outcome::Read | Outcome::Cached | Outcome::Answered)));
    let more_reads = story.steps.len().saturating_sub(MOST_READS);
    let reads = story.steps.split_off(more_reads);
    Ok(Case { approval, person: entry.person.clone(), data: story.input, reads, more_reads })
}
