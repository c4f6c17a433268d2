//! `[notify]`: telling a program or a webhook that something waits for a person.

use std::{process::Stdio, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{Approval, Job, job::file::NotifyFile, view::Mask};

const PATIENCE: Duration = Duration::from_secs(15);
const LONGEST_NAME: usize = 64;

pub(super) struct Notifier {
    job: Arc<Job>,
    config: NotifyFile,
}

impl Notifier {
    pub fn of(job: &Arc<Job>) -> Option<Self> {
        job.file.notify.clone().map(|config| Self { job: Arc::clone(job), config })
    }

    pub async fn tell(&self, approval: &Approval) -> Result<(), String> {
        let mut body = serde_json::to_value(approval).map_err(|error| error.to_string())?;
        let mut mask = Mask::new(&self.job.file.audit.mask);
        if mask.is_on() {
            body["said"] = Value::Null;
            if approval.input.is_some() {
                body["input"]["message"] = Value::Null;
            }
            mask.apply(&mut body);
        }
        body["text"] = headline(approval, &body).into();
        let telling = async {
            if let Some(program) = &self.config.command {
                self.run(program, &body).await?;
            }
            match &self.config.url {
                Some(url) => self.post(url, &body).await,
                None => Ok(()),
            }
        };
        tokio::time::timeout(PATIENCE, telling).await.unwrap_or_else(|_| Err(format!("no answer in {PATIENCE:?}")))
    }

    async fn run(&self, program: &str, body: &Value) -> Result<(), String> {
        let failed = |error: std::io::Error| format!("{program}: {error}");
        let beside_job = std::path::absolute(self.job.dir.join(program)).map_err(failed)?;
        let mut command = if program.contains(['/', '\\']) { Command::new(beside_job) } else { Command::new(program) };
        command.args(&self.config.args).current_dir(&self.job.dir).kill_on_drop(true);
        command.env_clear().envs(self.job.vars.for_children()).envs(&self.config.env);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map_err(failed)?;
        if let Some(mut stdin) = child.stdin.take() {
            // A program that only rings a bell need not read it.
            let _ = stdin.write_all(format!("{body}\n").as_bytes()).await;
        }
        let status = child.wait().await.map_err(failed)?;
        if status.success() { Ok(()) } else { Err(format!("{program} ended with {status}")) }
    }

    async fn post(&self, url: &str, body: &Value) -> Result<(), String> {
        let failed = |error: reqwest::Error| format!("the webhook: {}", error.without_url());
        let request = crate::http::client().build().map_err(failed)?.post(url).json(body);
        let request = self.config.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let status = request.send().await.map_err(failed)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the webhook answered {status}")) }
    }
}

/// Chat services show a webhook's `text`. Nothing that a model or a customer wrote goes into it, as it is markup; that
/// rules out the item's id. The names are taken from the `masked` body, since a mask would miss them once reduced.
fn headline(approval: &Approval, masked: &Value) -> String {
    let [tool, run] = ["tool", "run"].map(|field| without_markup(masked[field].as_str().unwrap_or_default()));
    let what = format!("{} ({tool}, run {run})", approval.id);
    match (&approval.input, approval.state.to_string().replace('_', " ")) {
        (Some(_), _) => format!("goppi: request for input {what} waits for a person"),
        (None, state) => format!("goppi: write {what} is {state} and waits for a person"),
    }
}

/// The words of `name`, joined by `-`. Even a dot would make a link, and an `_` at a word's edge italics.
fn without_markup(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric() && c != '_').map(|word| word.trim_matches('_'));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").chars().take(LONGEST_NAME).collect()
}
