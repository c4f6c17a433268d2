//! Copying a whole store from one database to the other.

use rusqlite::types::ValueRef;

use super::{
    Log, StoreError,
    log::Result,
    sql::{Value, params},
};

/// Each table that is copied, with its columns. Items come before the writes that refer to them.
const TABLES: [(&str, &str); 15] = [
    ("meta", "name, value"),
    (
        "runs",
        "id, name, is_plan, began_at, last_at, worked_ms, model_calls, unpriced, cost_usd, abandoned_usd, input_tokens, \
         cached_tokens, output_tokens",
    ),
    ("setups", "hash, body"),
    (
        "items",
        "id, run, name, root, position, input, status, seq, driver, wake_at, reason, detail, report, reported, mirrored",
    ),
    ("milestones", "run, worked_ms, finished, entry"),
    ("reports", "path, owner, run"),
    ("events", "id, item, at, hash, body"),
    ("drivers", "id, run"),
    ("uses", "run, kind, name, calls, ms, unpriced, usd"),
    ("holds", "item, run, driver, usd"),
    ("writes", "rowid, item, call, undo, root, server, tool, key, status, question, notified, driver, since, entry"),
    ("totals", "run, server, tool, count, amount"),
    ("waits", "server, tool, key, root"),
    ("questions", "rowid, id, item, root, since, holder, notified, inquiry, response"),
    ("rules", "server, tool, fingerprint"),
];

/// The counts, which each database keeps in its own way.
const RECOUNT: [&str; 6] = [
    "DELETE FROM tallies",
    "INSERT INTO tallies (run, status, count)
     SELECT run, status, count(*) FROM items WHERE position IS NOT NULL GROUP BY run, status",
    "DELETE FROM causes",
    "INSERT INTO causes (run, reason, count)
     SELECT run, reason, count(*) FROM items WHERE position IS NOT NULL AND status = 'failed' GROUP BY run, reason",
    "DELETE FROM open_writes",
    "INSERT INTO open_writes (run, status, count, since)
     SELECT run, writes.status, count(*), SUM(since) FROM writes JOIN items ON items.id = writes.root
     WHERE writes.status IN ('proposed', 'in_doubt') GROUP BY run, writes.status",
];

impl Log<'_> {
    /// Replaces all that this store holds with what `source` does.
    pub(super) fn copy_of(&self, source: &Log<'_>) -> Result<()> {
        for (table, columns) in TABLES {
            // A store's format is its own.
            let rows = if table == "meta" { "meta WHERE name != 'format'" } else { table };
            self.execute(&format!("DELETE FROM {rows}"), params![])?;
            let width = columns.split(',').count();
            let insert = format!("INSERT INTO {table} ({columns}) VALUES ({})", vec!["?"; width].join(", "));
            source.sql.query(&format!("SELECT {columns} FROM {rows}"), &[], &mut |row| {
                let values = (0..width).map(|column| value_of(row.cell(column))).collect::<Result<Vec<_>>>()?;
                self.sql.execute(&insert, &values)
            })?;
        }
        RECOUNT.iter().try_for_each(|sql| self.execute(sql, params![]))
    }

    /// Has PostgreSQL number new rows from past those that were copied.
    pub(super) fn renumber(&self) -> Result<()> {
        for (table, column) in [("runs", "id"), ("items", "id"), ("writes", "rowid"), ("questions", "rowid")] {
            let sql =
                format!("SELECT setval(pg_get_serial_sequence('{table}', '{column}'), max({column})) FROM {table}");
            self.execute(&sql, params![])?;
        }
        Ok(())
    }
}

fn value_of(cell: ValueRef<'_>) -> Result<Value<'_>> {
    Ok(match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(text) => {
            Value::Text(str::from_utf8(text).map_err(|error| StoreError::Damaged(error.to_string()))?)
        }
        ValueRef::Blob(bytes) => Value::Bytes(bytes),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;

    #[test]
    fn every_column_is_copied_or_counted_anew() {
        let sql = "SELECT tables.name, group_concat(columns.name, ', ' ORDER BY cid)
                   FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns WHERE tables.type = 'table' GROUP BY 1";
        let tables: Vec<(String, String)> = Store::temporary()
            .unwrap()
            .read(|log| Ok(log.all(sql, params![], |row| Ok((row.get(0)?, row.get(1)?)))?))
            .unwrap();
        assert!(tables.len() > TABLES.len());
        for (table, columns) in tables {
            let copied = TABLES.iter().find(|(name, _)| *name == table).map(|(_, it)| it.trim_start_matches("rowid, "));
            assert!(
                copied == Some(&columns) || RECOUNT.contains(&&*format!("DELETE FROM {table}")),
                "{table}: {columns}"
            );
        }
    }
}
