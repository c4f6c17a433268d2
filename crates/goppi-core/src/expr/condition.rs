//! Expressions that decide something. Left alone, minijinja orders `"89000" > 50000` by type; here it is an error.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use minijinja::{
    AutoEscape, Environment, Error, Value,
    machinery::{self, CodeGenerator, Instruction, Instructions},
    value::ValueKind,
};

use super::{ExprError, Names, environment, invalid, number, read_number};

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(environment);

/// Tells the machine to look a test up by its name every time.
const UNCACHED: u8 = !0;

/// An expression such as `item.amount | number > 50000`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition(String);

impl Condition {
    /// Checks the syntax of `source`, and that its filters and tests exist.
    pub fn parse(source: &str) -> Result<Self, ExprError> {
        if source.trim_start().starts_with("{{") {
            return Err(ExprError("this is an expression, not a template: leave out the {{ }}".into()));
        }
        compile(source)?;
        Ok(Self(source.to_owned()))
    }

    /// The text it was parsed from.
    pub fn source(&self) -> &str {
        &self.0
    }

    /// The names it reads, such as `args.order_id`.
    pub fn reads(&self) -> BTreeSet<String> {
        let expression = ENVIRONMENT.compile_expression(&self.0);
        expression.map(|it| it.undeclared_variables(true).into_iter().collect()).unwrap_or_default()
    }

    /// Its value, which must be `true` or `false` and nothing that merely looks like one.
    pub fn decide(&self, names: Names<'_>) -> Result<bool, ExprError> {
        let value = self.value(names)?;
        match value.kind() {
            ValueKind::Bool => Ok(value.is_true()),
            kind => Err(ExprError(format!("it gives {kind}, not true or false"))),
        }
    }

    /// Whether it has a value, and one that is not false, empty or zero.
    pub fn holds(&self, names: Names<'_>) -> bool {
        self.value(names).is_ok_and(|value| value.is_true())
    }

    /// Its value, read as the `number` filter does.
    pub fn number(&self, names: Names<'_>) -> Result<f64, ExprError> {
        Ok(number::to_number(&self.value(names)?)?)
    }

    pub(super) fn value(&self, names: Names<'_>) -> Result<Value, ExprError> {
        let (instructions, blocks, mut unused) = (compile(&self.0)?, BTreeMap::new(), String::new());
        let mut output = machinery::make_string_output(&mut unused);
        let (value, _) =
            machinery::eval(&ENVIRONMENT, &instructions, names.to_value(), &blocks, &mut output, AutoEscape::None)?;
        value.filter(|value| !value.is_undefined()).ok_or_else(|| ExprError(format!("`{}` is not defined", self.0)))
    }
}

/// Compiles `source` with each comparison operator turned into the strict test of the same meaning.
fn compile(source: &str) -> Result<Instructions<'_>, ExprError> {
    let mut generator = CodeGenerator::new("rule", source);
    generator.compile_expr(&machinery::parse_expr(source)?);
    let (mut instructions, _) = generator.finish();
    let mut index = 0;
    while let Some(instruction) = instructions.get_mut(index) {
        index += 1;
        let test = match instruction {
            Instruction::Eq => "eq",
            Instruction::Ne => "ne",
            Instruction::Gt => "gt",
            Instruction::Gte => "ge",
            Instruction::Lt => "lt",
            Instruction::Lte => "le",
            Instruction::In => "in",
            Instruction::CompareAndPreserve(_) => {
                return Err(ExprError("write a chain of comparisons with `and`, as in `a < b and b < c`".into()));
            }
            Instruction::ApplyFilter(name, ..) if !exists("filter", name) => {
                return Err(ExprError(format!("there is no filter named `{name}`")));
            }
            Instruction::PerformTest(name, ..) if !exists("test", name) => {
                return Err(ExprError(format!("there is no test named `{name}`")));
            }
            _ => continue,
        };
        *instruction = Instruction::PerformTest(test, Some(2), UNCACHED);
    }
    Ok(instructions)
}

fn exists(kind: &str, name: &str) -> bool {
    ENVIRONMENT.empty_state().perform_test(kind, &[Value::from(name)]).unwrap_or(false)
}

type Comparison = fn(&Value, &Value) -> Result<bool, Error>;

pub(super) fn install(environment: &mut Environment<'static>) {
    let tests: [(&[&'static str], Comparison); 7] = [
        (&["eq", "equalto", "=="], equal),
        (&["ne", "!="], |a, b| equal(a, b).map(|same| !same)),
        (&["gt", "greaterthan", ">"], |a, b| orderable(a, b).map(|()| a > b)),
        (&["ge", ">="], |a, b| orderable(a, b).map(|()| a >= b)),
        (&["lt", "lessthan", "<"], |a, b| orderable(a, b).map(|()| a < b)),
        (&["le", "<="], |a, b| orderable(a, b).map(|()| a <= b)),
        (&["in"], contained),
    ];
    for (names, test) in tests {
        for name in names {
            environment.add_test(*name, move |a: Value, b: Value| test(&a, &b));
        }
    }
}

fn mismatch(a: &Value, b: &Value) -> Error {
    if a.is_undefined() || b.is_undefined() {
        return invalid("a name that is compared is not defined");
    }
    invalid(format!("{a:?} ({}) is compared with {b:?} ({}); read amounts with `| number`", a.kind(), b.kind()))
}

fn equal(a: &Value, b: &Value) -> Result<bool, Error> {
    let comparable = a.kind() == b.kind() || a.is_none() || b.is_none();
    if comparable && !a.is_undefined() && !b.is_undefined() { Ok(a == b) } else { Err(mismatch(a, b)) }
}

/// Text is ordered by its letters, which is right for ISO dates and wrong for `"9" > "10"`.
fn orderable(a: &Value, b: &Value) -> Result<(), Error> {
    let is_words = |value: &Value| value.as_str().is_some_and(|text| read_number(text).is_err());
    if (a.is_number() && b.is_number()) || (is_words(a) && is_words(b)) { Ok(()) } else { Err(mismatch(a, b)) }
}

fn contained(value: &Value, container: &Value) -> Result<bool, Error> {
    match (container.as_str(), value.as_str()) {
        (Some(text), Some(part)) => Ok(text.contains(part)),
        (None, _) if !container.is_undefined() && !container.is_none() && !value.is_undefined() => {
            container.try_iter()?.try_fold(false, |found, member| Ok(found || equal(value, &member)?))
        }
        _ => Err(mismatch(value, container)),
    }
}
