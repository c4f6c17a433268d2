//! Rewrites JSON Schemas into the part of the standard that providers take.
//!
//! A rewrite only guides the model. Arguments and answers are still checked against the schema as it was given.

use serde_json::{Map, Value, json};

/// References are followed until the result has this many subschemas, since each level can double it.
const MAX_SUBSCHEMAS: usize = 2000;
const MAX_DEPTH: usize = 32;
const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The string formats that both vendors can enforce.
const FORMATS: [&str; 9] = ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];

type Object = Map<String, Value>;

/// The schema in the 2020-12 draft's terms, with each reference replaced by its target. A reference that is
/// circular, broken or to another document becomes "anything"; nothing is fetched.
pub(super) fn inlined(schema: &Value) -> Object {
    Inliner { root: schema, open: vec!["#"], budget: MAX_SUBSCHEMAS }.schema(schema, 0)
}

struct Inliner<'a> {
    root: &'a Value,
    /// The references being followed.
    open: Vec<&'a str>,
    budget: usize,
}

impl<'a> Inliner<'a> {
    fn schema(&mut self, schema: &'a Value, depth: usize) -> Object {
        let Some(schema) = schema.as_object().filter(|_| depth < MAX_DEPTH) else { return Object::new() };
        self.budget = self.budget.saturating_sub(1);
        let mut out = schema.get("$ref").and_then(Value::as_str).map(|to| self.follow(to, depth)).unwrap_or_default();
        for (keyword, value) in schema {
            let mut child = |child: &'a Value| Value::Object(self.schema(child, depth + 1));
            let (keyword, value) = match (keyword.as_str(), value) {
                (keyword, _) if keyword.starts_with('$') => continue,
                ("definitions" | "additionalItems" | "discriminator", _) => continue,
                (k @ ("properties" | "patternProperties" | "dependentSchemas"), Value::Object(named)) => {
                    (k, named.iter().map(|(name, schema)| (name.clone(), child(schema))).collect())
                }
                (k @ ("allOf" | "anyOf" | "oneOf" | "prefixItems"), Value::Array(list)) => {
                    (k, list.iter().map(child).collect())
                }
                ("items", Value::Array(list)) => ("prefixItems", list.iter().map(child).collect()),
                (k @ ("items" | "not" | "if" | "then" | "else" | "contains" | "propertyNames"), _)
                | (k @ ("additionalProperties" | "unevaluatedProperties"), Value::Object(_)) => (k, child(value)),
                // Older drafts' flags, and the nulls that some servers write for "none".
                ("required" | "exclusiveMinimum" | "exclusiveMaximum", Value::Bool(_)) => continue,
                (k, Value::Null) if k != "const" && k != "default" => continue,
                (k, _) => (k, value.clone()),
            };
            out.insert(keyword.to_owned(), value);
        }
        if has_type(&out, "array") {
            out.entry("items").or_insert_with(|| json!({}));
        }
        out
    }

    fn follow(&mut self, reference: &'a str, depth: usize) -> Object {
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let Some(target) = target.filter(|_| self.budget > 0 && !self.open.contains(&reference)) else {
            return Object::new();
        };
        self.open.push(reference);
        let schema = self.schema(target, depth + 1);
        self.open.pop();
        schema
    }
}

pub(super) fn has_type(schema: &Object, name: &str) -> bool {
    match schema.get("type") {
        Some(Value::Array(names)) => names.iter().any(|one| one == name),
        one => one.is_some_and(|one| one == name),
    }
}

/// A tool's parameters as every provider wants them: a plain object with `properties` at the root.
pub(super) fn parameters(schema: &Value) -> Object {
    let mut root = flattened(inlined(schema));
    root.retain(|keyword, _| !matches!(keyword.as_str(), "enum" | "const" | "not"));
    root.insert("type".into(), "object".into());
    root
}

/// Merges the branches of `allOf`, `anyOf` and `oneOf` into one object that allows whatever any of them does.
fn flattened(mut schema: Object) -> Object {
    let mut properties = properties_of(&schema);
    let mut required = required_of(&schema);
    for combinator in COMBINATORS {
        let Some(Value::Array(branches)) = schema.shift_remove(combinator) else { continue };
        let branches: Vec<_> = branches.iter().filter_map(Value::as_object).cloned().map(flattened).collect();
        let choices: Vec<_> = branches.iter().map(required_of).collect();
        for (name, property) in branches.iter().flat_map(properties_of) {
            let known = properties.entry(name).or_insert_with(|| property.clone());
            if *known != property {
                *known = json!({ if combinator == "allOf" { "allOf" } else { "anyOf" }: [known.take(), property] });
            }
        }
        for name in choices.iter().flatten() {
            let always = combinator == "allOf" || choices.iter().all(|choice| choice.contains(name));
            if always && !required.contains(name) {
                required.push(name.clone());
            }
        }
        if combinator != "allOf" && choices.iter().flatten().any(|name| !required.contains(name)) {
            describe(&mut schema, &format!("Give one of these sets of arguments: {}", json!(choices)));
        }
    }
    schema.insert("properties".into(), properties.into());
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    schema
}

fn properties_of(schema: &Object) -> Object {
    schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default()
}

fn required_of(schema: &Object) -> Vec<Value> {
    schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default()
}

fn describe(schema: &mut Object, note: &str) {
    let text = match schema.get("description").and_then(Value::as_str) {
        Some(text) => format!("{text}\n{note}"),
        None => note.to_owned(),
    };
    schema.insert("description".into(), text.into());
}

/// Moves the properties whose names a provider would refuse into the description, where the model still sees them.
pub(super) fn describe_unless(root: &mut Object, name_is_allowed: impl Fn(&str) -> bool) {
    let (kept, moved): (Object, Object) = properties_of(root).into_iter().partition(|(name, _)| name_is_allowed(name));
    if moved.is_empty() {
        return;
    }
    let (needed, required): (Vec<_>, Vec<_>) =
        required_of(root).into_iter().partition(|name| name.as_str().is_some_and(|name| moved.contains_key(name)));
    describe(root, &format!("More arguments: {}", json!({ "properties": moved, "required": needed })));
    root.shift_remove("additionalProperties");
    root.insert("properties".into(), kept.into());
    root.insert("required".into(), required.into());
}

/// What a provider's constrained decoding can enforce.
pub(super) struct Strictness {
    pub optional_properties: bool,
    /// Bounds on numbers and on the length of arrays.
    pub bounds: bool,
}

/// An inlined schema in the form that constrained decoding takes, with the rules that it cannot enforce put in
/// words. `None` if the model could then no longer give some shape of answer that the schema asks for.
pub(super) fn strict(schema: &Object, can: &Strictness) -> Option<Object> {
    let child = |child: &Value| strict(child.as_object()?, can).map(Value::Object);
    let (mut out, mut in_words) = (Object::new(), Object::new());
    for (keyword, value) in schema {
        let (keyword, value) = match keyword.as_str() {
            "properties" => {
                let each = value.as_object()?.iter().map(|(name, schema)| Some((name.clone(), child(schema)?)));
                ("properties", each.collect::<Option<Value>>()?)
            }
            "items" => ("items", child(value)?),
            "anyOf" | "oneOf" => ("anyOf", value.as_array()?.iter().map(child).collect::<Option<Value>>()?),
            "additionalProperties" if *value == false => continue,
            "additionalProperties" | "patternProperties" | "prefixItems" | "allOf" | "if" => return None,
            k @ ("type" | "required" | "enum" | "const" | "title" | "description") => (k, value.clone()),
            "format" if FORMATS.iter().any(|format| value == format) => ("format", value.clone()),
            k @ ("minimum" | "maximum" | "minItems" | "maxItems") if can.bounds => (k, value.clone()),
            _ => {
                in_words.insert(keyword.clone(), value.clone());
                continue;
            }
        };
        out.insert(keyword.to_owned(), value);
    }
    if has_type(&out, "object") {
        let (properties, required) = (out.get("properties")?.as_object()?, required_of(&out));
        let all_described = required.iter().all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));
        if !all_described
            || out.contains_key("anyOf")
            || (!can.optional_properties && required.len() < properties.len())
        {
            return None;
        }
        out.insert("additionalProperties".into(), false.into());
    } else if !out.contains_key("type") && !out.contains_key("anyOf") {
        let literals = out.get("enum").and_then(Value::as_array).map(Vec::as_slice);
        let literals = literals.or(out.get("const").map(std::slice::from_ref))?;
        literals.iter().all(Value::is_string).then_some(())?;
        out.insert("type".into(), "string".into());
    }
    if !in_words.is_empty() {
        describe(&mut out, &format!("Must also meet: {}", Value::Object(in_words)));
    }
    Some(out)
}
