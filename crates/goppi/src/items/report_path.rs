//! Report paths. Any id gives a name that is safe on Linux, macOS and Windows, and an ordinary id stays as it is.

use std::{
    collections::{BTreeSet, HashSet},
    path::Path,
};

use goppi_core::expr::{ExprError, Scope, Template};
use unicode_normalization::UnicodeNormalization;

use super::{Items, composed};
use crate::job::{JOB_FILE, file::JobFile};

/// File systems take 255 bytes for a name; this leaves room for a hash and an extension.
const LONGEST_STEM: usize = 200;

/// Stands for a character that had to go, until the whole path is known.
const REMOVED: char = '\0';

/// The job file's `report`.
#[derive(Debug)]
pub(crate) struct ReportTemplate {
    template: Template,
    /// The job's own files, folded, which no report may replace.
    reserved: HashSet<String>,
}

/// Where an item's report would go.
#[derive(Debug)]
pub(crate) struct ReportPath {
    path: String,
    id: String,
    /// Whether `path` itself may be used: the id came through unchanged, and no file of the job is there.
    is_plain: bool,
}

impl ReportTemplate {
    pub fn new(dir: &Path, file: &JobFile, source: &str) -> Result<Self, ExprError> {
        let template = Template::escaped(source, |part| Ok(clean(part)))?;
        let items = file.items.iter().filter_map(Items::file).map(|items| &items.file);
        let skills = file.skill.iter().chain(file.summary.iter().flat_map(|summary| &summary.skill));
        let named = items.chain(skills).chain(&file.output).map(String::as_str).chain([JOB_FILE]);
        let absolute =
            |name: &str| std::path::absolute(dir.join(name)).unwrap_or_default().to_string_lossy().into_owned();
        let reserved = named.flat_map(|name| [ReportPath::fold(name), ReportPath::fold(&absolute(name))]).collect();
        Ok(Self { template, reserved })
    }

    pub fn reads(&self) -> BTreeSet<String> {
        self.template.reads()
    }

    /// Whether `path` is one of the job's own files.
    pub fn reserves(&self, path: &str) -> bool {
        self.reserved.contains(&ReportPath::fold(path))
    }

    pub fn render(&self, scope: &Scope) -> Result<ReportPath, ExprError> {
        let rendered = self.template.render(scope.names())?;
        let path = rendered.split('/').map(fit).collect::<Vec<_>>().join("/").replace(REMOVED, "_");
        let is_plain = path == rendered && !self.reserves(&path);
        Ok(ReportPath { path, id: scope.id.clone(), is_plain })
    }
}

impl ReportPath {
    /// The paths that it can have, best first. All but the plain one carry a hash of the id.
    pub fn candidates(&self) -> impl Iterator<Item = String> {
        let marked = [8, 16, 32].into_iter().map(|length| {
            let (stem, extension) = split_extension(&self.path);
            format!("{stem}~{}{extension}", &goppi_core::digest(self.id.as_bytes())[..length])
        });
        self.is_plain.then(|| self.path.clone()).into_iter().chain(marked)
    }

    /// One spelling for all paths that some file system takes for the same.
    pub fn fold(path: &str) -> String {
        let path = path.trim_start_matches("./").replace('\\', "/");
        if path.is_ascii() {
            path.to_ascii_lowercase()
        } else {
            path.nfd().collect::<String>().to_uppercase().to_lowercase()
        }
    }
}

/// Keeps an inserted value from leaving its folder, hiding its file, or being a name that Windows refuses.
fn clean(part: String) -> String {
    let turns_text_around = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_unsafe = |c: char| c.is_control() || "/\\:*?\"<>|".contains(c) || turns_text_around(c);
    let mut cleaned = composed(part);
    if cleaned.contains(is_unsafe) {
        cleaned = cleaned.chars().map(|c| if is_unsafe(c) { REMOVED } else { c }).collect();
    }
    if cleaned.starts_with('.') {
        cleaned.replace_range(..1, "\0");
    }
    if cleaned.is_empty() {
        cleaned.push(REMOVED);
    }
    cleaned
}

/// Makes one name of a path short enough, and acceptable to Windows.
fn fit(name: &str) -> String {
    let (stem, extension) = split_extension(name);
    let device = stem.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let is_port = device.len() == 4
        && (device.starts_with("COM") || device.starts_with("LPT"))
        && device.ends_with(|c: char| c.is_ascii_digit());
    let prefix = if is_port || ["CON", "PRN", "AUX", "NUL"].contains(&device.as_str()) { "_" } else { "" };
    let suffix = if name.ends_with(['.', ' ']) && name != "." && name != ".." { "_" } else { "" };
    format!("{prefix}{}{extension}{suffix}", &stem[..stem.floor_char_boundary(LONGEST_STEM)])
}

fn split_extension(path: &str) -> (&str, &str) {
    let is_extension = |dot: &usize| {
        (2..=12).contains(&(path.len() - dot)) && path[dot + 1..].chars().all(|c| c.is_ascii_alphanumeric())
    };
    path.split_at(path.rfind('.').filter(is_extension).unwrap_or(path.len()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn best(template: &str, id: &str) -> String {
        let file = JobFile { skill: Some("SKILL.md".into()), ..JobFile::default() };
        let scope = Scope { id: id.into(), ..Scope::default() };
        ReportTemplate::new(Path::new("."), &file, template)
            .unwrap()
            .render(&scope)
            .unwrap()
            .candidates()
            .next()
            .unwrap()
    }

    #[test]
    fn ordinary_ids_are_kept() {
        for id in ["New York", "서울특별시", "20260801-0012", "St. John's", "São Paulo", "Washington, D.C.", "a~b"]
        {
            assert_eq!(best("reports/{{ id }}.md", id), format!("reports/{id}.md"));
        }
    }

    #[test]
    fn no_report_replaces_a_file_of_the_job() {
        assert!(best("{{ id }}.md", "skill").starts_with("skill~"));
        assert!(best("./{{ id }}", "goppi.toml").starts_with("./goppi~"));
        assert!(best("{{ id }}", ".env").starts_with("_env~"));
        assert!(best("{{ id }}.md", "nul").starts_with("_nul~"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_id_stays_in_its_folder(id in "[./\\\\:a가 \u{0}\n]{1,6}|[가-힣]{60,220}|\\PC{1,40}") {
            let path = best("out/{{ id }}/{{ id }}.md", &id);
            let names: Vec<_> = path.split('/').collect();
            prop_assert_eq!(names.len(), 3);
            for name in names {
                prop_assert!(!name.is_empty() && name.len() <= 255 && !name.starts_with('.') && !name.ends_with(['.', ' ']));
                prop_assert!(!name.contains(|c: char| c.is_control() || "\\:*?\"<>|".contains(c)));
            }
        }
    }
}
