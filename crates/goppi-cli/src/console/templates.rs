//! The templates, and the functions that they format with. Whatever they insert is escaped.

use jiff::{Timestamp, tz::TimeZone};
use minijinja::{
    Environment, Error, State, Value, context, escape_formatter,
    syntax::SyntaxConfig,
    value::{Kwargs, Serde, ValueKind},
};
use serde_json::Value as Json;

use super::{
    markdown,
    words::{Language, Words},
};
use crate::text::{brief, dollars, duration, plain};

macro_rules! templates {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("templates/", $name)))),*] };
}

pub const TEMPLATES: &[(&str, &str)] = templates![
    "audit.html",
    "case.html",
    "charts.html",
    "decide.html",
    "error.html",
    "evaluations.html",
    "frame.html",
    "inbox.html",
    "item.html",
    "parts.html",
    "run.html",
    "runs.html",
    "undo.html"
];

pub fn environment() -> anyhow::Result<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    // A character that reorders what follows it could make an amount read as another.
    environment.set_formatter(|out, state, value| match value.as_str() {
        Some(text) if !value.is_safe() => escape_formatter(out, state, &Value::from(plain(text))),
        _ if value.is_none() => Ok(()),
        _ => escape_formatter(out, state, value),
    });
    let words = Words::load()?;
    environment.add_function("t", move |state: &State, key: &str, names: Kwargs| phrase(&words, state, key, &names));
    environment.add_function("url", url);
    environment.add_filter("fields", fields);
    environment.add_filter("gist", gist);
    environment.add_filter("local_time", local_time);
    environment.add_filter("markdown", |text: &str| Value::from_safe_string(markdown::to_html(&plain(text))));
    environment.add_filter("json_or_none", |text: &str| {
        Value::from(Serde(serde_json::from_str::<Json>(text).ok().filter(|json| json.is_object() || json.is_array())))
    });
    environment.add_filter("grouped", grouped);
    environment.add_filter("dollars", dollars);
    environment.add_filter("seconds", duration);
    environment.add_filter("ms", |ms: f64| duration(ms / 1e3));
    environment.add_filter("round_up", round_up);
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    Ok(environment)
}

/// The phrase for `key` with `names` filled in. A term of the log that has no phrase is shown as it is.
fn phrase(words: &Words, state: &State, key: &str, names: &Kwargs) -> Result<String, Error> {
    let language = state.lookup("lang").and_then(|code| Language::with_code(code.as_str()?));
    let Some(phrase) = words.get(key, language.unwrap_or(Language::English)) else {
        return Ok(key.split_once('.').map_or(key, |(_, term)| term).replace('_', " "));
    };
    let mut parts = phrase.split(['{', '}']);
    let mut text = parts.next().unwrap_or_default().to_owned();
    while let Some((name, rest)) = parts.next().zip(parts.next()) {
        text += &(names.get::<Value>(name)?.to_string() + rest);
    }
    names.args().try_for_each(|name| names.get::<Value>(name).map(drop))?;
    Ok(text)
}

/// A relative address with those of `params` that have a value. A list gives its parameter once for each element.
fn url(path: &str, params: Kwargs) -> Result<String, Error> {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for name in params.args() {
        let value = params.get::<Option<Value>>(name)?.unwrap_or_default();
        let values = if value.kind() == ValueKind::Seq { value.try_iter()?.collect() } else { vec![value] };
        for value in values.iter().filter(|value| !value.is_undefined() && !value.is_none()) {
            query.append_pair(name, &value.to_string());
        }
    }
    Ok(match query.finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    })
}

/// An object's fields, or any other value as one field without a name. Each is cut to `limit` characters, if given.
fn fields(Serde(value): Serde<Json>, limit: Option<usize>) -> Vec<Value> {
    let field = |name: Option<&str>, value: &Json| {
        // Text that could be taken for another value, such as "100" or "", keeps its quotes.
        let is_clear = |text: &&str| !text.is_empty() && text.trim() == *text && text.parse::<Json>().is_err();
        let prose = value.as_str().filter(|text| name.is_none() || is_clear(text));
        let mut text = prose.map_or_else(|| format!("{value:#}"), str::to_owned);
        let end = limit.and_then(|limit| text.char_indices().nth(limit)).map(|(end, _)| end);
        text.truncate(end.unwrap_or(text.len()));
        context! { name, text, is_json => prose.is_none(), is_cut => end.is_some() }
    };
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.iter().map(|(name, value)| field(Some(name), value)).collect(),
        None => vec![field(None, &value)],
    }
}

/// A value on one short line: of an object, only the values.
fn gist(Serde(value): Serde<Json>, limit: usize) -> String {
    let short = |value: &Json| value.as_str().map_or_else(|| brief(&value.to_string(), limit), |it| brief(it, limit));
    match value.as_object() {
        Some(fields) => brief(&fields.values().map(short).collect::<Vec<_>>().join(" · "), limit),
        None => short(&value),
    }
}

/// An RFC 3339 time in this machine's zone.
fn local_time(time: &str, format: &str) -> String {
    let local = |time: Timestamp| time.to_zoned_datetime(TimeZone::system()).strftime(format).to_string();
    time.parse().map_or_else(|_| time.to_owned(), local)
}

/// Such as `1,250,000`.
fn grouped(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}

/// The top of a chart's axis: a round number that is not below `value`.
fn round_up(value: f64) -> f64 {
    let value = value.max(2.0);
    let unit = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 4.0, 6.0, 8.0].into_iter().map(|step| step * unit).find(|top| *top >= value).unwrap_or(10.0 * unit)
}
