//! `chat`: a conversation with the job's agent, at a terminal or through a pipe.

use std::{
    io::{self, IsTerminal},
    path::Path,
    sync::Arc,
};

use anyhow::Result;
use goppi::{Assistant, CancellationToken, Job, Options, Outcome, Records, Story};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    args::Chat,
    editor::Editor,
    exit::{self, Exit, refuse},
    progress::{Detail, Display},
    prompt::Terminal,
    text::{brief, command, id_argument, note, one_line},
    transcript::{self, Transcript},
};

const HISTORY_FILE: &str = "chat-history";

struct Conversation<'a> {
    dir: &'a Path,
    assistant: &'a Assistant,
    display: Arc<Display>,
    transcript: Arc<Transcript>,
    options: Options,
    /// Absent when the messages come from a pipe, which can approve nothing.
    editor: Option<Arc<Editor>>,
    /// Absent until the first message of a new chat.
    id: Option<String>,
}

pub async fn chat(dir: &Path, args: Chat) -> Result<Exit> {
    let job = Job::load(dir)?;
    let display = Display::new(Detail::Notices, false);
    let transcript = Transcript::new(&display, args.verbose);
    let watcher = Some(transcript.watcher());
    let options = Options { model: args.model, watcher, follow: true, stream: true, ..Options::default() };
    let editor = match io::stdin().is_terminal() {
        true => Some(Arc::new(Editor::open(goppi::state_dir(dir)?.join(HISTORY_FILE))?)),
        false => None,
    };
    let assistant = Assistant::open(job, &options).await?;
    let mut conversation = Conversation { dir, assistant: &assistant, display, transcript, options, editor, id: None };
    let ended = conversation.hold(args.resume).await;
    conversation.display.close();
    if let Some(editor) = &conversation.editor {
        editor.settle().await;
    }
    if conversation.id.is_some() {
        note(format!("`{}` goes on with this chat.", conversation.resume_command()));
    }
    assistant.close().await?;
    ended
}

impl Conversation<'_> {
    async fn hold(&mut self, resume: Option<Option<String>>) -> Result<Exit> {
        let story = match resume {
            Some(id) => Some(self.find(id).await?),
            None => None,
        };
        let is_unfinished = story.as_ref().is_some_and(|story| story.exit_reason.is_none());
        let Some(editor) = self.editor.clone() else { return self.through_pipe(is_unfinished).await };
        note(format!("Chatting with {}. Ctrl-C stops an answer; Ctrl-D leaves.", one_line(self.assistant.model())));
        story.iter().for_each(transcript::recall);
        let mut is_waiting = is_unfinished && self.attended(None).await;
        while let Some(message) = editor.message().await? {
            if !message.trim().is_empty() {
                is_waiting = self.attended(Some(&message)).await;
            }
        }
        Ok(if is_waiting { Exit::Waiting } else { Exit::Done })
    }

    async fn find(&mut self, id: Option<String>) -> Result<Story> {
        let hint = format!("start one with `{}`", command(self.dir, "chat"));
        let id = id.or(self.assistant.latest_chat().await?).ok_or_else(|| refuse("the job has had no chat", &hint))?;
        let story = Records::open(self.dir)?.story(None, &id).ok();
        let story = story.filter(is_chat);
        let story = story.ok_or_else(|| refuse(format!("there is no chat {id:?}"), hint))?;
        self.id = Some(story.item.clone());
        Ok(story)
    }

    /// An exchange after which the chat goes on, whatever comes of it. Gives whether it waits for a person.
    async fn attended(&mut self, message: Option<&str>) -> bool {
        let exchanged = self.exchange(message).await;
        let is_waiting =
            exchanged.map_err(|error| exit::report(&error)).is_ok_and(|(_, story)| story.status == "waiting");
        note("");
        is_waiting
    }

    async fn through_pipe(&mut self, is_unfinished: bool) -> Result<Exit> {
        let (mut lines, mut exit) = (BufReader::new(tokio::io::stdin()).split(b'\n'), Exit::Done);
        let mut next = is_unfinished.then_some(None::<String>);
        loop {
            if let Some(message) = next {
                match self.exchange(message.as_deref()).await?.0 {
                    Outcome::Completed => {}
                    Outcome::Failed => exit = Exit::Failed,
                    outcome => return Ok(outcome.into()),
                }
            }
            let line = tokio::select! {
                line = lines.next_segment() => line?,
                Ok(()) = tokio::signal::ctrl_c() => return Ok(Exit::Interrupted),
            };
            let Some(line) = line else { return Ok(exit) };
            let line =
                String::from_utf8(line).map_err(|_| refuse("a message is not UTF-8", "convert the input to it"))?;
            let message = line.trim_start_matches('\u{feff}').trim();
            next = (!message.is_empty()).then(|| Some(message.to_owned()));
        }
    }

    /// Has `message` answered, or with none, whatever the chat left unfinished.
    async fn exchange(&mut self, message: Option<&str>) -> Result<(Outcome, Story)> {
        let stop = CancellationToken::new();
        let approver = self.editor.as_ref().map(|editor| Terminal::in_chat(&self.display, editor, &stop));
        let options = Options { approver, stop: stop.clone(), ..self.options.clone() };
        let interrupts = tokio::spawn(stop_at_ctrl_c(stop));
        let exchanged = self.send(message, &options).await;
        interrupts.abort();
        self.transcript.end_reply();
        let (outcome, story) = exchanged?;
        match (outcome, &story.answer) {
            (_, Some(answer)) => self.transcript.answer(answer)?,
            (Outcome::Interrupted, _) => note("Stopped."),
            (Outcome::Waiting, _) => self.explain_waiting(&story, message),
            _ => note(format!("No answer: {}", super::run::standing(&story, self.dir))),
        }
        Ok((outcome, story))
    }

    async fn send(&mut self, message: Option<&str>, options: &Options) -> Result<(Outcome, Story), goppi::Error> {
        match (&self.id, message) {
            (Some(id), Some(message)) => self.assistant.say(Some(id), message, options).await,
            (Some(id), None) => self.assistant.resume(id, options).await,
            (None, message) => {
                let id = self.id.insert(self.assistant.begin_chat(message.unwrap_or_default()).await?);
                self.assistant.resume(id, options).await
            }
        }
    }

    fn explain_waiting(&self, story: &Story, message: Option<&str>) {
        let latest = story.steps.iter().rfind(|line| line.event == "told").and_then(|line| line.text.as_deref());
        if let Some(message) = message.filter(|message| Some(*message) != latest) {
            note(format!("Not sent, since an earlier message is still open: {}", brief(message, 80)));
        }
        let next = if self.editor.is_some() { ", and your next message brings it up again" } else { "" };
        note(format!("No answer yet: a call waits for a person. `{}` lists it{next}.", command(self.dir, "approvals")));
    }

    fn resume_command(&self) -> String {
        resume_command(self.dir, self.id.as_deref().unwrap_or_default())
    }
}

pub(super) fn is_chat(story: &Story) -> bool {
    story.steps.iter().any(|line| line.event == "told")
}

pub(super) fn resume_command(dir: &Path, id: &str) -> String {
    command(dir, &format!("chat --resume {}", id_argument(id)))
}

/// A write in flight is waited for, unless the person insists.
async fn stop_at_ctrl_c(stop: CancellationToken) -> io::Result<()> {
    tokio::signal::ctrl_c().await?;
    stop.cancel();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    note("\nStopping once the calls in flight are recorded. Press Ctrl-C again to leave at once.");
    tokio::signal::ctrl_c().await?;
    std::process::exit(Exit::Interrupted as i32)
}
