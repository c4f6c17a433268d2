//! The `number` filter: amounts as people write them, and an error for any that could be read two ways.

use minijinja::{Environment, Error, Value, value::ValueKind};
use unicode_normalization::UnicodeNormalization;

use super::invalid;

/// CP949 and Shift JIS keep their currency signs where ASCII has the backslash.
const CURRENCIES: [&str; 13] = ["₩", "\\", "$", "€", "£", "¥", "원", "円", "KRW", "USD", "EUR", "JPY", "GBP"];

/// Past this, an `f64` no longer tells neighbouring whole numbers apart.
const EXACT_DIGITS: usize = 15;

/// Reads `89000`, `89,000`, `₩89,000`, `89,000원`, `-1,234.50` and the like.
pub fn read_number(text: &str) -> Result<f64, String> {
    let plain: String = text.nfkc().collect();
    let (sign_first, rest) = split_sign(plain.trim());
    let bare = CURRENCIES.iter().find_map(|sign| rest.strip_prefix(sign).or_else(|| rest.strip_suffix(sign)));
    let (sign_second, digits) = split_sign(bare.unwrap_or(rest).trim());
    let (whole, fraction) = digits.split_once('.').map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));

    let all_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let could_lead_groups = |part: &str| all_digits(part) && part.len() <= 3 && !part.starts_with('0');
    let well_grouped = match whole.split_once(',') {
        Some((lead, groups)) => could_lead_groups(lead) && groups.split(',').all(|it| it.len() == 3 && all_digits(it)),
        None => all_digits(whole),
    };
    if !well_grouped || !fraction.is_none_or(all_digits) || (sign_first && sign_second) {
        return Err(format!("{text:?} cannot be read as a number"));
    }
    if could_lead_groups(whole) && fraction.is_some_and(|fraction| fraction.len() == 3) {
        return Err(format!("{text:?} is ambiguous: its point could mark decimals or thousands"));
    }
    if whole.replace(',', "").trim_start_matches('0').len() > EXACT_DIGITS {
        return Err(format!("{text:?} has too many digits to be compared exactly"));
    }
    let size: f64 = digits.replace(',', "").parse().map_err(|_| format!("{text:?} cannot be read as a number"))?;
    Ok(if sign_first || sign_second { -size } else { size })
}

fn split_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix(['-', '−']) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

pub(super) fn to_number(value: &Value) -> Result<f64, Error> {
    match (value.kind(), value.as_str()) {
        (ValueKind::Number, _) => f64::try_from(value.clone()),
        (_, Some(text)) => read_number(text).map_err(invalid),
        (ValueKind::Undefined, _) => Err(invalid("a name that is used as a number is not defined")),
        (kind, _) => Err(invalid(format!("{kind} cannot be read as a number"))),
    }
}

pub(super) fn install(environment: &mut Environment<'static>) {
    let whole_if_it_is = |number: f64| if number.fract() == 0.0 { Value::from(number as i64) } else { number.into() };
    environment.add_filter("number", move |value: &Value| match value.kind() {
        ValueKind::Number => Ok(value.clone()),
        _ => to_number(value).map(whole_if_it_is),
    });
    // The built-in conversions read a null as 0.
    environment.add_filter("float", |value: &Value| to_number(value));
    environment.add_filter("int", |value: &Value| match value.as_str().map(|text| text.trim().parse::<i64>()) {
        Some(Ok(whole)) => Ok(Value::from(whole)),
        _ if value.is_integer() => Ok(value.clone()),
        _ => to_number(value).map(|number| Value::from(number as i64)),
    });
}
