//! An embedding model, loaded once and shared by the indexes of a process.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once, OnceLock, PoisonError, Weak};

use goppi_local::{Embedder, Error, Progress};

use crate::{MODEL_VARIABLE, Settings};

/// Search can do without the model, so it gives a silent hub less time than a chat model does.
const SILENCE_SECS: &str = "5";

static IN_USE: Mutex<Vec<Weak<Model>>> = Mutex::new(Vec::new());

pub(super) struct Model {
    name: String,
    /// The variables that say where a model of that name is.
    hub_vars: BTreeMap<String, String>,
    embedder: OnceLock<Option<Embedder>>,
    complaint: Once,
}

impl Model {
    /// The model of this name. It is not loaded yet, unless another index has used it.
    pub(super) fn shared(name: &str, settings: &Settings) -> Arc<Self> {
        let mut hub_vars = settings.vars.clone();
        hub_vars.retain(|name, _| name.starts_with("HF_"));
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|model| model.strong_count() > 0);
        let same =
            in_use.iter().filter_map(Weak::upgrade).find(|model| model.name == name && model.hub_vars == hub_vars);
        same.unwrap_or_else(|| {
            let model =
                Arc::new(Self { name: name.into(), hub_vars, embedder: OnceLock::new(), complaint: Once::new() });
            in_use.push(Arc::downgrade(&model));
            model
        })
    }

    /// Tries once.
    pub(super) fn load(&self, settings: &Settings) -> Option<&Embedder> {
        let open = || {
            let mut hub = goppi_local::Settings { vars: settings.vars.clone(), ..Default::default() };
            hub.vars.entry("HF_HUB_DOWNLOAD_TIMEOUT".into()).or_insert_with(|| SILENCE_SECS.into());
            Embedder::open(&self.name, &hub, &|progress| {
                if let Progress::Info(line) = progress {
                    (settings.on_notice)(&line);
                }
            })
        };
        self.embedder.get_or_init(|| open().inspect_err(|error| self.complain(error, settings)).ok()).as_ref()
    }

    /// Only the first complaint is passed on.
    pub(super) fn complain(&self, error: &Error, settings: &Settings) {
        self.complaint.call_once(|| {
            (settings.on_notice)(&format!("searching by words alone ({MODEL_VARIABLE}=none chooses that): {error}"));
        });
    }
}
