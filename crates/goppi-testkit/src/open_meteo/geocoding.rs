//! `/v1/search`, by the rules of Open-Meteo's geocoder.

use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use super::{Answer, Params, Service, number, places::Place};

pub(super) fn search(service: &Service, params: &Params) -> Answer {
    let query = params.get("name").ok_or("Value required for key 'name'.")?;
    let language = params.get("language").map_or("en", String::as_str);
    let count = number(params, "count", 1..=100, Some(10))?;
    // What follows a second comma is not read.
    let mut parts = query.split(',').map(str::trim);
    let (name, area) = (fold(parts.next().unwrap_or_default()), parts.next().filter(|area| !area.is_empty()));

    let mut hits: Vec<(f64, Value)> = (1..)
        .zip(&service.places)
        .filter(|(_, place)| params.get("countryCode").is_none_or(|code| *code == place.country_code))
        .filter(|(_, place)| area.is_none_or(|area| lies_in(place, area, language)))
        .filter_map(|(id, place)| Some((score(place, &name, language)?, describe(id, place, language))))
        .collect();
    hits.sort_by(|a, b| b.0.total_cmp(&a.0));
    let results: Vec<Value> = hits.into_iter().take(count).map(|(_, place)| place).collect();
    Ok(without_empty_fields(json!({ "results": results, "generationtime_ms": 0.2 })))
}

/// Case and accents fold. Hangul is not composed, so a decomposed name finds nothing.
fn fold(text: &str) -> String {
    let unaccented = text.chars().map(|c| std::iter::once(c).nfd().next().filter(char::is_ascii).unwrap_or(c));
    unaccented.flat_map(char::to_lowercase).collect()
}

/// One character finds nothing, two must match exactly, and more match by prefix. Each missing character costs rank.
fn score(place: &Place, query: &str, language: &str) -> Option<f64> {
    let length = query.chars().count();
    let missing = |name: &str| Some(fold(name).strip_prefix(query)?.chars().count());
    let missing = place.name.searched(language).into_iter().filter_map(missing).min()?;
    let rank = (place.population as f64).ln_1p() / 10.0;
    (length > 2 || (length == 2 && missing == 0)).then(|| rank + 1.5 / (missing + 1) as f64)
}

/// The area is a country or a first-level region, by its whole name or its abbreviation.
fn lies_in(place: &Place, area: &str, language: &str) -> bool {
    let names = [place.country.searched(language), place.admin1.searched(language)].into_iter().flatten();
    names.chain([place.country_code.as_str(), &place.admin1_code]).any(|name| fold(name) == fold(area))
}

fn describe(id: u32, place: &Place, language: &str) -> Value {
    without_empty_fields(json!({
        "id": id,
        "name": place.name.get(language),
        "latitude": place.at.0,
        "longitude": place.at.1,
        "feature_code": place.feature_code,
        "country_code": place.country_code,
        "timezone": place.timezone,
        "population": place.population,
        "country": place.country.get(language),
        "admin1": place.admin1.get(language),
    }))
}

/// The service writes protobuf's JSON, which leaves these out: no match means no `results` at all.
fn without_empty_fields(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| *field != "" && *field != 0 && *field != json!([]));
    }
    value
}
