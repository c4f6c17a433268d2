//! Reads the text and Markdown files of `NOTES_DOCS_DIR`, and nothing beyond them.

use std::path::Path;

use crate::{Error, Settings, error::ToolError, folder::Folder};

const VARIABLE: &str = "NOTES_DOCS_DIR";
const ENDINGS: [&str; 3] = ["md", "markdown", "txt"];
/// Some 25,000 passages. All of it is read for each search, which is how a search is always current.
const MAX_TOTAL_BYTES: usize = 16 << 20;

/// What the folder holds now.
#[derive(Default)]
pub(super) struct Documents {
    /// Each file's path inside the folder, and its text.
    pub texts: Vec<(String, String)>,
    /// Each file that could not be read, and why.
    pub skipped: Vec<String>,
}

/// The folder, if the settings name one.
pub(super) fn open(settings: &Settings) -> Result<Option<Folder>, Error> {
    let open = |path| match Path::canonicalize(path) {
        Ok(root) if root.is_dir() => Ok(Folder::Disk(root)),
        Ok(_) => Err(Error::file(path, format_args!("{VARIABLE} must name a folder, and this is a file"))),
        Err(error) => Err(Error::file(path, format_args!("cannot open {VARIABLE}: {error}"))),
    };
    settings.path(VARIABLE).as_deref().map(open).transpose()
}

pub(super) fn read(folder: &Folder) -> Result<Documents, ToolError> {
    let too_much =
        |what| ToolError(format!("{VARIABLE} holds more than {what}. The operator must name a smaller folder."));
    folder.root().read_dir().map_err(|error| ToolError(format!("Cannot open {VARIABLE}: {error}.")))?;
    let names = folder.names().ok_or_else(|| too_much("10,000 files"))?;
    let (mut documents, mut total_bytes) = (Documents::default(), 0);
    for name in names.into_iter().filter(|name| is_text(name)) {
        match folder.read(&name).map(|bytes| bytes.map(|bytes| String::from_utf8(bytes.into_owned()))) {
            Ok(Some(Ok(text))) => {
                total_bytes += text.len();
                documents.texts.push((name, text));
            }
            Ok(Some(Err(_))) => documents.skipped.push(format!("{name}: it is not in UTF-8")),
            Err(error) => documents.skipped.push(format!("{name}: {error}")),
            // It went away after it was listed.
            Ok(None) => {}
        }
        if total_bytes > MAX_TOTAL_BYTES {
            return Err(too_much("16 MiB of text"));
        }
    }
    Ok(documents)
}

fn is_text(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, ending)| ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}
