//! One module for each group of commands.

mod chat;
#[cfg(feature = "cluster")]
mod cluster;
pub mod decide;
pub mod eval;
mod export;
mod init;
mod look;
mod replay;
mod run;
pub mod serve;
mod tools;
mod ui;

use anyhow::Result;
use clap::CommandFactory;
use goppi::{Decision, Job};

use crate::{
    args::{Cli, Command},
    exit::Exit,
    text::{print, print_json},
};

pub async fn dispatch(cli: Cli) -> Result<Exit> {
    let dir = cli.job_dir();
    match cli.command {
        Command::Run(args) => return run::run(&dir, args).await,
        Command::Ask(args) => return run::ask(&dir, args).await,
        Command::Chat(args) => return chat::chat(&dir, args).await,
        Command::Undo(args) => return run::undo(&dir, args).await,
        Command::Init(args) => return init::init(&dir, &args).await,
        Command::Tools(args) => return tools::list(&dir, args).await,
        Command::Call(args) => return tools::call(&dir, args).await,
        Command::Eval(args) => return eval::eval(&dir, args).await,
        Command::Replay { id, view } => return replay::replay(&dir, id.as_deref(), &view),
        Command::Audit { verify: true, head, json } => return look::verify(&dir, head.as_deref(), json),
        Command::Audit { .. } => look::audit(&dir)?,
        Command::Export(args) => export::export(&dir, &args)?,
        Command::Status { view } => look::status(&dir, &view)?,
        Command::Show { id, view } => look::show(&dir, &id, &view)?,
        Command::Approvals { filter, json } => decide::list(&dir, &filter, json)?,
        Command::Approve { choice, input } => decide::decide(&dir, &choice, &decide::consent(input.as_deref())?)?,
        Command::Deny { choice, reason } => decide::decide(&dir, &choice, &Decision::Deny(reason))?,
        Command::Resolve(args) => {
            let decision = if args.done {
                Decision::Done(args.result.as_deref().map(decide::parse_result))
            } else {
                Decision::NotDone
            };
            decide::decide(&dir, &args.choice, &decision)?;
        }
        Command::Serve(args) => serve::serve(&dir, args).await?,
        Command::Login { server } => tools::login(&dir, &server).await?,
        Command::Ui(args) => ui::ui(&dir, &args).await?,
        #[cfg(feature = "cluster")]
        Command::Worker(args) => cluster::worker(&dir, args).await?,
        #[cfg(feature = "cluster")]
        Command::Migrate => cluster::migrate(&dir).await?,
        #[cfg(not(feature = "cluster"))]
        Command::Worker(_) | Command::Migrate => {
            return Err(crate::exit::refuse("this build of goppi has no cluster mode", goppi::GET_CLUSTER));
        }
        Command::Schema => print_json(&Job::schema())?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "goppi", &mut script);
            print(String::from_utf8_lossy(&script))?;
        }
    }
    Ok(Exit::Done)
}
