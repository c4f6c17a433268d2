//! One agent as the job file describes it: the job's own, or a sub-agent with what it inherits filled in.

use std::path::Path;

use goppi_core::Schema;
use serde_json::Value;

use super::{
    Place, Source,
    file::{AgentFile, LimitsFile},
    read_named,
    skills::{self, Skill},
};
use crate::Error;

/// How many levels of sub-agents there may be below the job's own agent.
const DEEPEST: usize = 4;

#[derive(Debug)]
pub(crate) struct Role {
    /// Its name, after those of the sub-agents above it, as in `audit/lookup`. Empty for the job's own agent.
    pub path: String,
    /// Its table, with `limits` inherited and without `agents`.
    pub file: AgentFile,
    /// The system prompt.
    pub skill: String,
    pub skills: Vec<Skill>,
    pub output: Option<Value>,
    pub agents: Vec<Role>,
}

impl Role {
    pub(super) fn load(dir: &Path, source: &Source, path: String, mut file: AgentFile) -> Result<Self, Error> {
        let place = place_of(source, &path);
        check_limits(&file.limits, &place.at("limits"), path.is_empty())?;
        let read = |key: &str, name: &String| read_named(dir, name, &place.at(key));
        let skill = file.skill.as_ref().map(|name| read("skill", name)).transpose()?.unwrap_or_default();
        let skills = skills::discover(dir, &file.skills, &place.at("skills"))?;
        let output =
            file.output.as_ref().map(|name| output_schema(&dir.join(name), &read("output", name)?)).transpose()?;
        let child = |(name, mut child): (String, AgentFile)| {
            let place = place.at("agents").at(&name);
            if !(1..=64).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
                return Err(
                    place.error("a model cannot call this name", "use up to 64 ASCII letters, digits, `_` and `-`")
                );
            }
            if child.description.trim().is_empty() {
                return Err(place.error(
                    "it has no `description`",
                    "say in a sentence what it does, so that its parent knows when to call it",
                ));
            }
            let path = if path.is_empty() { name } else { format!("{path}/{name}") };
            if path.split('/').count() > DEEPEST {
                return Err(place.error(format!("sub-agents go at most {DEEPEST} levels deep"), "move it up a level"));
            }
            child.limits = child.limits.inheriting(&file.limits, child.model.is_none());
            Self::load(dir, source, path, child)
        };
        let agents = std::mem::take(&mut file.agents).into_iter().map(child).collect::<Result<_, _>>()?;
        Ok(Self { skill: skills::system_prompt(&skill, &skills), path, file, skills, output, agents })
    }

    /// What its parent calls it.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Its table in the job file.
    pub fn place<'a>(&self, source: &'a Source) -> Place<'a> {
        place_of(source, &self.path)
    }

    /// Itself and all that are below it.
    pub fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.agents.iter().flat_map(Self::all)).collect()
    }
}

fn place_of<'a>(source: &'a Source, path: &str) -> Place<'a> {
    path.split('/').filter(|name| !name.is_empty()).fold(source.top(), |place, name| place.at("agents").at(name))
}

fn check_limits(limits: &LimitsFile, place: &Place<'_>, is_jobs_own: bool) -> Result<(), Error> {
    const MOST_AT_ONCE: usize = 100_000;
    const SMALLEST_WINDOW: u32 = 1_000;
    let is_zero = |span: Option<super::file::Span>| span.is_some_and(|span| span.0.is_zero());
    let whole_run = ("it holds for the whole run, sub-agents included", "set it in the job's own [limits]");
    let no_time = ("it leaves no time at all", "give a length such as \"60s\"");
    let faults = [
        ("concurrency", !is_jobs_own && limits.concurrency.is_some(), whole_run),
        ("budget_usd", !is_jobs_own && limits.budget_usd.is_some(), whole_run),
        ("concurrency", limits.concurrency() > MOST_AT_ONCE, ("it is above 100000", "lower it")),
        (
            "budget_usd",
            limits.budget_usd.is_some_and(|usd| !usd.is_finite() || usd < 0.0),
            ("it is not an amount", "give dollars, as in 5.0"),
        ),
        (
            "context_tokens",
            limits.context_tokens.is_some_and(|it| it.get() < SMALLEST_WINDOW),
            ("it is below 1000", "give the model's window in tokens"),
        ),
        ("timeout", is_zero(limits.timeout), no_time),
        ("tool_timeout", is_zero(limits.tool_timeout), no_time),
    ];
    faults
        .into_iter()
        .find(|(_, is_fault, _)| *is_fault)
        .map_or(Ok(()), |(key, _, (message, hint))| Err(place.at(key).error(message, hint)))
}

fn output_schema(path: &Path, text: &str) -> Result<Value, Error> {
    let hint = "`output` must name a file that holds a JSON Schema";
    let schema =
        serde_json::from_str(text).map_err(|error| Error::input(path, Some(error.line()), error.to_string(), hint))?;
    Schema::new(&schema).map_err(|error| Error::input(path, None, error.to_string(), hint))?;
    Ok(schema)
}
