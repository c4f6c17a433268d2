//! Opening a model: checks on its files, and quantizing once.

use std::fs;
use std::path::{Path, PathBuf};

use goppi_local::{Engine, Error};
use serde_json::json;
use tempfile::TempDir;

use crate::stand_in_hub::{Hub, MODEL};
use crate::tiny_model::{self, CONTEXT, FILES, edit_json};
use crate::{assert_fails, says, settings, with_progress};

fn job_with_model() -> TempDir {
    let dir = TempDir::new().unwrap();
    tiny_model::random(&dir.path().join("model"), 1);
    dir
}

fn hub_with_model(dir: &Path) -> Hub {
    Hub::start(FILES.map(|file| (file, fs::read(dir.join("model").join(file)).unwrap())))
}

/// Opens the job's model, and says whether that took quantizing.
fn quantizes(dir: &TempDir) -> Result<bool, Error> {
    let (engine, progress) = with_progress(|report| Engine::open("model", &settings(dir.path()), report));
    engine.map(|_| says(&progress, "quantizing once"))
}

fn kept_files(dir: &TempDir) -> Vec<PathBuf> {
    let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    list(dir.path().join("hf/assets/goppi")).flat_map(|model| list(model.join("quantized"))).collect()
}

#[test]
fn a_model_from_the_hub_opens_again_without_network_or_quantizing() {
    let dir = job_with_model();
    let hub = hub_with_model(dir.path());
    let (engine, progress) = with_progress(|report| Engine::open(MODEL, &hub.settings(dir.path()), report));
    assert_eq!(engine.unwrap().context_tokens(), CONTEXT);
    assert!(says(&progress[..1], "downloading") && says(&progress, "quantizing once"), "{progress:?}");

    hub.state().requests.clear();
    let (engine, progress) = with_progress(|report| Engine::open(MODEL, &hub.settings(dir.path()), report));
    assert!(engine.is_ok() && progress.is_empty() && hub.state().requests.is_empty());
}

#[test]
fn a_model_of_another_kind_is_refused_before_its_weights_are_fetched() {
    let dir = job_with_model();
    edit_json(&dir.path().join("model/config.json"), |config| config["model_type"] = json!("gpt2"));
    let hub = hub_with_model(dir.path());
    assert_fails(Engine::open(MODEL, &hub.settings(dir.path()), &|_| {}), "only \"llama\" runs");
    assert!(hub.large_downloads().is_empty());
}

#[test]
fn an_interrupted_or_shortened_conversion_is_done_again() {
    let dir = job_with_model();
    assert!(quantizes(&dir).unwrap());
    let [whole] = &kept_files(&dir)[..] else { panic!("one file is kept") };
    let bytes = fs::read(whole).unwrap();

    fs::remove_file(whole).unwrap();
    fs::write(whole.with_extension("incomplete"), vec![0; bytes.len() + 9]).unwrap();
    assert!(quantizes(&dir).unwrap() && fs::read(whole).unwrap() == bytes);

    fs::write(whole, &bytes[..bytes.len() / 2]).unwrap();
    assert!(quantizes(&dir).unwrap() && fs::read(whole).unwrap() == bytes);
    assert!(!quantizes(&dir).unwrap());
}

#[test]
fn a_changed_folder_replaces_its_old_conversion() {
    let dir = job_with_model();
    assert!(quantizes(&dir).unwrap());
    let weights = fs::File::options().write(true).open(dir.path().join("model/model.safetensors")).unwrap();
    weights.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 30)).unwrap();
    assert!(quantizes(&dir).unwrap());
    assert_eq!(kept_files(&dir).len(), 1);
}

#[test]
fn opening_at_the_same_time_quantizes_once() {
    let dir = job_with_model();
    let quantized = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| quantizes(&dir).unwrap())).map(|opener| opener.join().unwrap())
    });
    assert_eq!(quantized.iter().filter(|did| **did).count(), 1);
}

#[test]
fn a_config_that_cannot_run_is_explained_and_leaves_nothing() {
    for (key, value, words) in [
        ("num_attention_heads", json!(0), "do not fit together"),
        ("num_hidden_layers", json!(u32::MAX), "out of range"),
        ("num_hidden_layers", json!(3), "it has no model.layers.2."),
        ("rope_scaling", json!({"factor": 8}), "scaled rotary positions"),
        ("attention_bias", json!(true), "biases"),
        ("vocab_size", json!(100), "the model only 100"),
    ] {
        let dir = job_with_model();
        edit_json(&dir.path().join("model/config.json"), |config| config[key] = value);
        assert_fails(quantizes(&dir), words);
        assert!(kept_files(&dir).is_empty());
    }
}

#[test]
fn a_missing_or_shortened_file_is_named() {
    for file in FILES {
        let dir = job_with_model();
        let path = dir.path().join("model").join(file);
        let bytes = fs::read(&path).unwrap();
        for length in [bytes.len() - 1, 20, 0] {
            fs::write(&path, &bytes[..length]).unwrap();
            assert_fails(quantizes(&dir), file);
        }
        fs::remove_file(&path).unwrap();
        assert_fails(quantizes(&dir), &format!("has no {file}"));
    }
}
