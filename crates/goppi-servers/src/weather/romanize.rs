//! Revised Romanization of Korean, enough for place names: the geocoder knows some towns only in Latin letters.

const INITIALS: [&str; 19] =
    ["g", "kk", "n", "d", "tt", "r", "m", "b", "pp", "s", "ss", "", "j", "jj", "ch", "k", "t", "p", "h"];
const VOWELS: [&str; 21] = [
    "a", "ae", "ya", "yae", "eo", "e", "yeo", "ye", "o", "wa", "wae", "oe", "yo", "u", "wo", "we", "wi", "yu", "eu",
    "ui", "i",
];
const FINALS: [&str; 28] = [
    "", "k", "k", "k", "n", "n", "n", "t", "l", "k", "m", "l", "l", "l", "p", "l", "m", "p", "p", "t", "t", "ng", "t",
    "t", "k", "t", "p", "t",
];

/// `None` unless `name` is all Hangul syllables.
pub(super) fn romanize(name: &str) -> Option<String> {
    let mut latin = String::new();
    let mut pending = "";
    for syllable in name.chars() {
        let index = (syllable as usize).checked_sub('가' as usize)?;
        let (last, first) = assimilate(pending, INITIALS.get(index / (VOWELS.len() * FINALS.len()))?);
        latin.extend([last, first, VOWELS[index / FINALS.len() % VOWELS.len()]]);
        pending = FINALS[index % FINALS.len()];
    }
    Some(latin + pending)
}

/// How one syllable's last consonant and the next one's first are written when they meet.
fn assimilate(last: &'static str, first: &'static str) -> (&'static str, &'static str) {
    match (last, first) {
        ("k", "") => ("g", ""),
        ("p", "") => ("b", ""),
        ("l", "") => ("r", ""),
        ("l", "r" | "n") | ("n", "r") => ("l", "l"),
        ("m" | "ng", "r") => (last, "n"),
        ("k", "r" | "n") => ("ng", "n"),
        ("p", "r" | "n") => ("m", "n"),
        ("k", "m") => ("ng", "m"),
        ("p", "m") => ("m", "m"),
        _ => (last, first),
    }
}

#[cfg(test)]
mod tests {
    use super::romanize;

    #[test]
    fn gives_the_official_spellings() {
        let names = ["서울", "서귀포", "강릉", "울릉", "설악", "왕십리", "신림", "속초", "의정부"];
        let latin =
            ["seoul", "seogwipo", "gangneung", "ulleung", "seorak", "wangsimni", "sillim", "sokcho", "uijeongbu"];
        assert_eq!(names.map(|name| romanize(name).unwrap()), latin);
        assert_eq!(["Seoul", "東京", "서울\u{d7a4}"].map(romanize), [None, None, None]);
    }
}
