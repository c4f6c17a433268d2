//! The `orders` server: a small shop. Like many real ones it pays a refund as often as it is asked to.
//!
//! The people and orders in `sample.csv` are fictional.

mod store;

use std::{path::Path, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::store::{Order, Refund};
use crate::{
    Error, Settings,
    database::Database,
    error::ToolError,
    server::{Effect, Offer},
    table, text,
};

/// The most orders in one search result.
const MAX_FOUND: usize = 100;
const MAX_REASON_CHARS: usize = 10_000;

pub(crate) fn open(settings: &Settings) -> Result<Offer, Error> {
    let file = settings.path("ORDERS_FILE");
    let orders = match &file {
        Some(path) => table::load(path, "order_id", Order::from_row)?,
        None => table::parse(Path::new("sample.csv"), include_bytes!("sample.csv"), "order_id", Order::from_row)?,
    };
    let shop = &Arc::new(Database::open(&settings.data_dir, "orders.db", |db| {
        store::create(db)?;
        // The sample never displaces orders that a user has loaded.
        if file.is_some() || store::is_empty(db)? { store::replace_orders(db, &orders) } else { Ok(()) }
    })?);
    Ok(Offer::default()
        .tool("search_orders", "List a customer's orders, by the customer's name.", Effect::Reads, shop, search_orders)
        .tool("get_order", "Get one order by its id: product, amount, status, refunds.", Effect::Reads, shop, get_order)
        .tool("request_refund", "Refund an order in full. Every call pays again.", Effect::Transacts, shop, refund)
        .tool("cancel_refund", "Cancel the latest refund of an order.", Effect::Transacts, shop, cancel_refund))
}

#[derive(Deserialize, JsonSchema)]
struct Customer {
    /// The customer's full name.
    customer: String,
}

#[derive(Serialize, JsonSchema)]
struct Found {
    /// How many orders the customer has. The newest 100 are listed.
    total: usize,
    orders: Vec<Order>,
}

async fn search_orders(shop: Arc<Database>, input: Customer) -> Result<Found, ToolError> {
    let customer = text::name("customer", &input.customer)?;
    let mut orders = shop.read(|db| store::orders_of(db, &customer))?;
    let total = orders.len();
    orders.truncate(MAX_FOUND);
    Ok(Found { total, orders })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OrderId {
    /// The order's id.
    order_id: String,
}

#[derive(Serialize, JsonSchema)]
struct Details {
    #[serde(flatten)]
    order: Order,
    /// The refunds paid and not cancelled, oldest first.
    refunds: Vec<Refund>,
}

async fn get_order(shop: Arc<Database>, input: OrderId) -> Result<Details, ToolError> {
    let id = text::name("order_id", &input.order_id)?;
    shop.read(|db| {
        // One snapshot, so that the status agrees with the refunds.
        let db = db.unchecked_transaction()?;
        Ok(Details { order: store::order(&db, &id)?, refunds: store::refunds(&db, &id)? })
    })
}

/// Unknown arguments are refused: a caller who adds an `amount` must not get a full refund in silence.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RefundRequest {
    /// The order's id.
    order_id: String,
    /// Why it is refunded.
    reason: String,
}

#[derive(Serialize, JsonSchema)]
struct Receipt {
    refund_id: String,
    order_id: String,
    amount: serde_json::Number,
    currency: String,
    /// The order's status now.
    status: String,
    /// How many refunds the order has now.
    refund_count: usize,
}

impl Receipt {
    fn new(db: &rusqlite::Connection, order_id: String, refund: Refund) -> Result<Self, ToolError> {
        let Order { currency, status, .. } = store::order(db, &order_id)?;
        let refund_count = store::refunds(db, &order_id)?.len();
        Ok(Self { refund_id: refund.refund_id, order_id, amount: refund.amount, currency, status, refund_count })
    }
}

async fn refund(shop: Arc<Database>, input: RefundRequest) -> Result<Receipt, ToolError> {
    let id = text::name("order_id", &input.order_id)?;
    text::check("reason", &input.reason, MAX_REASON_CHARS)?;
    shop.write(move |db| {
        let refund = store::pay_refund(db, &store::order(db, &id)?, &input.reason)?;
        Receipt::new(db, id, refund)
    })
    .await
}

async fn cancel_refund(shop: Arc<Database>, input: OrderId) -> Result<Receipt, ToolError> {
    let id = text::name("order_id", &input.order_id)?;
    shop.write(move |db| {
        store::order(db, &id)?;
        let refund = store::cancel_latest_refund(db, &id)?;
        let refund = refund.ok_or_else(|| ToolError(format!("Order {id:?} has no refund to cancel.")))?;
        Receipt::new(db, id, refund)
    })
    .await
}
