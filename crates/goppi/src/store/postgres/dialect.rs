//! Putting the store's statements, values and rows into PostgreSQL's terms.

use std::{borrow::Cow, error::Error, sync::LazyLock};

use bytes::BytesMut;
use regex::{Captures, Regex};
use rusqlite::types::{Value as Owned, ValueRef};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use crate::store::sql::{Row, Value};

/// PostgreSQL's text cannot hold NUL, so that is written as this character and `0`. Unicode never assigns it.
const ESCAPE: &str = "\u{ffff}";

/// A statement as PostgreSQL takes it.
#[derive(Debug, PartialEq)]
pub(super) struct Translated {
    pub text: String,
    /// For each of its parameters, which of the caller's values that is. PostgreSQL refuses one that goes unused.
    pub values: Vec<usize>,
}

#[allow(clippy::expect_used, reason = "the patterns are constants")]
static REWRITES: LazyLock<[(Regex, &str); 7]> = LazyLock::new(|| {
    [
        // SQLite's hints for its planner and its journal.
        (r" INDEXED BY \w+| OR FAIL", ""),
        (r"CROSS JOIN", "JOIN"),
        (r"(?s)INSERT OR IGNORE (.*?)( RETURNING id)?$", "INSERT $1 ON CONFLICT DO NOTHING$2"),
        (r" LIKE ", " ILIKE "),
        (r"sum\(([^()]*)\)", "sum($1)::float8"),
        // These columns are indexed by their hashes.
        (r"(items\.name|writes\.key|waits\.key) = (\?\d+|\w+\.key)", "$1 = $2 AND hash_of($1) = hash_of($2)"),
        (r"\?(\d*)", ""),
    ]
    .map(|(pattern, replacement)| (Regex::new(pattern).expect("a valid pattern"), replacement))
});

pub(super) fn translate(sql: &str) -> Translated {
    let [rewrites @ .., (parameter, _)] = &*REWRITES;
    let text = rewrites.iter().fold(sql.to_owned(), |text, (pattern, new)| pattern.replace_all(&text, *new).into());
    let mut values = Vec::new();
    let text = parameter.replace_all(&text, |found: &Captures<'_>| {
        let after_the_last = values.iter().max().map_or(0, |last| last + 1);
        let value = found[1].parse().map_or(after_the_last, |number: usize| number - 1);
        let place = values.iter().position(|known| *known == value).unwrap_or_else(|| {
            values.push(value);
            values.len() - 1
        });
        format!("${}", place + 1)
    });
    Translated { text: text.into_owned(), values }
}

fn escape(text: &str) -> Cow<'_, str> {
    match text.contains('\0') || text.contains(ESCAPE) {
        true => text.replace(ESCAPE, &format!("{ESCAPE}1")).replace('\0', &format!("{ESCAPE}0")).into(),
        false => text.into(),
    }
}

fn unescape(text: String) -> String {
    match text.contains(ESCAPE) {
        true => text.replace(&format!("{ESCAPE}0"), "\0").replace(&format!("{ESCAPE}1"), ESCAPE),
        false => text,
    }
}

/// A value that takes the type which its statement asks for, as it would in SQLite.
#[derive(Debug)]
pub(super) struct Bound(Owned);

impl From<Value<'_>> for Bound {
    fn from(value: Value<'_>) -> Self {
        Self(match value {
            Value::Null => Owned::Null,
            Value::Integer(number) => Owned::Integer(number),
            Value::Real(number) => Owned::Real(number),
            Value::Text(text) => Owned::Text(escape(text).into_owned()),
            Value::Bytes(bytes) => Owned::Blob(bytes.to_vec()),
        })
    }
}

impl ToSql for Bound {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match (&self.0, wanted) {
            (Owned::Null, _) => Ok(IsNull::Yes),
            (Owned::Integer(number), &Type::BOOL) => (*number != 0).to_sql(wanted, out),
            (Owned::Integer(number), &Type::INT4) => i32::try_from(*number)?.to_sql(wanted, out),
            (Owned::Integer(number), &Type::FLOAT8) => (*number as f64).to_sql(wanted, out),
            (Owned::Integer(number), _) => number.to_sql_checked(wanted, out),
            (Owned::Real(number), _) => number.to_sql_checked(wanted, out),
            (Owned::Text(text), _) => text.to_sql_checked(wanted, out),
            (Owned::Blob(bytes), _) => bytes.to_sql_checked(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A row, with the values that SQLite would give.
pub(super) struct Cells(Vec<Owned>);

impl Cells {
    pub fn of(row: &tokio_postgres::Row) -> Result<Self, tokio_postgres::Error> {
        let cell = |(index, column): (usize, &tokio_postgres::Column)| {
            Ok(match *column.type_() {
                Type::BOOL => row.try_get::<_, Option<bool>>(index)?.into(),
                Type::INT4 => row.try_get::<_, Option<i32>>(index)?.into(),
                Type::INT8 => row.try_get::<_, Option<i64>>(index)?.into(),
                Type::FLOAT8 => row.try_get::<_, Option<f64>>(index)?.into(),
                Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(index)?.into(),
                _ => row.try_get::<_, Option<String>>(index)?.map(unescape).into(),
            })
        };
        row.columns().iter().enumerate().map(cell).collect::<Result<_, _>>().map(Self)
    }
}

impl Row for Cells {
    fn cell(&self, column: usize) -> ValueRef<'_> {
        self.0.get(column).map_or(ValueRef::Null, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_numbered_as_sqlite_numbers_them_and_unused_ones_are_left_out() {
        let translated =
            translate("INSERT OR IGNORE INTO t SELECT ?3, ?, ?1 FROM u INDEXED BY i WHERE items.name = ?3");
        let text = "INSERT INTO t SELECT $1, $2, $3 FROM u WHERE items.name = $1 AND hash_of(items.name) = hash_of($1) \
                    ON CONFLICT DO NOTHING";
        assert_eq!(translated, Translated { text: text.into(), values: vec![2, 3, 0] });
    }

    #[test]
    fn any_text_comes_back_as_it_was() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let text: String =
                (0..rng.usize(..8)).filter_map(|_| rng.choice(['\0', '\u{ffff}', '0', '1', '가'])).collect();
            let stored = escape(&text).into_owned();
            assert!(!stored.contains('\0'));
            assert_eq!(unescape(stored), text);
        }
    }
}
