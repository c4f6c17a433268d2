//! Agent Skills: folders with a `SKILL.md`, which the model knows by name and description until it asks for more.
//!
//! Front matter gives only those two. `allowed-tools` is not read: no skill lifts an approval or widens `[tools]`.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{Place, shown};
use crate::{Error, files};

/// The tool that loads a skill.
pub(crate) const LOAD_SKILL: &str = "load_skill";

const FILE: &str = "SKILL.md";
const LONGEST_DESCRIPTION: usize = 1_024;
const LARGEST_FILE: u64 = 8 << 20;
const MOST_FILES_LISTED: usize = 200;

#[derive(Debug, Clone)]
pub(crate) struct Skill {
    pub name: String,
    description: String,
    pub(super) body: String,
    /// With its links resolved.
    folder: PathBuf,
}

#[derive(Default, Deserialize)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
}

/// The skills in `folders`, each of which is a skill or holds skills.
pub(super) fn discover(dir: &Path, folders: &[String], place: &Place<'_>) -> Result<Vec<Skill>, Error> {
    let mut skills: Vec<Skill> = Vec::new();
    for folder in folders.iter().map(|name| shown(dir.join(name))) {
        let mut found = if folder.join(FILE).is_file() { vec![folder.clone()] } else { Vec::new() };
        let inside = fs::read_dir(if folder.as_os_str().is_empty() { Path::new(".") } else { &folder });
        let inside = inside.map_err(|cause| {
            place.error(Error::file("read", &folder)(cause), "name folders, relative to the job file")
        })?;
        found.extend(inside.flatten().map(|entry| entry.path()).filter(|path| path.join(FILE).is_file()));
        if found.is_empty() {
            return Err(place
                .error(format!("{} holds no skill", folder.display()), format!("a skill is a folder with a {FILE}")));
        }
        found.sort();
        for skill in found.iter().map(|folder| Skill::read(folder)) {
            let skill = skill?;
            match skills.iter().find(|other| other.name == skill.name) {
                Some(other) if other.folder == skill.folder => {}
                Some(other) => {
                    let message = format!(
                        "{} and {} are both named `{}`",
                        other.folder.display(),
                        skill.folder.display(),
                        skill.name
                    );
                    return Err(place.error(message, "rename one of them"));
                }
                None => skills.push(skill),
            }
        }
    }
    Ok(skills)
}

/// An agent's own skill without its front matter, then the list of those that it can load.
pub(super) fn system_prompt(own: &str, skills: &[Skill]) -> String {
    let mut prompt = split(own).1.to_owned();
    if !skills.is_empty() {
        prompt += &format!(
            "\n\nThese skills have instructions for particular tasks. When one fits, call {LOAD_SKILL} first."
        );
        for skill in skills {
            let _ = write!(prompt, "\n- {}: {}", skill.name, skill.description);
        }
    }
    prompt
}

/// Front matter and body. Text between two rules that has neither a name nor a description is part of the body.
fn split(text: &str) -> (FrontMatter, &str) {
    let mut lines = text.split_inclusive('\n');
    let parts = lines.next().filter(|first| first.trim_end() == "---").and_then(|first| {
        let length: usize = lines.by_ref().take_while(|line| line.trim_end() != "---").map(str::len).sum();
        let (yaml, rest) = text[first.len()..].split_at(length);
        let body = rest.split_once('\n').map_or("", |(_, body)| body);
        // Many published skills have a colon in an unquoted description, which is not YAML.
        let field = |name: &str| {
            yaml.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
        };
        let matter = serde_saphyr::from_str(yaml)
            .unwrap_or_else(|_| FrontMatter { name: field("name"), description: field("description") });
        (!rest.is_empty() && (matter.name.is_some() || matter.description.is_some()))
            .then_some((matter, body.trim_start_matches(['\r', '\n'])))
    });
    parts.unwrap_or((FrontMatter::default(), text))
}

/// What the text of a skill says that it is for: its `description`, or else its first two lines.
pub(crate) fn describe(text: &str) -> String {
    let (matter, body) = split(text);
    let lines = body.lines().map(|line| line.trim_start_matches('#').trim()).filter(|line| !line.is_empty());
    let description = matter.description.unwrap_or_else(|| lines.take(2).collect::<Vec<_>>().join(". "));
    description.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LONGEST_DESCRIPTION).collect()
}

impl Skill {
    fn read(folder: &Path) -> Result<Self, Error> {
        let text = files::read_text(&folder.join(FILE))?;
        let folder = folder.join(".").canonicalize().map_err(Error::file("read", folder))?;
        let (matter, body) = split(&text);
        let name = matter.name.filter(|name| !name.trim().is_empty());
        let name = name.unwrap_or_else(|| folder.file_name().unwrap_or_default().to_string_lossy().into_owned());
        Ok(Self { name: crate::normal_name(&name), description: describe(&text), body: body.to_owned(), folder })
    }

    /// Its instructions, and the names of its other files.
    pub fn instructions(&self) -> String {
        let is_visible =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
        let entries =
            walkdir::WalkDir::new(&self.folder).sort_by_file_name().into_iter().filter_entry(is_visible).flatten();
        let names = entries.filter(|entry| entry.file_type().is_file()).filter_map(|entry| {
            Some(entry.path().strip_prefix(&self.folder).ok()?.to_string_lossy().replace('\\', "/"))
                .filter(|name| name != FILE)
        });
        let names: Vec<_> = names.take(MOST_FILES_LISTED).collect();
        if names.is_empty() {
            return self.body.clone();
        }
        format!(
            "{}\n\nFiles of this skill, which {LOAD_SKILL} reads when it is given `file`: {}",
            self.body.trim_end(),
            names.join(", ")
        )
    }

    /// One of its files. Hidden files, and whatever a path or a link reaches outside its folder, do not exist.
    pub fn file(&self, name: &str) -> Result<String, String> {
        let is_inside = |path: &PathBuf| {
            path.strip_prefix(&self.folder)
                .is_ok_and(|inner| inner.iter().all(|part| !part.to_string_lossy().starts_with('.')))
        };
        // Checked before the file system is asked, since Windows would connect to the host that a path names.
        let is_relative = Path::new(name)
            .components()
            .all(|part| matches!(part, std::path::Component::Normal(_) | std::path::Component::CurDir));
        let path = is_relative
            .then(|| self.folder.join(name).canonicalize().ok())
            .flatten()
            .filter(|path| is_inside(path) && path.is_file());
        let path = path.ok_or_else(|| format!("the skill {} has no file {name:?}", self.name))?;
        if fs::metadata(&path).is_ok_and(|file| file.len() > LARGEST_FILE) {
            return Err(format!("{name:?} is larger than {} MiB", LARGEST_FILE >> 20));
        }
        files::read_text(&path).map_err(|_| format!("{name:?} cannot be read as text"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_is_read_as_people_write_it() {
        for (text, description, body) in [
            (
                "---\nname: a\ndescription: >\n  Two\n  lines\nallowed-tools: Bash\n---\n\nBody",
                Some("Two lines\n"),
                "Body",
            ),
            ("---\r\nname: a\r\ndescription: Use when: asked\r\n---\r\nBody", Some("Use when: asked"), "Body"),
            ("---\nJust a rule\n---\nBody", None, "---\nJust a rule\n---\nBody"),
            ("---\nname: never closed", None, "---\nname: never closed"),
            ("# Plain", None, "# Plain"),
        ] {
            let (matter, rest) = split(text);
            assert_eq!((matter.description.as_deref(), rest), (description, body));
        }
    }
}
