//! The `processors` settings that govern batches, with their references filled in.

use std::time::Duration;

use crate::error::PipelineError;
use crate::secrets::Secrets;
use crate::sink::ReplicaWait;
use crate::source::database::BATCH_BYTES;
use crate::spec::{DlqOverflow, ErrorHandling, NumberSetting, Processors};

/// A longer wait for each batch costs more than a small batch saves.
const SHORT_ROUND_TRIP: Duration = Duration::from_micros(300);

#[derive(Clone, Copy)]
pub struct Tuning {
    pub batch_size: usize,
    pub max_dead_letters: u64,
    pub on_rejection: OnRejection,
    pub replica_wait: Option<ReplicaWait>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnRejection {
    KeepOrPark,
    KeepAndEvict,
    OnlyCount,
}

/// Makes batches smaller after one was too much for a server, and lets them grow again while they are quick.
#[derive(Default)]
pub struct BatchLimit(Option<usize>);

impl BatchLimit {
    /// Far from a timeout.
    const QUICK: Duration = Duration::from_secs(1);

    pub fn apply(&self, batch_size: usize) -> usize {
        self.0.map_or(batch_size, |limit| limit.min(batch_size))
    }

    pub fn note_overload(&mut self, records: usize) {
        self.0 = Some(self.apply(records / 4).max(1));
    }

    /// It grows by a little each time, since a server may be quick with one size and never answer the next.
    pub fn note_success(&mut self, records: usize, took: Duration) {
        if let Some(limit) = self.0.as_mut().filter(|limit| records >= **limit && took < BatchLimit::QUICK) {
            *limit += limit.div_ceil(16);
        }
    }
}

impl Tuning {
    pub fn resolve(given: &Processors, secrets: &Secrets) -> Result<Tuning, PipelineError> {
        let timeout_ms = secrets.number(&NumberSetting::REPLICA_WAIT, given.wait_timeout.as_ref())?;
        let is_required = given.retry_on_replica_failure.unwrap_or(true);
        Ok(Tuning {
            batch_size: secrets.number(&NumberSetting::BATCH_SIZE, given.read_batch_size.as_ref())? as usize,
            max_dead_letters: secrets.number(&NumberSetting::DEAD_LETTERS, given.dlq_max_messages.as_ref())?.into(),
            on_rejection: match (given.error_handling, given.dlq_overflow) {
                (Some(ErrorHandling::Ignore), _) => OnRejection::OnlyCount,
                (_, Some(DlqOverflow::Evict)) => OnRejection::KeepAndEvict,
                _ => OnRejection::KeepOrPark,
            },
            replica_wait: (given.wait_enabled == Some(true)).then_some(ReplicaWait { timeout_ms, is_required }),
        })
    }

    /// Redis holds a transaction's commands until it runs them, and is quicker if they fit in the CPU's cache.
    pub fn batch_bytes(&self, round_trip: Duration) -> usize {
        if round_trip < SHORT_ROUND_TRIP && self.replica_wait.is_none() { BATCH_BYTES / 2 } else { BATCH_BYTES }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_smaller_only_if_they_wait_for_little() {
        let usual =
            Tuning { batch_size: 1, max_dead_letters: 1, on_rejection: OnRejection::OnlyCount, replica_wait: None };
        let waiting = Tuning { replica_wait: Some(ReplicaWait { timeout_ms: 1, is_required: true }), ..usual };
        let (near, far) = (Duration::from_micros(100), Duration::from_millis(2));
        let sizes = [usual.batch_bytes(near), usual.batch_bytes(far), waiting.batch_bytes(near)];
        assert_eq!(sizes, [512 << 10, 1 << 20, 1 << 20]);
    }

    #[test]
    fn a_timeout_shrinks_batches_and_quick_ones_grow_back() {
        let mut limit = BatchLimit::default();
        let sizes = [(); 7].map(|()| {
            limit.note_overload(limit.apply(2000));
            limit.apply(2000)
        });
        assert_eq!(sizes, [500, 125, 31, 7, 1, 1, 1]);
        limit.note_success(1, Duration::from_secs(10));
        assert_eq!(limit.apply(2000), 1);
        (0..120).for_each(|_| limit.note_success(limit.apply(2000), Duration::ZERO));
        assert_eq!(limit.apply(2000), 2000);
    }
}
