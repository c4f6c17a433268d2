//! `init`: writes a working job, and overwrites nothing.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use anyhow::Result;
use goppi::{Import, Imported, JOB_FILE, Vars};

use super::tools::or_interrupted;
use crate::{
    args::{Init, Template},
    exit::{Exit, refuse},
    text::{command, counted, id_argument, indented, note, one_line},
};

/// The files of a template. The job file comes last, so that an interrupted `init` can be run again.
type Files = &'static [(&'static str, &'static str)];

macro_rules! template {
    ($folder:literal: $($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../templates/", $folder, "/", $name)))),+]
    };
}

const ORDERS: Files = template!("orders": "cases.jsonl", "skills/SKILL.md", "goppi.toml");
const WEATHER: Files = template!("weather": "cases.jsonl", "plan.json", "skills/SKILL.md", "goppi.toml");
const BLANK: Files = template!("blank": "items.txt", "skills/SKILL.md", "goppi.toml");
const ADOPTED: Files = template!("adopted": "goppi.toml");

pub async fn init(dir: &Path, args: &Init) -> Result<Exit> {
    if dir.join(JOB_FILE).exists() {
        return Err(refuse(
            format!("there is a {JOB_FILE} here already"),
            "init overwrites nothing; use an empty folder, as in `goppi -C new init`",
        ));
    }
    let is_scripts_folder = ["plan.json", "skills/SKILL.md"].iter().all(|name| dir.join(name).is_file());
    if let Some(list) = &args.from {
        return or_interrupted(import(dir, list, if is_scripts_folder { ADOPTED } else { BLANK })).await;
    }
    let files = match args.template {
        Some(Template::Weather) => WEATHER,
        None | Some(Template::Blank) if is_scripts_folder => ADOPTED,
        None | Some(Template::Orders) => ORDERS,
        Some(Template::Blank) => BLANK,
    };
    write(dir, files, |job_file| if files == ADOPTED { adopted(dir, job_file) } else { Ok(job_file.to_owned()) })?;
    if files == ADOPTED {
        note("It uses your plan.json and skills/SKILL.md. Check its `prompt` and its [tools].");
    }
    note(format!("Next: `{}`", command(dir, "run")));
    Ok(Exit::Done)
}

fn write(dir: &Path, files: Files, job_file: impl Fn(&str) -> Result<String>) -> Result<()> {
    for (name, content) in files {
        let content = if *name == JOB_FILE { job_file(content)? } else { (*content).to_owned() };
        let is_new = create(&dir.join(name), &content)?;
        note(format!("{} {name}", if is_new { "wrote" } else { "kept your" }));
    }
    Ok(())
}

/// The template's job, with the servers of `list` in place of its own.
async fn import(dir: &Path, list: &Path, files: Files) -> Result<Exit> {
    let list = goppi::ServerList::read(list, dir)?;
    // The servers are started in it.
    fs::create_dir_all(dir).map_err(|cause| goppi::Error::File { action: "create", path: dir.to_owned(), cause })?;
    note("Starting the servers, to list their tools.");
    let import = Import::of(&list, &Vars::from_process()).await?;
    for (name, outcome) in &import.servers {
        note(format!("{}: {}", one_line(name), tell(outcome, name, dir)));
    }
    import.notices.iter().for_each(|notice| note(one_line(notice)));
    write(dir, files, |template| {
        let head = template.split_inclusive('\n').take_while(|line| !line.contains("[servers."));
        Ok(head.collect::<String>() + &import.tables)
    })?;
    if !import.variables.is_empty() {
        note(format!("No secret is in {JOB_FILE}. Set these, or write them as NAME='value' in .env beside it:"));
        import.variables.iter().for_each(|it| note(format!("  {}: {}", it.name, one_line(&it.meaning))));
    }
    note(format!("Next: check `prompt`, `items` and [tools] in {JOB_FILE}, then `{}`", command(dir, "tools")));
    Ok(Exit::Done)
}

fn tell(outcome: &Imported, name: &str, dir: &Path) -> String {
    match outcome {
        Imported::Drafted { reads, writes } => {
            format!("{} and {}", counted(*reads as u64, "read"), counted(*writes as u64, "write"))
        }
        Imported::NeedsVariables(names) => format!("imported; add its tools once you have set {}", names.join(", ")),
        Imported::NeedsLogin => {
            format!("imported; add its tools after `{}`", command(dir, &format!("login {}", id_argument(name))))
        }
        Imported::Down(reason) => format!("did not start, so it is commented out\n{}", indented(reason, "    ")),
        Imported::Skipped(reason) => format!("not imported: {}", one_line(reason)),
    }
}

/// A script that names no MCP server gets the bundled weather server in its place.
fn adopted(dir: &Path, content: &str) -> Result<String> {
    const SERVER: &str = "url = \"${MCP_SERVER_URL}\"";
    let names_server = goppi::with_dotenv(dir, &goppi::Vars::from_process())?.get("MCP_SERVER_URL").is_some();
    Ok(if names_server {
        content.to_owned()
    } else {
        content.replace(SERVER, &format!("builtin = \"weather\"  # or: {SERVER}"))
    })
}

/// Gives whether the file is new.
fn create(path: &Path, content: &str) -> Result<bool> {
    let created = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| match File::create_new(path) {
        Ok(mut file) => file.write_all(content.as_bytes()).map(|()| true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    });
    Ok(created.map_err(|cause| goppi::Error::File { action: "write", path: path.to_owned(), cause })?)
}
