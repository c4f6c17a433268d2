//! Stands in for a stdio server: passes its input to the scripted tool server, and does what that tells it.
//!
//! It first sends the names of its variables, as one line. Each line that it is sent is an order letter and a text.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio, exit};

fn main() -> std::io::Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let mut server = TcpStream::connect(&args[1])?;
    server.set_nodelay(true)?;
    let names: Vec<_> = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned()).collect();
    writeln!(server, "{}", names.join(" "))?;
    if args.get(2).is_none_or(|role| role != "orphan") {
        let mut server = server.try_clone()?;
        std::thread::spawn(move || {
            for line in std::io::stdin().lines().map_while(Result::ok) {
                let _ = server.write_all((line + "\n").as_bytes());
            }
            exit(0);
        });
    }
    for line in BufReader::new(server).lines() {
        match line?.split_at(1) {
            ("o", text) => println!("{text}"),
            ("p", text) => print!("{text}"),
            ("e", text) => eprintln!("{text}"),
            ("x", _) => exit(3),
            _ => drop(orphan(&args[0]).args([&args[1], "orphan"]).stdin(Stdio::null()).spawn()?),
        }
    }
    Ok(())
}

/// A copy of this program that holds the same output open and ignores a polite request to stop.
fn orphan(program: &str) -> Command {
    if cfg!(windows) {
        return Command::new(program);
    }
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "trap '' TERM; exec \"$@\"", "sh", program]);
    shell
}
