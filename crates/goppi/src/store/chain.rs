//! The hash chain over all of a job's events.

use goppi_core::{Millis, ledger::Stamp};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{
    Log, StoreError, Stored,
    log::Result,
    sql::{Row, params},
};

const TAG_BYTES: usize = 5;

/// The last entry of the log.
#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    pub position: i64,
    pub hash: [u8; 32],
}

/// What an entry's hash covers, besides the entry before it.
pub(super) struct Link<'a> {
    pub at: Millis,
    pub run: &'a str,
    pub item: &'a str,
    pub body: &'a str,
}

impl Head {
    pub fn then(self, link: &Link<'_>) -> Self {
        let position = self.position + 1;
        let mut hasher = Sha256::new_with_prefix(self.hash);
        hasher.update(position.to_be_bytes());
        hasher.update(link.at.to_be_bytes());
        for text in [link.run, link.item, link.body] {
            hasher.update((text.len() as u64).to_be_bytes());
            hasher.update(text);
        }
        Self { position, hash: hasher.finalize().into() }
    }

    pub fn stamp(self, at: Millis) -> Stamp {
        Stamp { position: self.position, at, tag: hex::encode(&self.hash[..TAG_BYTES]) }
    }
}

/// The outcome of checking the chain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Verified {
    /// How many entries are sound.
    pub entries: i64,
    /// The hash of the last sound one. Kept elsewhere, it shows later whether the log was cut short or rewritten.
    pub head: String,
    /// The first thing that is wrong.
    pub broken: Option<Break>,
}

/// What is wrong with the log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Break {
    /// This entry is not the one that was recorded in its place.
    #[error("entry {0} was altered or moved")]
    Altered(i64),
    /// This entry is missing.
    #[error("entry {0} was removed")]
    Removed(i64),
    /// The recorded skill and tools with this hash have changed.
    #[error("the recorded skill and tools {0} were altered or removed")]
    SetupAltered(String),
    /// No entry has this hash, which was once the head.
    #[error("no entry has the hash {0}: the log was cut short or rewritten since that was its head")]
    HeadMissing(String),
}

enum Stop {
    Broken(Break),
    Store(StoreError),
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Log<'_> {
    pub(super) fn read_head(&self) -> Result<Head> {
        let sql = "SELECT id, hash FROM events ORDER BY id DESC LIMIT 1";
        Ok(self.one(sql, params![], |row| Ok(Head { position: row.get(0)?, hash: row.get(1)? }))?.unwrap_or_default())
    }

    /// Walks the chain, and looks for `earlier_head` on the way.
    pub fn verify(&self, earlier_head: Option<&str>) -> Result<Verified> {
        let mut head = Head::default();
        let wanted = earlier_head.map(|text| hex::decode(text.trim()).unwrap_or_default());
        let mut is_found = wanted.as_ref().is_none_or(|wanted| *wanted == head.hash);
        let mut setups = std::collections::BTreeSet::new();
        let walked = self.each_link(|stored, names| {
            let expected = head.position + 1;
            if stored.position > expected {
                return Err(Stop::Broken(Break::Removed(expected)));
            }
            let (run, item) = names.ok_or(Stop::Broken(Break::Altered(stored.position)))?;
            let next = head.then(&Link { at: stored.at, run: &run, item: &item, body: &stored.body });
            if stored.position != expected || stored.hash != next.hash {
                return Err(Stop::Broken(Break::Altered(stored.position)));
            }
            head = next;
            if let Some(hash) = stored
                .body
                .strip_prefix(r#"{"started":{"setup":""#)
                .and_then(|rest| rest.split('"').next())
                .filter(|hash| !setups.contains(*hash))
            {
                setups.insert(hash.to_owned());
            }
            is_found |= wanted.as_ref().is_some_and(|wanted| *wanted == head.hash);
            Ok(())
        });
        let broken = match walked {
            Err(Stop::Store(error)) => return Err(error),
            Err(Stop::Broken(broken)) => Some(broken),
            Ok(()) if !is_found => earlier_head.map(|hash| Break::HeadMissing(hash.to_owned())),
            Ok(()) => self.altered_setup(setups)?.map(Break::SetupAltered),
        };
        Ok(Verified { entries: head.position, head: hex::encode(head.hash), broken })
    }

    /// Gives `visit` every event in order, with the names of its run and its item if those exist.
    fn each_link(
        &self,
        mut visit: impl FnMut(Stored, Option<(String, String)>) -> std::result::Result<(), Stop>,
    ) -> std::result::Result<(), Stop> {
        let sql = "SELECT events.id, item, at, hash, body, runs.name, items.name FROM events
                   LEFT JOIN items ON items.id = item LEFT JOIN runs ON runs.id = run ORDER BY events.id";
        let mut stopped = Ok(());
        let read = self.sql.query(sql, &[], &mut |row| {
            stopped = visit(Stored::from_row(row)?, row.get::<Option<String>>(5)?.zip(row.get(6)?));
            if stopped.is_ok() { Ok(()) } else { Err(StoreError::Closed) }
        });
        stopped.and_then(|()| Ok(read?))
    }

    fn altered_setup(&self, used: std::collections::BTreeSet<String>) -> Result<Option<String>> {
        for hash in used {
            let digest = |row: &dyn Row| Ok(goppi_core::digest(row.bytes(0)));
            if self.one("SELECT body FROM setups WHERE hash = ?", [&hash], digest)?.as_ref() != Some(&hash) {
                return Ok(Some(hash));
            }
        }
        Ok(None)
    }
}
