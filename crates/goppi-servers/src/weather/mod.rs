//! The `weather` server: current weather and forecasts from Open-Meteo, for a place given by name.

mod codes;
mod names;
mod places;
mod romanize;
mod service;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Number;

pub(crate) use self::names::stem;
use self::{
    places::{Choice, Places},
    service::{Api, Service},
};
use crate::{
    Error, Settings,
    error::ToolError,
    server::{Effect, Offer},
    text,
};

/// The credit that the data's licence asks for.
const SOURCE: &str = "Open-Meteo.com (https://open-meteo.com/), places from GeoNames, CC BY 4.0";
const MAX_DAYS: u32 = 16;

struct Weather {
    places: Places,
    forecasts: Service,
}

pub(crate) fn open(settings: &Settings) -> Result<Offer, Error> {
    let weather = &Arc::new(Weather {
        places: Places::new(Service::new(&Api::GEOCODING, settings)?),
        forecasts: Service::new(&Api::FORECAST, settings)?,
    });
    Ok(Offer::default()
        .tool("get_weather_info", "Get the current weather in a city.", Effect::Fetches, weather, get_weather_info)
        .tool("get_forecast", "Get a city's weather for the coming days.", Effect::Fetches, weather, get_forecast))
}

impl Weather {
    async fn ask<T: DeserializeOwned>(
        &self,
        location: &str,
        question: &[(&str, &str)],
    ) -> Result<(Arc<Choice>, T), ToolError> {
        let choice = self.places.find(&text::name("location", location)?).await?;
        let (latitude, longitude) = (choice.place.latitude.to_string(), choice.place.longitude.to_string());
        let at = [("latitude", latitude.as_str()), ("longitude", &longitude), ("timezone", "auto")];
        Ok((choice, self.forecasts.get(&[&at, question].concat()).await?))
    }
}

/// The weather, between the place that it is for and the small print.
#[derive(Serialize, JsonSchema)]
struct Report<T> {
    location: String,
    country: String,
    #[serde(flatten)]
    weather: T,
    timezone: String,
    /// The state or province.
    #[serde(skip_serializing_if = "String::is_empty")]
    region: String,
    /// Which place was chosen, when several have the name.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    source: &'static str,
}

impl<T> Report<T> {
    fn new(choice: &Choice, timezone: String, weather: T) -> Self {
        let place = &choice.place;
        Self {
            location: place.name.clone(),
            country: place.country().into(),
            weather,
            timezone,
            region: place.admin1.clone(),
            note: choice.note.clone(),
            source: SOURCE,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Location {
    /// The city's name. A country may follow a comma.
    location: String,
}

#[derive(Serialize, JsonSchema)]
struct Now {
    temperature_c: Number,
    /// Relative humidity in percent.
    humidity: Number,
    /// In Korean and English.
    condition: String,
    /// The WMO code of the condition.
    weather_code: u8,
    local_time: String,
}

#[derive(Deserialize)]
struct CurrentReply {
    timezone: String,
    current: Current,
}

#[derive(Deserialize)]
struct Current {
    time: String,
    temperature_2m: Option<Number>,
    relative_humidity_2m: Option<Number>,
    weather_code: Option<u8>,
}

async fn get_weather_info(weather: Arc<Weather>, input: Location) -> Result<Report<Now>, ToolError> {
    let question = [("current", "temperature_2m,relative_humidity_2m,weather_code")];
    let (choice, CurrentReply { timezone, current }) = weather.ask(&input.location, &question).await?;
    let (Some(temperature_c), Some(humidity), Some(weather_code)) =
        (current.temperature_2m, current.relative_humidity_2m, current.weather_code)
    else {
        return Err(ToolError(format!("Open-Meteo has no current weather for {}.", choice.place)));
    };
    let condition = codes::describe(weather_code);
    let now = Now { temperature_c, humidity, condition, weather_code, local_time: current.time };
    Ok(Report::new(&choice, timezone, now))
}

#[derive(Deserialize, JsonSchema)]
struct Outlook {
    #[serde(flatten)]
    place: Location,
    /// How many days, starting today.
    #[serde(default = "usual_days")]
    #[schemars(range(min = 1, max = MAX_DAYS))]
    days: u32,
}

fn usual_days() -> u32 {
    3
}

#[derive(Serialize, JsonSchema)]
struct Forecast {
    days: Vec<Day>,
}

/// A value is null where the service has none.
#[derive(Serialize, JsonSchema)]
struct Day {
    date: String,
    min_c: Option<Number>,
    max_c: Option<Number>,
    /// The chance of rain or snow in percent.
    precipitation_chance: Option<Number>,
    condition: Option<String>,
    weather_code: Option<u8>,
}

#[derive(Deserialize)]
struct DailyReply {
    timezone: String,
    daily: Daily,
}

#[derive(Deserialize)]
struct Daily {
    time: Vec<String>,
    temperature_2m_min: Vec<Option<Number>>,
    temperature_2m_max: Vec<Option<Number>>,
    precipitation_probability_max: Vec<Option<Number>>,
    weather_code: Vec<Option<u8>>,
}

async fn get_forecast(weather: Arc<Weather>, input: Outlook) -> Result<Report<Forecast>, ToolError> {
    if !(1..=MAX_DAYS).contains(&input.days) {
        return Err(ToolError(format!("days must be from 1 to {MAX_DAYS}.")));
    }
    let question = [
        ("daily", "temperature_2m_min,temperature_2m_max,precipitation_probability_max,weather_code"),
        ("forecast_days", &input.days.to_string()),
    ];
    let (choice, DailyReply { timezone, daily }) = weather.ask(&input.place.location, &question).await?;
    let days = daily.time.into_iter().enumerate().map(|(day, date)| {
        let value = |series: &[Option<Number>]| series.get(day).cloned().flatten();
        let weather_code = daily.weather_code.get(day).copied().flatten();
        Day {
            date,
            min_c: value(&daily.temperature_2m_min),
            max_c: value(&daily.temperature_2m_max),
            precipitation_chance: value(&daily.precipitation_probability_max),
            condition: weather_code.map(codes::describe),
            weather_code,
        }
    });
    Ok(Report::new(&choice, timezone, Forecast { days: days.collect() }))
}
