//! Keeping done writes recognisable when the job file changes how they are named.

use std::sync::Arc;

use goppi_core::ledger::{Entry, Status, WriteId, WriteRule};

use super::Log;
use crate::Error;

impl Log<'_> {
    /// Renders the keys and amounts of earlier writes anew wherever their rule has changed, and carries over the
    /// writes of a server that was renamed. `servers` are the job's.
    pub fn adopt_rules(&self, rules: &[Arc<WriteRule>], servers: &[String]) -> Result<(), Error> {
        for rule in rules {
            let (server, tool, fingerprint) = (&rule.target.server, &rule.target.tool, rule.fingerprint());
            let known: Vec<(String, String)> =
                self.all("SELECT server, fingerprint FROM rules WHERE tool = ? ORDER BY server", [tool], |row| {
                    Ok((row.get(0)?, row.get(1)?))
                })?;
            let is_outdated = |(name, print): &&(String, String)| {
                let still_has_it =
                    || rules.iter().any(|other| other.target.server == *name && other.target.tool == *tool);
                let is_new_here = known.iter().all(|(name, _)| name != server);
                if name == server {
                    *print != fingerprint
                } else {
                    !still_has_it() && (is_new_here || !servers.contains(name))
                }
            };
            for (old_server, _) in known.iter().filter(is_outdated) {
                if !self.other_drivers()?.is_empty() {
                    let message =
                        format!("the key of {tool} has changed while another goppi command still uses the old one");
                    return Err(Error::request(message, "let that command end first"));
                }
                let sql = "SELECT entry FROM writes WHERE server = ? AND tool = ? ORDER BY undo, rowid";
                self.entries(sql, [old_server, tool])?.iter().try_for_each(|entry| self.rekey(entry, rule))?;
                self.execute("DELETE FROM rules WHERE server = ? AND tool = ?", [old_server, tool])?;
            }
            self.execute("INSERT OR IGNORE INTO rules VALUES (?, ?, ?)", [server, tool, &fingerprint])?;
        }
        Ok(())
    }

    fn rekey(&self, before: &Entry, rule: &WriteRule) -> Result<(), Error> {
        let mut after = before.clone();
        let draft = &mut after.draft;
        if draft.call.target.server == draft.key.target.server {
            draft.call.target.server.clone_from(&rule.target.server);
        }
        if before.id.undo {
            let original = self.entry(WriteId { undo: false, ..before.id })?;
            draft.key = original.map_or_else(|| before.draft.key.clone(), |original| original.draft.key);
        } else {
            draft.amount = rule.amount_of(&draft.scope, &draft.call.args);
            match rule.key_of(&draft.scope, &draft.call.args, before.root()) {
                Ok(key) => draft.key = key,
                Err(_) if !before.counts() || before.status == Status::Undone => draft.key.target = rule.target.clone(),
                Err(error) => {
                    let message = format!(
                        "the new `key` of {} does not fit a write that item {:?} made earlier ({}): {error}",
                        rule.target.tool, draft.scope.id, draft.call
                    );
                    let hint = "that write could then be made again; restore the key, or make it cover the old \
                                arguments too, as in `{{ args.new | default(args.old) }}`";
                    return Err(Error::request(message, hint));
                }
            }
        }
        self.save_entry(Some(before), &after)?;
        Ok(self.wake(&before.draft.key)?)
    }
}
