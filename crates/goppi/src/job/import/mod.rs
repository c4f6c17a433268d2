//! Turning another MCP client's server list into the `[servers]` and `[tools]` of a job file.

mod list;
mod secrets;
mod table;
mod variables;

use std::path::Path;

use futures_util::future::join_all;

pub use self::{list::ServerList, variables::Variable};
use self::{table::Table, variables::Variables};
use super::{Job, with_dotenv};
use crate::{
    Error, LoneServer, Vars,
    tools::{Catalog, Listed},
};

/// What a server list comes to.
#[derive(Debug)]
pub struct Import {
    /// The `[servers]` and `[tools]` tables. They hold no secret.
    pub tables: String,
    /// What became of each server, by name, in the list's order.
    pub servers: Vec<(String, Imported)>,
    /// What the tables use and the job does not have yet.
    pub variables: Vec<Variable>,
    /// What was in the list but has no counterpart in a job.
    pub notices: Vec<String>,
}

/// What became of one server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Imported {
    /// Its tools are drafted.
    Drafted {
        /// How many say that they only read.
        reads: usize,
        /// How many do not.
        writes: usize,
    },
    /// It is imported, but cannot list its tools until these variables are set.
    NeedsVariables(Vec<String>),
    /// It is imported, but cannot list its tools until someone logs in.
    NeedsLogin,
    /// It did not start, for this reason. Its table is commented out, so that the job runs without it.
    Down(String),
    /// It is not imported, for this reason.
    Skipped(String),
}

impl Import {
    /// Imports `list` for a job that sees `vars`. It **starts or reaches each server** to list its tools, and writes
    /// nothing.
    pub async fn of(list: &ServerList, vars: &Vars) -> Result<Self, Error> {
        let dir = &list.job_dir;
        let vars = with_dotenv(dir, vars)?;
        let (mut variables, mut notices) = (Variables::new(list), Vec::new());
        let make = |(name, entry): (&String, _)| Table::new(name, entry, list, &mut variables, &mut notices);
        let tables: Vec<_> = list.servers.iter().map(make).collect();
        let known = variables.filled_in(&vars);
        let tried = join_all(tables.iter().map(async |table| match table {
            Ok(table) => try_server(table, dir, &known).await,
            Err(reason) => Err(Imported::Skipped(reason.clone())),
        }));
        let tried = tried.await;

        let mut import = Self { tables: String::new(), servers: Vec::new(), variables: Vec::new(), notices };
        let mut tools = Vec::new();
        for ((name, table), tried) in list.servers.keys().zip(&tables).zip(tried) {
            let outcome = match tried {
                Ok(listed) => {
                    let reads = listed.iter().filter(|tool| tool.reads_only == Some(true)).count();
                    let writes = listed.len() - reads;
                    tools.extend(listed);
                    Imported::Drafted { reads, writes }
                }
                Err(Imported::Down(reason)) => Imported::Down(variables.hide(reason)),
                Err(outcome) => outcome,
            };
            if let Ok(table) = table {
                import.add(table, &outcome, variables.missing(&table.needs, &vars));
            }
            import.servers.push((name.clone(), outcome));
        }
        // Without the table, the first command that can reach the servers prints one.
        if !tools.is_empty() {
            import.tables += "# Drafted from what the tools say of themselves. Check it: a read runs unasked.\n";
            import.tables += &Catalog::new(tools).draft();
        }
        Ok(import)
    }

    fn add(&mut self, table: &Table, outcome: &Imported, missing: Vec<Variable>) {
        let mut text = table.text.clone();
        if matches!(outcome, Imported::Down(_)) {
            text = text.lines().map(|line| format!("# {line}\n")).collect();
            text.insert_str(0, "# This server did not start. To use it, take out the # before each line.\n");
        }
        for variable in missing {
            if !self.variables.iter().any(|known| known.name == variable.name) {
                self.variables.push(variable);
            }
        }
        self.tables += &(text + "\n");
    }
}

/// Goes through the table's own text, so that what is tried is what the job will do.
async fn try_server(table: &Table, dir: &Path, vars: &Vars) -> Result<Vec<Listed>, Imported> {
    let unset: Vec<_> = table.needs.iter().filter(|name| vars.get(name).is_none()).cloned().collect();
    if !unset.is_empty() {
        return Err(Imported::NeedsVariables(unset));
    }
    let job = Job::parse(dir, &table.text, vars.clone()).map_err(|error| match error {
        Error::Input { message, .. } => Imported::Down(message),
        other => Imported::Down(other.to_string()),
    })?;
    let mut listed = Vec::new();
    for (name, config) in &job.file.servers {
        let server = LoneServer::open(name, config, dir, vars.clone()).await;
        let server = server
            .map_err(|error| if error.needs_login() { Imported::NeedsLogin } else { Imported::Down(error.message) })?;
        listed.extend(server.listed());
        server.close().await;
    }
    Ok(listed)
}
