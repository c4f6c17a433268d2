//! English and Korean: which one a visitor gets, and the words of each.

use std::collections::HashMap;

use axum::http::{
    HeaderMap,
    header::{ACCEPT_LANGUAGE, COOKIE},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    English,
    Korean,
}

impl Language {
    /// The one that is `chosen` now, or was before, or else the one that the browser likes best.
    pub fn of(chosen: Option<&str>, headers: &HeaderMap) -> Self {
        let parts = |name, mark| headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default().split(mark);
        let kept = parts(COOKIE, ';').find_map(|cookie| cookie.trim().strip_prefix("goppi_lang="));
        let liked = parts(ACCEPT_LANGUAGE, ',').filter_map(|part| {
            let (tag, weight) = part.split_once(';').unwrap_or((part, "q=1"));
            Some((Self::with_code(tag)?, weight.trim().strip_prefix("q=")?.parse::<f32>().ok()?))
        });
        let best = liked.filter(|(_, weight)| *weight > 0.0).min_by(|a, b| b.1.total_cmp(&a.1));
        chosen.or(kept).and_then(Self::with_code).or(best.map(|(language, _)| language)).unwrap_or(Self::English)
    }

    pub fn with_code(tag: &str) -> Option<Self> {
        let code = tag.trim().split('-').next()?;
        [Self::English, Self::Korean].into_iter().find(|language| language.code().eq_ignore_ascii_case(code))
    }

    pub fn code(self) -> &'static str {
        match self {
            Self::English => "en",
            Self::Korean => "ko",
        }
    }

    /// The cookie that keeps this choice for a year.
    pub fn cookie(self) -> &'static str {
        match self {
            Self::English => "goppi_lang=en; Path=/; Max-Age=31536000; SameSite=Lax; HttpOnly",
            Self::Korean => "goppi_lang=ko; Path=/; Max-Age=31536000; SameSite=Lax; HttpOnly",
        }
    }
}

/// Each phrase in both languages, by group and name.
pub struct Words(HashMap<String, HashMap<String, [String; 2]>>);

impl Words {
    pub fn load() -> Result<Self, toml::de::Error> {
        toml::from_str(include_str!("words.toml")).map(Self)
    }

    /// The phrase with a key such as `inbox.title`.
    pub fn get(&self, key: &str, language: Language) -> Option<&str> {
        let (group, name) = key.split_once('.')?;
        Some(&self.0.get(group)?.get(name)?[language as usize])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{super::templates::TEMPLATES, *};

    #[test]
    fn both_languages_fill_in_the_same_names() {
        let names = |phrase: &str| -> BTreeSet<String> {
            phrase.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.to_owned())).collect()
        };
        for [english, korean] in Words::load().unwrap().0.values().flat_map(HashMap::values) {
            assert_eq!(names(english), names(korean), "{english}");
        }
    }

    #[test]
    fn every_phrase_that_a_template_names_exists() {
        let words = Words::load().unwrap();
        let uses = TEMPLATES.iter().flat_map(|(_, source)| source.split(" t('").skip(1));
        for key in uses.map(|rest| rest.split('\'').next().unwrap()).filter(|key| !key.ends_with(['.', '_'])) {
            assert!(words.get(key, Language::Korean).is_some(), "{key}");
        }
    }
}
