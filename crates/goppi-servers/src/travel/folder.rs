//! The files that the travel server may read, and nothing beyond them.

use std::{
    borrow::Cow,
    io,
    path::{Component, Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rmcp::{
    ErrorData,
    model::{Resource, ResourceContents},
};
use serde_json::json;
use walkdir::WalkDir;

use crate::{Error, table};

const SCHEME: &str = "travel:///";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// Even as Base64, such a file fits the 16 MiB that clients take in one message.
const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 10_000;

const SAMPLE: [(&str, &[u8]); 6] = [
    ("P01.md", include_bytes!("sample/P01.md")),
    ("P02.md", include_bytes!("sample/P02.md")),
    ("P03.md", include_bytes!("sample/P03.md")),
    ("P04.md", include_bytes!("sample/P04.md")),
    ("README.md", include_bytes!("sample/README.md")),
    ("products.csv", include_bytes!("sample/products.csv")),
];

/// A data folder. Its files are named by their path inside it, with `/` between the parts.
pub(crate) enum Folder {
    /// The fictional sample inside the program.
    Sample,
    /// A folder on disk, by its canonical path.
    Disk(PathBuf),
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let root = path.canonicalize();
        root.map(Self::Disk).map_err(|error| Error::file(path, format_args!("cannot open TRAVEL_DIR: {error}")))
    }

    pub fn root(&self) -> &Path {
        match self {
            Self::Sample => Path::new("sample"),
            Self::Disk(root) => root,
        }
    }

    /// A file's bytes, or `None` if the folder offers no such file.
    pub fn read(&self, name: &str) -> io::Result<Option<Cow<'static, [u8]>>> {
        match self {
            Self::Sample => Ok(SAMPLE.iter().find(|(file, _)| *file == name).map(|(_, bytes)| Cow::from(*bytes))),
            Self::Disk(root) => {
                let file = confine(root, Path::new(name));
                file.map(|path| table::read_file(&path, MAX_FILE_BYTES).map(Cow::from)).transpose()
            }
        }
    }

    pub fn list(&self) -> Result<Vec<Resource>, ErrorData> {
        let names: Vec<String> = match self {
            Self::Sample => SAMPLE.iter().map(|(name, _)| (*name).into()).collect(),
            Self::Disk(root) => names_under(root).take(MAX_FILES + 1).collect(),
        };
        if names.len() > MAX_FILES {
            return Err(ErrorData::internal_error(format!("TRAVEL_DIR holds more than {MAX_FILES} files"), None));
        }
        let resource = |name: String| {
            let mut resource = Resource::new(format!("{SCHEME}{}", utf8_percent_encode(&name, ESCAPED)), &name);
            resource.mime_type = mime_type(&name).map(String::from);
            resource
        };
        Ok(names.into_iter().map(resource).collect())
    }

    pub fn resource(&self, uri: &str) -> Result<ResourceContents, ErrorData> {
        let missing = || ErrorData::resource_not_found("there is no such resource", Some(json!({ "uri": uri })));
        let name = uri.strip_prefix(SCHEME).and_then(|name| percent_decode_str(name).decode_utf8().ok());
        let name = name.ok_or_else(missing)?;
        let read = self.read(&name).map_err(|why| ErrorData::internal_error(format!("cannot read {uri}: {why}"), None));
        let (contents, usual_type) = match String::from_utf8(read?.ok_or_else(missing)?.into_owned()) {
            Ok(text) => (ResourceContents::text(text, uri), "text/plain"),
            Err(raw) => {
                (ResourceContents::blob(BASE64_STANDARD.encode(raw.as_bytes()), uri), "application/octet-stream")
            }
        };
        Ok(contents.with_mime_type(mime_type(&name).unwrap_or(usual_type)))
    }
}

/// Where `name` really is, if both it and any link's target are plain, unhidden files inside `root`.
fn confine(root: &Path, name: &Path) -> Option<PathBuf> {
    if !is_visible(name) {
        return None;
    }
    let real = root.join(name).canonicalize().ok()?;
    (is_visible(real.strip_prefix(root).ok()?) && real.is_file()).then_some(real)
}

/// Relative, never upwards, and not hidden: a data folder may sit beside a `.env`.
fn is_visible(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b".")))
}

fn names_under(root: &Path) -> impl Iterator<Item = String> {
    let entries = WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
    entries.filter_entry(|entry| is_visible(entry.file_name().as_ref())).filter_map(move |entry| {
        let entry = entry.ok()?;
        let name = entry.path().strip_prefix(root).ok()?;
        confine(root, name)?;
        Some(name.to_str()?.replace(std::path::MAIN_SEPARATOR, "/"))
    })
}

fn mime_type(name: &str) -> Option<&'static str> {
    Some(match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "md" => "text/markdown",
        "txt" => "text/plain",
        "csv" => "text/csv",
        "json" => "application/json",
        "pdf" => "application/pdf",
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        _ => return None,
    })
}
