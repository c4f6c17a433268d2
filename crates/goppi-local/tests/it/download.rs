//! Downloads into the Hugging Face cache.

use std::fs;
use std::path::{Path, PathBuf};

use goppi_local::hub::{self, Snapshot};
use goppi_local::{Error, Progress, Settings};
use tempfile::TempDir;

use crate::stand_in_hub::{COMMIT, Fault, Hub, MODEL, hash};
use crate::{assert_fails, says, with_progress};

const SMALL: &str = "pooling/config.json";
const LARGE: &str = "model.safetensors";
const SIZE: usize = 50_000;

struct Case {
    hub: Hub,
    dir: TempDir,
    settings: Settings,
}

fn large() -> Vec<u8> {
    let mut bytes = vec![0; SIZE];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

impl Case {
    fn new(faults: impl IntoIterator<Item = Fault>) -> Self {
        let (hub, dir) = (Hub::start([(SMALL, b"{}".to_vec()), (LARGE, large())]), TempDir::new().unwrap());
        hub.state().faults.extend(faults);
        Self { settings: hub.settings(dir.path()), hub, dir }
    }

    fn set(&mut self, name: &str, value: impl AsRef<Path>) {
        self.settings.vars.insert(name.into(), value.as_ref().display().to_string());
    }

    fn fetch(&self) -> Result<Snapshot, Error> {
        hub::fetch(MODEL, &[SMALL, LARGE], &self.settings, &|_| {})
    }

    #[track_caller]
    fn assert_fetches(&self) {
        assert!(fs::read(self.fetch().unwrap().dir.join(LARGE)).unwrap() == large());
    }

    fn repo(&self) -> PathBuf {
        self.dir.path().join("hf/hub/models--acme--tiny")
    }

    fn blob(&self) -> PathBuf {
        self.repo().join("blobs").join(hash(LARGE, &large()))
    }

    #[track_caller]
    fn assert_nothing_passes_for_whole(&self) {
        assert!(!self.blob().exists() && !self.repo().join("snapshots").join(COMMIT).join(LARGE).exists());
    }
}

#[test]
fn a_download_says_its_size_first_and_lands_in_the_standard_layout() {
    let case = Case::new([]);
    let (snapshot, progress) = with_progress(|report| hub::fetch(MODEL, &[SMALL, LARGE], &case.settings, report));
    let dir = snapshot.unwrap().dir;
    assert!(says(&progress[..1], "downloading 51 kB of acme/tiny to "), "{progress:?}");
    let total = SIZE as u64;
    assert_eq!(progress.last(), Some(&Progress::Download { file: LARGE.into(), done: total, total }));
    assert_eq!(dir, case.repo().join("snapshots").join(COMMIT));
    assert_eq!(fs::read_to_string(case.repo().join("refs/main")).unwrap(), COMMIT);
    assert_eq!(fs::read(dir.join(SMALL)).unwrap(), b"{}");
    #[cfg(unix)]
    assert_eq!(dir.join(LARGE).canonicalize().unwrap(), case.blob().canonicalize().unwrap());
}

#[test]
fn a_cache_that_another_program_filled_needs_no_network() {
    let case = Case::new([]);
    let snapshot = case.repo().join("snapshots").join(COMMIT);
    for folder in [snapshot.join("pooling"), case.repo().join("refs")] {
        fs::create_dir_all(folder).unwrap();
    }
    fs::write(case.repo().join("refs/main"), COMMIT).unwrap();
    fs::write(snapshot.join(SMALL), "{}").unwrap();
    fs::write(snapshot.join(LARGE), large()).unwrap();
    case.assert_fetches();
    assert!(case.hub.state().requests.is_empty());
}

#[test]
fn a_connection_that_keeps_dropping_is_resumed_each_time() {
    let case = Case::new([10_000; 4].map(Fault::DropAfter));
    case.assert_fetches();
    assert_eq!(case.hub.large_downloads(), [0, 10_000, 20_000, 30_000, 40_000]);
}

#[test]
fn the_next_run_resumes_an_interrupted_download() {
    let case = Case::new([Fault::DropAfter(20_000), Fault::Status(503), Fault::DropAfter(0), Fault::Status(429)]);
    assert!(matches!(case.fetch(), Err(Error::Network(_))));
    case.assert_nothing_passes_for_whole();
    let (_, progress) = with_progress(|report| hub::fetch(MODEL, &[SMALL, LARGE], &case.settings, report));
    assert!(says(&progress, "downloading 30 kB"), "{progress:?}");
    case.assert_fetches();
    assert_eq!(case.hub.large_downloads(), [0, 20_000, 20_000, 20_000, 20_000]);
}

#[test]
fn a_server_that_ignores_ranges_still_gives_the_right_file() {
    let case = Case::new([Fault::DropAfter(20_000), Fault::IgnoreRange]);
    case.assert_fetches();
    assert_eq!(case.hub.large_downloads(), [0, 20_000]);
}

#[test]
fn a_damaged_file_is_refused_and_not_kept() {
    let case = Case::new([Fault::FlipAByte]);
    assert_fails(case.fetch(), "arrived damaged");
    case.assert_nothing_passes_for_whole();
    case.assert_fetches();
}

#[test]
fn a_damaged_leftover_is_replaced_in_the_same_run() {
    for length in [100, SIZE, SIZE + 1] {
        let case = Case::new([]);
        fs::create_dir_all(case.repo().join("blobs")).unwrap();
        fs::write(case.blob().with_extension("incomplete"), vec![7; length]).unwrap();
        case.assert_fetches();
    }
}

#[test]
fn a_deleted_file_is_fetched_again() {
    let case = Case::new([]);
    fs::remove_file(case.fetch().unwrap().dir.join(LARGE).canonicalize().unwrap()).unwrap();
    case.assert_fetches();
}

#[test]
fn downloads_at_the_same_time_fetch_the_file_once() {
    let case = Case::new([]);
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| case.assert_fetches()))));
    assert_eq!(case.hub.large_downloads(), [0]);
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let mut case = Case::new([]);
    case.set("HF_TOKEN", "hf_secret");
    case.assert_fetches();
    for seen in &case.hub.state().requests {
        assert_eq!(seen.authorization.as_deref(), (!seen.at_storage).then_some("Bearer hf_secret"));
    }
    assert!(!format!("{:?}", case.settings).contains("hf_secret"));
}

#[test]
fn a_saved_token_is_used() {
    let case = Case::new([]);
    fs::create_dir(case.dir.path().join("hf")).unwrap();
    fs::write(case.dir.path().join("hf/token"), "hf_saved\n").unwrap();
    case.assert_fetches();
    assert_eq!(case.hub.state().requests[0].authorization.as_deref(), Some("Bearer hf_saved"));
}

#[test]
fn each_variable_overrides_the_ones_before_it() {
    let mut case = Case::new([]);
    case.settings.vars.remove("HF_HOME");
    let home = case.dir.path().to_owned();
    case.set("HOME", &home);
    case.set("USERPROFILE", &home);
    assert!(case.fetch().unwrap().dir.starts_with(home.join(".cache/huggingface/hub")));
    for (name, value, cache) in
        [("XDG_CACHE_HOME", "~/x", "x/huggingface/hub"), ("HF_HOME", "~/y", "y/hub"), ("HF_HUB_CACHE", "~/z", "z")]
    {
        case.set(name, value);
        assert!(case.fetch().unwrap().dir.starts_with(home.join(cache).join("models--acme--tiny")), "{name}");
    }
}

#[test]
fn bad_settings_are_named_and_nothing_is_sent() {
    for (name, value) in [
        ("HF_HUB_OFFLINE", "True"),
        ("HF_ENDPOINT", "not an address"),
        ("HF_TOKEN", "two\nlines"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "soon"),
        ("SSL_CERT_FILE", "no-such-file.pem"),
        ("SSL_CERT_FILE", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")),
    ] {
        let mut case = Case::new([]);
        case.set(name, value);
        assert_fails(case.fetch(), name);
        assert!(case.hub.state().requests.is_empty());
    }
}

#[test]
fn refusals_say_what_to_check() {
    let case = Case::new([Fault::Status(403)]);
    assert_fails(case.fetch(), "HF_TOKEN");
    assert_fails(hub::fetch("acme/other", &[SMALL], &case.settings, &|_| {}), "check the model's name");
    for name in ["./missing", "../a/b", "a/b/c", "a/b?c", "a--b", "모델"] {
        assert_fails(hub::fetch(name, &[SMALL], &case.settings, &|_| {}), "there is no model folder at");
    }
}

#[test]
fn a_hash_that_is_not_one_never_becomes_a_path() {
    let case = Case::new([]);
    case.hub.state().etag = Some("../elsewhere".into());
    assert_fails(case.fetch(), "did not give the commit, hash and size");
    assert!(!case.repo().exists());
}
