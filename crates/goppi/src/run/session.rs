//! One sitting at a job: its live connections to the store, the model and the tools.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use goppi_core::{
    Agent, Event, Millis, Schema, Setup, State, Task, ToolFault, ToolReply,
    expr::Scope,
    ledger::{Verdict, WriteRule},
};
use tokio_util::sync::CancellationToken;

use super::{Options, Progress, driver::World};
use crate::{
    Error, Job, Line,
    job::file::OnFailure,
    model::{self, Answer, Ask, Model, ModelError, Notice, Prefix, Transcript},
    store::{self, Commit, Store, Taken, Writer},
    tools::{Grant, Request, Toolbox},
};

const EMBEDDED_ASKS: &str = "the embedded model asks for writes that nobody wanted, so a person decides each one";

/// What drives items in this process.
pub(super) struct Session {
    pub job: Arc<Job>,
    pub options: Options,
    pub writer: Writer,
    /// Cancelled by the caller, or by an error that the operator must act on.
    pub stop: CancellationToken,
    pub cut_off: CancellationToken,
    /// Absent where items are only undone.
    pub model: Option<Model>,
    toolbox: Toolbox,
    agent: Arc<Agent>,
    write_rules: Arc<[Arc<WriteRule>]>,
    salt: Arc<str>,
    began: Millis,
    /// The encoded start of a request, by the hash of its setup.
    prefixes: Mutex<HashMap<String, Arc<Prefix>>>,
}

/// Whether a session may ask a model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Needs {
    ModelAndTools,
    Tools,
}

impl Session {
    /// Connects to the job's servers and checks its rules against them. `store` must be driving.
    pub async fn open(job: Arc<Job>, options: Options, mut store: Store, needs: Needs) -> Result<Self, Error> {
        let spec = (needs == Needs::ModelAndTools).then(|| choose_model(&job, &options));
        let must_ask = spec.iter().flatten().any(|spec| spec.starts_with("local:")).then_some(EMBEDDED_ASKS);
        let toolbox = Toolbox::connect(&job).await?;
        let checked = Grant::new(&job, &toolbox.catalog(), must_ask).and_then(|grant| {
            let model = spec.map(|spec| open_model(&spec?, &job, &options)).transpose()?;
            let setup = Setup { skill: job.skill.clone(), tools: grant.specs.clone(), output: job.output.clone() };
            let (hash, salt) = store.write(false, |log| {
                log.adopt_rules(&grant.write_rules, &toolbox.server_names())?;
                Ok::<_, Error>((log.save_setup(&setup)?, log.salt()?))
            })?;
            Ok((grant, model, setup, hash, salt, Writer::spawn(store)?))
        });
        let (grant, model, setup, hash, salt, writer) = match checked {
            Ok(parts) => parts,
            Err(error) => {
                toolbox.close().await;
                return Err(error);
            }
        };
        grant.notices.iter().for_each(|notice| options.tell(Progress::Notice(notice)));
        let prefix = model.as_ref().map(|model| Arc::new(model.prefix(&setup, job.file.limits.max_output_tokens())));
        let agent = Agent {
            setup: hash.clone(),
            tools: grant.tools,
            require: grant.require,
            output: job.output.as_ref().and_then(|schema| Schema::new(schema).ok()),
            undo_on_failure: job.file.on_failure == OnFailure::Undo,
            limits: job.file.limits.resolve(),
        };
        Ok(Self {
            stop: options.stop.child_token(),
            cut_off: CancellationToken::new(),
            agent: Arc::new(agent),
            write_rules: grant.write_rules.into(),
            salt: salt.into(),
            began: store::now(),
            prefixes: Mutex::new(prefix.map(|prefix| (hash, prefix)).into_iter().collect()),
            job,
            options,
            writer,
            model,
            toolbox,
        })
    }

    pub async fn close(&self) -> Result<(), Error> {
        let (closed, ()) = tokio::join!(self.writer.close(), self.toolbox.close());
        Ok(closed?)
    }

    /// An item as the core knows it.
    pub fn task(&self, taken: &Taken) -> Arc<Task> {
        let scope = Scope { item: taken.input.clone(), id: taken.row.name.clone(), run: taken.row.run_name.clone() };
        // Only an item of an older run, whose row today's template may not fit, can fail to render.
        let rendered = taken.row.is_planned.then(|| self.job.prompt.render(scope.names()).ok()).flatten();
        let prompt =
            rendered.unwrap_or_else(|| scope.item.as_str().map_or_else(|| scope.item.to_string(), str::to_owned));
        Arc::new(Task {
            item: taken.row.id,
            ancestors: Vec::new(),
            run: taken.row.run,
            scope,
            prompt,
            agent: Arc::clone(&self.agent),
            write_rules: Arc::clone(&self.write_rules),
            salt: Arc::clone(&self.salt),
            driver_began: self.began,
            dry_run: self.options.dry_run,
        })
    }

    async fn prefix(&self, model: &Model, hash: &str) -> Result<Arc<Prefix>, Error> {
        let prefixes = || self.prefixes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(prefix) = prefixes().get(hash) {
            return Ok(Arc::clone(prefix));
        }
        let wanted = hash.to_owned();
        let setup = self.writer.run(false, move |log| log.setup(&wanted)).await?;
        let prefix = Arc::new(model.prefix(&setup, self.job.file.limits.max_output_tokens()));
        Ok(Arc::clone(prefixes().entry(hash.to_owned()).or_insert(prefix)))
    }
}

fn choose_model(job: &Job, options: &Options) -> Result<String, Error> {
    if let Some(spec) = options.model.as_ref().or(job.file.model.as_ref()) {
        return Ok(spec.clone());
    }
    let spec = model::default_model(&job.vars).ok_or_else(|| {
        let hint = "set OPENAI_API_KEY or ANTHROPIC_API_KEY, or name a model, as in `model = \"ollama:qwen3\"`";
        job.source.at("model").error("the job names no model, and this build has no embedded one", hint)
    })?;
    let why = if spec.starts_with("local:") { "no API key is set" } else { "its provider's key is set" };
    options.tell(Progress::Notice(&format!("the job names no model; using {spec}, since {why}")));
    Ok(spec)
}

fn open_model(spec: &str, job: &Job, options: &Options) -> Result<Model, Error> {
    let teller = options.clone();
    let notify = Arc::new(move |notice| match notice {
        Notice::Info(text) => teller.tell(Progress::Notice(&text)),
        Notice::Download { file, done, total } => teller.tell(Progress::Download { file: &file, done, total }),
    });
    Model::new(spec, &job.file.provider, &job.vars, notify).map_err(|error| match error {
        ModelError::Operator { message, hint } if job.file.model.as_deref() == Some(spec) => {
            job.source.at("model").error(message, hint)
        }
        other => other.into(),
    })
}

impl World for Session {
    type Conversation = (Option<Arc<Prefix>>, Transcript);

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

    async fn ask(
        &self,
        (prefix, transcript): &mut Self::Conversation,
        state: &State,
        time_left: Duration,
    ) -> Result<Answer, ModelError> {
        let operator = |message: String, hint: &str| ModelError::Operator { message, hint: hint.into() };
        let model =
            self.model.as_ref().ok_or_else(|| operator("this item needs the model".into(), "use `goppi run`"))?;
        let prefix = match prefix {
            Some(prefix) => prefix,
            None => prefix.insert(
                self.prefix(model, state.setup()).await.map_err(|error| operator(error.to_string(), error.hint()))?,
            ),
        };
        model.ask(Ask { prefix, transcript, messages: state.messages(), time_left, on_text: None }).await
    }

    async fn call(&self, request: Request<'_>) -> Result<Result<ToolReply, ToolFault>, Error> {
        self.toolbox.call(request).await
    }

    fn observe(&self, task: &Task, state: &State, event: &Event) {
        let item = &task.scope.id;
        if self.options.follow {
            self.options.tell(Progress::Step(&Line::of(&task.scope.run, item, state, event, None)));
        }
        if let Event::Rehearsed { call, would } = event {
            self.options.tell(Progress::Rehearsed { item, tool: &call.target.tool, args: &call.args, would });
        }
    }
}
