//! Giving equal JSON values one form, so that they compare and hash alike.

use serde_json::Value;
use sha2::{Digest, Sha256};

/// Every whole number up to this has an exact `f64`.
const EXACT_INTEGERS: f64 = 9_007_199_254_740_992.0;

/// The SHA-256 of `bytes`, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The SHA-256 of `value` written compactly with sorted keys, in hex.
pub fn digest_json(mut value: Value) -> String {
    value.sort_all_objects();
    digest(value.to_string().as_bytes())
}

/// Turns `30000.0` into `30000`. Fails on a number so long that parsing it may have changed its digits.
pub(crate) fn settle_numbers(value: &mut Value) -> Result<(), String> {
    match value {
        Value::Array(values) => values.iter_mut().try_for_each(settle_numbers),
        Value::Object(fields) => fields.values_mut().try_for_each(settle_numbers),
        Value::Number(number) if number.is_f64() => {
            let float = number.as_f64().unwrap_or_default();
            if float.abs() > EXACT_INTEGERS {
                return Err(format!("the number {number} is too long to be passed on exactly; give it as a string"));
            }
            if float.fract() == 0.0 {
                *value = Value::from(float as i64);
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// For leaving a count or a time out of the log.
pub(crate) fn is_zero<N: Default + PartialEq>(number: &N) -> bool {
    *number == N::default()
}

/// At most `limit` characters of `text`, with an ellipsis where some were left off.
pub(crate) fn excerpt(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
