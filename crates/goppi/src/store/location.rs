//! Where a job keeps its store, and the ways of opening it there.

use std::{
    fs,
    path::{Path, PathBuf},
};

#[cfg(feature = "cluster")]
use super::remote::Remote;
use super::{Store, sqlite::Sqlite};
use crate::{
    Error, Vars,
    job::{Source, file::JobFile},
};

/// The folder, inside a job's, that holds its state.
pub const STATE_DIR: &str = ".goppi";
const FILE: &str = "log.db";
const DRY_RUN_FILE: &str = "dry-run.db";
/// Names the store on PostgreSQL that the job in this folder has used.
const STORE_ID_FILE: &str = "store-id";

/// Makes the job's state folder, which only its owner can read and which git ignores.
pub fn state_dir(job_dir: &Path) -> Result<PathBuf, Error> {
    let dir = job_dir.join(STATE_DIR);
    let mut builder = fs::DirBuilder::new();
    // On Windows a folder inherits the access list of its parent.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(&dir).map_err(Error::file("create", &dir))?;
    let ignore = dir.join(".gitignore");
    if fs::metadata(&ignore).map_or(true, |file| file.len() == 0) {
        fs::write(&ignore, "*\n").map_err(Error::file("write", &ignore))?;
    }
    Ok(dir)
}

#[derive(Debug)]
pub(crate) struct Location {
    pub(super) job_dir: PathBuf,
    #[cfg(feature = "cluster")]
    pub(super) remote: Option<Remote>,
}

impl Location {
    /// SQLite, in the state folder of `job_dir`.
    pub fn in_folder(job_dir: &Path) -> Self {
        Self {
            job_dir: job_dir.to_owned(),
            #[cfg(feature = "cluster")]
            remote: None,
        }
    }

    /// Where the job file says. Nothing is opened yet.
    #[cfg(feature = "cluster")]
    pub fn of(job_dir: &Path, file: &JobFile, source: &Source, vars: &Vars) -> Result<Self, Error> {
        Ok(Self { remote: Remote::of(job_dir, file, source, vars)?, ..Self::in_folder(job_dir) })
    }

    #[cfg(not(feature = "cluster"))]
    pub fn of(job_dir: &Path, file: &JobFile, source: &Source, _: &Vars) -> Result<Self, Error> {
        match file.store() {
            Some(_) => Err(source.at("store").error("this build of goppi has no PostgreSQL store", crate::GET_CLUSTER)),
            None => Ok(Self::in_folder(job_dir)),
        }
    }

    /// Whether this folder itself holds the job's log.
    pub fn has_own_log(&self) -> bool {
        self.log_file().exists() && !self.store_id_file().exists()
    }

    /// Opens the store, making it if there is none.
    pub fn create(&self) -> Result<Store, Error> {
        #[cfg(feature = "cluster")]
        if let Some(remote) = &self.remote {
            return remote.create(self);
        }
        self.check_not_moved()?;
        state_dir(&self.job_dir)?;
        Ok(Store::on(Sqlite::open(&self.log_file())?, false))
    }

    /// Opens the store, or an empty one that leaves nothing behind.
    pub fn open(&self) -> Result<Store, Error> {
        #[cfg(feature = "cluster")]
        if let Some(remote) = &self.remote {
            return remote.open(self)?.map_or_else(Store::temporary, Ok);
        }
        self.check_not_moved()?;
        let file = self.log_file();
        if file.exists() { Ok(Store::on(Sqlite::open(&file)?, false)) } else { Store::temporary() }
    }

    /// A copy of the store, for a dry run to work on. The caller holds the [`RunLock`](super::RunLock).
    pub fn scratch_copy(&self) -> Result<Store, Error> {
        let copy = state_dir(&self.job_dir)?.join(DRY_RUN_FILE);
        self.remove_scratch_copy();
        #[cfg(feature = "cluster")]
        if self.remote.is_some() {
            let mut copy = self.open_scratch_copy()?;
            self.open()?.read(|log| Ok(copy.write(false, |copy| copy.copy_of(log))?))?;
            return Ok(copy);
        }
        self.check_not_moved()?;
        if self.log_file().exists() {
            Sqlite::open(&self.log_file())?.copy_to(&copy)?;
        }
        self.open_scratch_copy()
    }

    pub fn open_scratch_copy(&self) -> Result<Store, Error> {
        Ok(Store::on(Sqlite::open(&self.state_file(DRY_RUN_FILE))?, false))
    }

    pub fn remove_scratch_copy(&self) {
        for suffix in ["", "-wal", "-shm", "-journal"] {
            let _ = fs::remove_file(self.state_file(&format!("{DRY_RUN_FILE}{suffix}")));
        }
    }

    /// Without its ledger, a job would make its writes again.
    fn check_not_moved(&self) -> Result<(), Error> {
        if !self.store_id_file().exists() {
            return Ok(());
        }
        let hint =
            format!("put `store` back; deleting {STATE_DIR} starts afresh instead, and forgets which writes were made");
        Err(Error::request("this job's log is on PostgreSQL, but its job file names no `store`", hint))
    }

    pub(super) fn log_file(&self) -> PathBuf {
        self.state_file(FILE)
    }

    pub(super) fn store_id_file(&self) -> PathBuf {
        self.state_file(STORE_ID_FILE)
    }

    fn state_file(&self, name: &str) -> PathBuf {
        self.job_dir.join(STATE_DIR).join(name)
    }
}
