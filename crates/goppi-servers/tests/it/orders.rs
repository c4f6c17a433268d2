//! The orders server.

use std::{collections::BTreeSet, fs};

use futures_util::future::join_all;
use goppi_servers::Builtin;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use crate::support::{Client, assert_says, settings};

pub const EARPHONES: &str = "20260801-0012";
const HEADER: &str = "order_id,customer,product,amount,status\n";

pub async fn refund(shop: &Client, id: &str) -> Result<Value, String> {
    shop.call("request_refund", json!({ "order_id": id, "reason": "불량" })).await
}

pub async fn order(shop: &Client, id: &str) -> Value {
    shop.call("get_order", json!({ "order_id": id })).await.unwrap()
}

#[tokio::test]
async fn the_sample_is_found_by_customer_and_by_id() {
    let folder = tempfile::tempdir().unwrap();
    let shop = Client::open(Builtin::Orders, &settings(folder.path(), &[])).await;
    let expected = json!({
        "order_id": EARPHONES, "customer": "이수진", "product": "무선 이어폰", "amount": 89000, "currency": "KRW",
        "status": "delivered", "ordered_on": "2026-08-01", "delivered_on": "2026-08-03", "refunds": [],
    });
    assert_eq!(order(&shop, EARPHONES).await, expected);
    let decomposed = "\u{110b}\u{1175}\u{1109}\u{116e}\u{110c}\u{1175}\u{11ab}";
    for (customer, total) in [("이수진", 2), (decomposed, 2), ("alex morgan", 1), ("이수", 0), ("%", 0)] {
        assert_eq!(shop.call("search_orders", json!({ "customer": customer })).await.unwrap()["total"], total);
    }
}

#[tokio::test]
async fn a_second_refund_is_paid_and_shown_and_cancelling_takes_the_latest() {
    let folder = tempfile::tempdir().unwrap();
    let shop = Client::open(Builtin::Orders, &settings(folder.path(), &[])).await;
    let (first, second) = (refund(&shop, EARPHONES).await.unwrap(), refund(&shop, EARPHONES).await.unwrap());
    assert_ne!(first["refund_id"], second["refund_id"]);
    let shown = order(&shop, EARPHONES).await;
    assert_eq!((&shown["status"], shown["refunds"].as_array().unwrap().len()), (&json!("refunded"), 2));

    let cancel = || shop.call("cancel_refund", json!({ "order_id": EARPHONES }));
    for (paid, status) in [(second, "refunded"), (first, "delivered")] {
        assert_eq!(cancel().await.unwrap()["refund_id"], paid["refund_id"]);
        assert_eq!(order(&shop, EARPHONES).await["status"], status);
    }
    assert_says(cancel().await.unwrap_err(), "no refund to cancel");
}

#[tokio::test]
async fn unknown_orders_and_partial_refunds_are_errors() {
    let folder = tempfile::tempdir().unwrap();
    let shop = Client::open(Builtin::Orders, &settings(folder.path(), &[])).await;
    assert_says(refund(&shop, "1").await.unwrap_err(), "There is no order");
    for tool in ["get_order", "cancel_refund"] {
        assert_says(shop.call(tool, json!({ "order_id": "1" })).await.unwrap_err(), "There is no order");
    }
    let partial = json!({ "order_id": EARPHONES, "reason": "흠집", "amount": 100 });
    assert_says(shop.call("request_refund", partial).await.unwrap_err(), "unknown field `amount`");
    assert_eq!(order(&shop, EARPHONES).await["refunds"], json!([]));
}

#[tokio::test]
async fn servers_that_open_one_new_folder_at_once_share_every_refund() {
    let folder = tempfile::tempdir().unwrap();
    let settings = settings(folder.path(), &[]);
    std::thread::scope(|threads| (0..6).for_each(|_| drop(threads.spawn(|| Builtin::Orders.open(&settings).unwrap()))));
    let shops = join_all((0..3).map(|_| Client::open(Builtin::Orders, &settings))).await;
    let receipts = join_all(shops.iter().cycle().take(12).map(|shop| refund(shop, EARPHONES))).await;
    let ids: BTreeSet<_> = receipts.into_iter().map(|receipt| receipt.unwrap()["refund_id"].to_string()).collect();
    assert_eq!((ids.len(), order(&shops[0], EARPHONES).await["refunds"].as_array().unwrap().len()), (12, 12));
}

#[tokio::test]
async fn loading_again_keeps_refunds_and_doubles_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let rows: String = (0..3000).map(|n| format!("A{n},고객{},펜,\"1,500\",delivered\r\n", n % 20)).collect();
    fs::write(folder.path().join("mine.CSV"), format!("\u{feff}{HEADER}{rows},,,,\n")).unwrap();
    let own = settings(folder.path(), &[("ORDERS_FILE", "mine.CSV")]);
    assert_eq!(refund(&Client::open(Builtin::Orders, &own).await, "A7").await.unwrap()["amount"], 1500);

    for settings in [own, settings(folder.path(), &[])] {
        let shop = Client::open(Builtin::Orders, &settings).await;
        assert_eq!(order(&shop, "A7").await["status"], "refunded");
        let found = shop.call("search_orders", json!({ "customer": "고객7" })).await.unwrap();
        assert_eq!((&found["total"], found["orders"].as_array().unwrap().len()), (&json!(150), 100));
        assert_says(refund(&shop, EARPHONES).await.unwrap_err(), "There is no order");
    }
}

#[tokio::test]
async fn json_orders_may_have_numeric_ids_and_cents() {
    let folder = tempfile::tempdir().unwrap();
    let orders = json!([{ "order_id": 7, "customer": "Ann", "product": "Pen", "amount": 12.5, "currency": "USD", "status": "paid" }]);
    fs::write(folder.path().join("mine.json"), orders.to_string()).unwrap();
    let shop = Client::open(Builtin::Orders, &settings(folder.path(), &[("ORDERS_FILE", "mine.json")])).await;
    let receipt = refund(&shop, "7").await.unwrap();
    assert_eq!((&receipt["amount"], &receipt["currency"]), (&json!(12.5), &json!("USD")));
}

#[test]
fn a_bad_file_is_refused_with_its_name_and_row() {
    let folder = tempfile::tempdir().unwrap();
    let csv = |rows: &str| format!("{HEADER}{rows}").into_bytes();
    let cases = [
        ("a.csv", csv("1,Ann,Pen,5,paid\n1,Bob,Ink,6,paid"), "line 3: order_id \"1\" is already used by line 2"),
        ("a.csv", csv("1,Ann,Pen,\"12,50\",paid"), "line 2: amount is \"12,50\""),
        ("a.csv", csv("1,Ann,Pen,-5,paid"), "zero or more"),
        ("a.csv", csv("1,,Pen,5,paid"), "customer is empty"),
        ("a.csv", csv("1,Ann"), "line: 2"),
        ("a.csv", csv(""), "no rows"),
        ("a.csv", b"id,name\n1,Ann".to_vec(), "order_id is missing"),
        ("a.csv", b"order_id\n\xc0\xcc".to_vec(), "save it as UTF-8"),
        ("a.json", b"{}".to_vec(), "array of objects"),
        ("a.xlsx", b"PK\xff".to_vec(), ".csv or .json"),
    ];
    let refusal = |name| Builtin::Orders.open(&settings(folder.path(), &[("ORDERS_FILE", name)])).unwrap_err();
    for (name, contents, message) in cases {
        fs::write(folder.path().join(name), contents).unwrap();
        assert_says(refusal(name), message);
        assert_says(refusal(name), name);
    }
    assert_says(refusal("absent.csv"), "cannot read this file");
}

proptest! {
    #![proptest_config(Config { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn refunds_behave_as_a_stack(steps in prop::collection::vec(any::<bool>(), 1..10)) {
        let folder = tempfile::tempdir().unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let shop = Client::open(Builtin::Orders, &settings(folder.path(), &[])).await;
            let mut stack = Vec::new();
            for pay in steps {
                if pay {
                    stack.push(refund(&shop, EARPHONES).await.unwrap()["refund_id"].take());
                } else {
                    let cancelled = shop.call("cancel_refund", json!({ "order_id": EARPHONES })).await;
                    assert_eq!(cancelled.ok().map(|mut receipt| receipt["refund_id"].take()), stack.pop());
                }
                let shown = order(&shop, EARPHONES).await;
                assert!(shown["refunds"].as_array().unwrap().iter().map(|refund| &refund["refund_id"]).eq(&stack));
                assert_eq!(shown["status"] == "refunded", !stack.is_empty());
            }
        });
    }
}
