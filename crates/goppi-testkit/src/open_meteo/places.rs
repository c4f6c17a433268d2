//! The places that the stand-in knows. The large cities are real, with rounded figures. The villages and the other
//! decoys are fictional or approximate, and are there to catch a search that settles for the wrong place.

use std::collections::BTreeMap;

use serde::Deserialize;

/// One name per language, as in the service's own database. `en` doubles as the primary name, and
/// `alias` is searched in every language but never shown.
#[derive(Default, Deserialize)]
pub(super) struct Names(BTreeMap<String, String>);

impl Names {
    pub fn get(&self, language: &str) -> &str {
        self.0.get(language).or(self.0.get("en")).map_or("", String::as_str)
    }

    /// What a search in `language` reads: the main index and that language's own.
    pub fn searched(&self, language: &str) -> [&str; 3] {
        [self.get("en"), self.get("alias"), self.get(language)]
    }
}

#[derive(Deserialize)]
pub(super) struct Place {
    pub name: Names,
    /// Latitude and longitude.
    pub at: (f64, f64),
    pub feature_code: String,
    #[serde(default)]
    pub population: u64,
    pub country_code: String,
    pub country: Names,
    #[serde(default)]
    pub admin1: Names,
    #[serde(default)]
    pub admin1_code: String,
    pub timezone: String,
    /// Temperature in °C, humidity in percent and weather code.
    pub weather: (f64, u8, u8),
}

pub(super) fn all() -> serde_json::Result<Vec<Place>> {
    serde_json::from_str(include_str!("places.json"))
}
