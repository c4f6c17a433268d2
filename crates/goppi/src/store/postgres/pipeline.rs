//! One connection to PostgreSQL, used from code that blocks. A statement whose outcome is of no interest is sent
//! without waiting for it, since every round trip is spent with the job's lock held.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use futures::executor::block_on;
use futures_util::{FutureExt, TryStreamExt, future::BoxFuture};
use tokio::runtime::Runtime;
use tokio_postgres::{
    Client, Statement,
    error::{Severity, SqlState},
};

use super::{
    Address,
    dialect::{Bound, Cells, translate},
    explain,
};
use crate::store::{
    StoreError,
    log::Result,
    sql::{Row, Value},
};

const MOST_UNANSWERED: usize = 512;

/// Carries the bytes of all connections, so that a caller may block on any thread.
static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();

type Sent = BoxFuture<'static, std::result::Result<u64, tokio_postgres::Error>>;

pub(super) struct Pipeline {
    client: Arc<Client>,
    /// By the text that the store gave: the statement, and which values it takes.
    prepared: RefCell<HashMap<String, (Statement, Vec<usize>)>>,
    unanswered: RefCell<Vec<Sent>>,
}

impl Pipeline {
    pub fn connect(address: &Address) -> Result<Self> {
        let runtime = RUNTIME.get_or_init(|| {
            tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .thread_name("goppi-postgres")
                .enable_all()
                .build()
        });
        let runtime = runtime.as_ref().map_err(|error| StoreError::Unreachable(error.to_string()))?;
        let (config, tls) = (address.config.clone(), address.tls().map_err(StoreError::Unreachable)?);
        let connecting = runtime.spawn(async move {
            // The driver's own limit covers only the opening of the socket.
            let limit =
                config.get_connect_timeout().copied().unwrap_or_default() * config.get_hosts().len().max(1) as u32;
            let connected =
                tokio::time::timeout(limit * 2, config.connect(tls)).await.map_err(|_| "it does not answer")?;
            let (client, connection) = connected.map_err(|error| explain(&error))?;
            tokio::spawn(connection);
            Ok::<_, String>(client)
        });
        let client = block_on(connecting).map_err(|_| StoreError::Closed)?;
        let client = client.map_err(|why| StoreError::Unreachable(format!("{address}: {why}")))?;
        Ok(Self { client: Arc::new(client), prepared: RefCell::default(), unanswered: RefCell::default() })
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Runs statements that are PostgreSQL's own, once all that was sent has been answered.
    pub fn batch(&self, sql: &str) -> Result<()> {
        let (client, sql) = (Arc::clone(&self.client), sql.to_owned());
        self.enqueue(async move { client.batch_execute(&sql).await.map(|()| 0) }.boxed());
        self.settle().map(drop)
    }

    pub fn send(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        if self.unanswered.borrow().len() >= MOST_UNANSWERED {
            self.settle()?;
        }
        let (client, (statement, values)) = (Arc::clone(&self.client), self.bind(sql, values)?);
        self.enqueue(async move { client.execute_raw(&statement, values).await }.boxed());
        Ok(())
    }

    /// Waits for all that was sent, and gives how many rows the last statement changed, or else the first failure.
    pub fn settle(&self) -> Result<u64> {
        let sent = self.unanswered.take();
        block_on(async {
            let mut changed = 0;
            for answer in sent {
                changed = answer.await?;
            }
            Ok(changed)
        })
    }

    pub fn query(&self, sql: &str, values: &[Value<'_>], visit: &mut dyn FnMut(&dyn Row) -> Result<()>) -> Result<()> {
        let (statement, values) = self.bind(sql, values)?;
        let mut asking = std::pin::pin!(futures_util::future::maybe_done(self.client.query_raw(&statement, values)));
        (&mut asking).now_or_never();
        self.settle()?;
        block_on(&mut asking);
        let mut rows = std::pin::pin!(asking.take_output().ok_or(StoreError::Closed)??);
        while let Some(row) = block_on(rows.try_next())? {
            visit(&Cells::of(&row)?)?;
        }
        Ok(())
    }

    /// Its first poll sends a request, so requests go out in this order.
    fn enqueue(&self, mut request: Sent) {
        let early = (&mut request).now_or_never();
        self.unanswered.borrow_mut().push(early.map_or(request, |answer| std::future::ready(answer).boxed()));
    }

    fn bind(&self, sql: &str, values: &[Value<'_>]) -> Result<(Statement, Vec<Bound>)> {
        let mut prepared = self.prepared.borrow_mut();
        let (statement, wanted) = match prepared.get(sql) {
            Some(known) => known,
            None => {
                self.settle()?;
                let translated = translate(sql);
                let statement = block_on(self.client.prepare(&translated.text))?;
                &*prepared.entry(sql.to_owned()).or_insert((statement, translated.values))
            }
        };
        Ok((statement.clone(), wanted.iter().filter_map(|index| values.get(*index)).map(|it| (*it).into()).collect()))
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let is_io = std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
        match error.as_db_error() {
            Some(refusal) if *refusal.code() == SqlState::DISK_FULL => Self::Full,
            Some(refusal) if refusal.parsed_severity() == Some(Severity::Error) => Self::Postgres(explain(&error)),
            None if !is_io && !error.is_closed() => Self::Postgres(explain(&error)),
            _ => Self::Interrupted(explain(&error)),
        }
    }
}
