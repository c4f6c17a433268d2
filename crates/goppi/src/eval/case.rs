//! A file of cases: one JSON object a line.

use std::{
    collections::{BTreeMap, HashSet},
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use goppi_core::{Agent, Args, Reason, StandIn, expr::Scope};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Error, Job,
    error::suggest,
    files,
    job::{explain_serde, file::Span},
    tools::Catalog,
};

const FORM: &str = r#"a case is one line, as in {"item": "Seoul", "calls": [{"tool": "get_weather_info"}]}"#;

/// What templates see as `run.name`.
const RUN_NAME: &str = "eval";

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CaseFile {
    pub name: Option<String>,
    pub item: Value,
    #[serde(default)]
    pub calls: Vec<ExpectedCall>,
    #[serde(default, rename = "match")]
    pub matching: Matching,
    #[serde(default)]
    pub forbid: Vec<String>,
    #[serde(default)]
    pub results: BTreeMap<String, Value>,
    #[serde(default)]
    pub errors: BTreeMap<String, String>,
    #[serde(default)]
    pub answer: AnswerChecks,
    pub exit_reason: Option<Reason>,
    pub max_turns: Option<NonZeroU32>,
    pub max_cost_usd: Option<f64>,
    pub max_time: Option<Span>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectedCall {
    pub tool: String,
    #[serde(default, skip_serializing_if = "Args::is_empty")]
    pub args: Args,
    /// Stands in for the tool when it is called with these arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Matching {
    /// These calls in this order, with any others between them.
    #[default]
    InOrder,
    /// These calls in this order, and no others.
    Exact,
    /// These calls, among any others.
    AnyOrder,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct AnswerChecks {
    pub contains: Texts,
    pub excludes: Texts,
    pub equals: Option<String>,
    pub pattern: Option<String>,
    pub fields: Option<Args>,
    pub rubric: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a text or a list of texts")]
pub(super) enum Texts {
    One(String),
    Several(Vec<String>),
}

impl Default for Texts {
    fn default() -> Self {
        Self::Several(Vec::new())
    }
}

impl Texts {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
        }
    }
}

/// A case that fits the job.
#[derive(Debug, Clone)]
pub(super) struct Case {
    pub file: CaseFile,
    /// What it is known by from one evaluation to the next.
    pub name: String,
    pub path: PathBuf,
    pub line: usize,
    pub scope: Scope,
    pub prompt: String,
    pub pattern: Option<Regex>,
}

pub(super) fn read(job: &Job, path: &Path) -> Result<Vec<Case>, Error> {
    let (text, mut names) = (files::read_text(path)?, HashSet::new());
    let mut cases = Vec::new();
    for (text, line) in text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
        let refuse = |(message, hint): (String, String)| Error::input(path, Some(line), message, hint);
        let mut case = Case::parse(job, text, path, line).map_err(refuse)?;
        if case.file.name.is_some() && names.contains(&case.name) {
            return Err(refuse((format!("another case is named {:?}", case.name), "give each its own name".into())));
        }
        let stem = case.name.clone();
        for nth in 2.. {
            if names.insert(case.name.clone()) {
                break;
            }
            case.name = format!("{stem} ({nth})");
        }
        cases.push(case);
    }
    if cases.is_empty() { Err(Error::input(path, None, "it has no cases", FORM)) } else { Ok(cases) }
}

impl Case {
    fn parse(job: &Job, text: &str, path: &Path, line: usize) -> Result<Self, (String, String)> {
        let file: CaseFile = serde_json::from_str(text).map_err(|error| {
            let message = error.to_string();
            let message = message.split(" at line ").next().unwrap_or_default();
            explain_serde(message).unwrap_or_else(|| (format!("{message} (column {})", error.column()), FORM.into()))
        })?;
        let mut scope = Scope { item: file.item.clone(), id: String::new(), run: RUN_NAME.into() };
        let unfit = |key: &str, error: String| {
            (
                format!("the job's `{key}` does not fit this item: {error}"),
                "give `item` the shape of the job's own items".into(),
            )
        };
        scope.id = job.identity.name(&scope).map_err(|error| unfit("id", error))?;
        let prompt = job.prompt.render(scope.names()).map_err(|error| unfit("prompt", error.to_string()))?;
        let pattern = file.answer.pattern.as_deref().map(Regex::new).transpose();
        let pattern = pattern.map_err(|error| {
            (format!("`pattern` cannot be used: {error}"), "it is a regular expression, without look-around".into())
        })?;
        if file.max_cost_usd.is_some_and(|usd| usd < 0.0) {
            return Err(("`max_cost_usd` is below 0".into(), "give dollars, as in 0.01".into()));
        }
        if let Some(tool) = file.calls.iter().map(|call| &call.tool).find(|tool| file.forbid.contains(tool)) {
            return Err((format!("{tool} is both expected and forbidden"), "take it out of one of the two".into()));
        }
        let name = file.name.clone().unwrap_or_else(|| scope.id.clone());
        Ok(Self { file, name, path: path.to_owned(), line, scope, prompt, pattern })
    }

    /// The same case with each tool under the name that the model knows. One that names a tool or an argument that does
    /// not exist could never pass, or never fail.
    pub fn resolved(&self, catalog: &Catalog, agent: &Agent) -> Result<Self, Error> {
        let refuse = |(message, hint): (String, String)| Error::input(&self.path, Some(self.line), message, hint);
        let offered = agent.all_tool_names();
        let resolve = |name: &String, must_be_allowed: bool| match catalog.lookup(name) {
            _ if offered.contains(name.as_str()) => Ok(name.clone()),
            Ok(tool) if !must_be_allowed || offered.contains(tool.name.as_str()) => Ok(tool.name.clone()),
            Ok(_) => Err(refuse((
                format!("the job does not allow {name}"),
                "list it under [tools], or take it out of the case".into(),
            ))),
            Err(fault) => Err(refuse(fault)),
        };
        let mut file = self.file.clone();
        for call in &mut file.calls {
            call.tool = resolve(&call.tool, true)?;
            let known = catalog.tools().iter().find(|tool| tool.name == call.tool).and_then(|tool| tool.arguments());
            if let Some((known, name)) = known.and_then(|known| {
                call.args.keys().find(|name| !known.contains(&name.as_str())).map(|name| (known, name))
            }) {
                return Err(refuse((format!("{} has no argument `{name}`", call.tool), suggest(name, known))));
            }
        }
        file.forbid = file.forbid.iter().map(|name| resolve(name, false)).collect::<Result<_, _>>()?;
        file.results = file
            .results
            .into_iter()
            .map(|(name, result)| Ok((resolve(&name, true)?, result)))
            .collect::<Result<_, Error>>()?;
        file.errors = file
            .errors
            .into_iter()
            .map(|(name, error)| Ok((resolve(&name, true)?, error)))
            .collect::<Result<_, Error>>()?;
        Ok(Self { file, ..self.clone() })
    }

    pub fn stand_ins(&self) -> Vec<StandIn> {
        let stand_in = |tool: &String, args: Option<&Args>, result: &Value, is_error| StandIn {
            tool: tool.clone(),
            args: args.cloned(),
            text: result.as_str().map_or_else(|| result.to_string(), str::to_owned),
            is_error,
        };
        let CaseFile { calls, results, errors, .. } = &self.file;
        let of_calls =
            calls.iter().filter_map(|call| Some(stand_in(&call.tool, Some(&call.args), call.result.as_ref()?, false)));
        let of_errors = errors.iter().map(|(tool, error)| stand_in(tool, None, &error.as_str().into(), true));
        of_calls
            .chain(of_errors)
            .chain(results.iter().map(|(tool, result)| stand_in(tool, None, result, false)))
            .collect()
    }
}
