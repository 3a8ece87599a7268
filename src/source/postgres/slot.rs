//! The replication slot, which makes the server keep its log for us.

use std::time::Duration;

use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::connection::{Connection, within};
use super::replication::Replication;
use crate::error::{PipelineError, Reason};
use crate::redis::SILENCE_TIMEOUT;
use crate::secrets::Secrets;
use crate::spec::Capture;

/// A new slot waits for every transaction that is open on the server.
const CREATION_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub struct Names {
    pub slot: String,
    pub publication: String,
}

impl Names {
    pub fn of(capture: &Capture) -> Names {
        let or_own = |given: &Option<String>| given.clone().unwrap_or_else(|| Names::own(capture));
        Names { slot: or_own(&capture.slot), publication: or_own(&capture.publication) }
    }

    pub fn resolve(capture: &Capture, secrets: &Secrets) -> Result<Names, PipelineError> {
        let Names { slot, publication } = Names::of(capture);
        let slot = secrets.fill(&slot)?;
        let wrong = |rule| {
            PipelineError::new(Reason::BadSetting, format!("slot.name of the source {}: {rule}", capture.source))
        };
        crate::spec::check_slot_name(&slot).map(|()| Names { slot, publication }).map_err(wrong)
    }

    /// The hash tells apart the names that are alike once they are made fit for PostgreSQL.
    pub fn own(capture: &Capture) -> String {
        let whole = format!("{}:{}", capture.pipeline, capture.source);
        let fit =
            whole.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' });
        format!("rdi_{}_{}", fit.take(50).collect::<String>(), hex::encode(&Sha256::digest(&whole)[..4]))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Slot {
    /// Whether it is a pgoutput slot of this database.
    pub is_suitable: bool,
    /// Whether the server has dropped log that it still needed.
    pub is_lost: bool,
    pub is_active: bool,
    /// Whether standbys may keep a copy of it. `None` before PostgreSQL 17.
    pub fails_over: Option<bool>,
    confirmed: Option<u64>,
    pub retained_bytes: u64,
}

impl Slot {
    pub fn confirmed(&self) -> u64 {
        self.confirmed.unwrap_or_default()
    }
}

/// The server's replication slots.
pub(super) struct Slots<'a>(pub &'a Connection);

impl Slots<'_> {
    pub fn slot(&self, name: &str) -> Result<Option<Slot>, PipelineError> {
        let sql = "SELECT json_build_object(
            'is_suitable', (plugin = 'pgoutput' AND database = current_database()) IS TRUE,
            'is_lost', to_jsonb(slot) ->> 'wal_status' IS NOT DISTINCT FROM 'lost' OR to_jsonb(slot) ->> 'invalidation_reason' IS NOT NULL,
            'is_active', active, 'fails_over', to_jsonb(slot) -> 'failover', 'confirmed', confirmed_flush_lsn - '0/0',
            'retained_bytes', greatest(0, pg_current_wal_lsn() - restart_lsn))::text
            FROM pg_replication_slots slot WHERE slot_name = $1";
        self.0.ask(sql, &[&name])
    }

    pub fn create_slot(&self, name: &str) -> Result<(), PipelineError> {
        let (name, seconds) = (escape_literal(name), CREATION_TIMEOUT.as_secs());
        let sql = format!(
            "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = '{seconds}s';
            SELECT pg_create_logical_replication_slot({name}, 'pgoutput')"
        );
        self.0.execute(&sql, CREATION_TIMEOUT + SILENCE_TIMEOUT).map_err(|failure| self.0.error_of(failure))
    }

    pub fn enable_failover(&self, name: &str) -> Result<(), PipelineError> {
        let command = format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", escape_identifier(name));
        let alter = async { Replication::open(self.0).await?.query(&command).await.map(drop) };
        within(&self.0.runtime, SILENCE_TIMEOUT, alter).map_err(|failure| self.0.error_of(failure))
    }

    /// Skips all that the slot has not yet given.
    pub fn advance_slot(&self, name: &str) -> Result<(), PipelineError> {
        let sql = format!("SELECT pg_replication_slot_advance({}, pg_current_wal_flush_lsn())", escape_literal(name));
        self.0
            .execute(&format!("SET LOCAL statement_timeout = 0; {sql}"), CREATION_TIMEOUT)
            .map_err(|failure| self.0.error_of(failure))
    }

    /// Whether the slot's reader is at work on the server, and not waiting for more log or for us.
    pub fn is_sender_busy(&self, name: &str) -> Result<bool, PipelineError> {
        let sql = "SELECT EXISTS (SELECT FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
            WHERE slot_name = $1 AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity'))::text";
        self.0.ask(sql, &[&name])
    }

    /// Fails while the slot is in use. Gives 1 if it was there, and else 0.
    pub fn drop_slot(&self, name: &str) -> Result<u64, PipelineError> {
        let sql = "SELECT count(pg_drop_replication_slot(slot_name))::text FROM pg_replication_slots
            WHERE slot_name = $1 AND database = current_database()";
        self.0.ask(sql, &[&name])
    }
}
