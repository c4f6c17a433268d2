//! Runs a server as a child process, and sees to it that neither it nor its own children outlive goppi.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rmcp::transport::child_process::process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::process::{ChildStdout, Command};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::inbox::Inbox;
use super::log::Log;
use super::pipe::{Pipe, read_lines};
use crate::mcp::secrets::Secrets;
use crate::mcp::{CallError, Host, ServerConfig};

/// How long a child has to leave by itself once its input has ended, and again once it has been told to.
const GRACE: Duration = Duration::from_millis(500);
/// How long the streams of a dead child are read, in case one of its own children holds them open.
const DRAIN: Duration = Duration::from_millis(1500);

pub struct Program {
    pub(super) log: Arc<Log>,
    name: String,
    command: String,
    args: Vec<String>,
    /// In order: a later value overrides an earlier one.
    env: Vec<(String, String)>,
    job_dir: PathBuf,
    cwd: PathBuf,
}

impl Program {
    pub(super) fn new(name: &str, config: &ServerConfig, host: &Host, secrets: &Arc<Secrets>) -> Self {
        let job_dir = std::path::absolute(&host.job_dir).unwrap_or_else(|_| host.job_dir.clone());
        Self {
            log: Arc::new(Log::new(&host.state_dir, name, secrets.clone())),
            name: name.to_owned(),
            command: config.command.clone().unwrap_or_default(),
            args: config.args.clone(),
            env: host
                .vars
                .for_children()
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .chain(config.env.clone())
                .collect(),
            cwd: config.cwd.as_ref().map_or_else(|| job_dir.clone(), |cwd| job_dir.join(cwd)),
            job_dir,
        }
    }

    pub(super) fn start(&self, inbox: &Arc<Inbox>) -> Result<Arc<Pipe>, CallError> {
        let command = self.command()?;
        self.log.forget_tail();
        self.spawn(command, inbox)
            .map_err(|error| CallError::not_sent(format!("cannot run {:?}: {error}", self.command)))
    }

    fn command(&self) -> Result<Command, CallError> {
        let table = format!("[servers.{}]", self.name);
        if !self.cwd.is_dir() {
            let message = format!("{} is not a folder", self.cwd.display());
            return Err(CallError::unavailable(message, format!("correct `cwd` in {table}")));
        }
        let path = self.env.iter().rfind(|(name, _)| name.eq_ignore_ascii_case("PATH")).map(|(_, path)| path);
        // Unlike the system's own search, this finds `npx.cmd` for `npx` on Windows.
        let find = |from: &PathBuf| which::which_in(&self.command, path, from);
        let program = find(&self.job_dir).or_else(|_| find(&self.cwd)).map_err(|_| {
            let hint = if self.command.contains(' ') {
                format!("in {table}, `command` is the program alone, and its arguments go in `args`")
            } else {
                format!("install it, or give its whole path as `command` in {table}")
            };
            CallError::unavailable(format!("there is no program {:?} that can be run", self.command), hint)
        })?;
        let mut command = Command::new(program);
        command.args(&self.args).env_clear().envs(self.env.iter().cloned()).current_dir(&self.cwd);
        Ok(command)
    }

    fn spawn(&self, mut command: Command, inbox: &Arc<Inbox>) -> std::io::Result<Arc<Pipe>> {
        let (stderr, stderr_writer) = std::io::pipe()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr_writer);
        let mut command = CommandWrap::from(command);
        let leash = Leash::attach(command.wrap(KillOnDrop));
        let mut child = command.spawn()?;
        let (stdin, stdout) = child.stdin().take().zip(child.stdout().take()).ok_or(std::io::ErrorKind::BrokenPipe)?;

        let (log, (draining, drained)) = (self.log.clone(), oneshot::channel());
        std::thread::Builder::new().name("mcp-stderr".into()).spawn(move || {
            log.drain(stderr);
            draining.send(())
        })?;
        let stop = CancellationToken::new();
        let running = Running { child, leash, drained, stop: stop.clone(), log: self.log.clone() };
        inbox.spawn(running.watch(stdout, inbox.clone()));
        Ok(Pipe::new(stdin, inbox.clone(), Some(stop)))
    }
}

/// Dropping this kills the child and all that it started.
struct Running {
    child: Box<dyn ChildWrapper>,
    leash: Leash,
    /// Completes at the end of the child's standard error.
    drained: oneshot::Receiver<()>,
    stop: CancellationToken,
    log: Arc<Log>,
}

impl Running {
    /// Reads the child's messages until it dies or is to stop, and then ends the link with the reason.
    async fn watch(mut self, stdout: ChildStdout, inbox: Arc<Inbox>) {
        let reading = read_lines(stdout, &inbox, |line| self.log.add(line, true));
        let mut reading = std::pin::pin!(futures_util::future::maybe_done(reading));
        // On Windows the outer child is the whole job, and the server's own end is what counts.
        tokio::select! {
            () = &mut reading => {}
            _ = self.child.inner_mut().wait() => {}
            () = self.stop.cancelled() => {}
        }
        inbox.retire();
        let status = timeout(GRACE, self.child.inner_mut().wait()).await;
        self.leash.pull();
        if status.is_err() && timeout(GRACE, self.child.inner_mut().wait()).await.is_err() {
            let _ = self.child.start_kill();
        }
        let _ = timeout(DRAIN, futures_util::future::join(&mut reading, self.drained)).await;
        let what = match (reading.take_output(), status) {
            (Some(Err(fault)), _) => fault,
            (_, Ok(Ok(status))) => format!("it exited ({status})"),
            _ => "it stopped answering and was killed".into(),
        };
        inbox.end(what + &self.log.last_words());
    }
}

/// A small shell that leads the child's process group and reads from a pipe that only goppi holds. However goppi
/// ends, the pipe closes, and the shell stops the whole group.
#[cfg(unix)]
struct Leash(Option<tokio::process::Child>);

#[cfg(unix)]
impl Leash {
    const SCRIPT: &str = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; command -p sleep 1; kill -s KILL 0";

    /// On a system without a shell, only the child itself is stopped.
    fn attach(command: &mut CommandWrap) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", Self::SCRIPT]).env_clear().current_dir("/").process_group(0);
        let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
        let group = shell.as_ref().and_then(|shell| i32::try_from(shell.id()?).ok());
        command.command_mut().process_group(group.unwrap_or(0));
        Self(shell)
    }

    fn pull(self) {
        drop(self.0);
    }
}

/// A job object, which Windows empties when its last handle closes, however goppi ends.
#[cfg(windows)]
struct Leash;

#[cfg(windows)]
impl Leash {
    fn attach(command: &mut CommandWrap) -> Self {
        use rmcp::transport::child_process::process_wrap::tokio::{CreationFlags, JobObject};
        // Keeps Ctrl-C from the server, which may be in the middle of a write.
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        command.wrap(CreationFlags(CREATE_NEW_PROCESS_GROUP)).wrap(JobObject);
        Self
    }

    /// The job goes with the child's handle.
    fn pull(self) {}
}
