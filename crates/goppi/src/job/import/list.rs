//! Finding the servers in another client's file.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::{Error, files};

const SHAPES: &str =
    "give a JSON file with `mcpServers` (Claude, Cursor), `servers` (VS Code), or servers by name (LangChain)";

/// The server list of Claude Code, Claude Desktop, Cursor, VS Code or LangChain. It may hold secrets.
pub struct ServerList {
    pub(super) servers: Map<String, Value>,
    /// What VS Code asks its user for.
    pub(super) inputs: Vec<Value>,
    /// What `${workspaceFolder}` means.
    pub(super) workspace: PathBuf,
    /// Whether the client runs its servers in `workspace`.
    pub(super) belongs_to_workspace: bool,
    pub(super) job_dir: PathBuf,
}

impl ServerList {
    /// Reads the list in `file`, for a job in `job_dir`.
    pub fn read(file: &Path, job_dir: &Path) -> Result<Self, Error> {
        let root: Value = jsonc_parser::parse_to_serde_value(&files::read_text(file)?, &Default::default())
            .map_err(|error| Error::input(file, Some(error.line_display()), error.kind().to_string(), SHAPES))?;
        let absolute = |path: &Path| std::path::absolute(path).map_err(Error::file("find", path));
        let (path, job_dir) = (absolute(file)?, absolute(job_dir)?);
        // VS Code's settings.json has the same list under `mcp`.
        let root = root.get("mcp").filter(|inner| inner["servers"].is_object()).unwrap_or(&root);
        let servers = servers(root, &job_dir);
        if servers.is_empty() {
            return Err(Error::input(file, None, "it lists no MCP server", SHAPES));
        }
        let folder = path.parent().unwrap_or(&job_dir);
        let workspace = match folder.parent() {
            Some(parent) if folder.ends_with(".vscode") || folder.ends_with(".cursor") => Some(parent),
            _ => path.ends_with(".mcp.json").then_some(folder),
        };
        Ok(Self {
            servers,
            inputs: root["inputs"].as_array().cloned().unwrap_or_default(),
            belongs_to_workspace: workspace.is_some(),
            workspace: workspace.unwrap_or(&job_dir).to_owned(),
            job_dir,
        })
    }
}

fn servers(root: &Value, job_dir: &Path) -> Map<String, Value> {
    // Claude Code's own ~/.claude.json also keeps a list for each project.
    let of_project = &root["projects"][&*job_dir.to_string_lossy()]["mcpServers"];
    let is_server = |entry: &Value| ["transport", "command", "url"].iter().any(|key| entry[key].is_string());
    let lists = [&root["mcpServers"], &root["servers"], of_project].into_iter().filter(|list| !is_server(list));
    let listed: Map<_, _> = lists.filter_map(Value::as_object).flat_map(Map::clone).collect();
    // A file of settings has other entries with a `command`, which must not be taken for servers and run.
    let is_bare_list = |root: &&Map<_, _>| listed.is_empty() && root.values().all(is_server);
    root.as_object().filter(is_bare_list).cloned().unwrap_or(listed)
}
