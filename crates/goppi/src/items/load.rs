//! Loading the plan into a run, from wherever the job file says that it is.

use std::{
    cell::RefCell,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
};

use goppi_core::RunId;
use sha2::{Digest, Sha256};

use super::{
    Findings, Items, ItemsFile, LARGEST_FILE, Piped, PlanFile, Reading, Row, Wanted, folder,
    intake::{Intake, Origin},
    plan_json::PlanJson,
    reading::{named_format, opening},
    setting::Format,
    stdin,
};
use crate::{
    Error, Job,
    files::{self, Spelling},
    job,
    store::{Import, Log},
};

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
                loading.wanted.respell(&mut input);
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
        let mut intake = Intake::new(self.job, &self.wanted, self.run_name, Import::begin(log, self.run)?);
        read(&mut intake)?;
        let notices = intake.finish()?;
        let mut findings = self.findings.take();
        findings.notices.extend(notices);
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
