//! The variables of an imported list: the other client's own references, and those that stand in for secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::MAIN_SEPARATOR_STR,
};

use super::{
    list::ServerList,
    secrets::{REFERENCE, Rule},
};
use crate::vars::{self, Vars};

const HOME: &str = if cfg!(windows) { "USERPROFILE" } else { "HOME" };
/// A shorter value is too likely to be a part of the message that it is hidden in.
const SHORTEST_HIDDEN: usize = 4;

/// A variable that an imported job needs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// What to set it to, in words.
    pub meaning: String,
}

/// Where in the list a text stands.
#[derive(Clone, Copy)]
pub(super) struct Spot<'a> {
    pub server: &'a str,
    /// For the user.
    pub origin: &'a str,
    /// For the name of a variable.
    pub label: &'a str,
}

enum Part {
    Literal(String),
    /// Text that goppi supplies, and so knows to be no secret.
    Supplied(String),
    Reference {
        name: String,
        default: Option<String>,
    },
}

pub(super) struct Variables<'a> {
    list: &'a ServerList,
    /// The list as text, to tell which names it uses already.
    source: String,
    meanings: BTreeMap<String, String>,
    /// The secrets, which are used to reach the servers and then forgotten.
    values: BTreeMap<String, String>,
    /// Defaults that may be secrets.
    defaults: BTreeMap<String, String>,
    by_input: BTreeMap<String, String>,
}

impl<'a> Variables<'a> {
    pub fn new(list: &'a ServerList) -> Self {
        let source = serde_json::Value::from(list.servers.clone()).to_string();
        let [meanings, values, defaults, by_input] = Default::default();
        Self { list, source, meanings, values, defaults, by_input }
    }

    /// `text` as a job file writes it, with a variable in place of whatever `rule` finds in it.
    pub fn carry(&mut self, text: &str, spot: Spot<'_>, rule: &Rule<'_>, needs: &mut BTreeSet<String>) -> String {
        let parts = self.parse(text);
        let keeps_defaults = rule(&outline(&parts, true)).is_empty();
        let outline = outline(&parts, false);
        let mut is_secret = vec![false; outline.len()];
        for secret in rule(&outline) {
            let start = secret.as_ptr().addr().wrapping_sub(outline.as_ptr().addr());
            is_secret.iter_mut().skip(start).take(secret.len()).for_each(|byte| *byte = true);
        }
        let (mut carried, mut at) = (String::new(), 0);
        let mut refer = |name: String| {
            let reference = format!("${{{name}}}");
            needs.insert(name);
            reference
        };
        for part in parts {
            let length = if let Part::Literal(text) = &part { text.len() } else { REFERENCE.len_utf8() };
            match part {
                Part::Supplied(text) => carried += &text,
                Part::Reference { name, default: Some(default) } if keeps_defaults || default.is_empty() => {
                    carried += &format!("${{{name}:-{default}}}");
                }
                Part::Reference { name, default } => {
                    self.meanings.entry(name.clone()).or_insert_with(|| format!("used in {}", spot.origin));
                    self.defaults.extend(default.map(|default| (name.clone(), default)));
                    carried += &refer(name);
                }
                Part::Literal(literal) => {
                    let mut rest = literal.as_str();
                    for run in is_secret[at..at + length].chunk_by(PartialEq::eq) {
                        let piece;
                        (piece, rest) = rest.split_at(run.len());
                        if run[0] && piece.contains(char::is_alphanumeric) {
                            let origin =
                                format!("{}{}", if piece == text { "" } else { "the secret in " }, spot.origin);
                            carried += &refer(self.stand_in(piece, Spot { origin: &origin, ..spot }));
                        } else {
                            carried += piece;
                        }
                    }
                }
            }
            at += length;
        }
        carried
    }

    /// A new variable for `secret`. It bears its server's name, so that no key of the job is handed over by chance.
    pub fn stand_in(&mut self, secret: &str, spot: Spot<'_>) -> String {
        let (server, label) = (shout(spot.server), shout(spot.label));
        let name =
            self.unused(if label.starts_with(&format!("{server}_")) { label } else { format!("{server}_{label}") });
        self.meanings.insert(name.clone(), spot.origin.to_owned());
        self.values.insert(name.clone(), secret.to_owned());
        name
    }

    /// A path of the list, as it is on this machine.
    pub fn path(&mut self, text: &str) -> String {
        let resolve = |part| match part {
            Part::Literal(text) | Part::Supplied(text) => text,
            Part::Reference { name, default } => std::env::var(name).ok().or(default).unwrap_or_default(),
        };
        self.parse(text).into_iter().map(resolve).collect()
    }

    /// `vars` with what the list itself says, for reaching its servers.
    pub fn filled_in(&self, vars: &Vars) -> Vars {
        let set = vars.iter().filter(|(_, value)| !value.is_empty());
        let [defaults, values] = [&self.defaults, &self.values].map(|map| map.iter().map(|(n, v)| (&**n, &**v)));
        defaults.chain(set).chain(values).collect()
    }

    /// Those of `names` that `vars` lacks, or has with another value than the list.
    pub fn missing(&self, names: &BTreeSet<String>, vars: &Vars) -> Vec<Variable> {
        let differs = |name: &str, value: &str| self.values.get(name).is_some_and(|listed| listed != value);
        let missing = names.iter().filter(|name| vars.get(name).is_none_or(|value| differs(name, value)));
        let meaning = |name: &str| self.meanings.get(name).cloned().unwrap_or_default();
        missing.map(|name| Variable { name: name.clone(), meaning: meaning(name) }).collect()
    }

    /// `message` without any secret of the list.
    pub fn hide(&self, message: String) -> String {
        let mut secrets: Vec<_> = self.values.values().chain(self.defaults.values()).collect();
        secrets.retain(|secret| secret.len() >= SHORTEST_HIDDEN);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.into_iter().fold(message, |message, secret| message.replace(secret, "[hidden]"))
    }

    fn unused(&self, stem: String) -> String {
        let is_taken = |name: &String| {
            let forms = [format!("${{{name}}}"), format!("${{{name}:-"), format!("${{env:{name}}}")];
            self.meanings.contains_key(name) || forms.iter().any(|form| self.source.contains(form))
        };
        let numbered = (2..).map(|number| format!("{stem}_{number}"));
        [stem.clone()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
    }

    fn parse(&mut self, text: &str) -> Vec<Part> {
        let (mut parts, mut literal, mut rest) = (Vec::new(), String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            literal += before;
            match after.split_once('}').and_then(|(inner, tail)| Some((self.reference(inner)?, tail))) {
                Some((part, tail)) => {
                    parts.extend([Part::Literal(std::mem::take(&mut literal)), part]);
                    rest = tail;
                }
                None => {
                    literal += "${";
                    rest = after;
                }
            }
        }
        parts.push(Part::Literal(literal + rest));
        parts
    }

    /// What `${inner}` means to Claude Code, Cursor, VS Code or LangChain.
    fn reference(&mut self, inner: &str) -> Option<Part> {
        let workspace = &self.list.workspace;
        let (name, default) = match (inner, inner.split_once(':')) {
            ("workspaceFolder", _) => return Some(Part::Supplied(workspace.display().to_string())),
            ("workspaceFolderBasename", _) => {
                return Some(Part::Supplied(workspace.file_name()?.display().to_string()));
            }
            ("pathSeparator" | "/", _) => return Some(Part::Supplied(MAIN_SEPARATOR_STR.into())),
            ("userHome", _) => (HOME.to_owned(), None),
            (_, Some((name, default))) if default.starts_with('-') => (name.to_owned(), Some(default[1..].to_owned())),
            (_, Some(("env", name))) => (name.to_owned(), None),
            (_, Some(("input" | "config" | "command", id))) => (self.input(id), None),
            _ => (inner.to_owned(), None),
        };
        vars::is_name(&name).then_some(Part::Reference { name, default })
    }

    /// The variable for something that the editor asks its user for.
    fn input(&mut self, id: &str) -> String {
        if let Some(name) = self.by_input.get(id) {
            return name.clone();
        }
        let name = self.unused(shout(id));
        let input = self.list.inputs.iter().find(|input| input["id"] == id);
        let said = |key: &str| input.and_then(|input| input[key].as_str());
        self.meanings.insert(name.clone(), format!("what the editor asks for: {}", said("description").unwrap_or(id)));
        self.defaults.extend(said("default").map(|default| (name.clone(), default.to_owned())));
        self.by_input.insert(id.to_owned(), name.clone());
        name
    }
}

/// The text that a rule judges: what was written, with a mark for each part that was not.
fn outline(parts: &[Part], with_defaults: bool) -> String {
    let show = |part: &Part| match part {
        Part::Literal(text) => text.clone(),
        Part::Reference { default: Some(default), .. } if with_defaults => default.clone(),
        _ => REFERENCE.to_string(),
    };
    parts.iter().map(show).collect()
}

/// `words` in the style of a variable's name.
fn shout(words: &str) -> String {
    let words: Vec<_> = words.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    match words.join("_").to_ascii_uppercase() {
        name if name.starts_with(|c: char| c.is_ascii_alphabetic()) => name,
        name => format!("MCP{name}"),
    }
}
