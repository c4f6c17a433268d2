//! The `notes` server: a notebook on SQLite, a search of it and of a folder, a clock and an adder.

mod documents;
mod passages;
mod search;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use crate::{
    Error, Settings,
    database::Database,
    error::ToolError,
    server::{Effect, Offer},
    text,
};

const MAX_NOTE_CHARS: usize = 100_000;
const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS notes (note_id TEXT PRIMARY KEY, note_content TEXT NOT NULL)";

pub(crate) fn open(settings: &Settings) -> Result<Offer, Error> {
    let book = &Arc::new(Database::open(&settings.data_dir, "notes.db", |db| db.execute_batch(SCHEMA))?);
    let library = &Arc::new(search::Library::open(Arc::clone(book), settings)?);
    Ok(Offer::default()
        .tool("add", "Add two numbers.", Effect::Reads, book, add)
        .tool("get_time", "Get the current date and time.", Effect::Reads, book, get_time)
        .tool("save_note", "Save a note. It replaces any note with the same id.", Effect::Overwrites, book, save_note)
        .tool("list_note", "List all saved notes.", Effect::Reads, book, list_note)
        .tool("delete_note", "Delete a note by its id.", Effect::Overwrites, book, delete_note)
        .tool("rag_search", search::DESCRIPTION, Effect::Reads, library, search::rag_search))
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
struct Terms {
    a: Number,
    b: Number,
}

#[derive(Serialize, JsonSchema)]
struct Sum {
    result: Number,
}

/// Whole numbers are added exactly.
async fn add(_: Arc<Database>, Terms { a, b }: Terms) -> Result<Sum, ToolError> {
    let sum = match (a.as_i128(), b.as_i128()) {
        (Some(a), Some(b)) => Number::from_i128(a + b),
        _ => a.as_f64().zip(b.as_f64()).and_then(|(a, b)| Number::from_f64(a + b)),
    };
    sum.map(|result| Sum { result }).ok_or_else(|| ToolError("The sum is too large.".into()))
}

#[derive(Serialize, JsonSchema)]
struct Time {
    /// The server's local time, in RFC 3339.
    time: String,
    weekday: String,
    timezone: String,
}

async fn get_time(_: Arc<Database>, _: Nothing) -> Result<Time, ToolError> {
    let now = jiff::ZonedDateTime::now();
    let show = |format| now.strftime(format).to_string();
    Ok(Time { time: show("%Y-%m-%dT%H:%M:%S%:z"), weekday: show("%A"), timezone: show("%:Q") })
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Note {
    /// A short name for the note.
    note_id: String,
    /// The note's text.
    note_content: String,
}

#[derive(Serialize, JsonSchema)]
struct Changed {
    note_id: String,
    /// saved, replaced or deleted.
    status: &'static str,
}

async fn save_note(book: Arc<Database>, note: Note) -> Result<Changed, ToolError> {
    let note_id = text::name("note_id", &note.note_id)?;
    text::check("note_content", &note.note_content, MAX_NOTE_CHARS)?;
    book.write(move |db| {
        let existed = db.prepare_cached("SELECT 1 FROM notes WHERE note_id = ?")?.exists([&note_id])?;
        db.prepare_cached("REPLACE INTO notes VALUES (?, ?)")?.execute([&note_id, &note.note_content])?;
        Ok(Changed { note_id, status: if existed { "replaced" } else { "saved" } })
    })
    .await
}

#[derive(Serialize, JsonSchema)]
struct Notes {
    notes: Vec<Note>,
}

async fn list_note(book: Arc<Database>, _: Nothing) -> Result<Notes, ToolError> {
    Ok(Notes { notes: all_notes(&book)? })
}

fn all_notes(book: &Database) -> rusqlite::Result<Vec<Note>> {
    book.read(|db| {
        let mut query = db.prepare_cached("SELECT note_id, note_content FROM notes ORDER BY note_id")?;
        let notes = query.query_map([], |row| Ok(Note { note_id: row.get(0)?, note_content: row.get(1)? }))?;
        notes.collect()
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NoteId {
    /// The note's id.
    note_id: String,
}

async fn delete_note(book: Arc<Database>, input: NoteId) -> Result<Changed, ToolError> {
    let note_id = text::name("note_id", &input.note_id)?;
    book.write(move |db| match db.prepare_cached("DELETE FROM notes WHERE note_id = ?")?.execute([&note_id])? {
        0 => Err(ToolError(format!("There is no note {note_id:?}. Use list_note to see the ids."))),
        _ => Ok(Changed { note_id, status: "deleted" }),
    })
    .await
}
