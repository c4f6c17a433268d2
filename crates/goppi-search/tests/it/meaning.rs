//! BM25 blended with a model: the ranking, the cache, and doing without.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use goppi_search::{Document, Hit, Index, MODEL_VARIABLE, Settings};
use tempfile::TempDir;

use crate::tiny_model;

const TOOLS: [(&str, &str); 4] =
    [("rain", "rain"), ("refund", "refund x17"), ("refund", "refund x18"), ("music", "휴가 song")];

struct Place {
    dir: TempDir,
    vars: BTreeMap<String, String>,
    notices: Arc<Mutex<Vec<String>>>,
}

impl Place {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        tiny_model::write(&dir.path().join("model"));
        let path = |name| dir.path().join(name).to_str().unwrap().to_owned();
        let vars = [(MODEL_VARIABLE, path("model")), ("HF_HOME", path("hub")), ("HF_HUB_OFFLINE", "1".into())];
        Self { vars: vars.map(|(name, value)| (name.into(), value)).into(), dir, notices: Arc::default() }
    }

    fn index(&self, tools: &[(&str, &str)]) -> Index {
        let notices = Arc::clone(&self.notices);
        let on_notice = Arc::new(move |line: &str| notices.lock().unwrap().push(line.into()));
        let settings = Settings { vars: self.vars.clone(), cache_dir: self.dir.path().join("cache"), on_notice };
        let documents = tools.iter().map(|&(title, text)| Document { title: title.into(), text: text.into() });
        Index::new(documents.collect(), settings)
    }

    fn found(&self, query: &str) -> Vec<usize> {
        places(&self.index(&TOOLS).search(query, 5))
    }

    fn cache_file(&self) -> PathBuf {
        fs::read_dir(self.dir.path().join("cache")).unwrap().next().unwrap().unwrap().path()
    }

    #[track_caller]
    fn assert_said_once(&self, part: &str) {
        let notices = std::mem::take(&mut *self.notices.lock().unwrap());
        assert!(notices.len() == 1 && notices[0].contains(part), "{notices:?}");
    }
}

fn places(hits: &[Hit]) -> Vec<usize> {
    hits.iter().map(|hit| hit.index).collect()
}

#[test]
fn meaning_finds_what_words_miss_and_words_settle_what_meaning_cannot() {
    let place = Place::new();
    assert_eq!(place.index(&TOOLS).search_words("umbrella", 5), []);
    assert_eq!(place.found("umbrella"), [0]);
    assert_eq!(place.found("money money x18"), [2, 1]);
    assert_eq!(place.found(&"umbrella ".repeat(5000)), [0]);
    for unrelated in ["zebra", "", "?"] {
        assert_eq!(place.found(unrelated), [0; 0]);
    }
    assert_eq!(*place.notices.lock().unwrap(), [""; 0]);
}

#[test]
fn a_query_in_letters_that_the_model_lacks_is_ranked_by_words() {
    let place = Place::new();
    let index = place.index(&TOOLS);
    let queries = ["umbrella", "휴가를 신청하려면 rain", "money"];
    assert_eq!(index.search(queries[1], 5), index.search_words(queries[1], 5));
    assert_eq!(index.search_many(&queries, 5), queries.map(|query| index.search(query, 5)));
}

#[test]
fn only_new_texts_are_embedded_and_a_damaged_cache_mends() {
    let place = Place::new();
    let search = || place.index(&TOOLS).search_many(&["umbrella", "money", "song"], 5);
    let expected = search();
    let whole = fs::read(place.cache_file()).unwrap();
    assert_eq!(search(), expected);
    assert_eq!(fs::read(place.cache_file()).unwrap(), whole);

    let spoiled = whole.iter().enumerate().map(|(at, byte)| if at % 96 == 43 { !byte } else { *byte }).collect();
    for damaged in [whole[..whole.len() - 7].to_vec(), spoiled, vec![0; 1000]] {
        fs::write(place.cache_file(), damaged).unwrap();
        assert_eq!(search(), expected);
        let mended = fs::read(place.cache_file()).unwrap();
        assert_eq!(search(), expected);
        assert_eq!(fs::read(place.cache_file()).unwrap(), mended);
    }
    assert_eq!(places(&place.index(&[("rain", "money money")]).search("refund", 5)), [0]);
}

#[test]
fn writers_at_the_same_time_lose_no_record() {
    let place = Place::new();
    let texts: Vec<String> = (0..600).map(|number| format!("rain {number}")).collect();
    let tools: Vec<_> = texts.iter().map(|text| ("", text.as_str())).collect();
    std::thread::scope(|scope| {
        tools.chunks(75).for_each(|part| drop(scope.spawn(|| place.index(part).search("rain", 1))))
    });
    let written = fs::read(place.cache_file()).unwrap();
    place.index(&tools).search("rain", 1);
    assert_eq!(fs::read(place.cache_file()).unwrap(), written);
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_time() {
    let place = Place::new();
    fs::write(place.dir.path().join("cache"), "").unwrap();
    assert_eq!(place.found("umbrella"), [0]);
    place.assert_said_once("cannot keep the search index");
}

#[test]
fn without_its_model_search_says_so_once_and_goes_on() {
    let mut place = Place::new();
    place.vars.remove(MODEL_VARIABLE);
    let indexes = [place.index(&TOOLS), place.index(&TOOLS)];
    assert!(place.notices.lock().unwrap().is_empty(), "nothing is loaded before a search");
    for index in indexes.iter().chain(&indexes) {
        assert_eq!(places(&index.search("rains", 5)), [0]);
    }
    place.assert_said_once("HF_HUB_OFFLINE");

    place.vars.insert(MODEL_VARIABLE.into(), " None ".into());
    assert_eq!(place.found("rains"), [0]);
    assert!(place.notices.lock().unwrap().is_empty() && !place.dir.path().join("cache").exists());
}

#[test]
fn the_english_model_is_asked_for_only_when_query_and_documents_are_english() {
    let mut place = Place::new();
    place.vars.remove(MODEL_VARIABLE);
    let english = &TOOLS[..3];
    for (tools, query, model) in [
        (english, "rain at the café", "-english"),
        (english, "서울 rain", "-multilingual"),
        (&TOOLS, "rain", "-multilingual"),
    ] {
        assert_eq!(places(&place.index(tools).search(query, 5)), [0]);
        place.assert_said_once(model);
    }
}

#[test]
fn a_damaged_model_is_named_and_search_goes_on() {
    for file in ["config.json", "1_Pooling/config.json", "tokenizer.json", "model.safetensors"] {
        let place = Place::new();
        fs::write(place.dir.path().join("model").join(file), "{}").unwrap();
        assert_eq!(place.found("rains"), [0]);
        place.assert_said_once(file);
    }
}
