//! Logging in to one of a job's servers.

use super::Job;
use crate::{
    Error,
    error::suggest,
    mcp::{self, Host},
    state_dir,
};

impl Job {
    /// Logs in to the server called `name`, and keeps the tokens for this job. `show_url` is given the page that the
    /// person must open, in a browser on this machine.
    pub async fn login(&self, name: &str, show_url: impl FnOnce(&str)) -> Result<(), Error> {
        let config = self.file.servers.get(name).ok_or_else(|| {
            let known = self.file.servers.keys().map(String::as_str);
            Error::request(format!("the job has no server named `{name}`"), suggest(name, known))
        })?;
        let host = Host { job_dir: self.dir.clone(), state_dir: state_dir(&self.dir)?, vars: self.vars.clone() };
        let logged_in = mcp::login(name, config, &host, show_url).await;
        logged_in.map_err(|error| Error::Service { message: error.message, hint: error.hint })
    }
}
