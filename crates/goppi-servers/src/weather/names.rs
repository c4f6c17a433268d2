//! Rules about place names: which language to search in, which spellings to try, and when two name the same place.
//!
//! The geocoder keeps one name per place and language, often the official one (서울특별시), matches three or more
//! characters by prefix, and matches two characters only exactly. So 서울 alone finds nothing, or a village.

use super::romanize::romanize;
use crate::text::fold;

/// Endings that say what kind of place a name is, longest first, as [`fold`] writes them.
const CITY_SUFFIXES: [&str; 7] = ["특별자치시", "특별시", "광역시", "특례시", "시", "市", "city"];
/// Endings that are administrative in East Asia, and elsewhere just the last syllable of a name (올랜도).
const AREA_SUFFIXES: [&str; 11] = ["특별자치도", "도", "군", "구", "읍", "부", "都", "府", "县", "縣", "区"];
/// The Korean endings in Latin letters. They need their hyphen, which [`fold`] drops.
const LATIN_SUFFIXES: [&str; 5] = ["-si", "-gun", "-gu", "-eup", "-shi"];

/// A folded name without its administrative ending. 대구 keeps its own: one character is no name.
pub(crate) fn stem(name: &str) -> &str {
    strip(name, CITY_SUFFIXES.iter().chain(&AREA_SUFFIXES))
}

fn strip<'a, 's>(name: &'a str, suffixes: impl IntoIterator<Item = &'s &'s str>) -> &'a str {
    let mut stems = suffixes.into_iter().filter_map(|suffix| {
        let (stem, ending) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
        ending.eq_ignore_ascii_case(suffix).then_some(stem.trim_end())
    });
    stems.find(|stem| stem.chars().nth(1).is_some()).unwrap_or(name)
}

/// A name without its ending, in its own spelling. Only a whole word "City" is an ending: Felicity has none.
fn bare(name: &str, in_east_asia: bool) -> &str {
    let city = CITY_SUFFIXES.iter().map(|suffix| if *suffix == "city" { &" city" } else { suffix });
    strip(name, city.chain(&LATIN_SUFFIXES).chain(AREA_SUFFIXES.iter().filter(|_| in_east_asia)))
}

/// How well a place's name answers to the one asked for, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// The same but for an ending that was asked for: 서울시 for 서울특별시.
    OtherEnding,
    /// The same, perhaps with an ending that was left out: 서울 for 서울특별시.
    Whole,
}

/// A name that somebody asked for.
pub(super) struct Name<'a> {
    typed: &'a str,
    bare: &'a str,
    folded: String,
    folded_bare: String,
    romanized: Option<String>,
}

impl<'a> Name<'a> {
    pub fn new(typed: &'a str) -> Self {
        let bare = bare(typed, true);
        Self { typed, bare, folded: fold(typed), folded_bare: fold(bare), romanized: romanize(bare) }
    }

    /// The searches that may find it, likeliest first, each with its language.
    pub fn searches(&self) -> Vec<(String, &'static str)> {
        let mut searches = Vec::new();
        for &language in languages(self.typed) {
            // A third character turns on prefix matching: 특 finds 특별시, 특례시 and 특별자치시.
            let endings: &[&str] = match (language, self.bare.chars().count()) {
                ("ko", 2) => &["특", "광", "시", "군", "도", "구"],
                ("zh", 2) => &["市"],
                ("ja", 2) => &["市", "都"],
                _ => &[],
            };
            let spellings = [self.typed.to_owned(), self.bare.to_owned()].into_iter().chain(self.romanized.clone());
            for spelling in spellings.chain(endings.iter().map(|ending| format!("{}{ending}", self.bare))) {
                let search = (spelling, language);
                if !searches.contains(&search) {
                    searches.push(search);
                }
            }
        }
        searches
    }

    /// `None` if `name`, of a place in that country, is another name, even one that begins the same.
    pub fn fit(&self, name: &str, country_code: &str) -> Option<Fit> {
        if fold(name) == self.folded {
            return Some(Fit::Whole);
        }
        let other = fold(bare(name, ["KR", "KP", "JP", "CN", "TW"].contains(&country_code)));
        let same = other == self.folded_bare || (country_code == "KR" && self.romanized.as_ref() == Some(&other));
        same.then_some(if self.typed == self.bare { Fit::Whole } else { Fit::OtherEnding })
    }

    /// Whether a search for `spelling` can have found the place shown as `name` only if this is another name of it.
    pub fn is_alias(&self, spelling: &str, name: &str) -> bool {
        spelling == self.typed && !fold(name).starts_with(&self.folded)
    }

    /// Whether this names the country with that code, in a way that the geocoder's replies do not spell out.
    pub fn is_country(&self, code: &str) -> bool {
        match self.folded.as_str() {
            "korea" | "republicofkorea" | "한국" => code == "KR",
            "usa" | "unitedstatesofamerica" => code == "US",
            "uk" => code == "GB",
            name => name.eq_ignore_ascii_case(code),
        }
    }
}

/// The geocoder reads only the names of the language asked for, so it follows the script.
pub(super) fn languages(name: &str) -> &'static [&'static str] {
    let by_script = |c| -> Option<&'static [&'static str]> {
        Some(match c {
            '가'..='힣' => &["ko"],
            '\u{3040}'..='\u{30ff}' => &["ja"],
            '\u{4e00}'..='\u{9fff}' => &["zh", "ja"],
            '\u{370}'..='\u{3ff}' => &["el"],
            '\u{400}'..='\u{4ff}' => &["ru", "uk"],
            '\u{590}'..='\u{5ff}' => &["he"],
            '\u{600}'..='\u{6ff}' => &["ar", "fa"],
            '\u{900}'..='\u{97f}' => &["hi"],
            '\u{e00}'..='\u{e7f}' => &["th"],
            _ => return None,
        })
    };
    name.chars().find_map(by_script).unwrap_or(&["en"])
}
