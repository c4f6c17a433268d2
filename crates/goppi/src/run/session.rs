//! One sitting at a job: the real [`World`], made of the job's connections and a caller's options.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use goppi_core::{Delegation, Event, ItemId, Millis, State, Task, ToolFault, ToolReply, expr::Scope, ledger::Verdict};
use tokio_util::sync::CancellationToken;

use super::{
    Options, Progress,
    asking::Conversation,
    connections::Connections,
    driver::{Caller, Question, Turn, World},
    hearing,
};
use crate::{
    Error, Line,
    model::{Answer, ModelError},
    store::{self, Commit, Taken},
    tools::Request,
};

/// What drives items in this process.
pub(super) struct Session {
    pub connections: Arc<Connections>,
    pub options: Options,
    /// Cancelled by the caller, or by an error that the operator must act on.
    pub stop: CancellationToken,
    pub cut_off: CancellationToken,
    /// The questions of open calls that have yet to be brought to people.
    pub held: Arc<Mutex<Vec<String>>>,
}

impl std::ops::Deref for Session {
    type Target = Connections;

    fn deref(&self) -> &Connections {
        &self.connections
    }
}

impl Session {
    pub fn new(connections: &Arc<Connections>, options: &Options) -> Self {
        let (connections, options) = (Arc::clone(connections), options.clone());
        Self {
            stop: options.stop.child_token(),
            cut_off: CancellationToken::new(),
            held: Arc::default(),
            connections,
            options,
        }
    }

    /// An item as the core knows it.
    pub async fn task(&self, taken: &Taken) -> Result<Arc<Task>, Error> {
        let scope = Scope { item: taken.input.clone(), id: taken.row.name.clone(), run: taken.row.run_name.clone() };
        // Only an item of an older run, whose row today's template may not fit, can fail to render.
        let rendered = taken.row.is_planned.then(|| self.job.prompt.render(scope.names()).ok()).flatten();
        let prompt =
            rendered.unwrap_or_else(|| scope.item.as_str().map_or_else(|| scope.item.to_string(), str::to_owned));
        self.task_of(taken.row.id, taken.row.run, scope, prompt).await.map(Arc::new)
    }

    pub async fn task_of(
        &self,
        item: ItemId,
        run: goppi_core::RunId,
        scope: Scope,
        prompt: String,
    ) -> Result<Task, Error> {
        let task = self.fresh_roster().await?.task(item, run, scope, prompt);
        Ok(Task { salt: Arc::clone(&self.salt), driver_began: self.began, dry_run: self.options.dry_run, ..task })
    }
}

impl World for Session {
    type Conversation = Conversation;

    fn now(&self) -> Millis {
        store::now()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    async fn cut_off(&self) {
        self.cut_off.cancelled().await;
    }

    async fn commit(&self, commit: Commit) -> Result<(i64, Option<Verdict>), Error> {
        Ok(self.writer.run(commit.needs_sync() && !self.options.dry_run, move |log| log.commit(&commit)).await?)
    }

    async fn child(&self, parent: &Task, turn: Turn, delegation: &Delegation) -> Result<(ItemId, State, i64), Error> {
        let (parent, root, agent, call) = (parent.item, parent.root(), delegation.agent.name.clone(), delegation.call);
        Ok(self.writer.run(false, move |log| log.child(&log.still_at(parent, turn.seq)?, root, &agent, call)).await?)
    }

    fn window(&self, task: &Task, state: &State) -> Option<u64> {
        self.model_window(task, state)
    }

    async fn ask(
        &self,
        conversation: &mut Conversation,
        question: Question<'_>,
    ) -> Result<Option<Result<Answer, ModelError>>, Error> {
        let Question { task, state, .. } = question;
        let mut traced = None;
        if let Some((telemetry, model)) = self.telemetry.as_ref().zip(self.models.get(&task.agent.name)) {
            let setup = self.setup(state.setup()).await?;
            traced = Some((telemetry, telemetry.model_call(task, model.spec(), &setup.skill, state.messages())));
        }
        let asked = self.ask_model(conversation, question).await?;
        traced.into_iter().zip(&asked).for_each(|((telemetry, call), asked)| telemetry.model_ended(call, asked));
        Ok(asked)
    }

    async fn call(&self, request: Request<'_>) -> Result<Result<ToolReply, ToolFault>, Error> {
        match self.roster().aids(request.target) {
            Some(aids) => Box::pin(aids.call(&self.toolbox, request)).await,
            None => self.toolbox.call(request).await,
        }
    }

    fn telemetry(&self) -> Option<&crate::telemetry::Telemetry> {
        self.telemetry.as_ref()
    }

    async fn call_for(&self, request: Request<'_>, caller: Caller<'_>) -> Result<Result<ToolReply, ToolFault>, Error> {
        match self.roster().aids(request.target) {
            Some(_) => self.call(request).await,
            None => hearing::call(self, request, caller).await,
        }
    }

    fn observe(&self, task: &Task, state: &State, event: &Event) {
        let item = &task.scope.id;
        if self.options.follow {
            self.options.tell(Progress::Step(&Line::of(&task.scope.run, item, &task.agent.name, state, event, None)));
        }
        if let Event::Rehearsed { call, would } = event {
            self.options.tell(Progress::Rehearsed { item, tool: &call.target.tool, args: &call.args, would });
        }
    }
}
