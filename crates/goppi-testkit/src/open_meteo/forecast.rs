//! `/v1/forecast`, for the current and daily variables that goppi asks for. Any other is refused.

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::{Answer, Params, Service, number};

/// The stand-in's clock stands at 2026-08-10 03:00 UTC.
const NOW: Timestamp = Timestamp::constant(1_786_330_800, 0);
/// The chance of precipitation is null from this day on, as it is beyond a weather model's reach.
const DAYS_WITH_CHANCE: i32 = 14;

pub(super) fn forecast(service: &Service, params: &Params) -> Answer {
    let latitude = number(params, "latitude", -90.0..=90.0, None)?;
    let longitude = number(params, "longitude", -180.0..=180.0, None)?;
    let days = number(params, "forecast_days", 0..=16, Some(7))?;
    let distance = |(north, east): (f64, f64)| f64::hypot(north - latitude, east - longitude);
    let place = service.places.iter().min_by(|a, b| distance(a.at).total_cmp(&distance(b.at))).ok_or("No data")?;
    let timezone = match params.get("timezone").map(String::as_str) {
        Some("auto") => &place.timezone,
        named => named.unwrap_or("GMT"),
    };
    let now = NOW.in_tz(timezone).map_err(|_| "Invalid timezone")?;
    let (temperature, humidity, code) = place.weather;
    let code = service.script().weather_code.unwrap_or(code);

    let mut reply = json!({
        "latitude": latitude,
        "longitude": longitude,
        "generationtime_ms": 0.05,
        "utc_offset_seconds": now.offset().seconds(),
        "timezone": timezone,
        "timezone_abbreviation": now.strftime("%Z").to_string(),
        "elevation": 30.0,
    });
    let current = [
        ("time", "iso8601", json!(now.strftime("%Y-%m-%dT%H:%M").to_string())),
        ("interval", "seconds", json!(900)),
        ("temperature_2m", "°C", json!(temperature)),
        ("relative_humidity_2m", "%", json!(humidity)),
        ("weather_code", "wmo code", json!(code)),
    ];
    let series = |value: &dyn Fn(i32) -> Value| (0..days).map(value).collect::<Value>();
    let daily = [
        ("time", "iso8601", series(&|day| json!((now.date() + day.days()).to_string()))),
        ("temperature_2m_min", "°C", series(&|day| json!(temperature.floor() - 4.0 - f64::from(day % 3)))),
        ("temperature_2m_max", "°C", series(&|day| json!(temperature.ceil() + 3.0 + f64::from(day % 3)))),
        ("precipitation_probability_max", "%", series(&|day| json!((day < DAYS_WITH_CHANCE).then_some(humidity / 2)))),
        ("weather_code", "wmo code", series(&|_| json!(code))),
    ];
    add_section(&mut reply, params, "current", &["time", "interval"], &current)?;
    add_section(&mut reply, params, "daily", &["time"], &daily)?;
    Ok(reply)
}

/// Adds the `variables` (name, unit, value) that the request lists under `section`, after those `always` there.
fn add_section(
    reply: &mut Value,
    params: &Params,
    section: &str,
    always: &[&str],
    variables: &[(&str, &str, Value)],
) -> Result<(), String> {
    let Some(wanted) = params.get(section) else { return Ok(()) };
    for wanted in always.iter().copied().chain(wanted.split(',')) {
        let variable = variables.iter().find(|(name, ..)| *name == wanted);
        let (name, unit, value) =
            variable.ok_or_else(|| format!("Cannot initialize from invalid String value {wanted}"))?;
        reply[format!("{section}_units")][name] = json!(unit);
        reply[section][name] = value.clone();
    }
    Ok(())
}
