//! `rag_search`: the passages of the notes and the documents that best answer a query.

use std::{
    io::Write,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use goppi_search::{Document, Hit, Index, MAX_QUERY_CHARS};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, task::spawn_blocking};

use super::{all_notes, documents, passages};
use crate::{Error, Settings, database::Database, error::ToolError, folder::Folder, text};

pub(super) const DESCRIPTION: &str =
    "Search the saved notes and the documents. Returns the most relevant passages, best first, each with its source.";
const MAX_PASSAGES: usize = 5;
const MAX_SKIPPED: usize = 20;
/// A download or a large folder takes longer than a client waits for a tool. Past this, words alone answer.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Query {
    /// A question or some keywords.
    query: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Found {
    passages: Vec<Passage>,
    /// Files that were not searched, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Passage {
    /// note or document.
    kind: &'static str,
    /// The note's id, or the document's path.
    source: String,
    /// The line at which the passage starts.
    line: usize,
    text: String,
}

/// A note or a document.
#[derive(PartialEq)]
struct Source {
    kind: &'static str,
    name: String,
    text: String,
}

/// The sources as they were at one time, indexed.
struct Edition {
    sources: Vec<Source>,
    passages: Vec<Passage>,
    index: Index,
}

pub(super) struct Library {
    book: Arc<Database>,
    folder: Option<Folder>,
    settings: goppi_search::Settings,
    latest: Mutex<Option<Arc<Edition>>>,
    /// Searches take turns, so that each edition finds in the cache the vectors of the one before.
    turn: Mutex<()>,
}

impl Library {
    pub fn open(book: Arc<Database>, settings: &Settings) -> Result<Self, Error> {
        let folder = documents::open(settings)?;
        let settings = goppi_search::Settings {
            vars: settings.vars.clone(),
            cache_dir: settings.data_dir.join("notes-index"),
            on_notice: Arc::new(|line| drop(writeln!(std::io::stderr(), "notes: {line}"))),
        };
        Ok(Self { book, folder, settings, latest: Mutex::default(), turn: Mutex::default() })
    }

    /// Reads everything again, since other processes change notes and files too. Also returns the files skipped.
    fn current(&self) -> Result<(Arc<Edition>, Vec<String>), ToolError> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let documents = self.folder.as_ref().map(documents::read).transpose()?.unwrap_or_default();
        let notes = all_notes(&self.book)?.into_iter();
        let notes = notes.map(|note| Source { kind: "note", name: note.note_id, text: note.note_content });
        let files = documents.texts.into_iter().map(|(name, text)| Source { kind: "document", name, text });
        let sources: Vec<Source> = notes.chain(files).collect();
        let edition = match latest.clone().filter(|edition| edition.sources == sources) {
            Some(edition) => edition,
            None => Arc::new(Edition::new(sources, self.settings.clone())),
        };
        *latest = Some(Arc::clone(&edition));
        Ok((edition, documents.skipped))
    }

    /// `None` if the model is not ready in time. The work then goes on, for the searches that follow.
    async fn search_in_time(self: Arc<Self>, edition: Arc<Edition>, query: String) -> Option<Vec<Hit>> {
        let (sender, hits) = oneshot::channel();
        let search = move || {
            let _turn = self.turn.lock();
            if !sender.is_closed() {
                let _ = sender.send(edition.index.search(&query, MAX_PASSAGES));
            }
        };
        // Not one of the runtime's threads, which the process would wait for when it exits.
        std::thread::Builder::new().spawn(search).ok()?;
        tokio::time::timeout(PATIENCE, hits).await.ok()?.ok()
    }
}

impl Edition {
    fn new(sources: Vec<Source>, settings: goppi_search::Settings) -> Self {
        let (mut passages, mut documents) = (Vec::new(), Vec::new());
        for Source { kind, name, text } in &sources {
            for passages::Passage { heading, line, text } in passages::split(text) {
                documents.push(Document { title: format!("{name} {heading}").trim_end().into(), text: text.into() });
                passages.push(Passage { kind, source: name.clone(), line, text: text.into() });
            }
        }
        Self { sources, passages, index: Index::new(documents, settings) }
    }
}

pub(super) async fn rag_search(library: Arc<Library>, Query { query }: Query) -> Result<Found, ToolError> {
    text::check("query", &query, MAX_QUERY_CHARS)?;
    let reader = Arc::clone(&library);
    let (edition, mut skipped) = spawn_blocking(move || reader.current()).await??;
    skipped.truncate(MAX_SKIPPED);
    let (hits, note) = match library.search_in_time(Arc::clone(&edition), query.clone()).await {
        Some(hits) => (hits, None),
        None => {
            let edition = Arc::clone(&edition);
            let hits = spawn_blocking(move || edition.index.search_words(&query, MAX_PASSAGES)).await?;
            (hits, Some("Indexing is still going on, so only the query's own words were matched."))
        }
    };
    Ok(Found { passages: hits.iter().map(|hit| edition.passages[hit.index].clone()).collect(), skipped, note })
}
