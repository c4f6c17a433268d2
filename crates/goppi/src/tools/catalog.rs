//! Every tool of a job's servers, each under a name that providers accept and no other tool has.

use std::collections::{BTreeMap, HashMap};

use goppi_core::Target;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, error::suggest, job::Place, mcp::RemoteTool};

const LONGEST_NAME: usize = 64;
const HASH_CHARS: usize = 8;

/// A tool as its server describes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Listed {
    /// What the model calls it.
    pub name: String,
    pub target: Target,
    pub description: String,
    pub schema: Value,
    /// What its annotations say, if they say anything.
    pub reads_only: Option<bool>,
}

impl Listed {
    pub fn remote(server: &str, tool: &RemoteTool) -> Self {
        Self {
            name: String::new(),
            target: Target { server: server.to_owned(), tool: tool.name.clone() },
            description: tool.description.clone(),
            schema: tool.schema.clone(),
            // Only a tool that writes has a reason to say whether it destroys.
            reads_only: tool.read_only.or(tool.destructive.map(|_| false)),
        }
    }

    /// The names of its arguments, if its schema lists them plainly.
    pub fn arguments(&self) -> Option<Vec<&str>> {
        let is_composed =
            ["$ref", "allOf", "anyOf", "oneOf", "patternProperties"].iter().any(|key| self.schema.get(key).is_some());
        let properties = self.schema.get("properties")?.as_object().filter(|_| !is_composed)?;
        Some(properties.keys().map(String::as_str).collect())
    }
}

/// The tools, in an order that does not depend on their servers' mood, so that prompts stay cacheable.
#[derive(Serialize, Deserialize)]
pub(crate) struct Catalog(Vec<Listed>);

impl Catalog {
    pub fn new(tools: impl IntoIterator<Item = Listed>) -> Self {
        let by_target: BTreeMap<_, _> = tools.into_iter().map(|tool| (tool.target.clone(), tool)).collect();
        let mut tools: Vec<_> = by_target.into_values().collect();
        tools.iter_mut().for_each(|tool| tool.name = clean(&tool.target.tool));
        rename_misfits(&mut tools, |target| clean(&format!("{}_{}", target.server, target.tool)));
        rename_misfits(&mut tools, |target| {
            let stem: String = clean(&target.tool).chars().take(LONGEST_NAME - HASH_CHARS - 1).collect();
            let hash = goppi_core::digest_json([target.server.as_str(), &target.tool].as_slice().into());
            format!("{stem}_{}", &hash[..HASH_CHARS])
        });
        Self(tools)
    }

    pub fn tools(&self) -> &[Listed] {
        &self.0
    }

    /// The shortest name by which a job file can mean `tool`.
    pub fn spelling(&self, tool: &Listed) -> String {
        if self.named(&tool.target.tool).len() == 1 { tool.target.tool.clone() } else { tool.target.to_string() }
    }

    fn named(&self, name: &str) -> Vec<&Listed> {
        let is_qualified = |target: &Target| {
            name.strip_prefix(&target.server).and_then(|rest| rest.strip_prefix('.')) == Some(&target.tool)
        };
        let qualified: Vec<_> = self.0.iter().filter(|tool| is_qualified(&tool.target)).collect();
        if qualified.is_empty() { self.0.iter().filter(|tool| tool.target.tool == name).collect() } else { qualified }
    }

    /// The one tool that is called `name` or `server.name`. Fails with a message and a hint.
    pub fn lookup(&self, name: &str) -> Result<&Listed, (String, String)> {
        match self.named(name)[..] {
            [tool] => Ok(tool),
            [] => {
                let known = self.0.iter().map(|tool| tool.target.tool.as_str());
                Err((format!("no server has a tool named `{name}`"), suggest(name, known)))
            }
            ref several => {
                let names: Vec<_> = several.iter().map(|tool| format!("\"{}\"", tool.target)).collect();
                Err((format!("several servers have a tool named `{name}`"), format!("write {}", names.join(" or "))))
            }
        }
    }

    /// As [`lookup`](Self::lookup), for a name that the job file has at `place`.
    pub fn find(&self, name: &str, place: &Place<'_>) -> Result<&Listed, Error> {
        self.lookup(name).map_err(|(message, hint)| place.error(message, hint))
    }

    /// The tools that a name or a glob stands for, of which there must be one.
    pub fn matching(&self, pattern: &str, place: &Place<'_>) -> Result<Vec<&Listed>, Error> {
        if !is_glob(pattern) {
            return Ok(vec![self.find(pattern, place)?]);
        }
        let glob = globset::Glob::new(pattern)
            .map_err(|error| place.error(error, "`*` stands for any text"))?
            .compile_matcher();
        // `get_*` must not take in every tool of a server called `get_data`.
        let matches = |target: &Target| {
            glob.is_match(&target.tool) || (pattern.contains('.') && glob.is_match(target.to_string()))
        };
        let found: Vec<_> = self.0.iter().filter(|tool| matches(&tool.target)).collect();
        if found.is_empty() {
            let known = self.0.iter().map(|tool| tool.target.tool.as_str());
            return Err(place.error(format!("no tool matches `{pattern}`"), suggest(pattern, known)));
        }
        Ok(found)
    }
}

pub(super) fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

fn clean(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

/// Gives a new name to each tool whose own is shared, empty or too long.
fn rename_misfits(tools: &mut [Listed], rename: impl Fn(&Target) -> String) {
    let mut uses: HashMap<_, usize> = super::aids::RESERVED.iter().map(|name| ((*name).to_owned(), 1)).collect();
    tools.iter().for_each(|tool| *uses.entry(tool.name.clone()).or_default() += 1);
    for tool in tools {
        if uses.get(&tool.name).is_some_and(|count| *count > 1) || !(1..=LONGEST_NAME).contains(&tool.name.len()) {
            tool.name = rename(&tool.target);
        }
    }
}
