//! One sitting at a job: the real [`World`], made of the job's connections and a caller's options.

use std::{sync::Arc, time::Duration};

use goppi_core::{
    Delegation, Event, ItemId, Message, Millis, SUMMARIZER, Setup, State, Task, ToolFault, ToolReply, expr::Scope,
    ledger::Verdict, summary_tokens_at_most,
};
use tokio_util::sync::CancellationToken;

use super::{
    Options, Progress,
    connections::Connections,
    driver::{Question, World},
};
use crate::{
    Error, Line,
    model::{Answer, Ask, Model, ModelError, Prefix, Transcript},
    store::{self, Commit, Taken},
    tools::Request,
};

/// No model that is served from a price list has a window as small as this.
const FITS_ANY_WINDOW: u64 = 3_000;

/// What drives items in this process.
pub(super) struct Session {
    pub connections: Arc<Connections>,
    pub options: Options,
    /// Cancelled by the caller, or by an error that the operator must act on.
    pub stop: CancellationToken,
    pub cut_off: CancellationToken,
}

/// The encoded form of one item's requests.
#[derive(Default)]
pub(super) struct Conversation {
    /// With how many tools had been found when it was encoded.
    prefix: Option<(usize, Arc<Prefix>)>,
    transcript: Transcript,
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
        Self { stop: options.stop.child_token(), cut_off: CancellationToken::new(), connections, options }
    }

    /// An item as the core knows it.
    pub async fn task(&self, taken: &Taken) -> Result<Arc<Task>, Error> {
        let roster = self.fresh_roster().await?;
        let scope = Scope { item: taken.input.clone(), id: taken.row.name.clone(), run: taken.row.run_name.clone() };
        // Only an item of an older run, whose row today's template may not fit, can fail to render.
        let rendered = taken.row.is_planned.then(|| self.job.prompt.render(scope.names()).ok()).flatten();
        let prompt =
            rendered.unwrap_or_else(|| scope.item.as_str().map_or_else(|| scope.item.to_string(), str::to_owned));
        Ok(Arc::new(Task {
            item: taken.row.id,
            ancestors: Vec::new(),
            run: taken.row.run,
            scope,
            prompt,
            agent: Arc::clone(&roster.agent),
            write_rules: Arc::clone(&roster.write_rules),
            salt: Arc::clone(&self.salt),
            driver_began: self.began,
            dry_run: self.options.dry_run,
        }))
    }

    async fn prefix_for(
        &self,
        model: &Model,
        conversation: &mut Conversation,
        question: &Question<'_>,
        max_output_tokens: u32,
    ) -> Result<Arc<Prefix>, Error> {
        let Question { task, state, .. } = question;
        let (loaded, is_usual) = (state.loaded(), max_output_tokens == task.agent.limits.max_output_tokens);
        let encode = |setup: &Setup| model.prefix(&setup.offering(loaded), max_output_tokens);
        match &conversation.prefix {
            _ if question.to_sum_up.is_some() => {
                Ok(Arc::new(model.prefix(&Setup { skill: SUMMARIZER.into(), ..Setup::default() }, max_output_tokens)))
            }
            _ if !is_usual => Ok(Arc::new(encode(&*self.setup(state.setup()).await?))),
            Some((found, prefix)) if *found == loaded.len() => Ok(Arc::clone(prefix)),
            _ => {
                let prefix = match loaded {
                    [] => self.prefix(&task.agent.name, state.setup(), encode).await?,
                    _ => Arc::new(encode(&*self.setup(state.setup()).await?)),
                };
                conversation.prefix = Some((loaded.len(), Arc::clone(&prefix)));
                Ok(prefix)
            }
        }
    }

    async fn exchange(
        &self,
        model: &Model,
        conversation: &mut Conversation,
        question: &Question<'_>,
        prefix: &Prefix,
    ) -> Result<Answer, ModelError> {
        let Question { task, state, time_left, to_sum_up } = *question;
        if let Some(record) = to_sum_up {
            let (messages, transcript) = (&[Message::User(record.to_owned())], &mut Transcript::default());
            return model.ask(Ask { prefix, transcript, messages, time_left, on_text: None }).await;
        }
        let tell = |text: &str| self.options.tell(Progress::Text { item: &task.scope.id, text });
        let on_text = (self.options.stream && task.ancestors.is_empty()).then_some(&tell as _);
        model
            .ask(Ask {
                prefix,
                transcript: &mut conversation.transcript,
                messages: state.messages(),
                time_left,
                on_text,
            })
            .await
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
        Ok(self.writer.run(commit.needs_sync() && !self.options.dry_run, |log| log.commit(commit)).await?)
    }

    async fn child(&self, parent: &Task, delegation: &Delegation) -> Result<(ItemId, State, i64), Error> {
        let (parent, root, agent, call) = (parent.item, parent.root(), delegation.agent.name.clone(), delegation.call);
        Ok(self.writer.run(false, move |log| log.child(parent, root, &agent, call)).await?)
    }

    fn window(&self, task: &Task, state: &State) -> Option<u64> {
        let model = self.models.get(&task.agent.name)?;
        // Looking the window up waits for the price table, which the first call of a run need not do.
        let is_in_question = state.turn() > 0 || state.tokens(task) > FITS_ANY_WINDOW;
        task.agent.limits.context_tokens.or_else(|| is_in_question.then(|| model.context_window()).flatten())
    }

    async fn ask(
        &self,
        conversation: &mut Conversation,
        question: Question<'_>,
    ) -> Result<Option<Result<Answer, ModelError>>, Error> {
        let task = question.task;
        let model = self
            .models
            .get(&task.agent.name)
            .ok_or_else(|| Error::request("this item needs the model", "use `goppi run`"))?;
        let Some(budget) = &self.budget else {
            let prefix = self.prefix_for(model, conversation, &question, task.agent.limits.max_output_tokens).await?;
            return Ok(Some(self.exchange(model, conversation, &question, &prefix).await));
        };
        let tokens = question.to_sum_up.map_or_else(|| question.state.tokens_at_most(task), summary_tokens_at_most);
        let Some(allowance) = self.stop.run_until_cancelled(budget.reserve(&self.writer, model, task, tokens)).await
        else {
            let item = task.item;
            self.writer.run(false, move |log| log.end_hold(item, Some(0.0))).await?;
            return Ok(None);
        };
        let allowance = allowance?;
        let prefix = self.prefix_for(model, conversation, &question, allowance.max_output_tokens).await?;
        let asked = self.exchange(model, conversation, &question, &prefix).await;
        budget.settle(&self.writer, task, &allowance, &asked).await.map(|()| Some(asked))
    }

    async fn call(&self, request: Request<'_>) -> Result<Result<ToolReply, ToolFault>, Error> {
        match self.roster().aids(request.target) {
            Some(aids) => aids.call(&self.toolbox, request).await,
            None => self.toolbox.call(request).await,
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
