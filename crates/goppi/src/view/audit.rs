//! The audit trail: one JSON object for each entry of the log. It tells of decisions, not of prompts and answers.

use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    path::Path,
};

use goppi_core::{Event, State};
use serde_json::Value;

use super::{Line, Mask, story::tell};
use crate::{
    Error,
    store::{ItemRow, Log, StoreError, Stored},
};

/// An item that the trail has not seen the end of.
struct Open<'a> {
    item: ItemRow,
    state: State,
    mask: Mask<'a>,
}

pub(super) fn each_line(
    log: &Log<'_>,
    masked: &[String],
    mut visit: impl FnMut(&Value) -> io::Result<()>,
) -> Result<(), Error> {
    let mut line_of = teller(log, masked);
    log.each_event(|stored| visit(&line_of(&stored)?).map_err(Error::file("write", Path::new("the audit lines"))))
}

/// Gives the line of each entry that it is handed. They must follow one another, from any entry on.
pub(super) fn teller<'a>(
    log: &'a Log<'_>,
    masked: &'a [String],
) -> impl FnMut(&Stored) -> Result<Value, StoreError> + 'a {
    let mut open = HashMap::new();
    move |stored| {
        let item = match open.entry(stored.item) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Open::before(log, stored, masked)?),
        };
        let line = item.line(log, stored)?;
        if item.state.ending().is_some() {
            open.remove(&stored.item);
        }
        Ok(line)
    }
}

impl<'a> Open<'a> {
    fn before(log: &Log<'_>, next: &Stored, masked: &'a [String]) -> Result<Self, StoreError> {
        let mut open = Self { item: log.item(next.item)?, state: State::default(), mask: Mask::new(masked) };
        for stored in log.events_before(next.item, next.position)? {
            open.line(log, &stored)?;
        }
        Ok(open)
    }

    fn line(&mut self, log: &Log<'_>, stored: &Stored) -> Result<Value, StoreError> {
        let event = stored.event()?;
        let mut line =
            serde_json::to_value(Line { text: None, ..tell(log, &self.item, &self.state, stored, &event)? })?;
        if let Event::Started { input, .. } = &event {
            self.mask.learn(input);
        }
        self.mask.apply(&mut line);
        line["hash"] = hex::encode(&stored.hash).into();
        self.state.apply(stored.at, event);
        Ok(line)
    }
}
