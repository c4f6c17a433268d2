//! `init`, `ask`, the default model, and the examples.

use crate::support::{Job, answers};

#[test]
fn a_job_of_one_line_runs() {
    let job = Job::new("items = ['Seoul']", answers);
    job.run(0);
    assert_eq!(job.read("reports/Seoul.md").trim_end(), "About Seoul.");
}
