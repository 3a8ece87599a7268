//! Which transactions a query can see.

use std::time::{Duration, Instant};

use super::{Database, Lsn};
use crate::server::Trouble;
use crate::spec::status::Reason;

/// The order matters: the log's position is taken once the snapshot is.
pub(super) const QUERY: &str = "SELECT pg_current_snapshot()::text || ' ' || pg_current_wal_flush_lsn()";

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// Every transaction before this one has ended.
    pub oldest_running: u64,
    first_unseen: u64,
    running: Vec<u64>,
    /// All that it sees is in the log before this, but for commits that did not wait for the disk.
    pub lsn: Lsn,
}

impl Snapshot {
    pub(super) fn parse(text: &str) -> Option<Snapshot> {
        let (snapshot, lsn) = text.split_once(' ')?;
        let mut xids = snapshot.split([':', ',']).filter(|xid| !xid.is_empty()).map(|xid| xid.parse().ok());
        Some(Snapshot {
            oldest_running: xids.next()??,
            first_unseen: xids.next()??,
            running: xids.collect::<Option<_>>()?,
            lsn: Lsn::parse(lsn).ok()?,
        })
    }

    /// For a transaction that has committed. The log has only the low half of its ID, which wraps around.
    pub fn sees(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.first_unseen as u32).cast_signed() < 0
            && !self.running.iter().any(|running| *running as u32 == xid)
    }
}

impl Database {
    pub fn snapshot(&self) -> Result<Snapshot, Trouble> {
        self.read_snapshot(&self.ask::<String>(&format!("SELECT to_json(({QUERY}))::text"), &[])?)
    }

    pub(super) fn read_snapshot(&self, text: &str) -> Result<Snapshot, Trouble> {
        Snapshot::parse(text).ok_or_else(|| self.complain(Reason::ServerRefuses, "its snapshot cannot be read"))
    }

    /// Where the log ends once it has every commit so far. Those that did not wait for the disk get a second to reach it.
    pub fn end_of_log(&self) -> Result<Lsn, Trouble> {
        let (started, inserted) =
            (Instant::now(), Lsn(self.ask("SELECT (pg_current_wal_insert_lsn() - '0/0')::text", &[])?));
        loop {
            let flushed = self.snapshot()?.lsn;
            if flushed >= inserted || started.elapsed().as_secs() > 0 {
                return Ok(flushed);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// An ID above that of every transaction that has written so far.
    pub fn next_xid(&self) -> Result<u64, Trouble> {
        self.ask("SELECT pg_current_xact_id()::text", &[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visibility_across_the_wrap_of_ids() {
        let snapshot = Snapshot::parse("4294967290:4294967300:4294967290,4294967298 1/A").unwrap();
        let seen = [u32::MAX - 100, 4_294_967_290, u32::MAX, 2, 3, 4, 100].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [true, false, true, false, true, false, false]);
    }
}
