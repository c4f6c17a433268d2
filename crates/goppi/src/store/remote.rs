//! A job whose store is on PostgreSQL: which schema is its own, and the checks that it is never given a ledger that has
//! forgotten its writes.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::Path,
};

use super::{
    Location, Log, RunLock, STATE_DIR, Store, Verified,
    postgres::{Address, Postgres},
    sql::params,
    sqlite::Sqlite,
};
use crate::{
    Error, Vars,
    files::{self, Durability},
    job::{Source, file::JobFile},
    mcp::ServerConfig,
};

const UNNAMED: &str = "default";
const LONGEST_NAME: usize = 50;

/// What the job file was like when the store was last driven.
const OUTLINE: &str = "outline";

/// The folder whose `plan.json` and reports the store keeps track of, and the file that names it there.
const FOLDER: &str = "folder-id";

/// The folder that has the data of the job's built-in servers.
const HOME: &str = "home";

/// Set in a SQLite store whose history has been moved.
const MOVED: &str = "moved";

#[derive(Debug)]
pub(super) struct Remote {
    address: Address,
    name: Option<String>,
    outline: String,
    /// A built-in server that the job may write to, and whose data is in the job's folder.
    homebound: Option<String>,
}

impl Remote {
    pub fn of(job_dir: &Path, file: &JobFile, source: &Source, vars: &Vars) -> Result<Option<Self>, Error> {
        let Some(url) = file.store() else { return Ok(None) };
        if let Some((variable, _)) = url.split_once("${").and_then(|(_, rest)| rest.split_once('}')) {
            let message = format!("the variable {variable} is not set");
            return Err(source.at("store").error(message, "set it, or put it in .env beside the job file"));
        }
        let address = Address::parse(url, job_dir, vars).map_err(|why| {
            source.at("store").error(
                why,
                "write it as postgres://USER:PASSWORD@HOST/DATABASE, with signs in the password percent-encoded",
            )
        })?;
        let is_usable = |name: &String| {
            (1..=LONGEST_NAME).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        };
        if !file.name.iter().all(is_usable) {
            let hint = format!("use up to {LONGEST_NAME} small ASCII letters, digits and `_`");
            return Err(source.at("name").error("it cannot name a schema", hint));
        }
        let writes: Vec<_> = file.tools.iter().flat_map(|tools| tools.write.keys()).collect();
        let outline =
            serde_json::json!([file.skill, file.prompt, file.id, Vec::from_iter(file.servers.keys()), writes]);
        let is_homebound = |server: &ServerConfig| matches!(server.builtin.as_deref(), Some("orders" | "notes"));
        let homebound = file.servers.iter().find(|(_, server)| is_homebound(server) && file.agent().has_writes());
        Ok(Some(Self {
            address,
            homebound: homebound.map(|(name, _)| name.clone()),
            name: file.name.clone(),
            outline: goppi_core::digest(outline.to_string().as_bytes()),
        }))
    }

    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(UNNAMED)
    }

    pub fn connect(&self) -> Result<Postgres, Error> {
        Ok(Postgres::connect(&self.address, &format!("goppi_{}", self.name()))?)
    }

    /// The store, if it exists or `may_create` is set.
    fn store(&self, may_create: bool) -> Result<Option<Store>, Error> {
        let postgres = self.connect()?;
        Ok(postgres.migrate(may_create)?.then(|| Store::on(postgres, true)))
    }

    pub fn create(&self, location: &Location) -> Result<Store, Error> {
        let mut store = match self.open(location)? {
            Some(store) => store,
            None => self.store(true)?.ok_or(super::StoreError::Closed)?,
        };
        let salt = store.write(false, |log| self.introduce(location, log).and_then(|()| Ok(log.salt()?)))?;
        if !location.store_id_file().exists() {
            remember(location, &salt)?;
        }
        Ok(store)
    }

    fn introduce(&self, location: &Location, log: &Log<'_>) -> Result<(), Error> {
        log.execute("INSERT OR IGNORE INTO meta VALUES (?, ?)", [FOLDER, &folder_id(location)?])?;
        Ok(log.set_meta(OUTLINE, &self.outline)?)
    }

    pub fn open(&self, location: &Location) -> Result<Option<Store>, Error> {
        if location.unmoved_log()?.is_some() {
            let message = format!("this job has a history in {STATE_DIR} that its store on PostgreSQL lacks");
            return Err(Error::request(
                message,
                "move it there with `goppi migrate`, or its writes could be made again",
            ));
        }
        let mut store = self.store(false)?;
        let identity = |log: &Log<'_>| Ok((log.salt()?, log.meta(OUTLINE)?));
        let (salt, outline) = store.as_mut().map(|store| store.read(identity)).transpose()?.unzip();
        match read_id(&location.store_id_file())? {
            Some(known) if Some(&known) != salt.as_ref() => Err(Error::request(
                format!("the database does not hold this job's log under the name `{}`", self.name()),
                format!(
                    "correct `store` or `name`, or restore the database; deleting {STATE_DIR} goes on without that log, \
                     and forgets which writes were made"
                ),
            )),
            None if self.name.is_none() && outline.flatten().is_some_and(|other| other != self.outline) => {
                Err(Error::request(
                    "the database already holds a job without a name, and that has another job file",
                    format!("give this job a `name` of its own; if it is the same job, add `name = \"{UNNAMED}\"`"),
                ))
            }
            _ => Ok(store),
        }
    }
}

fn folder_id(location: &Location) -> Result<String, Error> {
    let path = super::state_dir(&location.job_dir)?.join(FOLDER);
    if let Some(id) = read_id(&path)? {
        return Ok(id);
    }
    let id = format!("{:032x}", fastrand::u128(..));
    // Several workers may share a folder, and the first one's must stand.
    let mut draft =
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path)).map_err(Error::file("write", &path))?;
    draft.write_all(id.as_bytes()).and_then(|()| draft.as_file().sync_all()).map_err(Error::file("write", &path))?;
    match draft.persist_noclobber(&path) {
        Ok(_) => Ok(id),
        Err(failed) => read_id(&path)?.ok_or_else(|| Error::file("write", &path)(failed.error)),
    }
}

fn read_id(path: &Path) -> Result<Option<String>, Error> {
    match fs::read_to_string(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        read => Ok(Some(read.map_err(Error::file("read", path))?.trim().to_owned())),
    }
}

fn remember(location: &Location, salt: &str) -> Result<(), Error> {
    super::state_dir(&location.job_dir)?;
    files::replace(&location.store_id_file(), salt.as_bytes(), Durability::Synced)
}

impl Location {
    fn remote(&self) -> Result<&Remote, Error> {
        let hint = "add `store = \"postgres://…\"` to the job file";
        self.remote.as_ref().ok_or_else(|| Error::request("the job names no store on PostgreSQL", hint))
    }

    /// The store on PostgreSQL as it is, for a worker, whose folder says nothing of the job's past.
    pub fn open_as_worker(&self) -> Result<Option<Store>, Error> {
        self.remote()?.store(false)
    }

    /// Another folder's copy of a built-in server has not seen the job's writes, and would mislead a check or an undo.
    pub fn check_home(&self, store: &mut Store) -> Result<(), Error> {
        let homebound = self.remote.as_ref().and_then(|remote| remote.homebound.as_ref());
        let Some(server) = homebound.filter(|_| store.is_remote()) else { return Ok(()) };
        let folder = folder_id(self)?;
        let home = store.write(false, |log| {
            log.execute("INSERT OR IGNORE INTO meta VALUES (?, ?)", [HOME, &folder]).and_then(|()| log.meta(HOME))
        })?;
        if home == Some(folder) {
            return Ok(());
        }
        Err(Error::request(
            format!("the built-in server `{server}` has this job's data in another folder"),
            format!("start `goppi serve NAME --http PORT` in that folder, and give [servers.{server}] its `url`"),
        ))
    }

    /// Makes this the folder that mirrors the job, for a caller who holds the [`RunLock`]. If the last run was on
    /// another machine, the files here are out of date, and must not be read as a person's wishes.
    pub fn adopt_files(&self) -> Result<(), Error> {
        let Some(mut store) = self.remote.as_ref().map(|remote| remote.open(self)).transpose()?.flatten() else {
            return Ok(());
        };
        let folder = folder_id(self)?;
        Ok(store.write(false, |log| match log.meta(FOLDER)? {
            Some(last) if last != folder => log.forget_files().and_then(|()| log.set_meta(FOLDER, &folder)),
            _ => Ok(()),
        })?)
    }

    /// The SQLite store in the job's folder, if it has a history that is nowhere else.
    fn unmoved_log(&self) -> Result<Option<Store>, Error> {
        if !self.log_file().exists() {
            return Ok(None);
        }
        let mut store = Store::on(Sqlite::open(&self.log_file())?, false);
        Ok(store.read(|log| Ok(log.last_entry()? > 0 && log.meta(MOVED)?.is_none()))?.then_some(store))
    }

    /// Moves the history in the job's folder to PostgreSQL, and gives its chain as checked there. It can be repeated
    /// after a crash at any point. Gives `None` if there is nothing to move.
    pub fn move_to_postgres(&self) -> Result<Option<Verified>, Error> {
        let remote = self.remote()?;
        let Some(mut source) = self.unmoved_log()? else { return Ok(None) };
        let busy = || Error::request("another goppi command is at work on this job", "let it end first");
        let _lock = RunLock::take(self)?.ok_or_else(busy)?;
        let mut target = remote.store(true)?.ok_or(super::StoreError::Closed)?;
        source.sweep()?;
        target.sweep()?;
        // Nobody can add to the old log from here on: first for its lock, and then for its seal.
        source.write(true, |old| {
            let before = old.verify(None)?;
            if let Some(broken) = &before.broken {
                let hint = format!("restore {STATE_DIR} from a backup; nothing was moved");
                return Err(Error::request(format!("the log's chain is broken: {broken}"), hint));
            }
            let after = target.write(true, |new| {
                if !old.other_drivers()?.is_empty() || !new.other_drivers()?.is_empty() {
                    return Err(busy());
                }
                if new.last_entry()? == 0 {
                    new.copy_of(old)?;
                    new.renumber()?;
                    remote.introduce(self, new)?;
                    new.set_meta(HOME, &folder_id(self)?)?;
                }
                let after = new.verify(Some(&before.head))?;
                if after.broken.is_some() {
                    let hint = "nothing was moved. If that is another job, give this one a `name` of its own. If this job has \
                                run there already, that log lacks this ledger: compare their writes with `goppi audit` first";
                    let message = format!("the database already holds another log under the name `{}`", remote.name());
                    return Err(Error::request(message, hint));
                }
                Ok(after)
            })?;
            remember(self, &old.salt()?)?;
            old.set_meta(MOVED, &after.head)?;
            let seal = "CREATE TRIGGER sealed BEFORE INSERT ON events
                        BEGIN SELECT RAISE(ABORT, 'this log was moved to PostgreSQL'); END";
            old.execute(seal, params![])?;
            Ok(Some(after))
        })
    }
}
