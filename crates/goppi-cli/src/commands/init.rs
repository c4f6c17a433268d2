//! `init`: writes a working job, and overwrites nothing.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use anyhow::Result;
use goppi::JOB_FILE;

use crate::{
    args::{Init, Template},
    exit::refuse,
    text::{command, note},
};

/// The files of a template. The job file comes last, so that an interrupted `init` can be run again.
type Files = &'static [(&'static str, &'static str)];

macro_rules! template {
    ($folder:literal: $($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../templates/", $folder, "/", $name)))),+]
    };
}

const ORDERS: Files = template!("orders": "skills/SKILL.md", "goppi.toml");
const WEATHER: Files = template!("weather": "plan.json", "skills/SKILL.md", "goppi.toml");
const BLANK: Files = template!("blank": "items.txt", "skills/SKILL.md", "goppi.toml");
const ADOPTED: Files = template!("adopted": "goppi.toml");

pub fn init(dir: &Path, args: &Init) -> Result<()> {
    if dir.join(JOB_FILE).exists() {
        return Err(refuse(
            format!("there is a {JOB_FILE} here already"),
            "init overwrites nothing; use an empty folder, as in `goppi -C new init`",
        ));
    }
    let is_scripts_folder = ["plan.json", "skills/SKILL.md"].iter().all(|name| dir.join(name).is_file());
    let files = match args.template {
        Some(Template::Weather) => WEATHER,
        None | Some(Template::Blank) if is_scripts_folder => ADOPTED,
        None | Some(Template::Orders) => ORDERS,
        Some(Template::Blank) => BLANK,
    };
    for (name, content) in files {
        let content = if files == ADOPTED { adopted(dir, content)? } else { (*content).to_owned() };
        let is_new = create(&dir.join(name), &content)?;
        note(format!("{} {name}", if is_new { "wrote" } else { "kept your" }));
    }
    if files == ADOPTED {
        note("It uses your plan.json and skills/SKILL.md. Check its `prompt` and its [tools].");
    }
    note(format!("Next: `{}`", command(dir, "run")));
    Ok(())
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
