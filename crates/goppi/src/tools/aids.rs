//! The built-in tools that a driver answers: tool search, skills, and the resources of servers.

use std::{collections::BTreeSet, sync::Arc};

use goppi_core::{RECALL, SEARCH, ToolFault, ToolReply, ToolSpec};
use goppi_search::{Document, Index};
use serde_json::{Value, json};

use super::{Request, Toolbox, reply_of};
use crate::{
    Error,
    job::skills::{LOAD_SKILL, Skill},
};

pub(super) const LIST_RESOURCES: &str = "list_resources";
pub(super) const READ_RESOURCE: &str = "read_resource";

/// No server's tool is offered under one of these names.
pub(super) const RESERVED: [&str; 5] = [RECALL, SEARCH, LOAD_SKILL, LIST_RESOURCES, READ_RESOURCE];

const TOOLS_FOUND: usize = 5;
const DESCRIPTION_CHARS: usize = 200;
const SERVERS_NAMED: usize = 100;

/// What one agent's built-in tools work on.
#[derive(Default)]
pub(crate) struct Aids {
    /// Its deferred tools, which are all that search can show.
    pub(super) deferred: Option<(Vec<ToolSpec>, Arc<Index>)>,
    pub(super) skills: Vec<Skill>,
    /// The servers whose resources it may read.
    pub(super) resources: Vec<String>,
}

fn spec(name: &str, description: String, properties: Value, required: &[&str]) -> ToolSpec {
    let schema = json!({"type": "object", "properties": properties, "required": required});
    ToolSpec { name: name.to_owned(), description, schema, deferred: false }
}

/// The tool with which a parent calls a sub-agent.
pub(super) fn agent_spec(name: &str, description: &str) -> ToolSpec {
    let task = json!({"type": "string", "minLength": 1, "description": "The whole task, with every fact it needs: the agent sees nothing else."});
    spec(name, description.to_owned(), json!({"task": task}), &["task"])
}

pub(super) fn search_spec(count: usize, servers: &BTreeSet<&str>) -> ToolSpec {
    let servers: Vec<_> = servers.iter().copied().take(SERVERS_NAMED).collect();
    let description = format!(
        "Finds tools. There are {count} that you cannot see yet, from: {}. Search whenever you lack a tool; those found can then be called.",
        servers.join(", ")
    );
    spec(
        SEARCH,
        description,
        json!({"query": {"type": "string", "description": "What the tool should do, or its name."}}),
        &["query"],
    )
}

pub(super) fn index(tools: &[ToolSpec], settings: goppi_search::Settings) -> Arc<Index> {
    Arc::new(Index::new(
        tools.iter().map(|tool| Document::of_tool(&tool.name, &tool.description, &tool.schema)).collect(),
        settings,
    ))
}

impl Aids {
    pub(super) fn skill_spec(&self) -> Option<ToolSpec> {
        let names: Vec<_> = self.skills.iter().map(|skill| &skill.name).collect();
        let properties = json!({
            "name": {"type": "string", "enum": names},
            "file": {"type": "string", "description": "One of the skill's files, in place of its instructions."},
        });
        (!names.is_empty()).then(|| {
            spec(LOAD_SKILL, "Loads a skill's instructions, or one of its files.".into(), properties, &["name"])
        })
    }

    pub(super) fn resource_specs(&self) -> Vec<ToolSpec> {
        if self.resources.is_empty() {
            return Vec::new();
        }
        let properties = json!({"uri": {"type": "string"}, "server": {"type": "string", "enum": self.resources}});
        let required: &[&str] = if self.resources.len() > 1 { &["uri", "server"] } else { &["uri"] };
        vec![
            spec(
                LIST_RESOURCES,
                format!("Lists the documents and data that {} offer.", self.resources.join(", ")),
                json!({}),
                &[],
            ),
            spec(READ_RESOURCE, "Reads one listed resource.".into(), properties, required),
        ]
    }

    /// Answers a call whose arguments fit its tool.
    pub async fn call(&self, toolbox: &Toolbox, request: Request<'_>) -> Result<Result<ToolReply, ToolFault>, Error> {
        let text = |name: &str| request.args.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
        let said = |result: Result<String, String>| {
            let is_error = result.is_err();
            Ok(Ok(ToolReply { text: result.unwrap_or_else(|error| error), is_error, ..ToolReply::default() }))
        };
        match request.target.tool.as_str() {
            SEARCH => Ok(Ok(self.search(text("query").unwrap_or_default()).await?)),
            LOAD_SKILL => match self.skills.iter().find(|skill| Some(skill.name.as_str()) == text("name")) {
                Some(skill) => said(text("file").map_or_else(|| Ok(skill.instructions()), |file| skill.file(file))),
                None => said(Err("there is no such skill".into())),
            },
            LIST_RESOURCES => self.list_resources(toolbox, request).await,
            _ => {
                let name = self.resources.iter().find(|name| text("server").is_none_or(|wanted| wanted == *name));
                match name.and_then(|name| toolbox.servers.get(name)) {
                    Some(server) => {
                        reply_of(server.read_resource(text("uri").unwrap_or_default(), request.timeout).await, request)
                    }
                    None => said(Err("that server's resources may not be read".into())),
                }
            }
        }
    }

    async fn search(&self, query: &str) -> Result<ToolReply, Error> {
        let Some((tools, index)) = &self.deferred else { return Ok(ToolReply::default()) };
        let (index, asked) = (Arc::clone(index), query.to_owned());
        let hits = crate::run::blocking(move || Ok(index.search(&asked, TOOLS_FOUND))).await?;
        let named = tools.iter().find(|tool| tool.name == query.trim());
        let ranked = hits.iter().filter_map(|hit| tools.get(hit.index)).filter(|tool| Some(*tool) != named);
        let found: Vec<_> = named.into_iter().chain(ranked).take(TOOLS_FOUND).collect();
        let line = |tool: &&ToolSpec| {
            format!(
                "\n- {}: {}",
                tool.name,
                tool.description.chars().take(DESCRIPTION_CHARS).collect::<String>().replace('\n', " ")
            )
        };
        let text = match found.iter().map(line).collect::<String>() {
            lines if lines.is_empty() => "No tool matches. Try other words.".into(),
            lines => format!("These tools can now be called:{lines}"),
        };
        Ok(ToolReply {
            text,
            structured: Some(found.iter().map(|tool| tool.name.as_str()).collect()),
            ..ToolReply::default()
        })
    }

    async fn list_resources(
        &self,
        toolbox: &Toolbox,
        request: Request<'_>,
    ) -> Result<Result<ToolReply, ToolFault>, Error> {
        let mut lines = Vec::new();
        for (name, server) in toolbox.servers.iter().filter(|(name, _)| self.resources.contains(name)) {
            match server.list_resources(request.timeout).await {
                Ok(resources) => lines.extend(resources.into_iter().map(|it| {
                    json!({"server": name, "uri": it.uri, "name": it.name, "description": it.description}).to_string()
                })),
                Err(error) => return reply_of(Err(error), request),
            }
        }
        let text = if lines.is_empty() { "There are no resources.".into() } else { lines.join("\n") };
        Ok(Ok(ToolReply { text, ..ToolReply::default() }))
    }
}
