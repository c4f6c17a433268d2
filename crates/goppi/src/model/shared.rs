//! Lets the agents of a process share what must exist only once, such as a provider's queue or a loaded model.

use std::sync::{Arc, Mutex, Weak};

/// The values in use, by key. A value is dropped with its last user.
pub(super) struct Registry<K, V>(Mutex<Vec<(K, Weak<V>)>>);

impl<K: PartialEq, V> Registry<K, V> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn share(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut entries = crate::lock(&self.0);
        entries.retain(|(_, value)| value.strong_count() > 0);
        let known = entries.iter().filter(|(known, _)| *known == key).find_map(|(_, value)| value.upgrade());
        known.unwrap_or_else(|| {
            let value = Arc::new(make());
            entries.push((key, Arc::downgrade(&value)));
            value
        })
    }
}
