//! What the store needs of a database. Its statements are written once, in the SQL that SQLite takes.

use rusqlite::types::{FromSql, ValueRef};

use super::{StoreError, log::Result};
use crate::Error;

/// The statements of an open transaction.
pub(crate) trait Sql {
    /// Runs a statement whose outcome is of no interest. Its failure may only show at a later one, or at the commit.
    fn execute(&self, sql: &str, values: &[Value<'_>]) -> Result<()>;

    /// Gives how many rows the statement changed.
    fn change(&self, sql: &str, values: &[Value<'_>]) -> Result<u64>;

    /// Gives the `id` of the row that the statement added, if it added one.
    fn insert(&self, sql: &str, values: &[Value<'_>]) -> Result<Option<i64>>;

    /// Gives `visit` each row as it comes. `visit` must not run statements on this database.
    fn query(&self, sql: &str, values: &[Value<'_>], visit: &mut dyn FnMut(&dyn Row) -> Result<()>) -> Result<()>;

    /// Tells that a plan is being read in, or no longer is.
    fn set_importing(&self, is_importing: bool) -> Result<()>;
}

/// What a transaction does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    /// Reads one snapshot, without holding up writers.
    Read,
    /// Has the job's store to itself. Its changes survive the death of this process.
    Write,
    /// The same, and they survive a power cut.
    Synced,
}

impl Access {
    pub fn writing(sync: bool) -> Self {
        if sync { Self::Synced } else { Self::Write }
    }
}

pub(super) type Notify = Box<dyn Fn(&str) + Send>;

/// A connection to a job's store.
pub(super) trait Database: Send {
    fn sql(&self) -> &dyn Sql;

    fn begin(&self, access: Access) -> Result<()>;

    fn commit(&self) -> Result<()>;

    fn roll_back(&self);

    /// Tells that from now on its transactions are short, and that their callers would rather wait than fail. They
    /// hear of such a wait through the `Notify`.
    fn begin_serving(&self, _: Notify) {}

    /// Shows that `driver` lives for as long as this connection does. False if somebody else shows it already.
    fn show_life(&self, driver: i64) -> std::result::Result<bool, Error>;

    fn is_alive(&self, driver: i64) -> std::result::Result<bool, Error>;

    /// Clears away the sign of life of a driver that has ended.
    fn forget(&self, driver: i64);
}

/// What a statement is given for a parameter.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Value<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

pub(crate) trait Param {
    fn value(&self) -> Value<'_>;
}

macro_rules! impl_param {
    ($($type:ty: $it:ident => $value:expr,)*) => {$(
        impl Param for $type {
            fn value(&self) -> Value<'_> {
                let $it = self;
                $value
            }
        }
    )*};
}

impl_param! {
    bool: it => Value::Integer((*it).into()),
    i32: it => Value::Integer((*it).into()),
    u32: it => Value::Integer((*it).into()),
    i64: it => Value::Integer(*it),
    usize: it => Value::Integer(i64::try_from(*it).unwrap_or(i64::MAX)),
    f64: it => Value::Real(*it),
    str: it => Value::Text(it),
    String: it => Value::Text(it),
    [u8; 32]: it => Value::Bytes(it),
}

impl<T: Param + ?Sized> Param for &T {
    fn value(&self) -> Value<'_> {
        (**self).value()
    }
}

impl<T: Param> Param for Option<T> {
    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, Param::value)
    }
}

/// Parameters of several types, or none.
macro_rules! params {
    () => { [0_i64; 0] };
    ($($param:expr),+ $(,)?) => { [$(&$param as &dyn $crate::store::sql::Param),+] };
}
pub(super) use params;

/// One row of a statement's result.
pub(crate) trait Row {
    fn cell(&self, column: usize) -> ValueRef<'_>;
}

impl dyn Row + '_ {
    pub(super) fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        T::column_result(self.cell(column)).map_err(|error| StoreError::Damaged(format!("column {column}: {error}")))
    }

    /// A count, which a sum may give as a real number.
    pub(super) fn count(&self, column: usize) -> Result<u64> {
        Ok(self.get::<Option<f64>>(column)?.unwrap_or_default() as u64)
    }

    /// Whatever bytes are there, so that a tampered row can be read and found out.
    pub(super) fn bytes(&self, column: usize) -> &[u8] {
        self.cell(column).as_bytes().unwrap_or_default()
    }
}
