//! A job's agents, compiled: each one's rules for the core, and what its model is shown.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use goppi_core::{Access, Agent, Aid, Schema, Search, Setup, Target, Tool, ToolSpec, ledger::WriteRule, recall_spec};

use super::{
    Catalog, Grant,
    aids::{self, Aids},
};
use crate::{
    Error, Job,
    job::{
        Role,
        file::{OnFailure, SearchFile, ToolsFile},
    },
};

const DEFER_ABOVE_TOOLS: usize = 40;
const DEFER_ABOVE_TOKENS: u64 = 10_000;
const DEFINITION_BYTES_PER_TOKEN: u64 = 4;

/// Starts the server name of built-in tools. No job file can give a server such a name by accident.
pub(super) const BUILT_IN: &str = "goppi:";

pub(crate) struct Roster {
    /// The job's own agent, which holds the others as tools.
    pub agent: Arc<Agent>,
    pub write_rules: Arc<[Arc<WriteRule>]>,
    /// Each agent's setup, by its hash.
    pub setups: HashMap<String, Arc<Setup>>,
    /// What the job's author should know.
    pub notices: Vec<String>,
    /// By the agent's name.
    aids: HashMap<String, Aids>,
}

/// What compiling needs, and what it has gathered.
struct Compiler<'a> {
    job: &'a Job,
    catalog: &'a Catalog,
    search: &'a goppi_search::Settings,
    setups: HashMap<String, Arc<Setup>>,
    aids: HashMap<String, Aids>,
}

impl Roster {
    pub fn new(job: &Job, catalog: &Catalog, grant: Grant, search: &goppi_search::Settings) -> Result<Self, Error> {
        let grants = grant.all();
        let write_rules = grants.iter().flat_map(|grant| &grant.write_rules).cloned().collect();
        let notices = grants.iter().flat_map(|grant| &grant.notices).cloned().collect();
        let mut compiler = Compiler { job, catalog, search, setups: HashMap::new(), aids: HashMap::new() };
        let agent = compiler.agent(&job.role, grant)?;
        Ok(Self { agent, write_rules, setups: compiler.setups, notices, aids: compiler.aids })
    }

    /// A task for the job's own agent, apart from what its driver adds.
    pub fn task(
        &self,
        item: goppi_core::ItemId,
        run: goppi_core::RunId,
        scope: goppi_core::expr::Scope,
        prompt: String,
    ) -> goppi_core::Task {
        let (agent, write_rules) = (Arc::clone(&self.agent), Arc::clone(&self.write_rules));
        let (ancestors, salt, stand_ins) = Default::default();
        goppi_core::Task {
            item,
            ancestors,
            run,
            scope,
            prompt,
            agent,
            write_rules,
            salt,
            driver_began: 0,
            dry_run: false,
            stand_ins,
        }
    }

    /// What answers `target`, if it is a built-in tool.
    pub fn aids(&self, target: &Target) -> Option<&Aids> {
        self.aids.get(target.server.strip_prefix(BUILT_IN)?)
    }
}

impl Compiler<'_> {
    fn agent(&mut self, role: &Role, grant: Grant) -> Result<Arc<Agent>, Error> {
        let Grant { mut tools, mut specs, require, agents, .. } = grant;
        let (place, none) = (role.place(&self.job.source), ToolsFile::default());
        let file = role.file.tools.as_ref().unwrap_or(&none);
        if let Some(name) = file.resources.iter().find(|name| !self.job.file.servers.contains_key(*name)) {
            let hint = crate::error::suggest(name, self.job.file.servers.keys().map(String::as_str));
            return Err(place.at("tools").at("resources").error(format!("there is no server `{name}`"), hint));
        }
        let mut aids = Aids { skills: role.skills.clone(), resources: file.resources.clone(), deferred: None };
        let search = self.defer(role, file, &mut specs, &require)?;

        let mut extra: Vec<(ToolSpec, Access)> = vec![(recall_spec(), Access::Recall)];
        if search == Some(Search::Own) {
            let deferred: Vec<_> = specs.iter().filter(|spec| spec.deferred).cloned().collect();
            let servers: BTreeSet<_> =
                deferred.iter().filter_map(|spec| Some(tools.get(&spec.name)?.target.server.as_str())).collect();
            extra.push((aids::search_spec(deferred.len(), &servers), Access::Aid(Aid::Search)));
            let index = aids::index(&deferred, self.search.clone());
            aids.deferred = Some((deferred, index));
        }
        extra.extend(aids.skill_spec().map(|spec| (spec, Access::Aid(Aid::Skill))));
        extra.extend(aids.resource_specs().into_iter().map(|spec| (spec, Access::Read { cache: false })));
        for (child, grant) in role.agents.iter().zip(agents) {
            if tools.contains_key(child.name()) || aids::RESERVED.contains(&child.name()) {
                return Err(child.place(&self.job.source).error("a tool has this name already", "rename the agent"));
            }
            extra.push((
                aids::agent_spec(child.name(), &child.file.description),
                Access::Agent(self.agent(child, grant)?),
            ));
        }
        for (spec, access) in extra {
            let target = Target { server: format!("{BUILT_IN}{}", role.path), tool: spec.name.clone() };
            let schema =
                Schema::new(&spec.schema).map_err(|error| place.error(error, "check the names of its skills"))?;
            tools.insert(spec.name.clone(), Tool { target, schema, access });
            specs.push(spec);
        }

        let setup = Setup { skill: role.skill.clone(), tools: specs, output: role.output.clone(), search };
        let (deferred, visible): (Vec<_>, Vec<_>) = setup.tools.iter().partition(|spec| spec.deferred);
        let output_bytes = setup.output.as_ref().map_or(0, |schema| schema.to_string().len());
        let agent = Agent {
            name: role.path.clone(),
            setup: setup.hash(),
            visible_bytes: (setup.skill.len() + output_bytes) as u64
                + visible.iter().map(|spec| spec.bytes()).sum::<u64>(),
            deferred_bytes: deferred.iter().map(|spec| (spec.name.clone(), spec.bytes())).collect(),
            tools,
            require,
            output: role.output.as_ref().and_then(|schema| Schema::new(schema).ok()),
            undo_on_failure: role.file.on_failure == OnFailure::Undo,
            limits: role.file.limits.resolve(),
        };
        self.setups.insert(agent.setup.clone(), Arc::new(setup));
        self.aids.insert(role.path.clone(), aids);
        Ok(Arc::new(agent))
    }

    /// Defers all but the pinned and the required tools if there are too many, and gives who searches them then.
    fn defer(
        &self,
        role: &Role,
        file: &ToolsFile,
        specs: &mut [ToolSpec],
        require: &[String],
    ) -> Result<Option<Search>, Error> {
        let mut pinned: BTreeSet<_> = require.iter().map(String::as_str).collect();
        for pattern in &file.pin {
            let place = role.place(&self.job.source).at("tools").at("pin");
            pinned.extend(self.catalog.matching(pattern, &place)?.into_iter().map(|tool| tool.name.as_str()));
        }
        let small_window = role.file.limits.context_tokens.map(|window| u64::from(window.get()) / 3);
        let most_tokens = file
            .defer_above_tokens
            .unwrap_or(small_window.map_or(DEFER_ABOVE_TOKENS, |share| share.min(DEFER_ABOVE_TOKENS)));
        let tokens = specs.iter().map(ToolSpec::bytes).sum::<u64>() / DEFINITION_BYTES_PER_TOKEN;
        if specs.len() > file.defer_above_tools.unwrap_or(DEFER_ABOVE_TOOLS) || tokens > most_tokens {
            specs.iter_mut().for_each(|spec| spec.deferred = !pinned.contains(spec.name.as_str()));
        }
        Ok(specs.iter().any(|spec| spec.deferred).then_some(file.search.into()))
    }
}

impl From<SearchFile> for Search {
    fn from(file: SearchFile) -> Self {
        match file {
            SearchFile::Goppi => Self::Own,
            SearchFile::AnthropicRegex => Self::AnthropicRegex,
            SearchFile::AnthropicBm25 => Self::AnthropicBm25,
        }
    }
}
