//! A job: `goppi.toml` and the files that it names, read and checked before anything runs.

mod dotenv;
pub(crate) mod file;
#[cfg(feature = "cluster")]
mod fingerprint;
mod import;
mod login;
mod role;
pub(crate) mod skills;
mod source;

use std::path::{Component, Path, PathBuf};

use goppi_core::expr::{ExprError, Template};
use serde_json::Value;

pub use self::dotenv::with_dotenv;
pub use self::import::{Import, Imported, ServerList, Variable};
use self::{file::JobFile, source::Unset};
pub(crate) use self::{
    role::Role,
    source::{Place, Source, explain_serde},
};
use crate::{
    Error, Function,
    error::suggest,
    files,
    items::{Identity, ReportTemplate},
    run::SummaryJob,
    store::Location,
    vars::Vars,
};

/// The name of a job's file in its folder.
pub const JOB_FILE: &str = "goppi.toml";

const SHORTEST_HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(3);

/// A job that is ready to [`run`](crate::run).
#[derive(Debug)]
pub struct Job {
    pub(crate) dir: PathBuf,
    pub(crate) file: JobFile,
    pub(crate) source: Source,
    pub(crate) vars: Vars,
    pub(crate) location: Location,
    /// The job file, with its variables unexpanded.
    #[cfg(feature = "cluster")]
    text: String,
    pub(crate) role: Role,
    pub(crate) output: Option<Value>,
    pub(crate) prompt: Template,
    pub(crate) identity: Identity,
    pub(crate) report: ReportTemplate,
    pub(crate) summary: Option<SummaryJob>,
    pub(crate) functions: Vec<Function>,
}

impl Job {
    /// Reads the job in `dir`. It sees this process's variables, then those of the `.env` in `dir`.
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, Error> {
        Self::parse(dir.as_ref(), &read_job_file(dir.as_ref())?, Vars::from_process())
    }

    /// Makes a job from the text of a job file. Its paths and its state are in `dir`, and it sees `vars`, then the
    /// variables of the `.env` in `dir`.
    pub fn parse(dir: impl AsRef<Path>, text: &str, vars: Vars) -> Result<Self, Error> {
        Self::read(dir.as_ref(), text, &vars, Unset::Refuse)
    }

    /// As [`load`](Self::load), for a [`replay`](crate::replay): the variables that the job file names need not be set.
    pub fn load_offline(dir: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read(dir.as_ref(), &read_job_file(dir.as_ref())?, &Vars::from_process(), Unset::Keep)
    }

    fn read(dir: &Path, text: &str, vars: &Vars, unset: Unset) -> Result<Self, Error> {
        let vars = with_dotenv(dir, vars)?;
        let (file, source) = source::parse(&shown(dir.join(JOB_FILE)), text, &vars, unset)?;
        if unset == Unset::Refuse {
            check_settings(&file, &source)?;
        }
        let role = Role::load(dir, &source, String::new(), file.agent())?;
        let output = role.output.clone();
        let summary = SummaryJob::new(dir, &file, &source)?;

        let prompt = Template::parse(file.prompt.as_deref().unwrap_or("{{ item }}"));
        let prompt = checked(prompt, Template::reads, &["item", "id", "run"], &source.at("prompt"))?;
        let identity = checked(Identity::parse(file.id.as_deref()), Identity::reads, &["item"], &source.at("id"))?;
        let report = ReportTemplate::new(dir, &file, file.report.as_deref().unwrap_or("reports/{{ id }}.md"));
        let report = checked(report, ReportTemplate::reads, &["item", "id", "run"], &source.at("report"))?;
        Ok(Self {
            dir: dir.to_owned(),
            location: Location::of(dir, &file, &source, &vars)?,
            #[cfg(feature = "cluster")]
            text: text.to_owned(),
            file,
            source,
            vars,
            role,
            output,
            prompt,
            identity,
            report,
            summary,
            functions: Vec::new(),
        })
    }

    /// Adds a tool that is written in Rust. Like any other, it is offered only if `[tools]` lists it.
    pub fn with_tool(mut self, function: Function) -> Self {
        self.functions.push(function);
        self
    }

    /// The job's folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The variables that the job sees.
    pub fn vars(&self) -> &Vars {
        &self.vars
    }

    /// Whether workers run its plan, so that the work goes on without the caller of [`run`](crate::run).
    pub fn has_workers(&self) -> bool {
        self.file.cluster.is_some()
    }

    /// The JSON Schema of `goppi.toml`, for editors.
    pub fn schema() -> Value {
        let mut settings = schemars::generate::SchemaSettings::draft07();
        settings.inline_subschemas = false;
        settings.into_generator().into_root_schema_for::<JobFile>().to_value()
    }

    /// Reads the job file without needing the variables or the files that it names.
    pub(crate) fn peek(dir: &Path) -> Result<JobFile, Error> {
        Ok(Self::glance(dir)?.0)
    }

    /// Whether it has `items`. One without is only asked questions.
    pub fn has_plan(&self) -> bool {
        self.file.items.is_some()
    }

    /// Where the job in `dir` keeps its store, found as by [`peek`](Self::peek).
    pub(crate) fn locate(dir: &Path) -> Result<Location, Error> {
        let own = Location::in_folder(dir);
        match Self::glance(dir) {
            Ok((file, source, vars)) => Location::of(dir, &file, &source, &vars),
            // A log can be read while its job file is being mended.
            Err(_) if own.has_own_log() || !dir.join(JOB_FILE).exists() => Ok(own),
            Err(error) => Err(error),
        }
    }

    fn glance(dir: &Path) -> Result<(JobFile, Source, Vars), Error> {
        let vars = with_dotenv(dir, &Vars::from_process())?;
        let (file, source) = source::parse(&shown(dir.join(JOB_FILE)), &read_job_file(dir)?, &vars, Unset::Keep)?;
        Ok((file, source, vars))
    }
}

/// `path` without a leading `./`.
pub(crate) fn shown(path: PathBuf) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

fn read_job_file(dir: &Path) -> Result<String, Error> {
    let path = dir.join(JOB_FILE);
    if !path.exists() {
        return Err(no_job(dir));
    }
    files::read_text(&path)
}

pub(crate) fn no_job(dir: &Path) -> Error {
    let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
    Error::request(
        format!("there is no {JOB_FILE} in {}", dir.display()),
        "name the job's folder with -C, or start a job with `goppi init`",
    )
}

/// The text of a file that the job file names at `place`.
pub(crate) fn read_named(dir: &Path, name: &str, place: &Place<'_>) -> Result<String, Error> {
    files::read_text(&shown(dir.join(name))).map_err(|error| match error {
        Error::File { .. } => place.error(error, "paths are relative to the folder of the job file"),
        other => other,
    })
}

fn check_settings(file: &JobFile, source: &Source) -> Result<(), Error> {
    for (name, server) in &file.servers {
        let place = source.at("servers").at(name);
        server.check().map_err(|message| place.nearest_in(&message).error(&message, source::SEE_SCHEMA))?;
    }
    match &file.cluster {
        Some(_) if file.store().is_none() => {
            let hint = "add `store = \"postgres://…\"` above the first [table] of the file";
            return Err(source.at("cluster").error("workers need a log that they can all reach", hint));
        }
        Some(_) if file.model.is_none() => {
            let message = "the job names no model, so each worker would choose its own";
            return Err(source.at("cluster").error(message, "add `model` above the first [table] of the file"));
        }
        Some(cluster) if cluster.heartbeat() < SHORTEST_HEARTBEAT => {
            let message = format!("it is below {SHORTEST_HEARTBEAT:?}");
            return Err(source.at("cluster").at("heartbeat").error(message, "give a length such as \"30s\""));
        }
        _ => {}
    }
    match &file.notify {
        Some(notify) if notify.command.is_none() && notify.url.is_none() => {
            Err(source.at("notify").error("it names nobody to tell", "give it a `command` or a `url`"))
        }
        _ => Ok(()),
    }
}

/// A parsed template or condition, once it is known to read only the names in `allowed`.
pub(crate) fn checked<T>(
    parsed: Result<T, ExprError>,
    reads: impl FnOnce(&T) -> std::collections::BTreeSet<String>,
    allowed: &[&str],
    place: &Place<'_>,
) -> Result<T, Error> {
    const FUNCTIONS: [&str; 4] = ["range", "dict", "namespace", "loop"];
    let parsed = parsed.map_err(|error| place.error(error, "templates and conditions are written in Jinja"))?;
    for name in reads(&parsed) {
        let root = name.split('.').next().unwrap_or_default();
        if !allowed.contains(&root) && !FUNCTIONS.contains(&root) {
            return Err(place.error(format!("`{root}` is not defined here"), suggest(root, allowed.iter().copied())));
        }
    }
    Ok(parsed)
}
