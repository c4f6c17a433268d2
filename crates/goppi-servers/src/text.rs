//! Comparing and bounding the text that people and models type.

use unicode_normalization::UnicodeNormalization;

use crate::error::ToolError;

/// The most characters in a name or an id.
pub(crate) const MAX_NAME_CHARS: usize = 200;

/// Trimmed and composed, so that Hangul from macOS equals Hangul from anywhere else.
pub(crate) fn tidy(text: &str) -> String {
    text.trim().nfc().collect()
}

/// The form in which names are compared: no case, accents, spaces or punctuation.
pub(crate) fn fold(text: &str) -> String {
    let is_accent = |c: &char| ('\u{300}'..='\u{36f}').contains(c);
    let unaccented = text.nfkd().filter(|c| !is_accent(c)).nfc();
    unaccented.filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Refuses an argument that is blank or longer than `max_chars`.
pub(crate) fn check(argument: &str, value: &str, max_chars: usize) -> Result<(), ToolError> {
    if value.trim().is_empty() {
        return Err(ToolError(format!("{argument} is empty. Give it a value.")));
    }
    if value.chars().nth(max_chars).is_some() {
        return Err(ToolError(format!("{argument} is too long. The limit is {max_chars} characters.")));
    }
    Ok(())
}

/// A name or id argument, checked and tidied.
pub(crate) fn name(argument: &str, value: &str) -> Result<String, ToolError> {
    check(argument, value, MAX_NAME_CHARS).map(|()| tidy(value))
}
