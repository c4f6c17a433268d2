//! `tools`, `call` and `login`: a job's servers by hand, or one server with no job.

use std::{io, path::Path};

use anyhow::Result;
use goppi::{Error, Job, Listing, LoneServer, Options, ToolInfo, ToolSearch, Vars, mcp::ServerConfig};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::run::{attended, standing};
use crate::{
    args::{Call, Lone, Tools},
    exit::{Exit, refuse},
    progress::{Detail, Display},
    signals::Signals,
    text::{self, brief, counted, note, one_line, plain, print, print_json},
};

const DESCRIPTION_CHARS: usize = 110;

pub async fn list(dir: &Path, mut args: Tools) -> Result<Exit> {
    args.lone.url = args.lone.url.or(args.address);
    let work = async {
        let mut listing = match config(&args.lone)? {
            None => Listing::of(&Job::load(dir)?).await?,
            Some(config) => {
                let server = LoneServer::connect(&config, dir, Vars::from_process()).await?;
                let listing = server.listing();
                server.close().await;
                listing
            }
        };
        listing.notices.iter().for_each(|notice| note(one_line(notice)));
        let fault = listing.fault.take();
        match args.search {
            Some(query) => {
                let search = listing.into_search(|notice| note(one_line(notice)));
                tokio::task::spawn_blocking(move || answer(&search, &query, args.limit, args.json)).await??;
            }
            None if args.json => print_json(&listing.tools)?,
            None => show_all(&listing.tools)?,
        }
        match fault {
            Some(Error::NoTools { block }) => {
                note(
                    "\nThe job has no [tools], so none is allowed. Check this draft, then paste it into goppi.toml:\n",
                );
                note(plain(block.trim_end()));
            }
            Some(error) => return Err(error.into()),
            None => {}
        }
        Ok(Exit::Done)
    };
    or_interrupted(work).await
}

fn show_all(tools: &[ToolInfo]) -> io::Result<()> {
    show(&tools.iter().collect::<Vec<_>>())?;
    let offered: Vec<_> = tools.iter().filter(|tool| tool.allowed != Some(false) && tool.set_aside.is_none()).collect();
    let tokens: u64 = offered.iter().map(|tool| tool.tokens).sum();
    let allowed = if offered.len() < tools.len() { format!(", {} allowed", offered.len()) } else { String::new() };
    note(format!("{}{allowed}: about {tokens} tokens of definitions.", counted(tools.len() as u64, "tool")));
    Ok(())
}

fn show(tools: &[&ToolInfo]) -> io::Result<()> {
    let width = tools.iter().map(|tool| console::measure_text_width(&one_line(&tool.server))).max().unwrap_or(0);
    for tool in tools {
        let standing = match tool.allowed {
            _ if tool.set_aside.is_some() => "  set aside  ",
            Some(true) => "  allowed    ",
            Some(false) => "  not allowed",
            None => "",
        };
        let server = console::pad_str(&one_line(&tool.server), width, console::Alignment::Left, None).into_owned();
        print(format!("{server}  {:5}{standing}  {:>5} tokens  {}", tool.access, tool.tokens, signature(tool)))?;
        let about = tool.set_aside.as_ref().unwrap_or(&tool.description);
        if !about.trim().is_empty() {
            print(format!("    {}", brief(about, DESCRIPTION_CHARS)))?;
        }
    }
    Ok(())
}

/// Such as `get_forecast(location: string, days?: integer)`.
fn signature(tool: &ToolInfo) -> String {
    let required = tool.parameters["required"].as_array().map_or(&[][..], Vec::as_slice);
    let describe = |(name, schema): (&String, &Value)| {
        let mark = if required.iter().any(|required| required == name) { "" } else { "?" };
        schema["type"].as_str().map_or_else(|| format!("{name}{mark}"), |kind| format!("{name}{mark}: {kind}"))
    };
    let mut parameters: Vec<_> =
        tool.parameters["properties"].as_object().into_iter().flatten().map(describe).collect();
    if ["$ref", "allOf", "anyOf", "oneOf"].iter().any(|key| tool.parameters.get(key).is_some()) {
        parameters.push("…".into());
    }
    one_line(&format!("{}({})", tool.name, parameters.join(", ")))
}

#[derive(Serialize)]
struct Ranked<'a> {
    #[serde(flatten)]
    tool: &'a ToolInfo,
    score: f32,
}

fn answer(search: &ToolSearch, query: &str, limit: usize, json: bool) -> io::Result<()> {
    let ranked = |query: &str| -> Vec<_> {
        search.find(query, limit).into_iter().map(|(tool, score)| Ranked { tool, score }).collect()
    };
    let tell = |query: &str| {
        let found: Vec<_> = ranked(query).iter().map(|ranked| ranked.tool).collect();
        if found.is_empty() {
            note("No tool matches.");
        }
        show(&found)
    };
    match (query, json) {
        ("-", true) => {
            io::stdin().lines().try_for_each(|line| print(text::json(&serde_json::to_string(&ranked(&line?))?)))
        }
        ("-", false) => io::stdin().lines().try_for_each(|line| tell(&line?).and_then(|()| print(""))),
        (query, true) => print_json(&ranked(query)),
        (query, false) => tell(query),
    }
}

pub async fn call(dir: &Path, args: Call) -> Result<Exit> {
    let arguments = arguments(args.arguments.as_deref())?;
    let Some(config) = config(&args.lone)? else {
        if args.timeout.is_some() {
            return Err(refuse("--timeout is for a server with no job", "set `tool_timeout` under [limits]"));
        }
        return call_in_job(dir, &args, arguments).await;
    };
    let timeout = args.timeout.unwrap_or(std::time::Duration::from_secs(60));
    let work = async {
        let server = LoneServer::connect(&config, dir, Vars::from_process()).await?;
        let output = server.call(&args.tool, &arguments, timeout).await;
        server.close().await;
        let output = output?;
        if args.json {
            print_json(&json!({
                "is_error": output.is_error,
                "text": output.text,
                "structured": output.structured,
                "images": output.images,
            }))?;
        } else {
            print(plain(output.text.trim_end()))?;
            if !output.images.is_empty() {
                note(format!(
                    "The result also has {}, which --json prints.",
                    counted(output.images.len() as u64, "image")
                ));
            }
        }
        Ok(if output.is_error { Exit::Failed } else { Exit::Done })
    };
    or_interrupted(work).await
}

async fn call_in_job(dir: &Path, args: &Call, arguments: Map<String, Value>) -> Result<Exit> {
    let job = Job::load(dir)?;
    let display = Display::new(Detail::Notices, args.json);
    let options = Options { wait: args.wait, ..attended(&display) };
    let called = goppi::call(job, &args.tool, arguments, &args.person.name(), options).await;
    display.close();
    let (outcome, story) = called?;
    match &story.answer {
        _ if args.json => print_json(&story)?,
        Some(answer) => print(plain(answer.trim_end()))?,
        None => {}
    }
    if outcome != goppi::Outcome::Completed {
        note(format!("No result: {}", standing(&story, dir)));
    }
    if outcome == goppi::Outcome::Waiting {
        note("Repeating this command goes on with it too.");
    }
    Ok(outcome.into())
}

fn arguments(given: Option<&str>) -> Result<Map<String, Value>> {
    let text = if given == Some("-") { io::read_to_string(io::stdin())? } else { given.unwrap_or_default().to_owned() };
    let text = text.trim_start_matches('\u{feff}').trim();
    let hint = r#"write them as in '{"order_id": "A-1"}', or give - to read them from standard input"#;
    match serde_json::from_str(if text.is_empty() { "{}" } else { text }) {
        Ok(Value::Object(arguments)) => Ok(arguments),
        Ok(_) => Err(refuse("the arguments must be a JSON object", hint)),
        Err(error) => Err(refuse(format!("the arguments are not JSON: {error}"), hint)),
    }
}

pub async fn login(dir: &Path, server: &str) -> Result<()> {
    let show_url = |url: &str| {
        note("Open this page in a browser on this machine:");
        let _ = print(plain(url));
    };
    Job::load(dir)?.login(server, show_url).await?;
    note(format!("Logged in to {}.", one_line(server)));
    Ok(())
}

/// The server that the command line names, if any. No error quotes a value, since it may be a key.
fn config(lone: &Lone) -> Result<Option<ServerConfig>> {
    let Lone { url, header, env, command } = lone;
    if (url.is_none() && !header.is_empty()) || (command.is_empty() && !env.is_empty()) {
        let hint = "a job's servers have theirs in goppi.toml";
        return Err(refuse("--header goes with a URL, and --env with a command line after `--`", hint));
    }
    let read_header = |header: &String| match header.split_once(':') {
        Some((name, value)) => Ok((name.trim().to_owned(), value.to_owned())),
        None => Err(refuse("a --header has no colon", "write it as in --header 'Authorization: Bearer …'")),
    };
    let read_variable = |(index, variable): (usize, &String)| match variable.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => std::env::var(variable).map(|value| (variable.clone(), value)).map_err(|_| {
            refuse(format!("--env number {} names no variable that is set", index + 1), "set it, or write NAME=VALUE")
        }),
    };
    let mut words = command.iter().cloned();
    let config = ServerConfig {
        headers: header.iter().map(read_header).collect::<Result<_>>()?,
        env: env.iter().enumerate().map(read_variable).collect::<Result<_>>()?,
        command: words.next(),
        args: words.collect(),
        url: url.clone(),
        ..ServerConfig::default()
    };
    Ok((config.url.is_some() || config.command.is_some()).then_some(config))
}

/// Dropping the work on Ctrl-C stops its server and removes its temporary folder.
pub(super) async fn or_interrupted(work: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    let mut signals = Signals::listen()?;
    tokio::select! {
        ended = work => ended,
        _ = signals.next() => Ok(Exit::Interrupted),
    }
}
