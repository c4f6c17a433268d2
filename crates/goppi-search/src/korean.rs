//! Terms for Korean, without a dictionary.
//!
//! Compounds are spaced freely (`환불규정`, `환불 규정`), so a word counts as its pairs of syllables. Particles and
//! common verb endings come off first, or every polite sentence would match every other.

/// Endings that cannot be the end of a noun.
const ENDINGS: &[&str] = &[
    "해주세요",
    "해줘",
    "하세요",
    "합니다",
    "합니까",
    "됩니다",
    "입니다",
    "입니까",
    "습니다",
    "습니까",
    "하나요",
    "되나요",
    "인가요",
    "이에요",
    "할까요",
    "하려면",
    "해요",
    "돼요",
    "나요",
    "어요",
    "예요",
    "세요",
    "니다",
    "한다",
    "된다",
    "했다",
    "하는",
    "되는",
    "하고",
    "하면",
    "해서",
    "하여",
    "해야",
];

const PARTICLES: &[&str] = &[
    "에서는",
    "에서도",
    "에서의",
    "으로는",
    "에게는",
    "까지는",
    "부터는",
    "에서",
    "에게",
    "에는",
    "에도",
    "으로",
    "로는",
    "까지",
    "부터",
    "보다",
    "처럼",
    "마다",
    "이나",
    "이랑",
    "은",
    "는",
    "이",
    "가",
    "을",
    "를",
    "의",
    "에",
    "와",
    "과",
    "도",
    "만",
    "로",
];

const STOP_WORDS: &[&str] = &[
    "것",
    "그",
    "그리고",
    "대한",
    "대해",
    "등",
    "또는",
    "무엇",
    "뭐",
    "뭐야",
    "및",
    "수",
    "싶어",
    "알려",
    "알려주세요",
    "알려줘",
    "어떻게",
    "이",
    "있는",
    "있다",
    "있어",
    "저",
    "좀",
    "주세요",
    "줘",
    "할",
];

/// Adds the terms of a run of syllables. It is `attached` when it follows a word of another script, as in `API를`.
pub(crate) fn add_terms(word: &str, attached: bool, terms: &mut Vec<String>) {
    if STOP_WORDS.contains(&word) || (attached && PARTICLES.contains(&word)) {
        return;
    }
    let stem = match without(ENDINGS, word) {
        // One syllable before an ending is a verb such as `있습니다`.
        Some(stem) if stem.chars().count() < 2 => return,
        Some(stem) => stem,
        None => without(PARTICLES, word).filter(|stem| !stem.is_empty()).unwrap_or(word),
    };
    let mut syllables: Vec<char> = stem.chars().collect();
    if syllables.len() == 1 {
        terms.push(stem.to_owned());
        // `비가` is `비` with a particle, but `휴가` is a word, so both readings count.
        syllables = word.chars().collect();
    }
    terms.extend(syllables.windows(2).map(String::from_iter));
}

/// The word without the longest of these suffixes that it has.
fn without<'a>(suffixes: &[&str], word: &'a str) -> Option<&'a str> {
    suffixes.iter().filter_map(|suffix| word.strip_suffix(suffix)).min_by_key(|stem| stem.len())
}
