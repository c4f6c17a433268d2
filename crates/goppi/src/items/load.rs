//! Loading the plan into a run. Any row that could not be run is refused here, before a model is asked.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
};

use goppi_core::{RunId, expr::Scope};
use sha2::{Digest, Sha256};

use super::{
    Findings, Identity, Items, ItemsFile, LARGEST_FILE, Piped, PlanFile, Reading, Row, Wanted, columns, folder,
    plan_json::PlanJson,
    reading::{named_format, opening},
    setting::Format,
    stdin,
};
use crate::{
    Error, Job,
    files::{self, Spelling},
    job,
    run::SUMMARY,
    store::{Import, Log, Planned},
};

const MOST_ITEMS: usize = 20_000_000;

/// What reading the plan came to.
#[derive(Default)]
pub(crate) struct Loaded {
    /// The `plan.json` to keep up to date.
    pub mirror: Option<PlanFile>,
    /// What the operator should know about how it was read.
    pub notices: Vec<String>,
}

/// Brings the items of `run` in line with the job's plan.
pub(crate) fn load(
    job: &Job,
    log: &mut Log<'_>,
    run: RunId,
    run_name: &str,
    piped: Option<&Piped>,
) -> Result<Loaded, Error> {
    let place = job.source.at("items");
    let items = job.file.items.as_ref().ok_or_else(|| {
        place.error("the job has no items", "add `items = \"FILE\"` or a list, or use `goppi ask TEXT`")
    })?;
    let loading = Loading { job, run, run_name, wanted: Wanted::of(job), findings: RefCell::default() };
    let mirror = plan_file(job, log, run)?;
    match (items, &mirror) {
        (Items::Inline(values), _) => loading.import(log, |intake| {
            values.iter().cloned().zip(1..).try_for_each(|(mut input, line)| {
                input.as_object_mut().into_iter().for_each(|fields| loading.wanted.respell(fields));
                intake.add(Row { line, input, mark: None }, Origin::Inline)
            })
        })?,
        // The mirror writes it again.
        (_, Some(plan)) if !plan.path.exists() => {}
        (Items::File(file), Some(plan)) => loading.plan_json(log, file, &plan.path)?,
        (Items::File(file), None) if folder::is_glob(&job.dir, file) => loading.folder(log, file)?,
        (Items::File(file), None) if file.is_stdin() => {
            let path = piped.map_or_else(|| stdin::kept_path(job, run_name), |piped| piped.path().to_owned());
            loading.file(log, file, File::open(&path).map_err(Error::file("read", &path))?, Path::new(stdin::NAME))?;
        }
        (Items::File(file), None) => {
            let path = job::shown(job.dir.join(&file.file));
            let opened = open(&path).map_err(|cause| {
                place.error(Error::file("read", &path)(cause), "paths are relative to the folder of the job file")
            })?;
            loading.file(log, file, opened, &path)?;
        }
    }
    Ok(Loaded { mirror, notices: log.findings(run)?.notices })
}

/// Readers go through a file more than once, which a pipe does not allow.
fn open(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file; a glob reads a folder, and \"-\" reads a pipe"));
    }
    File::open(path)
}

/// The job's `plan.json`, if its items come from one: a JSON file that holds an object, or that did before it went.
pub(crate) fn plan_file(job: &Job, log: &Log<'_>, run: RunId) -> Result<Option<PlanFile>, Error> {
    let is_json = |file: &&ItemsFile| {
        named_format(file) == Some(Format::Json) && !file.is_stdin() && !folder::is_glob(&job.dir, file)
    };
    let Some(file) = job.file.items.as_ref().and_then(Items::file).filter(is_json) else { return Ok(None) };
    let path = job::shown(job.dir.join(&file.file));
    let is_plan = match open(&path) {
        Ok(mut opened) => {
            files::check_size(&path, opened.metadata().map_or(0, |file| file.len()), LARGEST_FILE)?;
            let spelling = Spelling::of(&path, &mut opened, file.encoding)?;
            opening(&path, &mut opened, spelling)? == Some(b'{')
        }
        Err(_) => !path.exists() && log.findings(run)?.is_plan_json && log.counts(run)?.total > 0,
    };
    Ok(is_plan.then_some(PlanFile { path, encoding: file.encoding }))
}

struct Loading<'a> {
    job: &'a Job,
    run: RunId,
    run_name: &'a str,
    wanted: Wanted,
    findings: RefCell<Findings>,
}

impl Loading<'_> {
    fn import(
        &self,
        log: &mut Log<'_>,
        read: impl FnOnce(&mut Intake<'_, '_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let scope = Scope { run: self.run_name.to_owned(), ..Scope::default() };
        let report_reads_item = self.job.report.reads().iter().any(|name| name.starts_with("item"));
        let import = Import::begin(log, self.run)?;
        let mut intake = Intake {
            loading: self,
            import,
            scope,
            report_reads_item,
            tries_prompt: !columns::only_inserts(self.job.prompt.source()),
            rows: 0,
            copies: None,
            warnings: BTreeSet::new(),
        };
        read(&mut intake)?;
        intake.import.finish()?;
        let mut findings = self.findings.take();
        findings.notices.extend(intake.warnings);
        findings.notices.extend(intake.copies.map(|Copies { count, line, original }| {
            format!(
                "rows that are exact copies of earlier ones run once: {count} left out, the first being row {line}, a copy \
                 of row {original}. If they are separate cases, add a column that tells them apart"
            )
        }));
        Ok(log.set_findings(self.run, &findings)?)
    }

    fn reading<'r>(&'r self, file: &'r ItemsFile, path: &'r Path) -> Reading<'r> {
        Reading { path, file, wanted: &self.wanted, findings: &self.findings }
    }

    fn plan_json(&self, log: &mut Log<'_>, file: &ItemsFile, path: &Path) -> Result<(), Error> {
        let (text, spelling) = files::read_whole(path, file.encoding, false)?;
        self.reading(file, path).note_guess(spelling);
        self.findings.borrow_mut().is_plan_json = true;
        let rows = PlanJson::parse(path, &text)?.rows()?;
        self.import(log, |intake| rows.into_iter().try_for_each(|row| intake.add(row, Origin::Table(path))))
    }

    fn folder(&self, log: &mut Log<'_>, file: &ItemsFile) -> Result<(), Error> {
        let names = folder::matches(self.job, file)?;
        self.import(log, |intake| {
            for (name, line) in names.iter().zip(1..) {
                // Otherwise each run would find new work in the answers of the last.
                if !intake.import.is_report(name)? {
                    intake.add(folder::row(self.job, file, &self.wanted, name, line)?, Origin::File(name))?;
                }
            }
            Ok(())
        })
    }

    fn file(&self, log: &mut Log<'_>, file: &ItemsFile, opened: File, path: &Path) -> Result<(), Error> {
        files::check_size(path, opened.metadata().map_or(0, |file| file.len()), LARGEST_FILE)?;
        let fingerprint = Some(self.fingerprint(&opened).map_err(Error::file("read", path))?);
        if log.was_imported_last(self.run)? && log.findings(self.run)?.fingerprint == fingerprint {
            return Ok(());
        }
        self.findings.borrow_mut().fingerprint = fingerprint;
        self.import(log, |intake| {
            self.reading(file, path).read(opened, &mut |row| intake.add(row, Origin::Table(path)))
        })
    }

    /// It covers all that an import depends on, so that an equal one need not be made again.
    fn fingerprint(&self, mut file: &File) -> io::Result<String> {
        let (job, version) = (&self.job.file, env!("CARGO_PKG_VERSION"));
        let settings = (&job.items, &job.id, &job.prompt, &job.report, &job.skill, &job.output, &job.summary);
        let mut hash = Sha256::new_with_prefix(format!("{version} {settings:?} {:?}", self.wanted));
        let mut bytes = BufReader::with_capacity(1 << 16, file.take(LARGEST_FILE));
        while let chunk @ [_, ..] = bytes.fill_buf()? {
            hash.update(chunk);
            let length = chunk.len();
            bytes.consume(length);
        }
        file.rewind().map(|()| hex::encode(hash.finalize()))
    }
}

/// Where a row stands.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Inline,
    /// On a line of this file.
    Table(&'a Path),
    /// It is this whole file.
    File(&'a str),
}

/// The rows that repeat earlier ones, and the first of them.
struct Copies {
    count: usize,
    line: usize,
    original: usize,
}

/// Checks, names and stores rows.
struct Intake<'a, 'c> {
    loading: &'a Loading<'a>,
    import: Import<'a, 'c>,
    /// Kept between rows for its run's name.
    scope: Scope,
    report_reads_item: bool,
    /// Whether only rendering the prompt shows that a row fits it.
    tries_prompt: bool,
    rows: usize,
    copies: Option<Copies>,
    warnings: BTreeSet<String>,
}

impl Intake<'_, '_> {
    fn add(&mut self, row: Row, origin: Origin<'_>) -> Result<(), Error> {
        let (job, line) = (self.loading.job, row.line);
        let refuse = |(message, hint): (String, String)| match origin {
            Origin::Inline => job.source.at("items").error(format!("item {line}: {message}"), hint),
            Origin::Table(path) => Error::input(path, Some(line), message, hint),
            Origin::File(name) => Error::input(&job::shown(job.dir.join(name)), None, message, hint),
        };
        self.rows += 1;
        if self.rows > MOST_ITEMS {
            return Err(refuse((format!("a plan has at most {MOST_ITEMS} items"), "split it".into())));
        }
        let planned = self.prepare(row, origin).map_err(refuse)?;
        match self.import.add(&planned)? {
            None => {}
            Some((original, true)) => self.copies.get_or_insert(Copies { count: 0, line, original }).count += 1,
            Some((first, false)) => {
                let message = format!("the id {:?} is also that of row {first}, which differs", planned.name);
                let hint = "make the ids unique, or set `id` to a template that tells the rows apart";
                return Err(refuse((message, hint.into())));
            }
        }
        Ok(())
    }

    /// Fails with a message and a hint.
    fn prepare(&mut self, row: Row, origin: Origin<'_>) -> Result<Planned, (String, String)> {
        let (Loading { job, wanted, .. }, scope) = (self.loading, &mut self.scope);
        scope.item = row.input;
        scope.id.clear();
        let found = |scope: &Scope| columns::found(scope.item.as_object().into_iter().flat_map(|it| it.keys()));
        let refuse =
            |key: &str, error: String, scope: &Scope| (format!("`{key}` cannot be filled in: {error}"), found(scope));
        let name = match (origin, &job.identity) {
            // `plan.json` is updated by its own keys.
            _ if row.mark.is_some() => Identity::Content.name(scope),
            (Origin::File(name), Identity::Content) => Ok(super::normal_name(name)),
            (_, identity) => identity.name(scope),
        };
        scope.id = name.map_err(|error| refuse("id", error, scope))?;
        if scope.id == SUMMARY && job.summary.is_some() {
            return Err((format!("the id {SUMMARY} is that of the job's summary"), "give this item another".into()));
        }
        let lacking = wanted.lacking(|column| scope.item.get(column).is_some());
        if self.tries_prompt || lacking.is_some() {
            job.prompt.render(scope.names()).map_err(|error| refuse("prompt", error.to_string(), scope))?;
        }
        if let Some(message) = lacking {
            return Err((message, found(scope)));
        }
        self.warnings.extend(wanted.warnings(&scope.item));
        // Handing a row to a template costs as much as rendering it.
        let set_aside = (!self.report_reads_item).then(|| scope.item.take());
        let report = job.report.render(scope).map_err(|error| refuse("report", error.to_string(), scope))?;
        let input = set_aside.unwrap_or_else(|| scope.item.take());
        Ok(Planned { position: row.line, name: std::mem::take(&mut scope.id), input, report, mark: row.mark })
    }
}
