//! What Temporal runs. Only numbers pass through it, and no history grows with the plan: each batch is a workflow of
//! its own, and the one that feeds them continues as new.

#![allow(missing_docs, reason = "the SDK's macros make public items")]

use std::{sync::Arc, time::Duration};

use goppi_core::ItemId;
use serde::{Deserialize, Serialize};
use temporalio_common::{RetryPolicy, error::ApplicationFailure};
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::{
    ActivityOptions, ChildWorkflowOptions, LocalActivityOptions, ParentClosePolicy, WorkflowContext, WorkflowResult,
    activities::{ActivityContext, ActivityError},
    workflows::join_all,
};

use super::worker::Worker;
use crate::store::Handout;

/// How many events the feeding workflow gathers before it continues as new.
const LONGEST_HISTORY: u32 = 500;

/// An item's own limits bound its time; Temporal only demands some bound.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(366 * 24 * 3600);

/// While the store is away, it is asked anew this often.
const LONGEST_HAND_OUT: Duration = Duration::from_secs(30);

const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);

/// A batch of a sitting.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    pub sitting: i64,
    pub batch: i64,
    pub heartbeat: Duration,
}

/// One item of a batch.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Assignment {
    pub sitting: i64,
    pub batch: i64,
    pub item: ItemId,
}

pub(super) fn batch_id(feed: &str, batch: i64) -> String {
    format!("{feed}-{batch}")
}

fn forever() -> RetryPolicy {
    RetryPolicy::builder().maximum_interval(LONGEST_RETRY_PAUSE).build()
}

#[workflow]
#[derive(Default)]
pub(super) struct Feed;

#[workflow_methods]
impl Feed {
    #[run(name = "goppi.feed")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, from: Position) -> WorkflowResult<()> {
        let mut at = from;
        while ctx.history_length() < LONGEST_HISTORY {
            if ctx.cancellation_token().is_cancelled() {
                return Ok(());
            }
            // A local activity takes none of the slots that are for items.
            let options =
                LocalActivityOptions::builder().schedule_to_close_timeout(LONGEST_HAND_OUT).retry_policy(forever());
            match ctx.execute_local_activity(Activities::hand_out, at, options.build()).await {
                Ok(Handout::Ended) => return Ok(()),
                // The timer ends the workflow task, which would otherwise gather activities without bound.
                Ok(Handout::NotYet) | Err(_) => drop(ctx.timer(Duration::from_millis(1)).await),
                Ok(Handout::Batch(items)) => {
                    let options = ChildWorkflowOptions::builder()
                        .workflow_id(batch_id(ctx.workflow_id(), at.batch))
                        .parent_close_policy(ParentClosePolicy::Abandon);
                    ctx.start_child_workflow(Batch::run, (at, items), options.build()).await?;
                    at.batch += 1;
                }
            }
        }
        ctx.continue_as_new(at, Default::default()).map(|never| match never {})
    }
}

#[workflow]
#[derive(Default)]
pub(super) struct Batch;

#[workflow_methods]
impl Batch {
    #[run(name = "goppi.batch")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, input: (Position, Vec<ItemId>)) -> WorkflowResult<()> {
        let (Position { sitting, batch, heartbeat }, items) = input;
        let drive = |item| {
            let options = ActivityOptions::with_start_to_close_timeout(LONGEST_ATTEMPT)
                .heartbeat_timeout(heartbeat)
                .retry_policy(forever());
            ctx.execute_activity(Activities::drive, Assignment { sitting, batch, item }, options.build())
        };
        Ok(join_all(items.into_iter().map(drive)).await.into_iter().collect::<Result<(), _>>()?)
    }
}

pub struct Activities(pub(super) Arc<Worker>);

#[activities]
impl Activities {
    #[activity(name = "goppi.hand_out")]
    pub async fn hand_out(self: Arc<Self>, _ctx: ActivityContext, at: Position) -> Result<Handout, ActivityError> {
        self.0.hand_out(at).await.map_err(|error| self.again(&error))
    }

    #[activity(name = "goppi.drive")]
    pub async fn drive(self: Arc<Self>, ctx: ActivityContext, assignment: Assignment) -> Result<(), ActivityError> {
        let beating = async {
            let mut beats = tokio::time::interval(ctx.info().heartbeat_timeout.unwrap_or(LONGEST_ATTEMPT) / 4);
            beats.tick().await;
            loop {
                beats.tick().await;
                let _ = ctx.record_heartbeat(()).await;
            }
        };
        tokio::select! {
            driven = self.0.drive(assignment, ctx.info().attempt.into()) => driven.map_err(|error| self.again(&error)),
            never = beating => never,
        }
    }
}

impl Activities {
    /// The cause may name an item, so it is told on this machine only.
    fn again(&self, cause: &crate::Error) -> ActivityError {
        self.0.tell(&cause.to_string());
        ApplicationFailure::new("this worker cannot go on; its own output says why").into()
    }
}
