//! Checking one `[tools.write.NAME]` table against its tool. A rule that could not protect the write is refused.

use std::{collections::BTreeSet, time::Duration};

use goppi_core::{
    expr::{Condition, ExprError, Template, ValueTemplate},
    ledger::{Approve, CallTemplate, Check, TotalCap, WriteRule},
};
use serde_json::{Map, Value};

use super::{Catalog, Listed};
use crate::{
    Error,
    error::suggest,
    job::{
        Place, checked,
        file::{ApproveFile, ApproveWord, CheckFile, WriteFile},
    },
};

const SETTLE_AFTER: Duration = Duration::from_secs(300);
const BEFORE_SENDING: &[&str] = &["args", "item", "id", "run"];
const WITH_RESULT: &[&str] = &["args", "item", "id", "run", "result"];

/// Compiles the parts of one tool's rule.
struct Compiler<'a> {
    tool: &'a Listed,
    catalog: &'a Catalog,
}

pub(super) fn compile(
    file: &WriteFile,
    tool: &Listed,
    catalog: &Catalog,
    must_ask: Option<&str>,
    place: &Place<'_>,
) -> Result<WriteRule, Error> {
    let compiler = Compiler { tool, catalog };
    file.ignore.iter().try_for_each(|name| has_argument(tool, name, &place.at("ignore")))?;
    file.idempotency_arg.iter().try_for_each(|name| has_argument(tool, name, &place.at("idempotency_arg")))?;
    let approve = match &file.approve {
        ApproveFile::Always(ApproveWord::Ask) => Approve::Ask,
        ApproveFile::Always(ApproveWord::Auto) => Approve::Auto,
        ApproveFile::When { when } => Approve::When(compiler.condition(when, BEFORE_SENDING, &place.at("approve"))?),
    };
    if !matches!(approve, Approve::Ask) && file.key.is_none() && !file.repeatable {
        let hint = "add `key = \"{{ args.… }}\"` to say what makes two calls the same write, or `repeatable = true` if doing it twice is harmless";
        return Err(place.at("approve").error("this write can go through unasked, but has no `key`", hint));
    }
    let key = |source: &String| {
        compiler.parsed(Template::identifying(source), Template::reads, BEFORE_SENDING, &place.at("key"))
    };
    let rule = WriteRule {
        target: tool.target.clone(),
        approve: must_ask.map_or(approve, |why| Approve::Overruled(why.to_owned())),
        bind: compiler.fields(&file.bind, tool, BEFORE_SENDING, &place.at("bind"))?,
        key: file.key.as_ref().map(key).transpose()?,
        ignore: file.ignore.clone(),
        ok: file.ok.as_ref().map(|ok| compiler.condition(ok, WITH_RESULT, &place.at("ok"))).transpose()?,
        check: file.check.as_ref().map(|check| compiler.check(check, &place.at("check"))).transpose()?,
        undo: file
            .undo
            .as_ref()
            .map(|undo| compiler.call(&undo.tool, &undo.args, WITH_RESULT, &place.at("undo")))
            .transpose()?,
        undo_ok: file
            .undo
            .iter()
            .find_map(|undo| undo.ok.as_ref())
            .map(|ok| compiler.condition(ok, &["result", "item", "id", "run"], &place.at("undo")))
            .transpose()?,
        idempotency_arg: file.idempotency_arg.clone(),
        repeatable: file.repeatable,
        max_count: file.max_count,
        max_total: match &file.max_total {
            Some(cap) if cap.is >= 0.0 => {
                Some(TotalCap { of: compiler.condition(&cap.of, BEFORE_SENDING, &place.at("max_total"))?, is: cap.is })
            }
            Some(_) => {
                return Err(place
                    .at("max_total")
                    .error("`is` must be 0 or more", "give the most that a run may write unasked"));
            }
            None => None,
        },
    };
    check_key(&rule, place)?;
    Ok(rule)
}

/// A key that changes when the model rewords a call, or never changes at all, tells no two writes apart rightly.
fn check_key(rule: &WriteRule, place: &Place<'_>) -> Result<(), Error> {
    if let Some(name) = rule.idempotency_arg.as_ref().filter(|name| rule.bind.iter().any(|(bound, _)| bound == *name)) {
        return Err(place
            .at("bind")
            .error(format!("`{name}` is the idempotency_arg"), "goppi fills it in; take it out of `bind`"));
    }
    let Some(reads) = rule.key.as_ref().map(Template::reads) else { return Ok(()) };
    if rule.key.iter().any(|key| Template::is_literal(key.source())) {
        return Err(place
            .at("key")
            .error("it is the same text for every write", "it is a template, as in \"{{ args.order_id }}\""));
    }
    match rule.ignore.iter().chain(&rule.idempotency_arg).find(|name| reads.contains(&format!("args.{name}"))) {
        Some(name) => {
            let message = format!("it reads `{name}`, which can differ between two calls of the same write");
            Err(place.at("key").error(message, "make the key from what identifies the write, such as an order's id"))
        }
        None => Ok(()),
    }
}

fn has_argument(tool: &Listed, name: &str, place: &Place<'_>) -> Result<(), Error> {
    match tool.arguments() {
        Some(known) if !known.contains(&name) => {
            Err(place.error(format!("{} has no argument `{name}`", tool.target.tool), suggest(name, known)))
        }
        _ => Ok(()),
    }
}

impl Compiler<'_> {
    /// A template or condition that reads only names it will be given, and arguments that the tool has.
    fn parsed<T>(
        &self,
        parsed: Result<T, ExprError>,
        reads: fn(&T) -> BTreeSet<String>,
        names: &[&str],
        place: &Place<'_>,
    ) -> Result<T, Error> {
        let parsed = checked(parsed, reads, names, place)?;
        let reads = reads(&parsed);
        let arguments: Vec<_> = reads.iter().filter_map(|name| name.strip_prefix("args.")?.split('.').next()).collect();
        arguments.iter().try_for_each(|name| has_argument(self.tool, name, place))?;
        Ok(parsed)
    }

    fn condition(&self, source: &str, names: &[&str], place: &Place<'_>) -> Result<Condition, Error> {
        self.parsed(Condition::parse(source), Condition::reads, names, place)
    }

    /// Arguments for `callee`.
    fn fields(
        &self,
        fields: &Map<String, Value>,
        callee: &Listed,
        names: &[&str],
        place: &Place<'_>,
    ) -> Result<Vec<(String, ValueTemplate)>, Error> {
        let field = |(name, value): (&String, &Value)| {
            has_argument(callee, name, place)?;
            Ok((name.clone(), self.parsed(ValueTemplate::parse(value), ValueTemplate::reads, names, place)?))
        };
        fields.iter().map(field).collect()
    }

    fn call(
        &self,
        tool: &str,
        args: &Map<String, Value>,
        names: &[&str],
        place: &Place<'_>,
    ) -> Result<CallTemplate, Error> {
        // A name that several servers have most likely means the write's own.
        let callee = match self.catalog.lookup(&format!("{}.{tool}", self.tool.target.server)) {
            Ok(callee) => callee,
            Err(_) => self.catalog.find(tool, place)?,
        };
        let fields = self.fields(args, callee, names, place)?;
        let mut required = callee.schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(missing) = required.find(|name| !args.contains_key(*name)) {
            return Err(place.error(format!("{tool} needs the argument `{missing}`"), "add it to `args`"));
        }
        Ok(CallTemplate { target: callee.target.clone(), args: fields })
    }

    fn check(&self, file: &CheckFile, place: &Place<'_>) -> Result<Check, Error> {
        let call = self.call(&file.tool, &file.args, BEFORE_SENDING, place)?;
        if self.catalog.tools().iter().any(|tool| tool.target == call.target && tool.reads_only == Some(false)) {
            return Err(place.error(format!("{} says that it writes", file.tool), "check with a tool that only reads"));
        }
        Ok(Check {
            call,
            done: self.condition(&file.done, WITH_RESULT, place)?,
            not_done: file.not_done.as_ref().map(|source| self.condition(source, WITH_RESULT, place)).transpose()?,
            settle_after: file.settle_after.map_or(SETTLE_AFTER, |span| span.0),
        })
    }
}
