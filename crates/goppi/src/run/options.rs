//! What a caller can ask of a run, and what it is told.

use std::{fmt, sync::Arc};

use futures_util::future::BoxFuture;
use goppi_core::{Ending, ledger::Decision};
use tokio_util::sync::CancellationToken;

use crate::{Approval, Counts, Line, Spending, Status};

/// How to run a job. The default runs every item of the latest run that is not completed.
#[derive(Clone, Default)]
pub struct Options {
    /// The run to begin or resume, in place of the latest.
    pub name: Option<String>,
    /// Begin no more than this many items.
    pub limit: Option<usize>,
    /// Run only the items with these ids.
    pub only: Vec<String>,
    /// The model to use in place of the job's.
    pub model: Option<String>,
    /// Ask the model and make reads, but list writes instead of sending them, and record nothing.
    pub dry_run: bool,
    /// Stay until every write that waits for a person has been decided, from whichever process.
    pub wait: bool,
    /// Someone to ask in place about each write that needs a person.
    pub approver: Option<Arc<dyn Approver>>,
    /// Is told how the work goes, on any thread.
    pub watcher: Option<Watcher>,
    /// Whether the watcher is given a [`Progress::Step`] for every event.
    pub follow: bool,
    /// Whether the watcher is given the agent's words as they arrive, as [`Progress::Text`]. A stop then lets go of
    /// the reply at once.
    pub stream: bool,
    /// Cancel it to stop cleanly: nothing more is begun, and writes in flight are waited for.
    pub stop: CancellationToken,
}

/// Receives a run's [`Progress`].
pub type Watcher = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

impl Options {
    pub(crate) fn is_whole_plan(&self) -> bool {
        self.only.is_empty() && self.limit.is_none()
    }

    pub(crate) fn tell(&self, progress: Progress<'_>) {
        if let Some(watcher) = &self.watcher {
            watcher(progress);
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, limit, only, model, dry_run, wait, .. } = self;
        let mut fields = f.debug_struct("Options");
        fields.field("name", name).field("limit", limit).field("only", only).field("model", model);
        fields.field("dry_run", dry_run).field("wait", wait).finish_non_exhaustive()
    }
}

/// A person who decides on writes while other items go on. They are asked one question at a time.
pub trait Approver: Send + Sync {
    /// Their name, for the record.
    fn name(&self) -> String;

    /// Their decision, or `None` to leave it for later.
    fn decide<'a>(&'a self, approval: &'a Approval) -> BoxFuture<'a, Option<Decision>>;
}

/// News of a run.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// The work begins.
    Began {
        /// The run's name.
        run: &'a str,
        /// The model, if one is needed.
        model: Option<&'a str>,
    },
    /// Something that the operator should know.
    Notice(&'a str),
    /// How far the download of a model's file has come.
    Download {
        /// The file's name.
        file: &'a str,
        /// Bytes on disk.
        done: u64,
        /// Bytes in all.
        total: u64,
    },
    /// Where the run's items stand, a few times a second.
    Tally(Counts, Spending),
    /// Something happened to an item. Only with [`Options::follow`].
    Step(&'a Line),
    /// More of a reply has arrived. Only with [`Options::stream`].
    Text {
        /// The item.
        item: &'a str,
        /// The new words.
        text: &'a str,
    },
    /// A tool says how far its call has come. Only with [`Options::follow`].
    Tool {
        /// The item.
        item: &'a str,
        /// The tool.
        tool: &'a str,
        /// What it says.
        progress: &'a crate::mcp::Progress,
    },
    /// A server has asked for input, and its call has to stay open until a person answers.
    Held {
        /// The item.
        item: &'a str,
        /// The question's [`Approval::id`].
        id: &'a str,
    },
    /// An item has a write in doubt, whose check is to be made again once it can no longer arrive.
    Settling {
        /// The item.
        item: &'a str,
        /// How long that is from now.
        after: std::time::Duration,
    },
    /// A write has begun to wait for a person, and the run stays for it with nobody to ask in place.
    Waits {
        /// Its [`Approval::id`].
        id: &'a str,
    },
    /// A dry run came to a write.
    Rehearsed {
        /// The item.
        item: &'a str,
        /// The tool.
        tool: &'a str,
        /// What would be sent.
        args: &'a goppi_core::Args,
        /// What a real run would do with it.
        would: &'a str,
    },
    /// An item completed or failed.
    Finished {
        /// The item.
        item: &'a str,
        /// How.
        ending: &'a Ending,
    },
}

/// How a run ended, if nothing needs the operator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Every item that was asked for is completed.
    Completed,
    /// Some failed.
    Failed,
    /// Some wait for a person.
    Waiting,
    /// It was stopped.
    Interrupted,
}

/// What a run came to.
#[derive(Debug, Clone)]
pub struct Summary {
    /// How it ended.
    pub outcome: Outcome,
    /// Where the whole run stands now.
    pub status: Status,
    /// After a run with a limit: what the whole plan would cost at the same rate, if prices are known.
    pub projected_usd: Option<f64>,
    /// How many items finished in this sitting.
    pub finished: u64,
    /// The first report that this sitting wrote, relative to the job's folder.
    pub first_report: Option<String>,
}
