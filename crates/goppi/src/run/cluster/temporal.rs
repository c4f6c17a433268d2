//! Reaching Temporal, and what a job's things are called there.

use std::{collections::HashMap, time::Duration};

use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowExecutionStatus, WorkflowStartOptions,
    envconfig::LoadClientConfigProfileOptions, errors::WorkflowInteractionError,
};
use temporalio_common::envconfig::load_client_config_profile;

use super::workflows::{Feed, Position, batch_id};
use crate::{Error, Job, store::Sitting};

/// The client would otherwise try for minutes.
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) fn heartbeat(job: &Job) -> Duration {
    job.file.cluster.as_ref().unwrap_or(&Default::default()).heartbeat()
}

/// Only the workers of one store and one job file hear it. The salt itself is not told.
pub(super) fn task_queue(job: &Job, salt: &str, fingerprint: &str) -> String {
    let name = job.file.name.as_deref().unwrap_or("default");
    format!("goppi-{name}-{}", &goppi_core::digest(format!("{salt} {fingerprint}").as_bytes())[..12])
}

pub(super) fn trouble(error: impl std::fmt::Display) -> Error {
    let hint = "check that it is up, and `temporal` under [cluster]; its namespace, TLS and API key come from the \
                TEMPORAL_ variables";
    Error::Service { message: format!("cannot use Temporal: {error}"), hint: hint.into() }
}

/// The last cause of an error, which is the only one in plain words.
fn last_words(error: &(dyn std::error::Error + 'static)) -> String {
    let last = crate::http::root_cause(error);
    last.downcast_ref::<temporalio_client::tonic::Status>()
        .map_or_else(|| last.to_string(), |it| it.message().to_owned())
}

pub(super) fn cause(error: &(dyn std::error::Error + 'static)) -> Error {
    trouble(last_words(error))
}

async fn patiently<T>(work: impl Future<Output = T>) -> Result<T, Error> {
    tokio::time::timeout(PATIENCE, work).await.map_err(|_| trouble(format!("no answer in {PATIENCE:?}")))
}

pub(super) async fn connect(job: &Job) -> Result<Client, Error> {
    let vars: HashMap<_, _> = job.vars.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let mut profile =
        load_client_config_profile(LoadClientConfigProfileOptions::default(), Some(&vars)).map_err(trouble)?;
    profile.address = job.file.cluster.as_ref().and_then(|cluster| cluster.temporal.clone()).or(profile.address);
    let namespace = profile.namespace.clone().unwrap_or_else(|| "default".into());
    let _ = crate::http::cryptography().install_default();
    let settings = ConnectionOptions::try_from(profile).map_err(trouble)?;
    let address = settings.target.origin().ascii_serialization();
    let connected = patiently(Connection::connect(settings)).await?;
    let connection = connected.map_err(|error| trouble(format!("{address}: {}", last_words(&error))))?;
    Client::new(connection, ClientOptions::new(namespace).build()).map_err(trouble)
}

/// The workflow that feeds a sitting's items to the workers.
pub(super) struct Dispatch {
    client: Client,
    task_queue: String,
    workflow_id: String,
    sitting: i64,
    heartbeat: Duration,
}

impl Dispatch {
    pub fn new(client: Client, job: &Job, salt: &str, sitting: &Sitting) -> Self {
        let task_queue = task_queue(job, salt, &sitting.terms.fingerprint);
        let workflow_id = format!("{task_queue}-{}", sitting.id);
        Self { client, task_queue, workflow_id, sitting: sitting.id, heartbeat: heartbeat(job) }
    }

    pub async fn is_running(&self) -> Result<bool, Error> {
        Ok(self.is_closed(&self.workflow_id).await? == Some(false))
    }

    /// One that Temporal does not know is yet to be started.
    pub async fn has_closed(&self, batch: i64) -> Result<bool, Error> {
        Ok(self.is_closed(&batch_id(&self.workflow_id, batch)).await? == Some(true))
    }

    async fn is_closed(&self, workflow_id: &str) -> Result<Option<bool>, Error> {
        let workflow = self.client.get_workflow_handle::<Feed>(workflow_id);
        match patiently(workflow.describe(Default::default())).await? {
            Ok(description) => Ok(Some(matches!(
                description.status(),
                WorkflowExecutionStatus::Completed
                    | WorkflowExecutionStatus::Failed
                    | WorkflowExecutionStatus::Canceled
                    | WorkflowExecutionStatus::Terminated
                    | WorkflowExecutionStatus::TimedOut
            ))),
            Err(WorkflowInteractionError::NotFound(_)) => Ok(None),
            Err(WorkflowInteractionError::Rpc(status)) => Err(cause(&status)),
            Err(error) => Err(cause(&error)),
        }
    }

    pub async fn start(&self, batch: i64) -> Result<(), Error> {
        let from = Position { sitting: self.sitting, batch, heartbeat: self.heartbeat };
        let options = WorkflowStartOptions::new(&self.task_queue, &self.workflow_id).build();
        let started = patiently(self.client.start_workflow(Feed::run, from, options)).await?;
        started.map(drop).map_err(|error| cause(&error))
    }

    /// For a sitting that was stopped, whose workflow may have no worker left to end it.
    pub async fn end(&self) {
        let workflow = self.client.get_workflow_handle::<Feed>(&self.workflow_id);
        let _ = tokio::time::timeout(Duration::from_secs(2), workflow.terminate(Default::default())).await;
    }
}
