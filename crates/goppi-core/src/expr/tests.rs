use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn scope(item: Value) -> Scope {
    Scope { item, id: "7".into(), run: "daily".into() }
}

fn decide(source: &str, item: Value) -> Result<bool, ExprError> {
    Condition::parse(source)?.decide(scope(item).names())
}

#[test]
fn amounts_are_read_as_people_write_them() {
    for text in
        ["89000", "89,000", "₩89,000", "￦ 89,000", "89,000원", " 89,000 KRW", "８９，０００", "\\89,000", "89000.00"]
    {
        assert_eq!(read_number(text), Ok(89_000.0), "{text}");
    }
    assert_eq!(read_number("-$1,234.50"), Ok(-1234.5));
    assert_eq!(read_number("₩-5"), Ok(-5.0));
    assert_eq!(read_number("0.125"), Ok(0.125));
}

#[test]
fn unreadable_and_ambiguous_amounts_are_errors() {
    for text in ["", "원", "8만", "89.000", "1,23", "1.234,56", "0,500", "1e9", "NaN", "--5", "-₩-5", "1 000", "5."]
    {
        assert!(read_number(text).is_err(), "{text}");
    }
}

#[test]
fn conditions_fail_rather_than_guess() {
    let row = json!({"amount": "89000", "count": 3, "nothing": null, "vip": "false"});
    for source in [
        "item.amount > 50000",
        "item.amount == 89000",
        "item.amount is lt 50000",
        "item.amount in [89000, 5]",
        "item.amount > '100000'",
        "item.amuont | number > 50000",
        "item.amuont == 'x'",
        "item.amuont in ['x']",
        "not item.amuont",
        "item.nothing > 5",
        "item.nothing | int > 5",
        "item.vip == false",
        "item.vip",
        "1 < item.count < 5",
        "item.count | nubmer > 1",
    ] {
        assert!(decide(source, row.clone()).is_err(), "{source}");
    }
}

#[test]
fn sound_conditions_are_decided() {
    let row = json!({"amount": "₩89,000", "day": "2026-08-03", "tags": ["a"], "nothing": null, "금액": 5});
    for (source, expected) in [
        ("item.amount | number > 50000", true),
        ("item.amount | number >= 89000.5", false),
        ("item.day < '2026-09-01' and 'a' in item.tags", true),
        ("'b' not in item.tags", true),
        ("item.missing is defined and item.missing > 1", false),
        ("item.nothing == none", true),
        ("item.금액 == 5.0", true),
    ] {
        assert_eq!(decide(source, row.clone()), Ok(expected), "{source}");
    }
}

#[test]
fn item_data_is_never_a_template() {
    let template = Template::parse("{{ item }} in {{ run.name }}").unwrap();
    assert_eq!(template.render(scope(json!("{{ id }} <b>")).names()).unwrap(), "{{ id }} <b> in daily");
    assert_eq!(template.render(scope(json!({"a": "서울"})).names()).unwrap(), r#"{"a":"서울"} in daily"#);
}

#[test]
fn a_missing_name_is_named() {
    let error = Template::parse("{{ item.city }}").unwrap().render(scope(json!({})).names()).unwrap_err();
    assert!(error.to_string().contains("item.city"), "{error}");
}

#[test]
fn a_lone_expression_keeps_its_type() {
    let source = json!({"n": "{{ item.n }}", "text": "#{{ item.n }}", "both": "{{ item.n }}{{ id }}", "list": [true]});
    let rendered = ValueTemplate::parse(&source).unwrap().render(scope(json!({"n": 12})).names()).unwrap();
    assert_eq!(rendered, json!({"n": 12, "text": "#12", "both": "127", "list": [true]}));
}

#[test]
fn a_key_has_no_blank_part() {
    let key = Template::identifying("refund:{{ item.order }}").unwrap();
    assert_eq!(key.render(scope(json!({"order": " A1 "})).names()).unwrap(), "refund:A1");
    for blank in [json!(""), json!("  "), json!(null)] {
        assert!(key.render(scope(json!({"order": blank})).names()).is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn grouped_whole_amounts_read_back(amount in 0u64..1_000_000_000_000) {
        let digits = amount.to_string();
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        prop_assert_eq!(read_number(&format!("₩{}", groups.join(","))), Ok(amount as f64));
    }

    #[test]
    fn whatever_reads_as_a_number_has_its_digits(text in "[-+0-9,.₩원 e]{0,9}") {
        if let Ok(number) = read_number(&text) {
            let bare: String = text.chars().filter(|c| c.is_ascii_digit() || *c == '.').collect();
            prop_assert_eq!(Ok(number.abs()), bare.parse());
        }
    }
}
