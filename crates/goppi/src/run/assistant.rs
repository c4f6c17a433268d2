//! The job's agent outside its plan: single questions, chats, and a person's own tool calls. Each is an item like any
//! other, with the job's limits, ledger and log, and all of this works while the job is running.

use std::sync::{Arc, Mutex};

use goppi_core::{Args, Call, Event, ItemId, RunId};
use tokio::sync::Semaphore;

use super::{
    Options, Outcome, Plan,
    connections::{Connections, Needs},
    drive_all, refuse_dry_run,
    session::Session,
};
use crate::{
    Error, Job, Story, WriteState, lock,
    store::{Log, Queue},
    view,
};

const CHAT: &str = "chat";

/// A job's agent, connected and ready. What its questions and calls spend and write counts as one run, and each
/// chat as a run of its own.
pub struct Assistant {
    pub(super) connections: Arc<Connections>,
    /// Its run, and how many items that has.
    run: Arc<Mutex<Option<(RunId, String, u64)>>>,
    slots: Semaphore,
}

impl Assistant {
    /// Connects to the job's model and servers. Of `options`, the model, the watcher and `stop` matter here.
    pub async fn open(job: impl Into<Arc<Job>>, options: &Options) -> Result<Self, Error> {
        Self::with(job.into(), options, Needs::ModelAndTools).await
    }

    async fn with(job: Arc<Job>, options: &Options, needs: Needs) -> Result<Self, Error> {
        refuse_dry_run(options)?;
        let mut store = job.location.create()?;
        store.begin_driving()?;
        let slots = Semaphore::new(job.file.limits.concurrency());
        let opening = options.stop.run_until_cancelled(Connections::open(job, options, store, needs));
        let connections = opening.await.ok_or_else(|| Error::request("stopped before anything was asked", ""))??;
        Ok(Self { connections: Arc::new(connections), run: Arc::default(), slots })
    }

    /// Runs the agent once, on `text` in place of an item's prompt. The answer is in the story.
    pub async fn ask(&self, text: &str, options: &Options) -> Result<(Outcome, Story), Error> {
        let (item, _) = self.add("ask", said(text)?, Vec::new()).await?;
        self.drive(item, options).await
    }

    /// Says `text` in the chat with this [`Story::item`], or in a new one. If a write of that chat waits for a person,
    /// nothing is said, and the outcome is [`Outcome::Waiting`].
    pub async fn say(&self, chat: Option<&str>, text: &str, options: &Options) -> Result<(Outcome, Story), Error> {
        let Some(chat) = chat else { return self.resume(&self.begin_chat(text).await?, options).await };
        let (told, item) = (self.told(text).await?, self.find(chat, false).await?);
        let is_open = move |log: &Log<'_>| {
            let is_open = |state| {
                matches!(
                    state,
                    WriteState::Proposed | WriteState::Approved | WriteState::Suspended | WriteState::InDoubt
                )
            };
            let has_write = log.entries_of(item)?.iter().any(|entry| is_open(entry.status));
            Ok((has_write || !log.open_questions_of(item)?.is_empty()) && log.state_of(item)?.ending().is_none())
        };
        if self.connections.writer.run(false, move |log| is_open(log)).await? {
            let resumed = self.drive(item, options).await?;
            if matches!(resumed.0, Outcome::Waiting | Outcome::Interrupted) {
                return Ok(resumed);
            }
        }
        let input = text.into();
        self.connections
            .writer
            .run(false, move |log| {
                // A chat that was stopped before its first message was even sent begins with this one.
                if log.state_of(item)?.messages().is_empty() {
                    log.set_input(item, &input)?;
                }
                log.append(item, std::slice::from_ref(&told))
            })
            .await?;
        self.drive(item, options).await
    }

    /// Records the first message of a new chat, and gives the chat's id. [`resume`](Self::resume) has it answered.
    pub async fn begin_chat(&self, text: &str) -> Result<String, Error> {
        Ok(self.add(CHAT, text, vec![self.told(text).await?]).await?.1)
    }

    async fn told(&self, text: &str) -> Result<Event, Error> {
        let text = said(text)?.to_owned();
        Ok(Event::Told { text, setup: self.connections.fresh_roster().await?.agent.setup.clone() })
    }

    /// The agent's model, such as `ollama:qwen3`.
    pub fn model(&self) -> &str {
        self.connections.model().unwrap_or_default()
    }

    /// Goes on with a question or a chat that waited or was stopped. One that has finished is only told again.
    pub async fn resume(&self, id: &str, options: &Options) -> Result<(Outcome, Story), Error> {
        self.drive(self.find(id, false).await?, options).await
    }

    /// The [`Story::item`] of the job's latest chat.
    pub async fn latest_chat(&self) -> Result<Option<String>, Error> {
        Ok(self.connections.writer.run(false, |log| log.latest_unplanned("chat-")).await?)
    }

    /// Stops the job's servers, and closes the store.
    pub async fn close(&self) -> Result<(), Error> {
        self.connections.close().await
    }

    async fn call(&self, tool: &str, args: Args, by: &str, options: &Options) -> Result<(Outcome, Story), Error> {
        let (catalog, roster) = (self.connections.toolbox.catalog(), self.connections.roster());
        let name = &catalog.lookup(tool).map_err(|(message, hint)| Error::request(message, hint))?.name;
        if roster.agent.any_tool(name).is_none() {
            return Err(Error::request(
                format!("the job does not allow {tool}"),
                "list it under [tools], as a read or as a write",
            ));
        }
        let (name, args) = (name.clone(), serde_json::Value::Object(args));
        let called = Event::Called {
            call: Call { id: "by_hand".into(), name: name.clone(), args: args.to_string() },
            by: by.to_owned(),
        };
        let is_same = move |call: &Call| {
            call.name == name && serde_json::from_str(&call.args).is_ok_and(|it: serde_json::Value| it == args)
        };
        let unfinished = self.connections.writer.run(false, move |log| {
            for item in log.left_unfinished("call-")? {
                // Whoever repeats a call that was denied is asking anew.
                let is_denied = log.entries_of(item)?.iter().any(|entry| entry.status == WriteState::Denied);
                if !is_denied && log.state_of(item)?.call(0).is_some_and(&is_same) {
                    return log.reserve(item).map(|()| Some(item));
                }
            }
            Ok(None)
        });
        let item = match unfinished.await? {
            Some(item) => item,
            None => self.add("call", tool, vec![called]).await?.0,
        };
        self.drive(item, options).await
    }

    /// Adds an item such as `ask-3`; the next ones of this assistant are `ask-3.2` and so on.
    pub(super) async fn add(
        &self,
        kind: &'static str,
        input: &str,
        events: Vec<Event>,
    ) -> Result<(ItemId, String), Error> {
        let (runs, input) = (Arc::clone(&self.run), input.into());
        let added = self.connections.writer.run(false, move |log| {
            // Counted on the store's thread, so that a caller who gives up meanwhile leaves no name to be used twice.
            let (mut shared, mut own) = (lock(&runs), None);
            let run = if kind == CHAT { &mut own } else { &mut *shared };
            let (id, name, count) = match run
                .take()
                .filter(|(id, name, _)| log.run(Some(name)).is_ok_and(|it| it.is_some_and(|it| it.id == *id)))
            {
                Some((id, name, count)) => (id, name, count + 1),
                None => log.unused_run_name(kind).and_then(|name| Ok((log.enter_run(&name, false)?, name, 1)))?,
            };
            let item_name = if count == 1 { name.clone() } else { format!("{name}.{count}") };
            *run = Some((id, name, count));
            let item = log.add_item(id, &item_name, &input)?;
            log.append(item, &events)?;
            Ok((item, item_name))
        });
        Ok(added.await?)
    }

    pub(super) async fn find(&self, id: &str, may_be_running: bool) -> Result<ItemId, Error> {
        let name = crate::normal_name(id);
        let found = self
            .connections
            .writer
            .run(false, move |log| log.find_item_in_any_run(&name)?.map(|item| log.item(item)).transpose());
        match found.await?.filter(|item| !item.is_planned && item.agent().is_empty()) {
            Some(item) if item.status == "running" && !may_be_running => {
                Err(Error::request(format!("{id} is being worked on"), "try again in a moment"))
            }
            Some(item) => Ok(item.id),
            None => Err(Error::request(format!("there is no question or chat {id:?}"), "start a new one")),
        }
    }

    pub(super) async fn drive(&self, item: ItemId, options: &Options) -> Result<(Outcome, Story), Error> {
        let (writer, _slot) = (&self.connections.writer, options.stop.run_until_cancelled(self.slots.acquire()).await);
        let row = writer.run(false, move |log| log.reserve(item).and_then(|()| log.item(item))).await?;
        let plan = Plan::by_hand(row.run, row.run_name, Queue::single(row.run, item));
        let sat = drive_all(&Arc::new(Session::new(&self.connections, options)), &plan).await;
        let is_stopped = options.stop.is_cancelled();
        let story = writer.run(false, move |log| {
            if is_stopped {
                log.keep_asleep(item)?;
            }
            log.let_go(item).and_then(|()| view::story(log, item))
        });
        let (story, sitting) = (story.await, sat?);
        let story = story?;
        let outcome = match story.status.as_str() {
            "completed" => Outcome::Completed,
            "failed" => Outcome::Failed,
            _ if sitting.worked.outcome(options) == Outcome::Interrupted => Outcome::Interrupted,
            _ => Outcome::Waiting,
        };
        Ok((outcome, story))
    }
}

impl std::fmt::Debug for Assistant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Assistant").field(&self.connections.job.dir).finish()
    }
}

fn said(text: &str) -> Result<&str, Error> {
    if text.trim().is_empty() {
        Err(Error::request("there is nothing to ask", "give the question as text"))
    } else {
        Ok(text)
    }
}

/// Runs the job's agent once, on `text` in place of an item's prompt. The answer is in the story.
pub async fn ask(job: impl Into<Arc<Job>>, text: &str, options: Options) -> Result<(Outcome, Story), Error> {
    let assistant = Assistant::open(job, &options).await?;
    let asked = assistant.ask(text, &options).await;
    assistant.close().await.and(asked)
}

/// Calls one of the job's tools for the person `by`, with no model. A write goes through its rule and the ledger. The
/// result is the story's answer; an error is its detail. If the same call waited or was stopped, this goes on with it.
pub async fn call(
    job: impl Into<Arc<Job>>,
    tool: &str,
    args: Args,
    by: &str,
    options: Options,
) -> Result<(Outcome, Story), Error> {
    let assistant = Assistant::with(job.into(), &options, Needs::Tools).await?;
    let called = assistant.call(tool, args, by, &options).await;
    assistant.close().await.and(called)
}
