//! Checking values against JSON Schemas, with faults worded for a model to act on.

use serde_json::Value;

use crate::json::excerpt;

const FAULTS_SHOWN: usize = 8;
const FAULT_CHARS: usize = 300;

/// A compiled JSON Schema. References to other documents are never fetched.
#[derive(Debug)]
pub struct Schema(jsonschema::Validator);

/// A schema that cannot be compiled.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(String);

/// One way in which a value misses its schema.
pub(crate) struct Fault {
    /// The top-level field at fault, if any.
    pub field: Option<String>,
    pub message: String,
}

impl Schema {
    /// Compiles `schema`. Generators of older drafts often do not say which they write.
    pub fn new(schema: &Value) -> Result<Self, SchemaError> {
        let older = |error| {
            jsonschema::draft7::new(schema)
                .or_else(|_| jsonschema::draft4::new(schema))
                .ok()
                .filter(|_| schema.get("$schema").is_none())
                .ok_or(error)
        };
        jsonschema::validator_for(schema).or_else(older).map(Self).map_err(|error| SchemaError(error.to_string()))
    }

    /// Says how `value` misses the schema, if it does.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let faults = self.faults(value);
        if faults.is_empty() { Ok(()) } else { Err(list(&faults)) }
    }

    pub(crate) fn faults(&self, value: &Value) -> Vec<Fault> {
        if self.0.is_valid(value) {
            return Vec::new();
        }
        let describe = |error: jsonschema::ValidationError<'_>| {
            let path = error.instance_path().to_string();
            let message = excerpt(&error.to_string(), FAULT_CHARS);
            Fault {
                field: path.split('/').nth(1).map(str::to_owned),
                message: if path.is_empty() { message } else { format!("{path}: {message}") },
            }
        };
        self.0.iter_errors(value).take(FAULTS_SHOWN).map(describe).collect()
    }
}

pub(crate) fn list(faults: &[Fault]) -> String {
    faults.iter().map(|fault| fault.message.as_str()).collect::<Vec<_>>().join("; ")
}
