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
    let mut open = HashMap::new();
    log.each_event(|stored| {
        let teller = match open.entry(stored.item) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Open::before(log, &stored, masked)?),
        };
        let line = teller.line(log, &stored)?;
        if teller.state.ending().is_some() {
            open.remove(&stored.item);
        }
        visit(&line).map_err(Error::file("write", Path::new("the audit lines")))
    })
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
