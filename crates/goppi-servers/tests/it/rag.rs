//! `rag_search` on the notes server. The documents are fictional.

use std::{fs, path::Path};

use goppi_servers::{Builtin, Settings};
use serde_json::{Value, json};

use crate::support::{Client, assert_says, settings};

const POLICY: &str = "\u{feff}# 고객 안내\n\n## 환불규정\n\n환불은 배송 후 7일 안에 신청합니다.\n\n## 배송비\n\n제주도는 3,000원을 더 받습니다.\n";

fn with_documents(folder: &Path, files: &[(&str, &[u8])]) -> Settings {
    fs::create_dir_all(folder.join("docs/sub")).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.join("docs").join(name), bytes).unwrap());
    settings(folder, &[("NOTES_DOCS_DIR", "docs"), (goppi_search::MODEL_VARIABLE, "none")])
}

async fn search(notes: &Client, query: &str) -> Result<Value, String> {
    notes.call("rag_search", json!({ "query": query })).await
}

async fn sources(notes: &Client, query: &str) -> Vec<String> {
    let found = search(notes, query).await.unwrap();
    found["passages"].as_array().unwrap().iter().map(|passage| passage["source"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_korean_question_gets_the_passage_and_its_source() {
    let folder = tempfile::tempdir().unwrap();
    let notes =
        Client::open(Builtin::Notes, &with_documents(folder.path(), &[("sub/안내.md", POLICY.as_bytes())])).await;
    let text = "## 배송비\n\n제주도는 3,000원을 더 받습니다.";
    let expected = json!({ "passages": [{ "kind": "document", "source": "sub/안내.md", "line": 7, "text": text }] });
    assert_eq!(search(&notes, "제주도에 보내면 얼마인가요?").await.unwrap(), expected);
    assert_eq!(search(&notes, "환불 규정이 어떻게 되나요").await.unwrap()["passages"][0]["line"], 1);
    assert_eq!(search(&notes, "펭귄").await.unwrap(), json!({ "passages": [] }));
    assert_says(search(&notes, " ").await.unwrap_err(), "query is empty");
    assert_says(search(&notes, &"가".repeat(2001)).await.unwrap_err(), "2000 characters");
}

#[tokio::test]
async fn every_change_to_notes_and_files_shows_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let settings = with_documents(folder.path(), &[]);
    let (notes, other) = (Client::open(Builtin::Notes, &settings).await, Client::open(Builtin::Notes, &settings).await);
    let save = |text| other.call("save_note", json!({ "note_id": "장보기", "note_content": text }));
    assert!(sources(&notes, "우유").await.is_empty());
    save("우유를 산다").await.unwrap();
    assert_eq!(search(&notes, "우유").await.unwrap()["passages"][0]["kind"], "note");
    save("두부를 산다").await.unwrap();
    assert!(sources(&notes, "우유").await.is_empty());
    fs::write(folder.path().join("docs/요리.TXT"), "두부는 물기를 빼고 노릇하게 굽는다").unwrap();
    assert_eq!(sources(&notes, "두부").await, ["장보기", "요리.TXT"]);
    other.call("delete_note", json!({ "note_id": "장보기" })).await.unwrap();
    fs::write(folder.path().join("docs/요리.TXT"), "감자는 물기를 빼고 노릇하게 굽는다").unwrap();
    assert!(sources(&notes, "두부").await.is_empty());
}

#[tokio::test]
async fn only_visible_text_inside_the_folder_is_searched_and_the_unreadable_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let huge = vec![b' '; (8 << 20) + 1];
    let files: [(&str, &[u8]); 5] =
        [("a.md", b"pear"), (".b.md", b"pear"), ("c.env", b"pear"), ("d.txt", b"pear \xb9\xe8"), ("e.txt", &huge)];
    let settings = with_documents(folder.path(), &files);
    fs::write(folder.path().join("outside.md"), "pear").unwrap();
    #[cfg(unix)]
    for (target, link) in [("../outside.md", "docs/file.md"), ("..", "docs/up"), (".b.md", "docs/shown.md")] {
        std::os::unix::fs::symlink(target, folder.path().join(link)).unwrap();
    }
    let notes = Client::open(Builtin::Notes, &settings).await;
    assert_eq!(sources(&notes, "pears").await, ["a.md"]);
    let skipped = json!(["d.txt: it is not in UTF-8", "e.txt: it is larger than the limit of 8 MiB"]);
    assert_eq!(search(&notes, "pears").await.unwrap()["skipped"], skipped);
}

#[tokio::test]
async fn a_folder_that_is_missing_or_too_large_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let part = vec![b' '; 6 << 20];
    let large = with_documents(folder.path(), &[("a.md", &part), ("b.md", &part), ("c.md", &part)]);
    let notes = Client::open(Builtin::Notes, &large).await;
    assert_says(search(&notes, "pear").await.unwrap_err(), "more than 16 MiB");
    let file = settings(folder.path(), &[("NOTES_DOCS_DIR", "docs/a.md")]);
    assert_says(Builtin::Notes.open(&file).unwrap_err(), "must name a folder");

    fs::remove_dir_all(folder.path().join("docs")).unwrap();
    assert_says(search(&notes, "pear").await.unwrap_err(), "Cannot open NOTES_DOCS_DIR");
    assert_says(Builtin::Notes.open(&large).unwrap_err(), "cannot open NOTES_DOCS_DIR");
}
