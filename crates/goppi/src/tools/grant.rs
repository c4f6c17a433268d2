//! Turning `[tools]` into an allow-list over the tools that the servers really have.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use goppi_core::{Access, Schema, Target, Tool, ToolSpec, ledger::WriteRule};
use serde_json::Value;

use super::{Catalog, Listed, catalog::is_glob, write_rule};
use crate::{
    Error, Job,
    job::{
        Place, Role,
        file::{ToolsFile, WriteFile},
    },
};

/// What an agent may use.
#[derive(Default)]
pub(crate) struct Grant {
    /// The allow-list, by the names that the model uses.
    pub tools: BTreeMap<String, Tool>,
    /// The same tools as the model is shown them.
    pub specs: Vec<ToolSpec>,
    pub require: Vec<String>,
    pub write_rules: Vec<Arc<WriteRule>>,
    /// What the job's author should know about it.
    pub notices: Vec<String>,
    /// Those of its sub-agents, in their order.
    pub agents: Vec<Grant>,
}

impl Grant {
    /// The grant of the job's own agent. `must_ask` is a reason for which every write needs a person, whatever its
    /// rule says.
    pub fn new(job: &Job, catalog: &Catalog, must_ask: Option<&str>) -> Result<Self, Error> {
        if job.role.all().iter().all(|role| role.file.tools.is_none()) && !catalog.tools().is_empty() {
            return Err(Error::NoTools { block: catalog.draft() });
        }
        let mut grant = Self::of_writes(job, &job.role, catalog, must_ask, &mut BTreeMap::new())?;
        // What one agent declares a write is a write for all of them.
        let rules: Vec<_> = grant.all().into_iter().flat_map(|grant| grant.write_rules.clone()).collect();
        let undos = rules.iter().flat_map(|rule| &rule.undo).map(|undo| &undo.target);
        let writes: BTreeSet<Target> = rules.iter().map(|rule| &rule.target).chain(undos).cloned().collect();
        grant.add_the_rest(job, &job.role, catalog, &writes)?;
        Ok(grant)
    }

    /// Itself and those of all the agents below.
    pub fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.agents.iter().flat_map(Self::all)).collect()
    }

    fn of_writes<'a>(
        job: &Job,
        role: &'a Role,
        catalog: &Catalog,
        must_ask: Option<&str>,
        declared: &mut BTreeMap<Target, &'a WriteFile>,
    ) -> Result<Self, Error> {
        let mut grant = Self::default();
        for (name, write) in role.file.tools.iter().flat_map(|tools| &tools.write) {
            let place = role.place(&job.source).at("tools").at("write").at(name);
            let tool = catalog.find(name, &place)?;
            if grant.tools.contains_key(&tool.name) {
                return Err(place.error(format!("{} has two rules", tool.target), "keep one of them"));
            }
            if !declared.entry(tool.target.clone()).or_insert(write).is_kept_like(write) {
                let hint = "the job has one ledger: between agents, only `approve` and `bind` may differ";
                return Err(place.error("another agent has a different rule for this write", hint));
            }
            let rule = Arc::new(write_rule::compile(write, tool, catalog, must_ask, &place)?);
            grant.add(tool, Access::Write(Arc::clone(&rule))).map_err(|message| place.error(message, SCHEMA_HINT))?;
            grant.write_rules.push(rule);
        }
        grant.agents = role
            .agents
            .iter()
            .map(|child| Self::of_writes(job, child, catalog, must_ask, declared))
            .collect::<Result<_, _>>()?;
        Ok(grant)
    }

    fn add_the_rest(
        &mut self,
        job: &Job,
        role: &Role,
        catalog: &Catalog,
        writes: &BTreeSet<Target>,
    ) -> Result<(), Error> {
        let place = role.place(&job.source);
        if let Some(check) =
            self.write_rules.iter().flat_map(|rule| &rule.check).find(|it| writes.contains(&it.call.target))
        {
            let message = format!("{} is used in a `check`, but it writes", check.call.target);
            return Err(place.at("tools").at("write").error(message, "check with a tool that only reads"));
        }
        role.file.tools.iter().try_for_each(|file| self.add_reads(file, catalog, writes, &place.at("tools")))?;
        self.specs.sort_by(|a, b| a.name.cmp(&b.name));
        for name in &role.file.require {
            let is_agent = role.agents.iter().any(|child| child.name() == name);
            let offered = if is_agent { name } else { &catalog.find(name, &place.at("require"))?.name };
            if !is_agent && !self.tools.contains_key(offered) {
                return Err(place
                    .at("require")
                    .error(format!("`{name}` is required but not allowed"), "list it under [tools] too"));
            }
            self.require.push(offered.clone());
        }
        self.agents
            .iter_mut()
            .zip(&role.agents)
            .try_for_each(|(grant, child)| grant.add_the_rest(job, child, catalog, writes))
    }

    fn add_reads(
        &mut self,
        file: &ToolsFile,
        catalog: &Catalog,
        writes: &BTreeSet<Target>,
        place: &Place<'_>,
    ) -> Result<(), Error> {
        let mut cached = BTreeSet::new();
        for pattern in &file.cache {
            cached.extend(catalog.matching(pattern, &place.at("cache"))?.into_iter().map(|tool| &tool.target));
        }
        let place = place.at("read");
        let mut passed_over = BTreeSet::new();
        for pattern in &file.read {
            for tool in catalog.matching(pattern, &place)? {
                let access = Access::Read { cache: cached.contains(&tool.target) };
                match (is_glob(pattern), writes.contains(&tool.target)) {
                    (true, true) => {}
                    (false, true) => {
                        let message = format!("`{pattern}` is listed as a read, but the job also uses it to write");
                        return Err(place.error(message, "take it out of `read`"));
                    }
                    _ if self.tools.contains_key(&tool.name) => {}
                    (true, false) if tool.reads_only == Some(false) => drop(passed_over.insert(tool.name.as_str())),
                    (true, false) => {
                        let added = self.add(tool, access);
                        self.notices.extend(added.err().map(|message| format!("{message}; it is set aside")));
                    }
                    (false, false) => {
                        self.add(tool, access).map_err(|message| place.error(message, SCHEMA_HINT))?;
                        if tool.reads_only == Some(false) {
                            self.notices.push(format!("{pattern} says that it writes, but `read` names it, so it runs unasked and may be repeated"));
                        }
                    }
                }
            }
        }
        passed_over.retain(|name| !self.tools.contains_key(*name));
        if !passed_over.is_empty() {
            let names = passed_over.into_iter().collect::<Vec<_>>().join(", ");
            self.notices.push(format!("a glob in `read` does not take in tools that say they write: {names}"));
        }
        Ok(())
    }

    fn add(&mut self, tool: &Listed, access: Access) -> Result<(), String> {
        let schema = Schema::new(&tool.schema)
            .map_err(|error| format!("the schema of {} cannot be used: {error}", tool.target))?;
        let mut shown = tool.schema.clone();
        if let Access::Write(rule) = &access {
            rule.filled_in().for_each(|name| hide(&mut shown, name));
        }
        self.specs.push(ToolSpec {
            name: tool.name.clone(),
            description: tool.description.clone(),
            schema: shown,
            deferred: false,
        });
        self.tools.insert(tool.name.clone(), Tool { target: tool.target.clone(), schema, access });
        Ok(())
    }
}

const SCHEMA_HINT: &str = "have the server's author mend it, or take the tool out of [tools]";

/// Takes a top-level argument out of `schema`, in whichever of its branches it stands.
fn hide(schema: &mut Value, argument: &str) {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.shift_remove(argument);
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| name != argument);
    }
    for keyword in ["allOf", "anyOf", "oneOf"] {
        if let Some(Value::Array(branches)) = schema.get_mut(keyword) {
            branches.iter_mut().for_each(|branch| hide(branch, argument));
        }
    }
    let pointer = schema.get("$ref").and_then(Value::as_str).and_then(|to| to.strip_prefix('#')).map(str::to_owned);
    if let Some(referred) =
        pointer.filter(|pointer| !pointer.is_empty()).and_then(|pointer| schema.pointer_mut(&pointer))
    {
        hide(referred, argument);
    }
}
