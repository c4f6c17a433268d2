//! Asking the person at the terminal about a write or a request for input, while the other items go on.

use std::{
    io::{self, IsTerminal, Write},
    sync::Arc,
    thread,
};

use futures_util::future::BoxFuture;
use goppi::{Approval, Approver, CancellationToken, Decision, InputRequest, WriteState};
use serde_json::{Map, Value};
use tokio::sync::{Mutex, mpsc};

use crate::{
    args::login_name,
    commands::decide::parse_result,
    editor::Editor,
    narrate,
    progress::Display,
    text::{brief, note, one_line},
};

pub struct Terminal {
    display: Arc<Display>,
    keyboard: Keyboard,
}

enum Keyboard {
    /// Started at the first question: a run in the background must not touch the terminal before it has to.
    Lines(Mutex<Option<mpsc::UnboundedReceiver<String>>>),
    /// A chat's editor, and what its Ctrl-C stops.
    Editor(Arc<Editor>, CancellationToken),
}

/// Keeps the terminal clear for a question, which may be dropped when it is decided elsewhere.
struct Floor<'a>(&'a Display);

impl Drop for Floor<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}

/// Whether a person is at the terminal, to read and to type.
pub fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

impl Terminal {
    /// An approver, if there is a person to ask.
    pub fn approver(display: &Arc<Display>) -> Option<Arc<dyn Approver>> {
        is_attended()
            .then(|| Arc::new(Self { display: Arc::clone(display), keyboard: Keyboard::Lines(Mutex::default()) }) as _)
    }

    /// An approver for one exchange of a chat.
    pub fn in_chat(display: &Arc<Display>, editor: &Arc<Editor>, stop: &CancellationToken) -> Arc<dyn Approver> {
        Arc::new(Self { display: Arc::clone(display), keyboard: Keyboard::Editor(Arc::clone(editor), stop.clone()) })
    }

    /// The person's next line, or `None` at the end of input.
    async fn read(&self, question: &str) -> Option<String> {
        let mut lines = match &self.keyboard {
            Keyboard::Editor(editor, stop) => return Some(editor.answer(question, stop).await?.trim().to_owned()),
            Keyboard::Lines(lines) => lines.lock().await,
        };
        let lines = match &mut *lines {
            Some(lines) => lines,
            None => {
                let lines = lines.insert(listen());
                // Long enough for whatever was typed ahead to arrive.
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                lines
            }
        };
        // What was typed before the question was shown is no answer to it.
        while lines.try_recv().is_ok() {}
        let _ = write!(io::stderr(), "{question} ");
        lines.recv().await.map(|line| line.trim().to_owned())
    }

    async fn converse(&self, approval: &Approval) -> Option<Decision> {
        let is_doubt = approval.state == WriteState::InDoubt;
        let question = match &approval.input {
            Some(InputRequest { schema: None, .. }) => {
                "Visit the page if you trust it, then [a]ccept; or [d]ecline, [l]ater:"
            }
            Some(_) => "[a]nswer, [d]ecline, [l]ater:",
            None if is_doubt => "Did it take effect? [y]es, [n]o, [l]ater:",
            None => "[a]pprove, [d]eny, [l]ater:",
        };
        loop {
            match (self.read(question).await?.to_lowercase().as_str(), is_doubt) {
                ("a" | "approve" | "answer" | "accept" | "y" | "yes", false) => {
                    let Some(request) = &approval.input else { return Some(Decision::Approve) };
                    let fields = self.fill_in(request).await?;
                    match request.accept(fields.clone()) {
                        Ok(_) => return Some(Decision::Input(fields)),
                        Err(fault) => note(format!("That does not fit the form: {}", one_line(&fault))),
                    }
                }
                ("d" | "decline" | "n" | "no", _) if approval.input.is_some() => {
                    return Some(Decision::Deny(String::new()));
                }
                ("d" | "deny" | "n" | "no", false) => {
                    return Some(Decision::Deny(self.read("Reason, for the model:").await?));
                }
                ("y" | "yes", true) => {
                    let result = self.read("Its result, if you know it:").await?;
                    return Some(Decision::Done((!result.is_empty()).then(|| parse_result(&result))));
                }
                ("n" | "no", true) => return Some(Decision::NotDone),
                ("l" | "later", _) => return None,
                _ => {}
            }
        }
    }

    /// Asks for each field of a form. An empty line leaves one out.
    async fn fill_in(&self, request: &InputRequest) -> Option<Value> {
        let mut fields = Map::new();
        let form = request.schema.as_ref().and_then(|schema| schema["properties"].as_object());
        for (name, field) in form.cloned().unwrap_or_default() {
            let typed = self.read(&label(&name, &field)).await?;
            let value: Value = match (field["type"].as_str(), typed.to_lowercase().as_str()) {
                (_, "") => continue,
                (Some("boolean"), "y" | "yes") => true.into(),
                (Some("boolean"), "n" | "no") => false.into(),
                (Some("array"), _) if !typed.starts_with('[') => typed.split(',').map(str::trim).collect(),
                (Some("string"), _) => typed.into(),
                _ => parse_result(&typed),
            };
            fields.insert(name, value);
        }
        Some(fields.into())
    }
}

/// Such as `size (S, M, L) [M]:`.
fn label(name: &str, field: &Value) -> String {
    let one = field.get("items").unwrap_or(field);
    let choices = ["enum", "oneOf", "anyOf"].iter().filter_map(|key| one[key].as_array()).flatten();
    let choices: Vec<_> = choices.map(|choice| narrate::compact(choice.get("const").unwrap_or(choice))).collect();
    let kind = match field["type"].as_str().unwrap_or("JSON") {
        "boolean" => "y or n".into(),
        "array" => format!("any of {}", choices.join(", ")),
        _ if !choices.is_empty() => choices.join(", "),
        kind => kind.to_owned(),
    };
    let default = field.get("default").map(|value| format!(" [{}]", narrate::compact(value))).unwrap_or_default();
    brief(&format!("{name} ({kind}){default}"), 300) + ":"
}

fn listen() -> mpsc::UnboundedReceiver<String> {
    let (sender, receiver) = mpsc::unbounded_channel();
    thread::spawn(move || {
        // Erasing Hangul in some terminals leaves stray bytes behind, which must not end the conversation.
        let lines = io::BufRead::split(io::stdin().lock(), b'\n').map_while(Result::ok);
        lines.map(|line| String::from_utf8_lossy(&line).into_owned()).try_for_each(|line| sender.send(line))
    });
    receiver
}

impl Approver for Terminal {
    fn name(&self) -> String {
        login_name()
    }

    fn decide<'a>(&'a self, approval: &'a Approval) -> BoxFuture<'a, Option<Decision>> {
        Box::pin(async move {
            if let Keyboard::Editor(editor, _) = &self.keyboard {
                editor.settle().await;
            }
            self.display.hold();
            let _floor = Floor(&self.display);
            note(format!("\n{}", narrate::approval(approval)));
            self.converse(approval).await
        })
    }
}
