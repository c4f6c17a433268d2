//! A run on a real pseudo-terminal: the live bar, and questions asked in place.

use std::{
    io::{Read, Write},
    sync::{Arc, Mutex},
};

use goppi_testkit::tool_server::Fault;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use crate::{
    shop::{AUTO, KEYED, Shop, payer, question},
    support::{GOPPI, Gate, Job, assert_has, wait_until},
};

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    /// What was shown since the last thing that was waited for.
    unread: Arc<Mutex<Vec<u8>>>,
    _master: Box<dyn MasterPty + Send>,
}

impl Terminal {
    fn run(job: &Job) -> Self {
        Self::start(job, "run")
    }

    /// Starts `goppi LINE`.
    pub fn start(job: &Job, line: &str) -> Self {
        let pair = native_pty_system().openpty(PtySize { rows: 40, cols: 160, ..PtySize::default() }).unwrap();
        let mut command =
            CommandBuilder::from_argv([GOPPI].into_iter().chain(line.split(' ')).map(Into::into).collect());
        command.cwd(job.dir());
        command.env_clear();
        command.env("TERM", "xterm");
        job.env.iter().for_each(|(name, value)| command.env(name, value));
        let (mut screen, unread) = (pair.master.try_clone_reader().unwrap(), Arc::<Mutex<Vec<u8>>>::default());
        let shown = Arc::clone(&unread);
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut chunk) {
                shown.lock().unwrap().extend(&chunk[..count]);
            }
        });
        let (child, keyboard) = (pair.slave.spawn_command(command).unwrap(), pair.master.take_writer().unwrap());
        Self { child, keyboard, unread, _master: pair.master }
    }

    /// Waits for `text`, and gives all that was shown up to it.
    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        let find = || self.unread.lock().unwrap().windows(text.len()).position(|it| it == text.as_bytes());
        wait_until(&format!("the terminal shows {text:?}"), || find().is_some());
        let end = find().unwrap() + text.len();
        String::from_utf8_lossy(self.unread.lock().unwrap().drain(..end).as_slice()).into_owned()
    }

    pub fn types(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn answers(&mut self, question: &str, line: &str) -> String {
        let shown = self.shows(question);
        self.types(&format!("{line}\r"));
        shown
    }

    #[track_caller]
    pub fn exits(mut self, code: u32) {
        wait_until("the run ends", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().exit_code(), code);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|ended| ended.is_none()) {
            let _ = self.child.kill();
        }
    }
}

#[test]
fn a_person_approves_denies_or_leaves_for_later_while_other_items_go_on() {
    let shop = Shop::open();
    let job = shop.job("items = ['A 300', 'B', 'C', 'nothing']\n[limits]\nconcurrency = 1", KEYED);
    let mut terminal = Terminal::run(&job);
    wait_until("the last item completes with nothing answered", || job.count("completed") == 1);
    let shown = terminal.answers("[l]ater:", "");
    ["A 300", "pay", r#""amount":300"#, "The policy allows it."].iter().for_each(|part| assert_has(&shown, part));
    terminal.answers("[l]ater:", "a");
    terminal.answers("[l]ater:", "d");
    terminal.answers("Reason", "영수증이 없습니다");
    terminal.answers("[l]ater:", "l");
    terminal.exits(3);
    assert_eq!(shop.paid(), ["A"]);
    assert_has(&job.read("reports/B.md"), "영수증이 없습니다");
    assert_eq!(question(&job, "proposed")["item"], "C");
}

#[test]
fn the_bar_is_live_and_what_was_typed_ahead_approves_nothing() {
    let (shop, gate) = (Shop::open(), Gate::default());
    let held = gate.clone();
    let job = shop.job_with("items = ['A', 'nothing']", KEYED, move |request| {
        if request.prompt == "A" {
            held.pass();
        }
        payer(request)
    });
    let mut terminal = Terminal::run(&job);
    terminal.answers("1/2 done, 0 failed, 0 waiting", "a");
    gate.open();
    terminal.shows("[l]ater:");
    terminal.types("\u{3}");
    terminal.exits(130);
    assert!(shop.paid().is_empty());
    question(&job, "proposed");
}

#[test]
fn a_doubt_is_settled_in_place_and_a_late_answer_changes_nothing() {
    let shop = Shop::open();
    shop.server.fail_next("pay", [Fault::Drop, Fault::Drop]);
    let job = shop.job("items = ['A', 'B']\n[limits]\nconcurrency = 1", AUTO);
    let mut terminal = Terminal::run(&job);
    terminal.answers("Did it take effect?", "y");
    terminal.answers("Its result", "receipt 77");
    terminal.shows("Did it take effect?");
    job.goppi("resolve --item B --done").exits(0);
    terminal.types("n\r");
    terminal.exits(0);
    assert_eq!((shop.paid(), job.read("reports/A.md")), (vec!["A".into(), "B".into()], "receipt 77".into()));
}
