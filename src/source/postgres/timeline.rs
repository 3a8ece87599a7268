//! Finds where a promoted server's log parts from that of the former primary.

use tokio_postgres::types::PgLsn;

use super::connection::{Connection, within};
use super::replication::Replication;
use crate::error::PipelineError;
use crate::redis::SILENCE_TIMEOUT;

/// Timelines are in hex, as in the name of a WAL file. Returns `None` unless `current` descends from `former`.
pub(super) fn end_of(connection: &Connection, former: &str, current: &str) -> Result<Option<u64>, PipelineError> {
    let [Ok(former), Ok(current @ 2..)] = [former, current].map(|hex| u32::from_str_radix(hex, 16)) else {
        return Ok(None);
    };
    let ask = async { Replication::open(connection).await?.query(&format!("TIMELINE_HISTORY {current}")).await };
    match within(&connection.runtime, SILENCE_TIMEOUT, ask) {
        Ok(history) => Ok(history.and_then(|history| find_end(&String::from_utf8_lossy(&history), former))),
        // A server that was made from a backup may lack the file.
        Err(super::failure::Failure::Refused { code, .. }) if code == "58P01" => Ok(None),
        Err(failure) => Err(connection.error_of(failure)),
    }
}

/// Each line of a history has a timeline, the offset at which it ends, and a reason.
fn find_end(history: &str, timeline: u32) -> Option<u64> {
    history.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        fields.next().filter(|listed| listed.parse() == Ok(timeline))?;
        fields.next()?.parse::<PgLsn>().ok().map(u64::from)
    })
}
