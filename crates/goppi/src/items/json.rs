//! Items from a JSON array or from JSON Lines, read as a stream.

use std::{
    fmt,
    io::{BufReader, Read},
};

use serde::{Deserializer as _, de};
use serde_json::{Deserializer, Map, Value, value::RawValue};

use super::{Reading, Row, Visit, composed, plan_json::Entries, tape::Tape};
use crate::{Error, files};

const DEEPEST: usize = 64;

/// What may stand between two items.
const PADDING: &[u8] = b" \t\n,[";

pub(super) fn read(reading: &Reading<'_>, text: impl Read, is_array: bool, visit: Visit<'_>) -> Result<(), Error> {
    let (path, tape) = (reading.path, Tape::new(reading.path));
    let mut take = |raw: Box<RawValue>| {
        let line = tape.cut(usize::MAX, PADDING);
        let refuse = |message| Error::input(path, Some(line), message, "mend this item");
        let mut input = as_typed(&raw, 0).map_err(refuse)?;
        reading.wanted.respell(&mut input);
        visit(Row { line, input, mark: None })
    };
    let refuse = |error: serde_json::Error| {
        if error.is_io() {
            return files::read_error(path, error.into());
        }
        let hint = "give one JSON array of items, or one JSON value a line, without comments or a last comma";
        Error::input(path, Some(error.line()), format!("this is not JSON: {error}"), hint)
    };
    let mut parser = Deserializer::from_reader(tape.record(BufReader::new(text)));
    if !is_array {
        return parser.into_iter().try_for_each(|raw| take(raw.map_err(refuse)?));
    }
    let mut refusal = None;
    let parsed = parser.deserialize_seq(Elements(|raw| take(raw).map_err(|error| refusal = Some(error))));
    refusal.map_or_else(|| parsed.and_then(|()| parser.end()).map_err(refuse), Err)
}

/// Hands on an array's elements one at a time, until one is refused.
struct Elements<F>(F);

impl<'de, F: FnMut(Box<RawValue>) -> Result<(), ()>> de::Visitor<'de> for Elements<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of items")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
        while let Some(raw) = elements.next_element()? {
            (self.0)(raw).map_err(|()| de::Error::custom("an item was refused"))?;
        }
        Ok(())
    }
}

/// The value of `raw`. A number that would be printed otherwise than it was typed, such as `1.50`, becomes text.
fn as_typed(raw: &RawValue, depth: usize) -> Result<Value, String> {
    let (text, fault) = (raw.get(), |error: serde_json::Error| error.to_string());
    Ok(match text.as_bytes().first() {
        Some(b'{' | b'[') if depth == DEEPEST => return Err(format!("it is nested more than {DEEPEST} levels deep")),
        Some(b'{') => {
            let mut fields = Map::new();
            for (key, raw) in Deserializer::from_str(text).deserialize_map(Entries).map_err(fault)? {
                let key = composed(key);
                if fields.contains_key(&key) {
                    return Err(format!("it has the field {key:?} twice"));
                }
                fields.insert(key, as_typed(raw, depth + 1)?);
            }
            fields.into()
        }
        Some(b'[') => {
            let elements: Vec<&RawValue> = serde_json::from_str(text).map_err(fault)?;
            elements.into_iter().map(|raw| as_typed(raw, depth + 1)).collect::<Result<_, _>>()?
        }
        Some(b'"') => composed(serde_json::from_str(text).map_err(fault)?).into(),
        _ => {
            let prints_as_typed =
                |value: &Value| !value.is_f64() || (super::cell_text(value) == text && !text.contains('e'));
            serde_json::from_str(text).ok().filter(prints_as_typed).unwrap_or_else(|| text.into())
        }
    })
}
