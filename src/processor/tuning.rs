//! The `processors` settings that govern batches, with their references filled in.

use crate::server::{Secrets, Trouble};
use crate::spec::{DlqOverflow, ErrorHandling, NumberSetting, Processors};
use crate::target::ReplicaWait;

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

impl Tuning {
    pub fn resolve(given: &Processors, secrets: &Secrets) -> Result<Tuning, Trouble> {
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
}
