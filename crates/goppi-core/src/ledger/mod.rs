//! The life of a write.
//!
//! The ledger has an [`Entry`] for every write that was ever proposed or sent in a job. It is a view of the
//! [`Change`]s in the log. An item does not remember where its writes stand: each time it needs to know, it has a
//! [`Consult`] decided against the entries, in one transaction with the events that come of it. So two items can
//! never both find a key free, and a person's decision needs to reach only the ledger.

mod change;
mod claim;
mod conclude;
mod consult;
mod draft;
mod entry;
mod person;
mod rule;
mod send;
mod settle;
mod undo;

pub use change::{Change, Doubt, Permit};
pub use claim::Claim;
pub(crate) use consult::Purpose;
pub use consult::{Consult, Facts, Then, Totals, Verdict};
pub use draft::{Draft, Invocation, Key, WriteId};
pub use entry::{Entry, Stamp, Status};
pub use person::{Decision, Refusal};
pub use rule::{Approve, CallTemplate, Check, TotalCap, WriteRule};
pub use send::Dispatch;
pub use settle::Probe;
