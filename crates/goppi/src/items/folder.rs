//! One item for each file that a glob matches.

use std::path::Path;

use glob::{MatchOptions, Pattern};
use serde_json::json;

use super::{ItemsFile, LARGEST_ROW, Row, Wanted, composed};
use crate::{Error, Job, files, job};

/// Alike on every system. Hidden files, such as `.env` and all of `.goppi`, are matched only by name.
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: false, require_literal_separator: true, require_literal_leading_dot: true };

/// Whether the name is a pattern, and not that of a file such as `orders [1].csv`.
pub(super) fn is_glob(dir: &Path, file: &ItemsFile) -> bool {
    file.file.contains(['*', '?']) && !dir.join(&file.file).exists()
}

/// The paths of the files that match, in order, as the pattern spells them. The job's own files are left out.
pub(super) fn matches(job: &Job, file: &ItemsFile) -> Result<Vec<String>, Error> {
    let place = job.source.at("items");
    let dir = std::path::absolute(job.dir.join(".")).map_err(Error::file("read", &job.dir))?;
    let pattern = Path::new(&Pattern::escape(&dir.to_string_lossy())).join(&file.file);
    let paths = glob::glob_with(&pattern.to_string_lossy(), MATCHING)
        .map_err(|error| place.error(error.msg, "write a glob such as \"inbox/**/*.txt\""))?;
    let mut found = Vec::new();
    for path in paths {
        let path =
            path.map_err(|error| Error::File { action: "read", path: error.path().to_owned(), cause: error.into() })?;
        let name = path.strip_prefix(&dir).unwrap_or(&path).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        if path.is_file() && !job.report.reserves(&name) {
            found.push(name);
        }
    }
    if found.is_empty() {
        return Err(
            place.error(format!("no file matches {:?}", file.file), "paths are relative to the folder of the job file")
        );
    }
    Ok(found)
}

/// The item for the file `name`, which is the `line`th that matched.
pub(super) fn row(job: &Job, file: &ItemsFile, wanted: &Wanted, name: &str, line: usize) -> Result<Row, Error> {
    let path = job::shown(job.dir.join(name));
    files::check_size(&path, path.metadata().map_or(0, |file| file.len()), LARGEST_ROW as u64)?;
    let (text, _) = files::read_whole(&path, file.encoding, false)?;
    let file_name = name.rsplit('/').next().unwrap_or_default().to_owned();
    // The path must still open the file, so it alone keeps its spelling.
    let mut input = json!({"path": name, "name": composed(file_name), "text": composed(text)});
    wanted.respell(&mut input);
    Ok(Row { line, input, mark: None })
}
