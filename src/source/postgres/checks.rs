//! What a server and a table must be like to be captured, and the SQL that mends each fault. No I/O.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::publication::{WITH_GENERATED, adding};
use super::{Names, Publication, Server, Slot, Tracked};
use crate::engine::Needs;
use crate::expr::Read;
use crate::record::same_but_for_case;
use crate::spec::{Capture, Publishing, Snapshots};

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub message: String,
    /// The SQL that mends it.
    pub sql: Option<String>,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.message)?;
        self.sql.iter().try_for_each(|sql| write!(out, "; run: {sql};"))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Faults {
    /// Nothing can be captured while there is one.
    pub errors: Vec<Fault>,
    /// Expressions name columns that are not there. A table that is in service stays so.
    pub missing_columns: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

fn fault(message: impl Into<String>, sql: impl Into<Option<String>>) -> Fault {
    Fault { message: message.into(), sql: sql.into() }
}

impl Faults {
    pub fn of_server(
        server: &Server,
        capture: &Capture,
        names: &Names,
        slot: Option<&Slot>,
        publication: Option<&Publication>,
        may_create_publication: bool,
    ) -> Faults {
        let mut faults = Faults::default();
        let mut error = |applies: bool, message: String, sql: Option<String>| {
            faults.errors.extend(applies.then(|| fault(message, sql)))
        };
        error(server.version < 140_000, "PostgreSQL 14 or later is needed".into(), None);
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
        let (may_create, create) = (
            may_create_publication && capture.publishing != Publishing::Disabled,
            format!("CREATE PUBLICATION {quoted}"),
        );
        let handed_over = format!("{create}; ALTER PUBLICATION {quoted} OWNER TO {user}");
        let missing = format!("the publication {} does not exist, and may not be created", names.publication);
        error(
            publication.is_none() && !may_create,
            missing,
            Some(if capture.publishing == Publishing::Managed { handed_over } else { create }),
        );
        let all = format!(
            "ALTER PUBLICATION {quoted} SET (publish = {})",
            escape_literal("insert, update, delete, truncate")
        );
        error(
            publication.is_some_and(|one| !one.has_every_operation),
            "the publication leaves out some kinds of change".into(),
            Some(all),
        );
        if server.keeps_unlimited_wal {
            let message =
                "max_slot_wal_keep_size is unlimited, so a pipeline that is stopped can fill the database's disk";
            faults.warnings.push(fault(message, set("max_slot_wal_keep_size", "'10GB'; SELECT pg_reload_conf()")));
        }
        faults
    }

    pub fn refuse(&mut self, message: String) {
        self.errors.push(fault(message, None));
    }

    /// All but whether the table is published.
    pub fn of_table(tracked: &Tracked, needs: &Needs, server: &Server, capture: &Capture) -> Faults {
        let mut faults = Faults::default();
        faults.check_reading(tracked, server);
        faults.check_columns(tracked, needs, capture);
        if capture.snapshots != Snapshots::Only {
            faults.check_identity(tracked, needs);
        }
        faults
    }

    fn check_reading(&mut self, tracked: &Tracked, server: &Server) {
        let (table, user) = (&tracked.table, &server.user);
        let own = (table.schema.clone(), table.may_use_schema);
        for (schema, _) in table.operator_schemas.iter().chain([&own]).filter(|(_, may_use)| !may_use) {
            let grant = format!("GRANT USAGE ON SCHEMA {} TO {user}", escape_identifier(schema));
            self.errors.push(fault(format!("the user {user} may not use the schema {schema}"), grant));
        }
        if table
            .columns
            .iter()
            .any(|column| !column.may_select && tracked.fields.iter().any(|field| field.name == column.name))
        {
            self.errors.push(fault(
                format!("the user {user} may not read {table}"),
                format!("GRANT SELECT ON {} TO {user}", table.quoted()),
            ));
        }
        if table.has_row_security {
            let message = format!("row security would hide rows of {table} from a backfill, and not from the log");
            self.errors.push(fault(message, format!("ALTER ROLE {user} BYPASSRLS")));
        }
        let keyless = Some("it needs a table with a primary key")
            .filter(|_| tracked.snapshot_sql.is_some() && table.unique_key.is_empty());
        self.errors.extend(
            tracked
                .bad_sql
                .as_deref()
                .or(keyless)
                .map(|why| fault(format!("the snapshot_sql of {table} cannot be used: {why}"), None)),
        );
    }

    fn check_columns(&mut self, tracked: &Tracked, needs: &Needs, capture: &Capture) {
        let table = &tracked.table;
        let names = || table.columns.iter().map(|column| column.name.as_str());
        let guess = |name: &str| {
            crate::wording::nearest(name, names()).map(|near| format!("; did you mean {near}?")).unwrap_or_default()
        };
        let settings = capture.settings_of(&table.schema, &table.name).cloned().unwrap_or_default();
        for (field, given) in [("keys", settings.keys), ("columns", settings.columns)] {
            for name in given.iter().flatten().filter(|name| !names().any(|column| same_but_for_case(column, name))) {
                let faults = if field == "keys" { &mut self.errors } else { &mut self.missing_columns };
                faults.push(fault(format!("`{field}` lists {name}, which {table} does not have{}", guess(name)), None));
            }
        }
        if needs.default_key && tracked.key.is_empty() {
            self.errors.push(fault(format!("{table} has no primary key; give it `keys` under the source's `tables`, or give each output a `key`"), None));
        }
        for read in needs.columns.iter().filter(|read| !tracked.captured().any(|field| read.names(&field.name))) {
            let message = match names().find(|name| read.names(name)) {
                Some(name) => format!("the job reads {name}, which is not captured from {table}"),
                None => {
                    format!("the job reads {}, which {table} does not have{}", read.path, guess(&read.path.to_string()))
                }
            };
            // Rows would share one wrong key.
            let faults = if needs.place.contains(read) { &mut self.errors } else { &mut self.missing_columns };
            faults.push(fault(message, None));
        }
    }

    fn check_identity(&mut self, tracked: &Tracked, needs: &Needs) {
        let table = &tracked.table;
        let is_generated =
            |name: &String| table.columns.iter().any(|column| column.is_generated && column.name == *name);
        if let Some(name) = tracked.key.iter().chain(&tracked.id).find(|name| is_generated(name)) {
            self.errors.push(fault(
                format!("the key of {table} has the generated column {name}, which the log leaves out"),
                None,
            ));
        }
        if table.is_partitioned && (table.unique_key.is_empty() || table.is_key_deferrable) {
            let message = format!(
                "{table} has no primary key, or a deferrable one, so once it is published, UPDATE would fail on each new partition"
            );
            self.errors.push(fault(message, format!("ALTER TABLE {} ADD PRIMARY KEY (...)", table.quoted())));
        }
        for leaf in &table.leaves {
            let full = format!("ALTER TABLE {} REPLICA IDENTITY FULL", leaf.name);
            let is_sent = |read: &Read| match leaf.sends_full_rows {
                true => !table.columns.iter().any(|column| column.is_generated && read.names(&column.name)),
                false => leaf.identity.iter().any(|name| read.names(name)),
            };
            if !leaf.is_logged {
                self.errors.push(fault(
                    format!("the changes of {} are not in the log", leaf.name),
                    format!("ALTER TABLE {} SET LOGGED", leaf.name),
                ));
            } else if !leaf.sends_full_rows && leaf.identity.is_empty() {
                let message = format!(
                    "{} has no replica identity, so publishing it would make its UPDATE and DELETE fail",
                    leaf.name
                );
                self.errors.push(fault(message, full));
            } else if let Some(name) =
                tracked.key.iter().find(|name| !leaf.sends_full_rows && !leaf.identity.contains(name))
            {
                self.errors
                    .push(fault(format!("a delete from {} does not send the key column {name}", leaf.name), full));
            } else if let Some(read) = needs
                .place
                .iter()
                .find(|read| !is_sent(read) && tracked.captured().any(|field| read.names(&field.name)))
            {
                let message = format!(
                    "{} does not send old values of {}, so a row that moves stays at its old place too, and deletes are rejected",
                    leaf.name, read.path
                );
                let is_harmless = table.columns.iter().all(|column| !column.is_virtual);
                self.warnings.push(fault(message, Some(full).filter(|_| !leaf.sends_full_rows && is_harmless)));
            }
        }
    }

    /// `may_alter` is whether the source would add the table by itself.
    pub fn check_published(
        &mut self,
        tracked: &Tracked,
        server: &Server,
        publication: Option<&Publication>,
        names: &Names,
        may_alter: bool,
    ) {
        let table = &tracked.table;
        let set = |what: &str| format!("ALTER PUBLICATION {} SET {what}", escape_identifier(&names.publication));
        if table.is_partitioned && publication.is_some_and(|publication| publication.is_via_root) {
            let message = format!("the publication does not tell when a partition of {table} is truncated");
            self.warnings.push(fault(message, set("(publish_via_partition_root = false)")));
        }
        let sends_stored = publication.is_none_or(|publication| publication.has_generated_columns);
        let unsent = table.columns.iter().find(|column| column.is_virtual || column.is_generated && !sends_stored);
        let full = table.leaves.iter().find(|leaf| leaf.sends_full_rows && server.publishes_generated_columns());
        if let Some((column, leaf)) = unsent.zip(full) {
            let message = format!(
                "{} has REPLICA IDENTITY FULL and the generated column {}, so publishing it would make its UPDATE and DELETE fail",
                leaf.name, column.name
            );
            let by_key = format!("ALTER TABLE {} REPLICA IDENTITY DEFAULT", leaf.name);
            self.errors.push(fault(message, if column.is_virtual { by_key } else { set(WITH_GENERATED) }));
        } else if publication.is_some_and(|publication| publication.is_partial(table)) {
            let drop =
                format!("ALTER PUBLICATION {} DROP TABLE {}", escape_identifier(&names.publication), table.alone());
            let message = format!("the publication has only some rows or columns of {table}");
            self.errors.push(fault(message, format!("{drop}; {}", adding(&names.publication, table))));
        } else if publication.and_then(|publication| publication.membership(table)).is_none()
            && !(may_alter && table.is_owned)
        {
            let why = if may_alter { "and only its owner may add it" } else { "which this source does not change" };
            self.errors
                .push(fault(format!("{table} is not in the publication, {why}"), adding(&names.publication, table)));
        }
    }
}
