//! A hub on loopback. Like the real one it redirects: small files within itself, and large ones to another host.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use goppi_local::Settings;
use sha2::Digest;

pub const MODEL: &str = "acme/tiny";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What goes wrong with one download of a large file.
pub enum Fault {
    DropAfter(usize),
    FlipAByte,
    IgnoreRange,
    Status(u16),
}

#[derive(Default)]
pub struct State {
    pub files: HashMap<String, Vec<u8>>,
    pub faults: VecDeque<Fault>,
    pub requests: Vec<Seen>,
    /// Sent in place of every file's true hash.
    pub etag: Option<String>,
}

pub struct Seen {
    pub at_storage: bool,
    pub authorization: Option<String>,
    pub from: usize,
}

pub struct Hub {
    address: String,
    state: Arc<Mutex<State>>,
}

impl Hub {
    pub fn start<'a>(files: impl IntoIterator<Item = (&'a str, Vec<u8>)>) -> Self {
        let files = files.into_iter().map(|(name, bytes)| (name.to_owned(), bytes)).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, storage] = listeners.each_ref().map(|port| format!("http://{}", port.local_addr().unwrap()));
        for listener in listeners {
            let (state, storage) = (state.clone(), storage.clone());
            std::thread::spawn(move || listener.incoming().flatten().for_each(|peer| serve(peer, &state, &storage)));
        }
        Self { address, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn settings(&self, dir: &Path) -> Settings {
        let mut settings = crate::settings(dir);
        settings.vars.remove("HF_HUB_OFFLINE");
        settings.vars.insert("HF_ENDPOINT".into(), self.address.clone());
        settings
    }

    /// Where each download of a large file was asked to start.
    pub fn large_downloads(&self) -> Vec<usize> {
        self.state().requests.iter().filter(|seen| seen.at_storage).map(|seen| seen.from).collect()
    }
}

pub fn hash(name: &str, bytes: &[u8]) -> String {
    if is_large(name) {
        return hex::encode(sha2::Sha256::digest(bytes));
    }
    hex::encode(sha1::Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()))
}

fn is_large(name: &str) -> bool {
    name.ends_with(".safetensors")
}

fn serve(mut peer: TcpStream, state: &Mutex<State>, storage: &str) {
    let lines: Vec<String> =
        BufReader::new(&peer).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
    let path = lines[0].split(' ').nth(1).unwrap();
    let from = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
    let mut state = state.lock().unwrap();
    let at_storage = path.starts_with("/storage/");
    state.requests.push(Seen { at_storage, authorization: header("authorization: "), from });
    let (status, headers, body) = respond(&mut state, path, from, storage);
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\nx-repo-commit: {COMMIT}\r\n{headers}\r\n\r\n");
    let _ = peer.write_all(&[head.as_bytes(), if lines[0].starts_with("HEAD") { &[] } else { &body }].concat());
}

fn respond(state: &mut State, path: &str, mut from: usize, storage: &str) -> (u16, String, Vec<u8>) {
    let refuse = |status| (status, "content-length: 0".to_owned(), Vec::new());
    let places = [format!("/{MODEL}/resolve/main/"), format!("/{MODEL}/resolve/{COMMIT}/")];
    let resolved = places.iter().find_map(|place| path.strip_prefix(place));
    let name = resolved.or(path.strip_prefix("/storage/")).or(path.strip_prefix("/small/")).unwrap_or_default();
    let Some(mut bytes) = state.files.get(name).cloned() else { return refuse(404) };
    let (size, etag) = (bytes.len(), state.etag.clone().unwrap_or_else(|| hash(name, &bytes)));
    if resolved.is_some() && is_large(name) {
        let linked = format!("x-linked-etag: \"{etag}\"\r\nx-linked-size: {size}");
        return (302, format!("{linked}\r\ncontent-length: 0\r\nlocation: {storage}/storage/{name}"), Vec::new());
    } else if resolved.is_some() {
        return (307, format!("content-length: 0\r\nlocation: /small/{name}"), Vec::new());
    }
    match is_large(name).then(|| state.faults.pop_front()).flatten() {
        Some(Fault::DropAfter(count)) => bytes.truncate(from + count),
        Some(Fault::FlipAByte) => bytes[size - 1] ^= 1,
        Some(Fault::IgnoreRange) => from = 0,
        Some(Fault::Status(status)) => return refuse(status),
        None => {}
    }
    let headers = format!("etag: W/\"{etag}\"\r\ncontent-length: {}", size - from);
    (if from > 0 { 206 } else { 200 }, headers, bytes.split_off(from))
}
