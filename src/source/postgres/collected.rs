//! Prepares a database for Debezium, which would neither notice a new table nor clean up after itself.

use postgres_protocol::escape::escape_identifier;
use serde::Deserialize;

use super::attach::remember;
use super::handle::Postgres;
use super::publication::Publications;
use super::slot::Slots;
use crate::error::{PipelineError, Reason};
use crate::redis::SILENCE_TIMEOUT;
use crate::secrets::Secrets;
use crate::source::database::{Database, LogCheckpoint};
use crate::spec::{Capture, Publishing};

pub struct CollectedPostgres {
    database: Postgres,
    /// A transaction ID. Older transactions may have changed a table before it was published.
    published_at: u64,
}

#[derive(Deserialize)]
pub struct CollectedTable {
    pub schema: String,
    pub name: String,
    /// As `ALTER PUBLICATION` needs it.
    quoted: String,
    pub is_published: bool,
    is_owned: bool,
    is_readable: bool,
    is_logged: bool,
    /// Whether it has a primary key, which each delete sends.
    has_identity: bool,
    sends_full_rows: bool,
    /// The columns that the log lacks.
    pub generated: Vec<String>,
    /// Changes whenever rows may have changed with no event.
    pub version: String,
}

/// How far Debezium has read the log, by its offset.
pub fn lsn_of(offset: &[u8]) -> u64 {
    let offset: serde_json::Value = serde_json::from_slice(offset).unwrap_or_default();
    ["lsn", "lsn_proc", "lsn_commit"].iter().filter_map(|name| offset[name].as_u64()).max().unwrap_or_default()
}

impl CollectedTable {
    /// Returns why it must not be captured. `has_keys` says whether the source names its key.
    pub fn obstacle(&self, has_keys: bool) -> Option<String> {
        let (table, whole) = (self.quoted.trim_start_matches("ONLY "), "REPLICA IDENTITY FULL");
        Some(match () {
            () if !self.is_logged => format!("{table} is unlogged; run ALTER TABLE {table} SET LOGGED"),
            () if !self.is_readable => {
                format!("the user cannot read all rows of {table}; grant SELECT, and bypass any row security")
            }
            () if has_keys && !self.sends_full_rows => format!("{table} has `keys`; run ALTER TABLE {table} {whole}"),
            () if !has_keys && !self.has_identity => {
                format!("{table} needs a primary key as its replica identity, or else `keys` and {whole}")
            }
            () => return None,
        })
    }
}

impl CollectedPostgres {
    pub fn connect(capture: &Capture, secrets: &Secrets) -> Result<CollectedPostgres, PipelineError> {
        let database = Postgres::connect(capture, secrets)?;
        let unfit = match &database.server {
            server if server.is_standby => "it is a standby; give the primary's address".to_owned(),
            server if server.wal_level != "logical" => {
                "run ALTER SYSTEM SET wal_level = logical, and restart it".to_owned()
            }
            server if !server.may_replicate => format!("run ALTER ROLE {} REPLICATION", server.user),
            _ => return Ok(CollectedPostgres { database, published_at: 0 }),
        };
        Err(database.error(Reason::SourceUnfit, &unfit))
    }

    pub fn database(&self) -> &str {
        &self.database.server.database
    }

    pub fn slot_name(&self) -> &str {
        &self.database.names.slot
    }

    /// The same as for a source with no collector, so that two pipelines cannot share a slot.
    pub fn partition(&self) -> String {
        self.database.partition()
    }

    fn has_roots(&self) -> bool {
        self.database.server.version >= 130_000
    }

    fn execute(&self, sql: &str) -> Result<(), PipelineError> {
        let connection = &self.database.connection;
        connection.execute(sql, SILENCE_TIMEOUT).map_err(|failure| connection.error_of(failure))
    }

    /// Makes the publication, if it may. Returns a text that changes whenever the log may have left out changes.
    pub fn prepare_publication(&mut self) -> Result<String, PipelineError> {
        self.note_published()?;
        let Postgres { connection, capture, names, server, .. } = &self.database;
        if self.origin()?.is_none() && capture.publishing != Publishing::Disabled {
            Publications(connection).create_publication(&names.publication, capture, server)?;
        }
        let (name, may_alter) = (escape_identifier(&names.publication), self.may_alter()?);
        if self.has_roots() && may_alter && self.publication()?.is_some_and(|found| !found.is_via_root) {
            self.execute(&format!("ALTER PUBLICATION {name} SET (publish_via_partition_root = true)"))?;
        }
        let lacking = format!("it needs a publication {name} that has inserts, updates, deletes and truncates");
        self.origin()?.ok_or_else(|| self.database.error(Reason::SourceUnfit, &lacking))
    }

    fn publication(&self) -> Result<Option<super::publication::Publication>, PipelineError> {
        self.database.publication()
    }

    fn may_alter(&self) -> Result<bool, PipelineError> {
        let capture = &self.database.capture;
        Ok(capture.publishing == Publishing::Managed
            && self.publication()?.is_some_and(|found| found.is_owned && !found.has_all_tables))
    }

    /// `None` unless there is a publication that will do.
    pub fn origin(&self) -> Result<Option<String>, PipelineError> {
        let (server, publication) =
            (&self.database.server, self.publication()?.filter(|found| found.has_every_operation));
        Ok(publication
            .map(|found| format!("{} {} {} {}", server.identifier, server.timeline, found.oid, found.version)))
    }

    /// Returns why the slot cannot go on from Debezium's offset.
    pub fn gap(&self, offset: &[u8]) -> Result<Option<&'static str>, PipelineError> {
        let (lsn, end) = (lsn_of(offset), self.end_of_log()?);
        Ok(match Slots(&self.database.connection).slot(self.slot_name())? {
            None => Some("the slot is gone"),
            Some(slot) if slot.is_lost => Some("the server has dropped log that the slot needed"),
            Some(slot) if slot.confirmed() > lsn => Some("the slot is ahead of the saved offset"),
            Some(_) => (end < lsn).then_some("the server has gone back in time"),
        })
    }

    pub fn end_of_log(&self) -> Result<u64, PipelineError> {
        self.database.connection.ask("SELECT (pg_current_wal_insert_lsn() - '0/0')::text", &[])
    }

    /// Leaves a slot at the end of the log. `save` stores the checkpoint, by which a release finds the slot.
    pub fn restart_slot(
        &self,
        mut log: LogCheckpoint,
        save: impl FnOnce(&LogCheckpoint) -> Result<(), PipelineError>,
    ) -> Result<(), PipelineError> {
        let (slots, name) = (Slots(&self.database.connection), self.slot_name());
        match slots.slot(name)? {
            Some(slot) if !slot.is_suitable => {
                return Err(self
                    .database
                    .error(Reason::SourceUnfit, &format!("the slot {name} is no pgoutput slot of this database")));
            }
            Some(slot) if !slot.is_lost => return slots.advance_slot(name),
            Some(_) => _ = slots.drop_slot(name)?,
            None => {
                remember(&mut log.made_slots, &self.database.server.identifier, name);
                save(&log)?;
            }
        }
        slots.create_slot(name)
    }

    pub fn retained_bytes(&self) -> Result<Option<u64>, PipelineError> {
        Ok(Slots(&self.database.connection).slot(self.slot_name())?.map(|slot| slot.retained_bytes))
    }

    pub fn tables(&self) -> Result<Vec<CollectedTable>, PipelineError> {
        self.database
            .connection
            .ask(include_str!("collected.sql"), &[&self.database.names.publication, &self.has_roots()])
    }

    /// Adds and removes tables as far as it may, and returns whether it has tried. It removes only from its own publication.
    pub fn publish(&mut self, wanted: &[&CollectedTable], spare: &[&CollectedTable]) -> Result<bool, PipelineError> {
        let (Postgres { connection, capture, names, .. }, mut changes) = (&self.database, Vec::new());
        changes.extend(wanted.iter().filter(|table| !table.is_published && table.is_owned).map(|table| ("ADD", table)));
        changes.extend(
            spare
                .iter()
                .filter(|table| table.is_published && capture.publication.is_none())
                .map(|table| ("DROP", table)),
        );
        if changes.is_empty() || !self.may_alter()? {
            return Ok(false);
        }
        for (verb, table) in changes {
            let name = escape_identifier(&names.publication);
            Publications(connection).try_to(&format!("ALTER PUBLICATION {name} {verb} TABLE {}", table.quoted))?;
        }
        Ok(true)
    }

    pub fn unpublished_message(&self, table: &CollectedTable) -> String {
        let name = escape_identifier(&self.database.names.publication);
        format!(
            "{}.{} is not published; run ALTER PUBLICATION {name} ADD TABLE {}",
            table.schema, table.name, table.quoted
        )
    }

    pub fn note_published(&mut self) -> Result<(), PipelineError> {
        self.database.connection.ask("SELECT txid_current()::text", &[]).map(|id| self.published_at = id)
    }

    /// Returns whether a snapshot would see every change that the log leaves out.
    pub fn is_settled(&self) -> Result<bool, PipelineError> {
        let oldest: u64 =
            self.database.connection.ask("SELECT txid_snapshot_xmin(txid_current_snapshot())::text", &[])?;
        Ok(oldest > self.published_at)
    }
}
