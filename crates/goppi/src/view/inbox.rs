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

/// Taken from the row of a request for input, to make a key that comes before that of any write.
const QUESTIONS_AHEAD: i64 = 1 << 48;

/// A question for a person, with what the agent knew when it made the call.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Case {
    /// The question. If it is no longer open, its `state` tells what became of the write.
    #[serde(flatten)]
    pub approval: Approval,
    /// Who last decided on it.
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
    /// What waits for a person: all of it, or what is in `state`. Requests for input come first, since a call may be
    /// open for one; then the oldest. `after` is the [`Page::next`] of the page before.
    pub fn inbox(&mut self, state: Option<WriteState>, after: Option<i64>) -> Result<Page<Case>, Error> {
        let (after, limit) = (after.unwrap_or(i64::MIN), CASES_A_PAGE + 1);
        let is_wanted = |open: &WriteState| state.is_none_or(|state| state == *open);
        self.read(|log| {
            let mut ids = Vec::new();
            if is_wanted(&WriteState::Proposed) {
                let asked = log.open_questions_after(after.saturating_add(QUESTIONS_AHEAD), limit)?;
                ids.extend(asked.into_iter().map(|(row, id)| (row - QUESTIONS_AHEAD, id)));
            }
            for open in [WriteState::Proposed, WriteState::InDoubt].into_iter().filter(is_wanted) {
                ids.extend(log.open_writes_after(&open.to_string(), after, limit)?);
            }
            ids.sort();
            let Page { rows, next } = Page::of(ids, CASES_A_PAGE);
            Ok(Page { rows: rows.iter().filter_map(|id| case(log, id).transpose()).collect::<Result<_, _>>()?, next })
        })
    }

    /// The question with this [`Approval::id`], open or not. There is none once its write has been put to a person anew.
    pub fn case(&mut self, id: &str) -> Result<Option<Case>, Error> {
        self.read(|log| Ok(case(log, id)?))
    }

    /// Whether this kind of decision answers the question `id` as it stands now.
    pub fn is_open_to(&mut self, id: &str, decision: &Decision) -> Result<bool, Error> {
        self.read(|log| {
            Ok(match (log.question(id)?, decision) {
                (Some(question), Decision::Input(_) | Decision::Deny(_)) => question.response.is_none(),
                _ => log.entry_by_question(id)?.is_some_and(|entry| entry.decide(decision.clone(), "").is_ok()),
            })
        })
    }

    /// The latest outcomes of writes that were open to a decision, newest first.
    pub fn settled(&mut self) -> Result<Vec<Settled>, Error> {
        let settled = |entry: Entry| Settled { write: approval::write(&entry), person: entry.person };
        self.read(|log| Ok(log.settled_entries(LATEST_SETTLED)?.into_iter().map(settled).collect()))
    }
}

fn case(log: &Log<'_>, id: &str) -> Result<Option<Case>, StoreError> {
    let (root, person, approval) = match (log.entry_by_question(id)?, log.question(id)?) {
        (Some(entry), _) => (entry.root(), entry.person.clone(), Some(approval::of(log, &entry)?)),
        (None, Some(question)) => {
            let person = question.response.as_ref().and_then(|response| response.by.clone());
            (question.root, person, approval::listed(log, &[], vec![question])?.pop())
        }
        (None, None) => return Ok(None),
    };
    let Some(approval) = approval else { return Ok(None) };
    let mut story = story(log, root)?;
    let asks_for_it = |step: &Line| {
        matches!(step.event, "write_proposed" | "write_intent" | "input_requested")
            && step.args.as_ref().and_then(Value::as_object) == Some(&approval.args)
    };
    story.steps.truncate(story.steps.iter().rposition(asks_for_it).unwrap_or(usize::MAX));
    story.steps.retain(|step| matches!(step.outcome, Some(Outcome::Read | Outcome::Cached | Outcome::Answered)));
    let more_reads = story.steps.len().saturating_sub(MOST_READS);
    let reads = story.steps.split_off(more_reads);
    Ok(Some(Case { approval, person, data: story.input, reads, more_reads }))
}
