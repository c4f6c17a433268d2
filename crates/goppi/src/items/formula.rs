//! Keeping a spreadsheet from running a CSV cell as a formula, in a way that reading the file as items undoes.

use std::borrow::Cow;

/// The columns by which a CSV file is known for one of goppi's exports.
pub(crate) const ID_COLUMN: &str = "item_id";
pub(crate) const REASON_COLUMN: &str = "exit_reason";

/// Leading apostrophes count too, so that a cell that had one of its own gets it back.
fn needs_guard(cell: &str) -> bool {
    let rest = cell.trim_start_matches(|c: char| c == '\'' || c.is_whitespace());
    let is_amount = |digits: &str| !digits.is_empty() && digits.chars().all(|c| matches!(c, '0'..='9' | ',' | '.'));
    rest.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) && !rest.strip_prefix('-').is_some_and(is_amount)
}

/// `cell`, behind an apostrophe if it could pass for a formula. A negative amount cannot, and stays a number.
pub(crate) fn guarded(cell: &str) -> Cow<'_, str> {
    if needs_guard(cell) { format!("'{cell}").into() } else { cell.into() }
}

pub(super) fn unguarded(cell: String) -> String {
    cell.strip_prefix('\'').filter(|rest| needs_guard(rest)).map(str::to_owned).unwrap_or(cell)
}

pub(super) fn is_export(header: &[String]) -> bool {
    [ID_COLUMN, REASON_COLUMN].iter().all(|column| header.iter().any(|label| label == column))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_guarded_cell_is_no_formula_and_comes_back(cell in "['=+@ \t1a,-]{0,5}") {
            let written = guarded(&cell).into_owned();
            let start = written.trim_start();
            prop_assert!(!start.starts_with(['=', '+', '@']));
            prop_assert!(start.strip_prefix('-').is_none_or(|rest| rest.chars().all(|c| "1,".contains(c))));
            prop_assert_eq!(unguarded(written), cell);
        }
    }
}
