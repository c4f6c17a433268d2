//! Turning what somebody typed into one place, or into an error. Never into a guess.

use std::{
    cmp::Reverse,
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use serde::Deserialize;
use tokio::sync::OnceCell;

use super::{
    names::{Fit, Name, languages},
    service::Service,
};
use crate::error::ToolError;

const MAX_CACHED: usize = 10_000;
/// A match this populous ends the search: no other spelling is likely to find a larger namesake.
const CITY_POPULATION: u64 = 500_000;
/// A smaller place does not answer to a name with an ending that it lacks: 여의도 is not a village called 여의.
const TOWN_POPULATION: u64 = 10_000;
/// How many other places a note or an error names.
const MAX_MENTIONED: usize = 3;

/// The geocoder leaves out every field that is empty or zero.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Place {
    id: u64,
    pub name: String,
    pub latitude: f64,
    pub longitude: f64,
    feature_code: String,
    population: u64,
    country_code: String,
    country: String,
    pub admin1: String,
    admin2: String,
    admin3: String,
}

impl Place {
    pub fn country(&self) -> &str {
        if self.country.is_empty() { &self.country_code } else { &self.country }
    }

    fn lies_in_all(&self, areas: &[&str]) -> bool {
        areas.iter().all(|area| self.lies_in(&Name::new(area)))
    }

    fn lies_in(&self, area: &Name) -> bool {
        let areas = [self.country.trim_start_matches("The "), &self.admin1, &self.admin2, &self.admin3];
        area.is_country(&self.country_code)
            || areas.iter().any(|name| !name.is_empty() && area.fit(name, &self.country_code).is_some())
    }

    /// A province counts for less than any town of its name, and more than a village.
    fn weight(&self) -> u64 {
        if self.feature_code.starts_with("ADM") { self.population.min(1) } else { self.population }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = vec![self.name.as_str(), &self.admin1, self.country()];
        parts.retain(|part| !part.is_empty());
        parts.dedup();
        f.write_str(&parts.join(", "))
    }
}

#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    results: Vec<Place>,
}

pub(super) struct Choice {
    pub place: Place,
    /// Set when other places have the name too.
    pub note: Option<String>,
}

/// What the searches for one location have turned up.
#[derive(Default)]
struct Findings {
    matches: Vec<(Fit, Place)>,
    near: Vec<Place>,
    /// The population of the largest place that the geocoder found by an alias, which its reply does not show.
    largest_by_alias: u64,
}

impl Findings {
    fn add(&mut self, place: Place, name: &Name, areas: &[&str]) {
        if self.matches.iter().any(|(_, known)| known.id == place.id) {
            return;
        }
        let fit = name.fit(&place.name, &place.country_code);
        let fit = fit.filter(|fit| *fit == Fit::Whole || place.population >= TOWN_POPULATION);
        match fit.filter(|_| place.lies_in_all(areas)) {
            Some(fit) => self.matches.push((fit, place)),
            None if self.near.iter().all(|known| known.id != place.id) => self.near.push(place),
            None => {}
        }
    }

    fn choose(mut self, location: &str) -> Result<Choice, ToolError> {
        self.matches.sort_by_key(|(fit, place)| Reverse((*fit, place.weight())));
        // "Roma" finds Rome by an alias that we cannot check, and a small town by its name. Either would be a guess.
        let outweighed = |(_, best): &(Fit, Place)| best.weight().max(TOWN_POPULATION) < self.largest_by_alias / 10;
        if self.matches.first().is_some_and(outweighed) {
            self.near.extend(self.matches.into_iter().map(|(_, place)| place));
            let places = largest(self.near).unwrap_or_default();
            return Err(ToolError(format!("{location:?} is ambiguous. Ask again for one of these: {places}.")));
        }
        let mut matches = self.matches.into_iter().map(|(_, place)| place);
        let Some(place) = matches.next() else {
            let advice = match largest(self.near) {
                Some(near) => format!("Similar places: {near}."),
                None => "Check the spelling, or give the name in English.".into(),
            };
            return Err(ToolError(format!("No place called {location:?} was found. {advice}")));
        };
        let note = mention(matches).map(|others| format!("Chose {place}. Other places of this name: {others}."));
        Ok(Choice { place, note })
    }
}

fn largest(mut places: Vec<Place>) -> Option<String> {
    places.sort_by_key(|place| Reverse(place.weight()));
    mention(places)
}

fn mention(places: impl IntoIterator<Item = Place>) -> Option<String> {
    let names: Vec<String> = places.into_iter().take(MAX_MENTIONED).map(|place| place.to_string()).collect();
    (!names.is_empty()).then(|| names.join("; "))
}

/// The geocoder, with a memory of the places it has found.
pub(super) struct Places {
    geocoder: Service,
    cache: Mutex<HashMap<String, Arc<OnceCell<Arc<Choice>>>>>,
}

impl Places {
    pub fn new(geocoder: Service) -> Self {
        Self { geocoder, cache: Mutex::default() }
    }

    /// Callers who ask for one location at the same time share one look-up.
    pub async fn find(&self, location: &str) -> Result<Arc<Choice>, ToolError> {
        let slot = {
            let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
            if cache.len() >= MAX_CACHED {
                cache.clear();
            }
            Arc::clone(cache.entry(location.to_lowercase()).or_default())
        };
        slot.get_or_try_init(|| async { self.look_up(location).await.map(Arc::new) }).await.cloned()
    }

    async fn look_up(&self, location: &str) -> Result<Choice, ToolError> {
        let parts: Vec<&str> = location.split([',', '，']).map(str::trim).filter(|part| !part.is_empty()).collect();
        let mut findings = Findings::default();
        if let [name, areas @ ..] = &parts[..] {
            // The geocoder knows abbreviations ("Paris, TX"); we know districts, and endings ("한림, 제주도").
            if let [area, wider @ ..] = areas {
                self.search(name, Some(area), wider, &mut findings).await?;
            }
            if findings.matches.is_empty() {
                self.search(name, None, areas, &mut findings).await?;
            }
            // A Korean address runs from the wide to the narrow, with spaces: 경기도 광주.
            if findings.matches.is_empty()
                && languages(name) == ["ko"]
                && let Some((wider, name)) = name.rsplit_once(' ')
            {
                let areas: Vec<&str> = wider.split_whitespace().chain(areas.iter().copied()).collect();
                self.search(name, None, &areas, &mut findings).await?;
            }
        }
        findings.choose(location)
    }

    /// Tries each spelling of `name`. The geocoder filters by `within`, and we by `areas`.
    async fn search(
        &self,
        name: &str,
        within: Option<&str>,
        areas: &[&str],
        findings: &mut Findings,
    ) -> Result<(), ToolError> {
        let name = Name::new(name);
        for (spelling, language) in name.searches() {
            let query = within.map_or_else(|| spelling.clone(), |area| format!("{spelling}, {area}"));
            let reply: Reply = self.geocoder.get(&[("name", &query), ("language", language), ("count", "100")]).await?;
            for place in reply.results {
                if name.is_alias(&spelling, &place.name) && place.lies_in_all(areas) {
                    findings.largest_by_alias = findings.largest_by_alias.max(place.weight());
                }
                findings.add(place, &name, areas);
            }
            if findings.matches.iter().any(|(_, place)| place.weight() >= CITY_POPULATION) {
                break;
            }
        }
        Ok(())
    }
}
