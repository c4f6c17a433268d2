//! A job's live connections: to the store, its models and its tools.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use goppi_core::{Millis, Search, Setup};

use super::{Options, Progress, budget::Budget};
use crate::{
    Error, Job, STATE_DIR,
    job::{Role, file::ClusterFile},
    lock,
    model::{self, Model, ModelError, Notice, Prefix, ProviderConfig},
    store::{self, Log, Store, Writer},
    telemetry::Telemetry,
    tools::{Grant, Roster, ToolLists, Toolbox},
};

const EMBEDDED_ASKS: &str = "the embedded model asks for writes that nobody wanted, so a person decides each one";

/// Whether a model may be asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Needs {
    ModelAndTools,
    Tools,
}

pub(super) struct Connections {
    pub job: Arc<Job>,
    pub writer: Writer,
    pub toolbox: Toolbox,
    /// By the agent's name. Empty where no model is needed.
    pub models: HashMap<String, Arc<Model>>,
    pub budget: Option<Budget>,
    pub telemetry: Option<Telemetry>,
    pub salt: Arc<str>,
    pub began: Millis,
    /// See [`Store::is_remote`].
    pub is_remote: bool,
    /// Who is told what is not about any one sitting.
    options: Options,
    must_ask: Option<&'static str>,
    /// The agents, and the tool lists that they were compiled from.
    roster: Mutex<(Arc<Roster>, ToolLists)>,
    /// The encoded starts of requests that items have in common.
    prefixes: Mutex<HashMap<PrefixKey, Arc<Prefix>>>,
}

/// The agent's name, the hash of its setup, how many deferred tools are listed, and the limit on the reply.
type PrefixKey = (String, String, usize, u32);

impl Connections {
    /// Connects to the job's servers and checks its rules against them. `store` must be driving.
    pub async fn open(job: Arc<Job>, options: &Options, mut store: Store, needs: Needs) -> Result<Self, Error> {
        let spec = (needs == Needs::ModelAndTools).then(|| choose_model(&job, options));
        let named = job.role.all().into_iter().skip(1).filter_map(|role| role.file.model.as_ref());
        let is_embedded = spec.is_some() && spec.iter().flatten().chain(named).any(|spec| spec.starts_with("local:"));
        let must_ask = is_embedded.then_some(EMBEDDED_ASKS);
        #[cfg(feature = "cluster")]
        job.location.check_home(&mut store)?;
        let toolbox = Toolbox::connect(&job).await?;
        let (lists, is_remote) = (toolbox.lists(), store.is_remote());
        let patience = job.file.cluster.as_ref().filter(|_| store.is_workers()).map(ClusterFile::heartbeat);
        let checked = compile(&job, &toolbox, must_ask, options).and_then(|roster| {
            let mut models = HashMap::new();
            if let Some(spec) = spec {
                open_models(&job, options, &job.role, (&spec?, &job.file.provider, None), &mut models)?;
            }
            let salt = store.write(false, |log| {
                if needs == Needs::ModelAndTools {
                    log.save_last_tools(&serde_json::json!([toolbox.catalog(), must_ask]).to_string())?;
                }
                enrol(log, &roster, &toolbox.server_names())
            })?;
            Ok((roster, models, salt, Writer::spawn(store, options)?))
        });
        let (roster, models, salt, writer) = match checked {
            Ok(parts) => parts,
            Err(error) => {
                toolbox.close().await;
                return Err(error);
            }
        };
        toolbox.set_aside().iter().chain(&roster.notices).for_each(|notice| options.tell(Progress::Notice(notice)));
        Ok(Self {
            budget: job.file.limits.budget_usd.map(|usd| Budget::new(usd, patience)),
            telemetry: Telemetry::from_env(job.file.id.is_some()).unwrap_or_else(|why| {
                options.tell(Progress::Notice(&format!("no traces are sent: {why}")));
                None
            }),
            salt: salt.into(),
            began: store::now(),
            options: options.clone(),
            roster: Mutex::new((Arc::new(roster), lists)),
            prefixes: Mutex::default(),
            job,
            writer,
            toolbox,
            models,
            must_ask,
            is_remote,
        })
    }

    /// Loads what the models need. Under a budget, a model without a price is refused before anything is spent.
    pub async fn ready(&self) -> Result<(), Error> {
        for model in self.models.values() {
            model.ready().await?;
            if self.budget.is_some() {
                model.most_cost(1, 1, false).await?;
            }
        }
        Ok(())
    }

    pub async fn close(&self) -> Result<(), Error> {
        let exporting = futures_util::future::OptionFuture::from(self.telemetry.as_ref().map(Telemetry::close));
        let (closed, (), all_arrived) = tokio::join!(self.writer.close(), self.toolbox.close(), exporting);
        if all_arrived == Some(false) {
            self.options
                .tell(Progress::Notice("the OpenTelemetry collector did not take all spans; the run is not affected"));
        }
        Ok(closed?)
    }

    /// The model of the job's own agent, if one is needed.
    pub fn model(&self) -> Option<&str> {
        self.models.get("").map(|model| model.spec())
    }

    /// The agents as last compiled.
    pub fn roster(&self) -> Arc<Roster> {
        Arc::clone(&lock(&self.roster).0)
    }

    /// The agents for an item that is being taken up, compiled anew if a server has changed its tools.
    pub async fn fresh_roster(&self) -> Result<Arc<Roster>, Error> {
        let lists = self.toolbox.lists();
        if std::mem::replace(&mut lock(&self.roster).1, lists.clone()) == lists {
            return Ok(self.roster());
        }
        match compile(&self.job, &self.toolbox, self.must_ask, &self.options) {
            Ok(roster) => {
                let (roster, servers) = (Arc::new(roster), self.toolbox.server_names());
                let enrolled = Arc::clone(&roster);
                self.writer.run(false, move |log| Ok(enrol(log, &enrolled, &servers))).await??;
                lock(&self.roster).0 = roster;
            }
            Err(error) => self.options.tell(Progress::Notice(&format!(
                "a server changed its tools, and the earlier list stays in use: {error}"
            ))),
        }
        Ok(self.roster())
    }

    pub async fn setup(&self, hash: &str) -> Result<Arc<Setup>, Error> {
        if let Some(setup) = self.roster().setups.get(hash) {
            return Ok(Arc::clone(setup));
        }
        let hash = hash.to_owned();
        Ok(Arc::new(self.writer.read(move |log| log.setup(&hash)).await?))
    }

    /// What `encode` gives for `key`, which is called only the first time.
    pub fn prefix(&self, key: PrefixKey, encode: impl FnOnce() -> Prefix) -> Arc<Prefix> {
        let mut prefixes = lock(&self.prefixes);
        Arc::clone(prefixes.entry(key).or_insert_with(|| Arc::new(encode())))
    }
}

fn compile(job: &Job, toolbox: &Toolbox, must_ask: Option<&str>, options: &Options) -> Result<Roster, Error> {
    let (catalog, teller) = (toolbox.catalog(), options.clone());
    let search = goppi_search::Settings {
        vars: job.vars.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        cache_dir: job.dir.join(STATE_DIR).join("search"),
        on_notice: Arc::new(move |text| teller.tell(Progress::Notice(text))),
    };
    Roster::new(job, &catalog, Grant::new(job, &catalog, must_ask)?, &search)
}

/// Makes the roster's setups and write rules known to the store, and gives the job's salt.
fn enrol(log: &Log<'_>, roster: &Roster, servers: &[String]) -> Result<String, Error> {
    log.adopt_rules(&roster.write_rules, servers)?;
    roster.setups.values().try_for_each(|setup| log.save_setup(setup).map(drop))?;
    Ok(log.salt()?)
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

/// A vendor's own tool search needs that vendor. It also reads the conversation anew after each search, as often as
/// the model likes.
fn check_search(job: &Job, role: &Role, model: &Model) -> Result<(), Error> {
    let search = role.file.tools.as_ref().map(|tools| Search::from(tools.search)).filter(|it| *it != Search::Own);
    let refuse = |message: String| {
        Err(role.place(&job.source).at("tools").at("search").error(message, "remove `search` to use goppi's own"))
    };
    match search {
        Some(_) if !model.defers(search) => refuse(format!("Anthropic's search does not work with {}", model.spec())),
        Some(_) if job.file.limits.budget_usd.is_some() => {
            refuse("a call with Anthropic's search has no known highest cost, so budget_usd cannot be kept".into())
        }
        _ => Ok(()),
    }
}

/// Opens the model of `role` and of each agent below it. Agents that name the same model share it, and its pacing.
fn open_models(
    job: &Job,
    options: &Options,
    role: &Role,
    (spec, provider, shared): (&str, &ProviderConfig, Option<Arc<Model>>),
    models: &mut HashMap<String, Arc<Model>>,
) -> Result<(), Error> {
    let teller = options.clone();
    let notify = Arc::new(move |notice| match notice {
        Notice::Info(text) => teller.tell(Progress::Notice(&text)),
        Notice::Download { file, done, total } => teller.tell(Progress::Download { file: &file, done, total }),
    });
    let blame = |error| match error {
        ModelError::Operator { message, hint } if role.file.model.as_deref() == Some(spec) => {
            role.place(&job.source).at("model").error(message, hint)
        }
        other => other.into(),
    };
    let model = shared.map_or_else(
        || {
            Model::new(spec, &ProviderConfig { job_dir: job.dir.clone(), ..provider.clone() }, &job.vars, notify)
                .map(Arc::new)
                .map_err(blame)
        },
        Ok,
    )?;
    check_search(job, role, &model)?;
    models.insert(role.path.clone(), Arc::clone(&model));
    for child in &role.agents {
        let child_spec = child.file.model.as_deref().unwrap_or(spec);
        let vendor = |spec: &'_ str| spec.split(':').next().map(str::to_owned);
        // An address and a key hold for the vendor's other models too; prices and request fields do not.
        let (child_provider, shared) = match &child.file.provider {
            Some(own) => (own.clone(), None),
            None if child_spec == spec => (provider.clone(), Some(Arc::clone(&model))),
            None if vendor(child_spec) == vendor(spec) => {
                (ProviderConfig { prices: None, request: serde_json::Map::new(), ..provider.clone() }, None)
            }
            None => (ProviderConfig::default(), None),
        };
        let is_twin = |other: &&Role| other.file.provider.is_none() && other.file.model == child.file.model;
        let twin = role
            .agents
            .iter()
            .filter(|_| child.file.provider.is_none())
            .filter(is_twin)
            .find_map(|other| models.get(&other.path).cloned());
        open_models(job, options, child, (child_spec, &child_provider, shared.or(twin)), models)?;
    }
    Ok(())
}
