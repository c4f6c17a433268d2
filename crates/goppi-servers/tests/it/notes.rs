//! The notes server.

use goppi_servers::Builtin;
use serde_json::json;

use crate::support::{Client, assert_says, settings};

#[tokio::test]
async fn notes_are_saved_replaced_kept_and_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let settings = settings(folder.path(), &[]);
    let notes = Client::open(Builtin::Notes, &settings).await;
    let save = |id: &str, text: &str| notes.call("save_note", json!({ "note_id": id, "note_content": text }));
    assert_eq!(save("장보기", "우유").await.unwrap()["status"], "saved");
    assert_eq!(save(" 장보기 ", "우유'; --\n").await.unwrap()["status"], "replaced");
    assert_says(save(" ", "text").await.unwrap_err(), "note_id is empty");
    assert_says(save("long", &"가".repeat(100_001)).await.unwrap_err(), "100000 characters");

    let again = Client::open(Builtin::Notes, &settings).await;
    let kept = json!({ "notes": [{ "note_id": "장보기", "note_content": "우유'; --\n" }] });
    assert_eq!(again.call("list_note", json!({})).await.unwrap(), kept);
    let delete = |id: &str| again.call("delete_note", json!({ "note_id": id }));
    assert_eq!(delete("장보기").await.unwrap()["status"], "deleted");
    assert_says(delete("장보기").await.unwrap_err(), "There is no note");
    assert_says(delete("").await.unwrap_err(), "note_id is empty");
    assert_eq!(notes.call("list_note", json!({})).await.unwrap(), json!({ "notes": [] }));
}

#[tokio::test]
async fn it_adds_exactly_and_tells_the_time() {
    let folder = tempfile::tempdir().unwrap();
    let notes = Client::open(Builtin::Notes, &settings(folder.path(), &[])).await;
    let sum = notes.call("add", json!({ "a": 9_007_199_254_740_993_u64, "b": 2 })).await.unwrap();
    assert_eq!(sum["result"], 9_007_199_254_740_995_u64);
    assert_eq!(notes.call("add", json!({ "a": 1.5, "b": -4 })).await.unwrap()["result"], -2.5);
    assert_says(notes.call("add", json!({ "a": 1e308, "b": 1e308 })).await.unwrap_err(), "too large");

    let before = jiff::Timestamp::now().as_second();
    let time = notes.call("get_time", json!({})).await.unwrap();
    let time: jiff::Timestamp = time["time"].as_str().unwrap().parse().unwrap();
    assert!((before..=jiff::Timestamp::now().as_second()).contains(&time.as_second()));
}
