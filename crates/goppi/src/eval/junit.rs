//! An evaluation as JUnit XML, for CI systems.

use std::fmt::Write;

use super::Evaluation;

/// XML has no way to write most control characters, not even by number.
fn escaped(text: &str) -> String {
    let is_legal = |c: char| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    quick_xml::escape::escape(text.replace(|c| !is_legal(c), "\u{fffd}")).into_owned()
}

impl Evaluation {
    /// One test case for each case, which fails unless all of its trials passed.
    pub fn junit(&self) -> String {
        let seconds = |case: &super::CaseResult| case.trials.iter().map(|trial| trial.seconds).sum::<f64>();
        let (tests, failures, time) = (self.cases.len(), self.failed, self.cases.iter().map(seconds).sum::<f64>());
        let counts = format!(r#"tests="{tests}" failures="{failures}" errors="0" time="{time:.3}""#);
        let mut xml = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n");
        let _ = writeln!(xml, r#"  <testsuite name="goppi eval {}" {counts}>"#, escaped(&self.model));
        for case in &self.cases {
            let _ = writeln!(
                xml,
                r#"    <testcase classname="goppi.eval" name="{}" time="{:.3}">"#,
                escaped(&case.name),
                seconds(case)
            );
            if let Some(trial) = case.trials.iter().find(|trial| !trial.passed) {
                let (first, all) = (trial.failures.first().map_or("", String::as_str), trial.failures.join("\n"));
                let passes = format!("{} of {} trials passed", case.passes(), case.trials.len());
                let _ = writeln!(
                    xml,
                    "      <failure message=\"{}\">{passes}\n{}</failure>",
                    escaped(first),
                    escaped(&all)
                );
            }
            xml += "    </testcase>\n";
        }
        xml + "  </testsuite>\n</testsuites>\n"
    }
}
