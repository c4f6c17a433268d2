//! The shop's tables. Refunds stand apart from orders, so loading orders again cannot touch them.

use rusqlite::{Connection, OptionalExtension, Result, Row, params, types::Type};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Number;

use crate::{error::ToolError, table, text};

/// Amounts are kept as the text of a JSON number, so they come back as they went in.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS orders (
        order_id TEXT PRIMARY KEY, customer TEXT NOT NULL, customer_key TEXT NOT NULL, product TEXT NOT NULL,
        amount TEXT NOT NULL, currency TEXT NOT NULL, status TEXT NOT NULL, ordered_on TEXT, delivered_on TEXT
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS orders_by_customer ON orders (customer_key);
    CREATE TABLE IF NOT EXISTS refunds (
        id INTEGER PRIMARY KEY, order_id TEXT NOT NULL, amount TEXT NOT NULL, reason TEXT NOT NULL,
        refunded_at TEXT NOT NULL, cancelled_at TEXT
    );
    CREATE INDEX IF NOT EXISTS refunds_by_order ON refunds (order_id);
    CREATE VIEW IF NOT EXISTS current_orders AS SELECT
        order_id, customer, product, amount, currency,
        iif(EXISTS (SELECT 1 FROM refunds WHERE order_id = orders.order_id AND cancelled_at IS NULL), 'refunded', status),
        ordered_on, delivered_on, customer_key
    FROM orders;";

#[derive(Serialize, JsonSchema)]
pub(super) struct Order {
    order_id: String,
    customer: String,
    product: String,
    amount: Number,
    pub currency: String,
    /// Such as preparing, shipped, delivered or refunded.
    pub status: String,
    ordered_on: Option<String>,
    delivered_on: Option<String>,
}

impl Order {
    pub fn from_row(row: &table::Row) -> Result<Self, String> {
        Ok(Self {
            order_id: row.text("order_id")?,
            customer: row.text("customer")?,
            product: row.text("product")?,
            amount: row.money("amount")?,
            currency: row.currency()?,
            status: row.text("status")?,
            ordered_on: row.optional("ordered_on")?,
            delivered_on: row.optional("delivered_on")?,
        })
    }

    fn stored(row: &Row) -> Result<Self> {
        Ok(Self {
            order_id: row.get(0)?,
            customer: row.get(1)?,
            product: row.get(2)?,
            amount: amount(row, 3)?,
            currency: row.get(4)?,
            status: row.get(5)?,
            ordered_on: row.get(6)?,
            delivered_on: row.get(7)?,
        })
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Refund {
    pub refund_id: String,
    pub amount: Number,
    reason: String,
    refunded_at: String,
}

impl Refund {
    fn stored(row: &Row) -> Result<Self> {
        Ok(Self {
            refund_id: format!("RF-{:06}", row.get::<_, i64>(0)?),
            amount: amount(row, 2)?,
            reason: row.get(3)?,
            refunded_at: row.get(4)?,
        })
    }
}

fn amount(row: &Row, column: usize) -> Result<Number> {
    let parsed = row.get::<_, String>(column)?.parse::<Number>();
    parsed.map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}

fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

pub(super) fn create(db: &Connection) -> Result<()> {
    db.execute_batch(SCHEMA)
}

pub(super) fn is_empty(db: &Connection) -> Result<bool> {
    db.query_row("SELECT NOT EXISTS (SELECT 1 FROM orders)", [], |row| row.get(0))
}

pub(super) fn replace_orders(db: &Connection, orders: &[Order]) -> Result<()> {
    db.execute("DELETE FROM orders", [])?;
    let mut insert = db.prepare("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    for Order { order_id, customer, product, amount, currency, status, ordered_on, delivered_on } in orders {
        let (key, amount) = (customer_key(customer), amount.to_string());
        insert.execute(params![
            order_id,
            customer,
            key,
            product,
            amount,
            currency,
            status,
            ordered_on,
            delivered_on
        ])?;
    }
    Ok(())
}

/// Only case and spaces are ignored: a looser match would show one customer another's orders.
fn customer_key(customer: &str) -> String {
    text::tidy(customer).to_lowercase().split_whitespace().collect()
}

pub(super) fn order(db: &Connection, id: &str) -> Result<Order, ToolError> {
    let mut query = db.prepare_cached("SELECT * FROM current_orders WHERE order_id = ?")?;
    let order = query.query_row([id], Order::stored).optional()?;
    order.ok_or_else(|| ToolError(format!("There is no order {id:?}. Check the id, or use search_orders.")))
}

/// Newest first.
pub(super) fn orders_of(db: &Connection, customer: &str) -> Result<Vec<Order>> {
    db.prepare_cached("SELECT * FROM current_orders WHERE customer_key = ? ORDER BY ordered_on DESC, order_id DESC")?
        .query_map([customer_key(customer)], Order::stored)?
        .collect()
}

/// Those not cancelled, oldest first.
pub(super) fn refunds(db: &Connection, order_id: &str) -> Result<Vec<Refund>> {
    db.prepare_cached("SELECT * FROM refunds WHERE order_id = ? AND cancelled_at IS NULL ORDER BY id")?
        .query_map([order_id], Refund::stored)?
        .collect()
}

pub(super) fn pay_refund(db: &Connection, order: &Order, reason: &str) -> Result<Refund> {
    db.prepare_cached("INSERT INTO refunds (order_id, amount, reason, refunded_at) VALUES (?, ?, ?, ?) RETURNING *")?
        .query_row(params![order.order_id, order.amount.to_string(), reason, now()], Refund::stored)
}

/// The row stays, as a record.
pub(super) fn cancel_latest_refund(db: &Connection, order_id: &str) -> Result<Option<Refund>> {
    let cancel = "UPDATE refunds SET cancelled_at = ?
        WHERE id = (SELECT max(id) FROM refunds WHERE order_id = ? AND cancelled_at IS NULL) RETURNING *";
    db.prepare_cached(cancel)?.query_row(params![now(), order_id], Refund::stored).optional()
}
