//! Telling whether two machines have the same job.

use super::{Job, file::LimitsFile};

impl Job {
    /// Equal for jobs that decide alike. Addresses and keys may differ where the job file takes them from variables.
    pub(crate) fn fingerprint(&self) -> String {
        // Comments and line endings do not count.
        let file = self.text.parse::<toml::Table>().map_or_else(|_| self.text.clone(), |table| table.to_string());
        let mut parts = format!("{} {file} {:?}", env!("CARGO_PKG_VERSION"), self.file.prompt);
        for role in self.role.all() {
            let (agent, skills) = (&role.file, Vec::from_iter(role.skills.iter().map(|skill| &skill.body)));
            let limits = LimitsFile { concurrency: None, ..agent.limits.clone() };
            parts += &format!("{:?}", (&agent.model, &agent.tools, limits, &role.skill, skills, &role.output));
        }
        goppi_core::digest(parts.replace("\r\n", "\n").replace(r"\r\n", r"\n").as_bytes())
    }
}
