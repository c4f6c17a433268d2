//! `eval`: whether the agent is good.

mod tell;

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::Args;
use goppi::{
    Job, Options, Records,
    eval::{Baseline, Evaluation, Settings},
};

use self::tell::tell;
use super::run::attended;
use crate::{
    exit::{Exit, refuse},
    progress::{Detail, Display},
    text::{command, counted, json, note, print, print_json},
};

#[derive(Args)]
pub struct Eval {
    /// A JSON Lines file of cases
    #[arg(required_unless_present = "from_run")]
    cases: Option<PathBuf>,
    /// Run each case K times
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Use this model in place of the job's
    #[arg(long)]
    model: Option<String>,
    /// Compare with a file from --save, or with an earlier evaluation by its name or as `last`
    #[arg(long, value_name = "FILE|NAME")]
    baseline: Option<String>,
    /// Compare with the same cases on this model
    #[arg(long, value_name = "MODEL", conflicts_with = "baseline")]
    against: Option<String>,
    /// The model that judges rubrics, in place of the job's
    #[arg(long, value_name = "MODEL")]
    judge: Option<String>,
    /// The name to keep the evaluation under; with --from-run, the run
    #[arg(long)]
    name: Option<String>,
    /// Also write the result as JSON to this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Also write the result as JUnit XML to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Follow each model call and tool call
    #[arg(short, long)]
    verbose: bool,
    /// Instead, turn the completed items of a run into cases, in a new file CASES or on stdout
    #[arg(long, conflicts_with_all = ["model", "baseline", "against", "judge", "save", "junit"])]
    from_run: bool,
}

pub async fn eval(dir: &Path, args: Eval) -> Result<Exit> {
    let Some(cases) = args.cases.as_ref().filter(|_| !args.from_run) else {
        return from_run(dir, args.name.as_deref(), args.cases.as_deref()).map(|()| Exit::Done);
    };
    let job = Job::load(dir)?;
    let saved = args.baseline.as_deref().map(|name| saved(dir, name)).transpose()?;
    let baseline = saved.map(|saved| Baseline::Saved(Box::new(saved))).or(args.against.map(Baseline::Model));
    let display = Display::new(Detail::Trials, true);
    let options = Options { model: args.model, name: args.name, follow: args.verbose, ..attended(&display) };
    let evaluated = goppi::eval::evaluate(
        job,
        &here_or_in(dir, cases),
        Settings { repeat: args.repeat, baseline, judge: args.judge },
        options,
    )
    .await;
    display.close();
    let Some(evaluation) = evaluated? else { return Ok(Exit::Interrupted) };
    if args.json {
        print_json(&evaluation)?;
    } else {
        tell(&evaluation).iter().try_for_each(print)?;
    }
    args.save.iter().try_for_each(|path| evaluation.save(path))?;
    if let Some(path) = args.junit {
        fs::write(&path, evaluation.junit()).map_err(|cause| goppi::Error::File { action: "write", path, cause })?;
    }
    note(format!("Kept as {}. After a change, add `--baseline last` to see what flipped.", evaluation.name));
    Ok(if evaluation.failed > 0 { Exit::Failed } else { Exit::Done })
}

/// With `-C`, a file may be named from the job's folder or from the current one.
fn here_or_in(dir: &Path, file: &Path) -> PathBuf {
    Some(dir.join(file)).filter(|in_job| dir != Path::new(".") && in_job.exists()).unwrap_or_else(|| file.to_owned())
}

fn saved(dir: &Path, name: &str) -> Result<Evaluation> {
    let (file, records) = (here_or_in(dir, name.as_ref()), Records::open(dir)?);
    let last = records.evaluations().into_iter().next().filter(|_| name == "last");
    Ok(if file.is_file() { Evaluation::load(&file) } else { records.evaluation(last.as_deref().unwrap_or(name)) }?)
}

fn from_run(dir: &Path, run: Option<&str>, file: Option<&Path>) -> Result<()> {
    let mut records = Records::open(dir)?;
    if records.status(run)?.items.completed == 0 {
        return Err(refuse("the run has no completed item", format!("complete some with `{}`", command(dir, "run"))));
    }
    let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match file {
        None => Box::new(io::stdout().lock()),
        Some(path) => Box::new(File::create_new(path).map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => {
                refuse(format!("{} exists already", path.display()), "name a new file; cases are never overwritten")
            }
            _ => goppi::Error::File { action: "write", path: path.to_owned(), cause }.into(),
        })?),
    });
    let count = records.cases(run, |case| writeln!(out, "{}", json(&case.to_string())))?;
    out.flush()?;
    note(format!(
        "{}. They hold the run's own data and tool results; read them before you share or trust them.",
        counted(count, "case")
    ));
    Ok(())
}
