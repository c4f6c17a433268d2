//! Replay: would today's job file have decided anything differently?
//!
//! The log is walked in its own order. Before each event that was a decision, the core is asked what it would do now,
//! with the ledger as it stood at that moment. Models, tools and people say what they said. An item is followed up to
//! its first difference, since what would have come after that was never recorded.

mod ledger;
mod player;

use std::{collections::HashMap, sync::Arc};

use goppi_core::{Event, ItemId, Task, expr::Scope};
use serde::Serialize;

use self::{ledger::Ledger, player::Player};
use crate::{
    Error, Job, Line, Records,
    store::{ItemRow, Log, Stored},
    tools::{Catalog, Grant, Roster},
    view,
};

const MOST_LISTED: usize = 100;

/// What a replay found.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Replayed {
    /// How many items were replayed.
    pub items: u64,
    /// How many of them would have gone differently.
    pub differing: u64,
    /// The first difference of each, in the order of the log, for up to 100 items.
    pub differences: Vec<Difference>,
    /// Whether the skill, the prompt or the tools on offer are not what the model saw. Recorded replies cannot show
    /// what it would make of that.
    pub model_input_changed: bool,
}

/// A decision that would be another today.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Difference {
    /// What the log has.
    pub recorded: Line,
    /// What would happen in its place.
    pub today: Line,
}

/// Replays the item `id`, or all items, of the run with this name or of the latest. It needs no key and no server, and
/// changes nothing.
pub fn replay(job: &Job, run: Option<&str>, id: Option<&str>) -> Result<Replayed, Error> {
    Records::of(job)?.read(|log| {
        let never_ran =
            || Error::request("there is nothing to replay", "the job has not run yet; start it with `goppi run`");
        let only = id.map(|id| view::find_item(log, run, id).and_then(|id| Ok(log.item(id)?))).transpose()?;
        let run = match &only {
            Some(item) => item.run,
            None => view::find_run(log, run)?.ok_or_else(never_ran)?.id,
        };
        let (catalog, must_ask): (Catalog, Option<String>) =
            serde_json::from_str(&log.last_tools()?.ok_or_else(never_ran)?).map_err(crate::StoreError::from)?;
        let roster = Roster::new(
            job,
            &catalog,
            Grant::new(job, &catalog, must_ask.as_deref())?,
            &goppi_search::Settings::words_only(),
        )?;
        let mut walk = Walk {
            log,
            job,
            ledger: Ledger::new(Arc::clone(&roster.write_rules)),
            roster,
            run,
            only,
            players: HashMap::new(),
            is_followed: HashMap::new(),
            found: Replayed::default(),
        };
        log.each_event(|stored| walk.take(&stored))?;
        Ok(walk.found)
    })
}

struct Walk<'a> {
    log: &'a Log<'a>,
    job: &'a Job,
    roster: Roster,
    run: i64,
    only: Option<ItemRow>,
    ledger: Ledger,
    /// The items that are being followed and have not finished.
    players: HashMap<ItemId, Player>,
    /// For each root item met so far: whether it has gone as recorded.
    is_followed: HashMap<ItemId, bool>,
    found: Replayed,
}

impl Walk<'_> {
    fn take(&mut self, stored: &Stored) -> Result<(), Error> {
        let player = match self.players.remove(&stored.item) {
            Some(player) => Some(player),
            None => self.player_before(stored)?,
        };
        let player = player.filter(|player| self.is_followed.get(&player.task.root()) != Some(&false));
        let event = stored.event()?;
        if let Some(mut player) = player {
            self.found.model_input_changed |= player.take_data(self.job, &event);
            if let Some(today) = player.disagrees(&event, stored.at, &self.ledger) {
                let recorded = view::tell(self.log, &player.row, &player.state, stored, &event)?;
                self.is_followed.insert(player.task.root(), false);
                self.found.differing += 1;
                self.found
                    .differences
                    .extend((self.found.differences.len() < MOST_LISTED).then_some(Difference { recorded, today }));
            } else {
                player.apply(stored.at, event.clone());
                self.players.extend(player.state.ending().is_none().then_some((stored.item, player)));
            }
        }
        if let Event::Write { id, change } = event {
            self.ledger.apply(id, change, stored);
        }
        Ok(())
    }

    /// The player of an event's item as it stood before that event, if the item is one to follow.
    fn player_before(&mut self, next: &Stored) -> Result<Option<Player>, Error> {
        let row = self.log.item(next.item)?;
        if row.run != self.run || self.only.as_ref().is_some_and(|only| only.name != row.root_name()) {
            return Ok(None);
        }
        let task = match self.log.parent_of(&row)? {
            None if self.is_followed.get(&row.id) == Some(&false) => return Ok(None),
            None => {
                self.found.items += u64::from(self.is_followed.insert(row.id, true).is_none());
                let scope = Scope { item: self.log.input(row.id)?, id: row.name.clone(), run: row.run_name.clone() };
                self.roster.task(row.id, row.run, scope, String::new())
            }
            Some(parent) => {
                let Some(parent) = self.players.get(&parent).map(|parent| &parent.task) else { return Ok(None) };
                let Some(agent) = parent.agent.sub_agents().find(|agent| agent.name == row.agent()) else {
                    return Ok(None);
                };
                Task { item: row.id, ancestors: parent.lineage(), agent: Arc::clone(agent), ..Task::clone(parent) }
            }
        };
        let mut player = Player::new(row, task);
        for stored in self.log.events_before(next.item, next.position)? {
            let event = stored.event()?;
            player.take_data(self.job, &event);
            player.apply(stored.at, event);
        }
        Ok(Some(player))
    }
}
