//! `chat` on a real pseudo-terminal.

use goppi_testkit::tool_server::Dialect;

use crate::{
    chat::talker,
    questions::{asking_shop, reply_to_the_question},
    shop::{AUTO, KEYED, Shop, question_id},
    support::{Gate, Job, wait_until},
    terminal::Terminal,
};

/// The editor turns bracketed paste on once the terminal is its own.
const READY: &str = "\u{1b}[?2004h";

#[test]
fn hangul_is_edited_by_the_character_and_kept_in_the_history() {
    let job = Job::new("", talker);
    let mut chat = Terminal::start(&job, "chat");
    chat.answers(READY, "서울특별\u{7f}\u{7f} 날씨\u{1b}[D\u{1b}[D의\u{1}\u{1b}[C");
    chat.shows("Heard 서울 의날씨 as message 1.");
    chat.shows(READY);
    chat.types("\u{4}");
    chat.exits(0);

    let mut chat = Terminal::start(&job, "chat --resume");
    chat.shows("Heard 서울 의날씨");
    chat.shows(READY);
    chat.types("\u{1b}[A");
    // The prompt takes two columns, each of the five syllables two, and the space one.
    chat.answers("\r\u{1b}[13C", "");
    chat.shows("Heard 서울 의날씨 as message 2.");
    assert!(job.read(".goppi/chat-history").contains("서울 의날씨"));
}

#[test]
fn ctrl_c_and_a_failure_end_the_answer_and_not_the_chat() {
    let job = Job::new("", talker);
    let mut chat = Terminal::start(&job, "chat");
    chat.answers(READY, "hang");
    wait_until("the model is asked", || job.provider.requests().len() == 1);
    chat.types("\u{3}");
    chat.shows("Stopped.");
    chat.answers(READY, "refuse");
    chat.shows("(refused)");
    chat.shows(READY);
    chat.types("half a line\u{3}");
    chat.answers(READY, "hello");
    chat.shows("Heard hello as message 3.");
    chat.shows(READY);
    chat.types("\u{4}");
    chat.exits(0);
}

#[test]
fn a_write_is_decided_in_place_and_never_by_what_was_typed_ahead() {
    let (shop, gate) = (Shop::open(), Gate::default());
    let held = gate.clone();
    let job = shop.job_with("", KEYED, move |request| {
        held.pass();
        talker(request)
    });
    let mut chat = Terminal::start(&job, "chat");
    chat.answers(READY, "pay A");
    wait_until("the model is asked", || job.provider.requests().len() == 1);
    chat.types("yes\r");
    chat.shows("yes");
    gate.open();
    chat.answers("[l]ater:", "d");
    chat.answers("Reason, for the model:", "안 됩니다");
    chat.shows("Their reason: 안 됩니다");
    chat.answers(READY, "pay B");
    chat.answers("[l]ater:", "a");
    chat.shows("Result:");

    chat.answers(READY, "pay C");
    chat.shows("[l]ater:");
    job.goppi(&format!("approve {}", question_id(&job, "proposed"))).exits(0);
    chat.answers("Press Enter", "d");
    chat.answers(READY, "pay D");
    chat.answers("[l]ater:", "l");
    chat.shows(READY);
    chat.types("\u{4}");
    chat.exits(3);
    assert_eq!(shop.paid(), ["B", "C"]);
}

#[test]
fn a_form_is_filled_in_place() {
    for dialect in [Dialect::Stdio, Dialect::Modern] {
        let shop = asking_shop(dialect, 1);
        let job = shop.job_with("", AUTO, talker);
        let mut chat = Terminal::start(&job, "chat");
        chat.answers(READY, "pay A");
        for colour in ["green", "파랑"] {
            chat.answers("[l]ater:", "a");
            chat.answers("colour (빨강, 파랑):", colour);
            chat.answers("count (integer) [1]:", "");
        }
        chat.shows("Result:");
        assert_eq!(reply_to_the_question(&job)["result"], serde_json::json!({"colour": "파랑", "count": 1}));
    }
}
