//! BM25 alone.

use goppi_search::{Document, Index, MAX_QUERY_CHARS, Settings};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use unicode_normalization::UnicodeNormalization;

const TOOLS: &[(&str, &str)] = &[
    ("get_order", "Looks up one order."),
    ("get_order_history", "Gets an order, and every order before that order."),
    ("parseHTTPResponse", ""),
    ("calendar.add-event", ""),
    ("issues", "Lists what is open on GitHub."),
    ("refund", "고객의 환불규정을 조회합니다."),
    ("leave", "남은 휴가를 계산합니다."),
    ("forecast", "내일 비가 오는지 API로 확인합니다."),
    ("train", "查询火车票的价格"),
    ("translate", "テキストを翻訳します"),
    ("food", "ค้นหาร้านอาหารใกล้ฉัน"),
];

fn index() -> Index {
    let documents = TOOLS.iter().map(|(name, text)| Document::of_tool(name, text, &json!({})));
    Index::new(documents.collect(), Settings::words_only())
}

fn found(query: &str) -> Vec<&'static str> {
    index().search(query, 5).iter().map(|hit| TOOLS[hit.index].0).collect()
}

#[test]
fn identifiers_are_split_and_english_is_stemmed() {
    assert_eq!(found("parsing http responses"), ["parseHTTPResponse"]);
    assert_eq!(found("ＥＶＥＮＴＳ"), ["calendar.add-event"]);
    assert_eq!(found("addEvent"), ["calendar.add-event"]);
    assert_eq!(found("github"), ["issues"]);
}

#[test]
fn korean_is_found_through_particles_spacing_and_decomposed_forms() {
    assert_eq!(found("환불 규정은 어떻게 되나요?"), ["refund"]);
    assert_eq!(found(&"환불을".nfd().collect::<String>()), ["refund"]);
    assert_eq!(found("휴가"), ["leave"]);
    assert_eq!(found("비는"), ["forecast"]);
    assert_eq!(found("api를"), ["forecast"]);
}

#[test]
fn scripts_without_spaces_are_found() {
    assert_eq!(found("火车"), ["train"]);
    assert_eq!(found("翻訳"), ["translate"]);
    assert_eq!(found("อาหาร"), ["food"]);
}

#[test]
fn a_query_that_relates_to_nothing_finds_nothing() {
    for query in ["", "  ", "?!", "what is the", "zebra", "김치를 주문합니다"] {
        assert_eq!(found(query), [""; 0], "{query}");
    }
    assert_eq!(Index::new(Vec::new(), Settings::words_only()).search("order", 5), []);
}

#[test]
fn an_exact_name_comes_first() {
    assert_eq!(found(" GET_ORDER "), ["get_order", "get_order_history"]);
}

#[test]
fn only_the_beginning_of_a_huge_query_is_read() {
    assert_eq!(found(&format!("github {} 휴가", "가".repeat(MAX_QUERY_CHARS))), ["issues"]);
}

#[test]
fn a_tool_is_found_by_its_nested_arguments() {
    let line = json!({"properties": {"sku": {"description": "A barcode"}, "anything": true}});
    let schema = json!({"properties": {"lines": {"type": "array", "items": line}}});
    let index = Index::new(vec![Document::of_tool("submit", "", &schema)], Settings::words_only());
    let counts: Vec<_> = index.search_many(&["sku", "barcodes", "array"], 5).iter().map(Vec::len).collect();
    assert_eq!(counts, [1, 1, 0]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_ranks_in_order_and_the_same_way_twice(
        texts in prop::collection::vec("(\\PC|[ab가를 _]){0,30}", 0..8),
        query in "(\\PC|[ab가를 _]){0,12}",
        limit in 0..6usize,
    ) {
        let documents: Vec<_> = texts.into_iter().map(|text| Document { title: String::new(), text }).collect();
        let search = || Index::new(documents.clone(), Settings::words_only()).search(&query, limit);
        let hits = search();
        prop_assert!(hits.len() <= limit && hits.iter().all(|hit| hit.score.is_finite()));
        prop_assert!(hits.is_sorted_by(|a, b| a.score >= b.score));
        prop_assert_eq!(hits, search());
    }
}
