//! The command line.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

/// Runs an LLM agent over every item of a plan, and sees the job through.
#[derive(Parser)]
#[command(name = "goppi", version)]
pub struct Cli {
    /// Work on the job in this folder
    #[arg(
        short = 'C',
        global = true,
        value_name = "DIR",
        default_value = ".",
        hide_default_value = true,
        display_order = 100
    )]
    pub dir: PathBuf,
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// The job's folder, which `run` also takes as an argument.
    pub fn job_dir(&self) -> PathBuf {
        match &self.command {
            Command::Run(Run { folder: Some(folder), .. }) if self.dir.as_os_str() == "." => folder.clone(),
            Command::Run(Run { folder: Some(folder), .. }) => self.dir.join(folder),
            _ => self.dir.clone(),
        }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a working job into the folder; nothing is overwritten
    Init(Init),
    /// Run the items that are not completed
    #[command(
        after_help = "Exit codes: 0 all completed, 1 some failed, 2 the operator must act, 3 items wait for a person, 130 interrupted."
    )]
    Run(Run),
    /// Show a run's counts, cost and time
    Status {
        #[command(flatten)]
        view: View,
    },
    /// Tell one item's whole story
    Show {
        /// The item's id
        id: String,
        #[command(flatten)]
        view: View,
    },
    /// List the writes and requests for input that wait for a person
    Approvals {
        #[command(flatten)]
        filter: Filter,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Allow writes to be sent, each once and with exactly the arguments shown
    Approve {
        #[command(flatten)]
        choice: Choice,
        /// The answer to a server's request for input: the form's fields as a JSON object
        #[arg(long, value_name = "JSON")]
        input: Option<String>,
    },
    /// Refuse writes, or decline requests for input
    Deny {
        #[command(flatten)]
        choice: Choice,
        /// Why; the model is told
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Say whether writes in doubt took effect
    Resolve(Resolve),
    /// Reverse the writes of items, newest first
    Undo(Undo),
    /// Print the log as JSON lines, or check its hash chain
    Audit {
        /// Check the chain, and print its head hash
        #[arg(long)]
        verify: bool,
        /// A head hash printed earlier, which the log must still hold
        #[arg(long, value_name = "HASH", requires = "verify")]
        head: Option<String>,
        /// Print the outcome of --verify as JSON
        #[arg(long)]
        json: bool,
    },
    /// Write a run's results as a table, in the order of its items
    Export(Export),
    /// Run the job's agent once, and print its answer
    Ask(Ask),
    /// Talk with the job's agent
    #[command(
        after_help = "From a pipe, each line is a message. Exit codes: 0 done, 1 a piped message got no answer, 2 the operator must act, 3 a call waits for a person."
    )]
    Chat(Chat),
    /// List the tools of the job, or of one server with no job
    Tools(Tools),
    /// Call one tool by hand; in a job, a write goes through the ledger
    #[command(
        after_help = "Exit codes: 0 a result, 1 the tool's error, 2 the operator must act, 3 a write waits for a person."
    )]
    Call(Call),
    /// Log in to one of the job's servers, with a browser
    Login {
        /// Its name in goppi.toml
        server: String,
    },
    /// Score the agent's calls and answers against cases; no write is sent
    Eval(crate::commands::eval::Eval),
    /// Check whether today's job file would decide anything differently, calling no model and no tool
    Replay {
        /// One item's id, in place of the whole run
        id: Option<String>,
        #[command(flatten)]
        view: View,
    },
    /// Run one of the bundled MCP servers, or serve the job's agent as a tool
    Serve(Serve),
    /// Serve the web console, and print its address
    Ui(Listening),
    /// Drive the items of the job's runs, as one of its [cluster]'s workers
    #[command(after_help = "On SIGTERM or Ctrl-C it takes no more items, hands back those it has, and exits 0.")]
    Worker(Worker),
    /// Move the job's history and ledger from its folder to its `store` on PostgreSQL
    Migrate,
    /// Print the JSON Schema of goppi.toml
    Schema,
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Worker {
    /// Drive N items at once, in place of the job's `concurrency`
    #[arg(long, value_name = "N")]
    pub slots: Option<std::num::NonZeroUsize>,
    /// Follow each model call and tool call
    #[arg(short, long)]
    pub verbose: bool,
}

#[derive(Args)]
pub struct Init {
    /// What to start from; a folder with plan.json and skills/SKILL.md is adopted as it is
    pub template: Option<Template>,
    /// Import the MCP servers of Claude, Cursor, VS Code or LangChain; each is started once, to list its tools
    #[arg(long, value_name = "FILE", conflicts_with = "template")]
    pub from: Option<PathBuf>,
}

/// A server that is used with no job.
#[derive(Args)]
#[command(next_help_heading = "With no job")]
pub struct Lone {
    /// The server's address
    #[arg(long, conflicts_with = "command")]
    pub url: Option<String>,
    /// A header for that address; may be given several times
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    pub header: Vec<String>,
    /// A variable for the command, or just the name of one of yours; may be given several times
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    /// The command line that starts the server
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Tools {
    /// The address of a server, in place of the job
    #[arg(value_name = "URL", conflicts_with_all = ["url", "command"])]
    pub address: Option<String>,
    /// Rank the allowed tools, best first; - reads a query per line from standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub search: Option<String>,
    /// Show at most N tools of a ranking
    #[arg(long, value_name = "N", default_value_t = 20, requires = "search")]
    pub limit: usize,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub lone: Lone,
}

#[derive(Args)]
pub struct Call {
    /// Its name, or SERVER.NAME
    pub tool: String,
    /// Its arguments, as an object; - reads them from standard input
    #[arg(value_name = "JSON")]
    pub arguments: Option<String>,
    /// Stay until a write that waits has been decided by another command, and then send it
    #[arg(long, conflicts_with_all = ["url", "command"])]
    pub wait: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub person: Person,
    #[command(flatten)]
    pub lone: Lone,
    /// How long the tool may take; the default is 60s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, help_heading = "With no job")]
    pub timeout: Option<std::time::Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Template {
    /// Questions about a sample shop's orders; needs no key
    Orders,
    /// A weather report for each city of a plan
    Weather,
    /// The bare shape of a job
    Blank,
}

/// How an agent is run.
#[derive(Args)]
pub struct Driving {
    /// Use this model in place of the job's, as in ollama:qwen3
    #[arg(long)]
    pub model: Option<String>,
    /// Stay until every waiting write has been decided, here or by another command
    #[arg(long)]
    pub wait: bool,
    /// Follow each model call and tool call
    #[arg(short, long)]
    pub verbose: bool,
    /// Print the outcome as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("console").multiple(true).args(["port", "host", "by"]).requires("ui"))]
pub struct Run {
    /// The job's folder
    #[arg(value_name = "DIR")]
    pub folder: Option<PathBuf>,
    /// Begin at most N items
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Run only this item; may be given several times
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    pub only: Vec<String>,
    /// The run's name: a new one starts every item afresh, a known one resumes
    #[arg(long)]
    pub name: Option<String>,
    /// Ask the model and make reads, but list writes instead of sending them, and record nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Serve the web console meanwhile, and stay until its decisions are made
    #[arg(long, conflicts_with = "dry_run")]
    pub ui: bool,
    #[command(flatten)]
    pub driving: Driving,
    #[command(flatten, next_help_heading = "With --ui")]
    pub listening: Listening,
}

/// Where the console is served.
#[derive(Args)]
pub struct Listening {
    /// The port; the default is a free one
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
    /// The name or address to listen on, in place of 127.0.0.1; the console is not encrypted
    #[arg(long)]
    pub host: Option<String>,
    #[command(flatten)]
    pub person: Person,
}

#[derive(Args)]
pub struct Ask {
    /// The question
    #[arg(required = true)]
    pub text: Vec<String>,
    #[command(flatten)]
    pub driving: Driving,
}

#[derive(Args)]
pub struct Export {
    /// The default is what the file's name ends in, or else csv
    #[arg(long)]
    pub format: Option<Format>,
    /// Write to this file in place of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The run to export, in place of the latest
    #[arg(long)]
    pub name: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// For Excel and other programs
    Csv,
    /// One JSON object a line
    Jsonl,
    /// An Excel workbook, in which ids keep their zeros and digits
    Xlsx,
}

#[derive(Args)]
pub struct Chat {
    /// Go on with the latest chat, or the one with this id
    #[arg(long, value_name = "ID")]
    pub resume: Option<Option<String>>,
    /// Use this model in place of the job's, as in ollama:qwen3
    #[arg(long)]
    pub model: Option<String>,
    /// Show every event, with tokens and times
    #[arg(short, long)]
    pub verbose: bool,
}

#[derive(Args)]
pub struct View {
    /// The run to look at, in place of the latest
    #[arg(long)]
    pub name: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Filter {
    /// Only the writes of this item; may be given several times
    #[arg(long, value_name = "ID")]
    pub item: Vec<String>,
    /// Only the writes with this tool
    #[arg(long)]
    pub tool: Option<String>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true).args(["ids", "all", "item", "tool"]))]
pub struct Choice {
    /// Ids from `goppi approvals`
    #[arg(value_name = "ID", conflicts_with_all = ["all", "item", "tool"])]
    pub ids: Vec<String>,
    /// Every write that is open to this decision
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub filter: Filter,
    #[command(flatten)]
    pub person: Person,
}

#[derive(Args)]
pub struct Person {
    /// Who decides, for the record; the default is your login name
    #[arg(long, value_name = "NAME")]
    pub by: Option<String>,
}

impl Person {
    pub fn name(&self) -> String {
        self.by.clone().unwrap_or_else(login_name)
    }
}

pub fn login_name() -> String {
    whoami::username().unwrap_or_else(|_| "an unnamed user".into())
}

#[derive(Args)]
#[command(group = ArgGroup::new("finding").required(true).args(["done", "not_done"]))]
pub struct Resolve {
    #[command(flatten)]
    pub choice: Choice,
    /// It took effect, and is not sent again
    #[arg(long)]
    pub done: bool,
    /// It did not, and may be sent again
    #[arg(long)]
    pub not_done: bool,
    /// What the tool would have replied, as JSON or text
    #[arg(long, conflicts_with = "not_done")]
    pub result: Option<String>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).args(["items", "failed"]))]
pub struct Undo {
    /// The items' ids
    #[arg(value_name = "ITEM")]
    pub items: Vec<String>,
    /// Every failed item that has writes in effect
    #[arg(long)]
    pub failed: bool,
    /// The run that they are of, in place of the latest
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub person: Person,
}

#[derive(Args)]
pub struct Serve {
    /// The server
    #[arg(value_parser = crate::commands::serve::names())]
    pub server: String,
    /// Serve Streamable HTTP on a port or HOST:PORT instead of stdio; off loopback, set GOPPI_TOKEN
    #[arg(long, value_name = "ADDR")]
    pub http: Option<String>,
    /// For the agent: use this model in place of the job's
    #[arg(long)]
    pub model: Option<String>,
    /// For the agent: log each model call and tool call
    #[arg(short, long)]
    pub verbose: bool,
}
