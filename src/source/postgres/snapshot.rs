//! Asks which transactions a query can see, and where the log ends.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio_postgres::types::PgLsn;

use super::connection::Connection;
use crate::error::{PipelineError, Reason};
use crate::source::database::{Snapshot, Visibility};

/// The order matters: the log's position is taken once the snapshot is.
pub(super) const QUERY: &str =
    "SELECT concat_ws(' ', pg_current_snapshot(), pg_current_wal_flush_lsn(), pg_current_wal_insert_lsn())";

fn parse(text: &str) -> Option<Snapshot> {
    let (snapshot, lsn) = text.split_once(' ')?;
    let mut xids = snapshot.split([':', ',']).filter(|xid| !xid.is_empty()).map(|xid| xid.parse().ok());
    let (oldest_running, first_unseen) = (xids.next()??, xids.next()??);
    let visibility = Visibility::ById { oldest_running, first_unseen, running: xids.collect::<Option<_>>()? };
    Some(Snapshot { visibility, end: lsn.parse::<PgLsn>().ok()?.into() })
}

/// The server's transactions.
pub(super) struct Transactions<'a>(pub &'a Connection);

impl Transactions<'_> {
    pub fn snapshot(&self) -> Result<Snapshot, PipelineError> {
        self.read_snapshot(&self.0.ask::<String>(&format!("SELECT to_json(({QUERY}))::text"), &[])?)
    }

    pub fn read_snapshot(&self, text: &str) -> Result<Snapshot, PipelineError> {
        // A query also sees commits that did not wait for the disk, so the horizon is where the log is being written.
        let parsed = text.rsplit_once(' ').and_then(|(rest, inserted)| parse(rest).zip(inserted.parse::<PgLsn>().ok()));
        let (snapshot, inserted) =
            parsed.ok_or_else(|| self.0.error(Reason::ServerRefuses, "its snapshot cannot be read"))?;
        self.0.read_horizon.fetch_max(inserted.into(), Ordering::Relaxed);
        Ok(snapshot)
    }

    /// Where the log ends once it has every commit so far. Those that did not wait for the disk get a second to reach it.
    pub fn end_of_log(&self) -> Result<u64, PipelineError> {
        let (started, inserted) =
            (Instant::now(), self.0.ask::<u64>("SELECT (pg_current_wal_insert_lsn() - '0/0')::text", &[])?);
        loop {
            let flushed = self.snapshot()?.end;
            if flushed >= inserted || started.elapsed().as_secs() > 0 {
                return Ok(flushed);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Names it so that someone can find it, and shows none of its SQL.
    pub fn oldest_transaction(&self) -> Result<Option<String>, PipelineError> {
        let sql = "SELECT to_json(name)::text FROM (
              SELECT backend_xid, format('the open transaction %s (pid %s, user %s, application %L)',
                backend_xid, pid, usename, application_name) FROM pg_stat_activity WHERE backend_xid IS NOT NULL
              UNION ALL SELECT transaction, format('the prepared transaction %L', gid) FROM pg_prepared_xacts
            ) AS open (xid, name) ORDER BY age(xid) DESC LIMIT 1";
        self.0.ask(sql, &[])
    }

    /// An ID above that of every transaction that has written so far.
    pub fn next_xid(&self) -> Result<u64, PipelineError> {
        self.0.ask("SELECT pg_current_xact_id()::text", &[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visibility_across_the_wrap_of_ids() {
        let snapshot = parse("4294967290:4294967300:4294967290,4294967298 1/A").unwrap();
        let seen = [u32::MAX - 100, 4_294_967_290, u32::MAX, 2, 3, 4, 100].map(|xid| snapshot.sees(xid.into()));
        assert_eq!(seen, [true, false, true, false, true, false, false]);
    }
}
