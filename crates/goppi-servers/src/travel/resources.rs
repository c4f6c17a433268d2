//! The travel folder's files as MCP resources.

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rmcp::{
    ErrorData,
    model::{Resource, ResourceContents},
};
use serde_json::json;

use crate::folder::{Folder, MAX_FILES};

const SCHEME: &str = "travel:///";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub(crate) fn list(folder: &Folder) -> Result<Vec<Resource>, ErrorData> {
    let too_many = || ErrorData::internal_error(format!("TRAVEL_DIR holds more than {MAX_FILES} files"), None);
    let resource = |name: String| {
        let mut resource = Resource::new(format!("{SCHEME}{}", utf8_percent_encode(&name, ESCAPED)), &name);
        resource.mime_type = mime_type(&name).map(String::from);
        resource
    };
    Ok(folder.names().ok_or_else(too_many)?.into_iter().map(resource).collect())
}

pub(crate) fn read(folder: &Folder, uri: &str) -> Result<ResourceContents, ErrorData> {
    let missing = || ErrorData::resource_not_found("there is no such resource", Some(json!({ "uri": uri })));
    let name = uri.strip_prefix(SCHEME).and_then(|name| percent_decode_str(name).decode_utf8().ok());
    let name = name.ok_or_else(missing)?;
    let read = folder.read(&name).map_err(|why| ErrorData::internal_error(format!("cannot read {uri}: {why}"), None));
    let (contents, usual_type) = match String::from_utf8(read?.ok_or_else(missing)?.into_owned()) {
        Ok(text) => (ResourceContents::text(text, uri), "text/plain"),
        Err(raw) => (ResourceContents::blob(BASE64_STANDARD.encode(raw.as_bytes()), uri), "application/octet-stream"),
    };
    Ok(contents.with_mime_type(mime_type(&name).unwrap_or(usual_type)))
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
