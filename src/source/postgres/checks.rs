//! What a server and a table must be like to be captured, and the SQL that fixes each fault. No I/O.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::catalog::{Leaf, Server, Table};
use super::publication::{Publication, WITH_GENERATED, adding};
use super::slot::{Names, Slot};

use crate::source::database::{Fault, Faults, Tracked};
use crate::spec::{Capture, Publishing, Snapshots};

pub(super) fn of_server(
    server: &Server,
    capture: &Capture,
    names: &Names,
    slot: Option<&Slot>,
    publication: Option<&Publication>,
    may_create_publication: bool,
) -> Faults {
    let mut faults = Faults::default();
    let mut error = |applies: bool, message: String, sql: Option<String>| {
        faults.errors.extend(applies.then(|| Fault::new(message, sql)))
    };
    error(server.version < 140_000, "PostgreSQL 14 or later is needed, or else `collector: debezium`".into(), None);
    error(server.is_standby, "it is a standby; connect to the primary".into(), None);
    if capture.snapshots == Snapshots::Only {
        return faults;
    }
    let (user, quoted) = (&server.user, escape_identifier(&names.publication));
    let set = |name: &str, value: &str| Some(format!("ALTER SYSTEM SET {name} = {value}"));
    let level = format!("wal_level is {}, and must be logical, which takes a restart", server.wal_level);
    error(server.wal_level != "logical", level, set("wal_level", "logical"));
    error(
        !server.may_replicate,
        format!("the user {user} may not replicate"),
        Some(format!("ALTER ROLE {user} REPLICATION")),
    );
    let no_slot = "no replication slot is free; drop one, or raise the limit, which takes a restart";
    error(slot.is_none() && server.free_slots <= 0, no_slot.into(), set("max_replication_slots", "50"));
    let unsuitable =
        format!("the slot {} is not a pgoutput slot of this database; choose another slot.name", names.slot);
    error(slot.is_some_and(|slot| !slot.is_suitable), unsuitable, None);
    let (may_create, create) =
        (may_create_publication && capture.publishing != Publishing::Disabled, format!("CREATE PUBLICATION {quoted}"));
    let handed_over = format!("{create}; ALTER PUBLICATION {quoted} OWNER TO {user}");
    let missing = format!("the publication {} does not exist, and may not be created", names.publication);
    error(
        publication.is_none() && !may_create,
        missing,
        Some(if capture.publishing == Publishing::Managed { handed_over } else { create }),
    );
    let all =
        format!("ALTER PUBLICATION {quoted} SET (publish = {})", escape_literal("insert, update, delete, truncate"));
    error(
        publication.is_some_and(|one| !one.has_every_operation),
        "the publication leaves out some kinds of change".into(),
        Some(all),
    );
    if server.keeps_unlimited_wal {
        let message = "max_slot_wal_keep_size is unlimited, so a pipeline that is stopped can fill the database's disk";
        faults.warnings.push(Fault::new(message, set("max_slot_wal_keep_size", "'10GB'; SELECT pg_reload_conf()")));
    }
    faults
}

/// The checks of one table.
pub(super) struct Check<'c> {
    pub table: &'c Table,
    pub tracked: &'c Tracked,
    pub server: &'c Server,
    /// The entry of a delete must name its row. Other outputs are found in the row index.
    pub has_streams: bool,
    pub faults: &'c mut Faults,
}

impl<'c> Check<'c> {
    pub fn reading(&mut self, is_only_loaded: bool) {
        let (table, tracked, user) = (self.table, self.tracked, &self.server.user);
        let own = (table.schema.clone(), table.may_use_schema);
        for (schema, _) in table.operator_schemas.iter().chain([&own]).filter(|(_, may_use)| !may_use) {
            let grant = format!("GRANT USAGE ON SCHEMA {} TO {user}", escape_identifier(schema));
            self.faults.errors.push(Fault::new(format!("the user {user} may not use the schema {schema}"), grant));
        }
        if table
            .columns
            .iter()
            .any(|column| !column.may_select && tracked.fields.iter().any(|field| field.name == column.name))
        {
            self.faults.errors.push(Fault::new(
                format!("the user {user} may not read {table}"),
                format!("GRANT SELECT ON {} TO {user}", table.quoted()),
            ));
        }
        // It would be read by places in pages, which its partitions share.
        if table.is_partitioned && table.unique_key.is_empty() && is_only_loaded {
            let message = format!("{table} is partitioned, and has no primary key to be read by");
            self.faults
                .errors
                .push(Fault::new(message, format!("ALTER TABLE {} ADD PRIMARY KEY (...)", table.quoted())));
        }
        if table.has_row_security {
            let message = format!("row security would hide rows of {table} from a backfill, and not from the log");
            self.faults.errors.push(Fault::new(message, format!("ALTER ROLE {user} BYPASSRLS")));
        }
    }

    pub fn identity(&mut self) {
        let (table, tracked) = (self.table, self.tracked);
        if let Some(name) = tracked.key.iter().chain(&tracked.id).find(|name| table.is_generated(name)) {
            self.faults.errors.push(Fault::new(
                format!("the key of {table} has the generated column {name}, which the log leaves out"),
                None,
            ));
        }
        if table.is_partitioned && (table.unique_key.is_empty() || table.is_key_deferrable) {
            let message = format!(
                "{table} has no primary key, or a deferrable one, so once it is published, UPDATE would fail on each \
                 new partition"
            );
            self.faults
                .errors
                .push(Fault::new(message, format!("ALTER TABLE {} ADD PRIMARY KEY (...)", table.quoted())));
        }
        for leaf in &table.leaves {
            let full = format!("ALTER TABLE {} REPLICA IDENTITY FULL", leaf.name);

            if !leaf.is_logged {
                self.faults.errors.push(Fault::new(
                    format!("the changes of {} are not in the log", leaf.name),
                    format!("ALTER TABLE {} SET LOGGED", leaf.name),
                ));
            }
            if !leaf.sends_full_rows && leaf.identity.is_empty() {
                let message = format!(
                    "{} has no replica identity, so publishing it would make its UPDATE and DELETE fail",
                    leaf.name
                );
                self.faults.errors.push(Fault::new(message, full));
            } else if let Some(name) = self.unsent_column(leaf) {
                self.faults
                    .errors
                    .push(Fault::new(format!("a delete from {} does not send the key column {name}", leaf.name), full));
            }
        }
    }

    /// Returns a column that a delete must send, and does not.
    fn unsent_column(&self, leaf: &Leaf) -> Option<&'c String> {
        let needed = self.tracked.key.iter().filter(|_| self.has_streams).chain(&self.tracked.id);
        needed.filter(|_| !leaf.sends_full_rows).find(|name| !leaf.identity.contains(name))
    }

    /// Whether UPDATE goes on working if the table is published right after the SQL that `identity` has given.
    pub fn is_safe_to_publish(&self) -> bool {
        let table = self.table;
        let lacks_key = table.is_partitioned && (table.unique_key.is_empty() || table.is_key_deferrable);
        let lacks_identity =
            |leaf: &Leaf| !leaf.sends_full_rows && leaf.identity.is_empty() || self.unsent_column(leaf).is_some();
        let has_generated =
            self.server.publishes_generated_columns() && table.columns.iter().any(|column| column.is_generated);
        !(lacks_key || has_generated && table.leaves.iter().any(lacks_identity))
    }

    /// `may_alter` is whether the source would add the table by itself.
    pub fn publishing(&mut self, publication: Option<&Publication>, names: &Names, may_alter: bool) {
        let (table, server) = (self.table, self.server);
        let set = |what: &str| format!("ALTER PUBLICATION {} SET {what}", escape_identifier(&names.publication));
        if table.is_partitioned && publication.is_some_and(|publication| publication.is_via_root) {
            // An old row is then labelled by the root's replica identity, and filled by the partition's.
            let (faults, message) =
                match table.leaves.iter().find(|leaf| leaf.sends_full_rows != table.has_full_identity) {
                    Some(leaf) => (
                        &mut self.faults.errors,
                        format!(
                            "the publication mislabels old rows of {}, whose replica identity is not that of {table}",
                            leaf.name
                        ),
                    ),
                    None => (
                        &mut self.faults.warnings,
                        format!("the publication does not tell when a partition of {table} is truncated"),
                    ),
                };
            faults.push(Fault::new(message, set("(publish_via_partition_root = false)")));
        }
        let sends_stored = publication.is_none_or(|publication| publication.has_generated_columns);
        let unsent = table.columns.iter().find(|column| column.is_virtual || column.is_generated && !sends_stored);
        let full = table.leaves.iter().find(|leaf| leaf.sends_full_rows && server.publishes_generated_columns());
        if let Some((column, leaf)) = unsent.zip(full) {
            let message = format!(
                "{} has REPLICA IDENTITY FULL and the generated column {}, so publishing it would make its UPDATE and \
                 DELETE fail",
                leaf.name, column.name
            );
            let by_key = format!("ALTER TABLE {} REPLICA IDENTITY DEFAULT", leaf.name);
            self.faults.errors.push(Fault::new(message, if column.is_virtual { by_key } else { set(WITH_GENERATED) }));
        } else if publication.is_some_and(|publication| publication.is_partial(table)) {
            let drop =
                format!("ALTER PUBLICATION {} DROP TABLE {}", escape_identifier(&names.publication), table.alone());
            let message = format!("the publication has only some rows or columns of {table}");
            self.faults.errors.push(Fault::new(message, format!("{drop}; {}", adding(&names.publication, table))));
        } else if publication.and_then(|publication| publication.membership(table)).is_none()
            && !(may_alter && table.is_owned)
        {
            let why = if may_alter { "and only its owner may add it" } else { "which this source does not change" };
            self.faults.errors.push(Fault::new(
                format!("{table} is not in the publication, {why}"),
                adding(&names.publication, table),
            ));
        }
    }
}
