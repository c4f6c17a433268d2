//! Items from standard input. A run keeps what it was given, so that it can be resumed without it.

use std::{
    fs::File,
    io::{self, BufRead, IsTerminal, Read},
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use tempfile::NamedTempFile;

use super::{Items, ItemsFile, LARGEST_FILE};
use crate::{Error, Job, Options, Progress, STATE_DIR, files};

/// What errors call it.
pub(super) const NAME: &str = "standard input";

/// How long a run that already has items waits for a first byte. Schedulers leave an idle pipe open for ever.
const PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

/// What standard input held, until it has proved to be a plan.
pub(crate) struct Piped {
    received: NamedTempFile,
    kept: PathBuf,
}

/// Where the input of the run with this name is kept.
pub(super) fn kept_path(job: &Job, run_name: &str) -> PathBuf {
    job.dir.join(STATE_DIR).join(format!("input-{}", &goppi_core::digest(run_name.as_bytes())[..16]))
}

impl Piped {
    /// Reads standard input to its end, if the job takes its items from there and it holds any.
    pub fn receive(job: &Job, options: &Options, run_name: &str) -> Result<Option<Self>, Error> {
        if !job.file.items.as_ref().and_then(Items::file).is_some_and(ItemsFile::is_stdin) {
            return Ok(None);
        }
        let (kept, name) = (kept_path(job, run_name), Path::new(NAME));
        let received = if io::stdin().is_terminal() { None } else { wait_for(job, options, kept.exists())? };
        match received {
            Some((received, size @ 1..)) => {
                files::check_size(name, size, LARGEST_FILE).map(|()| Some(Self { received, kept }))
            }
            _ if kept.exists() => {
                options.tell(Progress::Notice("nothing came on standard input; the run goes on with the items it has"));
                Ok(None)
            }
            _ => Err(Error::input(name, None, "it holds no items", "pipe them in, as in `goppi run < items.csv`")),
        }
    }

    pub(super) fn path(&self) -> &Path {
        self.received.path()
    }

    /// Makes it the input that the run is resumed with.
    pub fn keep(self) -> Result<(), Error> {
        let synced = self.received.as_file().sync_all();
        synced
            .and_then(|()| self.received.persist(&self.kept).map(drop).map_err(|error| error.error))
            .map_err(Error::file("write", &self.kept))
    }
}

/// A file with all of standard input, and its size. `None` if it `may_give_up` and nothing came.
fn wait_for(job: &Job, options: &Options, may_give_up: bool) -> Result<Option<(NamedTempFile, u64)>, Error> {
    let dir = job.dir.join(STATE_DIR);
    let received = NamedTempFile::new_in(&dir).map_err(Error::file("write", &dir))?;
    let (file, (sender, news)) = (received.reopen().map_err(Error::file("write", &dir))?, mpsc::channel());
    // Such a read cannot be called off, so it is left to a thread that nobody waits for.
    thread::spawn(move || sender.send(copy(file, || sender.send(Ok(None)).is_ok())));
    let (began, mut is_idle) = (Instant::now(), true);
    while !options.stop.is_cancelled() {
        match news.recv_timeout(POLL) {
            Ok(Ok(None)) => is_idle = false,
            Ok(Ok(Some(size))) => return Ok(Some((received, size))),
            Ok(Err(cause)) => return Err(Error::file("read", Path::new(NAME))(cause)),
            Err(RecvTimeoutError::Timeout) if is_idle && began.elapsed() > PATIENCE => {
                if may_give_up {
                    return Ok(None);
                }
                options.tell(Progress::Notice("waiting for items on standard input"));
                is_idle = false;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
        }
    }
    Err(Error::request("stopped before standard input had ended", "run the command again"))
}

/// `on_first_byte` says whether the input is still wanted.
fn copy(mut file: File, on_first_byte: impl FnOnce() -> bool) -> io::Result<Option<u64>> {
    let mut stdin = io::stdin().lock();
    stdin.fill_buf()?;
    on_first_byte().then(|| io::copy(&mut stdin.take(LARGEST_FILE + 1), &mut file)).transpose()
}
