//! The store on PostgreSQL and workers on Temporal, against the real servers. `suites/cluster/run.sh` runs these.

mod failures;
mod limits;
mod services;
mod store;
mod workers;
