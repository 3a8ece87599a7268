//! Holds a database against a pipeline, and changes nothing. `validate --connect` and the running source both see by this.

use crate::engine::{Engine, JobId, Needs, Route};
use crate::record;
use crate::server::Trouble;
use crate::source::postgres::{Database, Faults, Names, Publication, Server, Slot, Tracked};
use crate::spec::{Capture, Publishing, Snapshots};

pub struct Inspector<'i> {
    pub database: &'i Database,
    pub capture: &'i Capture,
    pub names: &'i Names,
    pub engine: &'i Engine,
}

pub struct ServerState {
    pub server: Server,
    pub slot: Option<Slot>,
    pub publication: Option<Publication>,
    pub faults: Faults,
}

/// A table that a job selects.
pub struct Selected {
    pub tracked: Tracked,
    pub job: JobId,
    pub needs: Needs,
    pub faults: Faults,
}

impl Inspector<'_> {
    pub fn server(&self) -> Result<ServerState, Trouble> {
        let (database, names) = (self.database, self.names);
        let server = database.server()?;
        let is_usable = server.version >= 140_000 && !server.is_standby;
        let slot = if is_usable { database.slot(&names.slot)? } else { None };
        let publication = database.publication(&names.publication, &server)?;
        let faults = Faults::of_server(
            &server,
            self.capture,
            names,
            slot.as_ref(),
            publication.as_ref(),
            database.may_create_publication()?,
        );
        Ok(ServerState { server, slot, publication, faults })
    }

    /// Whether tables may be added to the publication, once it is there.
    pub fn may_alter(&self, publication: Option<&Publication>) -> bool {
        self.capture.publishing == Publishing::Managed && publication.is_none_or(|publication| publication.is_owned)
    }

    pub fn tables(&self, server: &Server, publication: Option<&Publication>) -> Result<Vec<Selected>, Trouble> {
        let route = |schema: &str, name: &str| {
            let table = record::Table {
                server: Some(&self.capture.server_name),
                db: Some(&server.database),
                schema: Some(schema),
                name,
            };
            if self.capture.takes_table(schema, name) { self.engine.route(&table) } else { Route::Unmatched }
        };
        let listed = self.database.list_tables()?;
        let oids: Vec<u32> = listed
            .iter()
            .filter(|one| matches!(route(&one.schema, &one.name), Route::To(_) | Route::Ambiguous(..)))
            .map(|one| one.oid)
            .collect();
        let mut selected = Vec::new();
        for table in self.database.tables(&oids)? {
            let (job, rival) = match route(&table.schema, &table.name) {
                Route::To(job) => (job, None),
                Route::Ambiguous(job, rival) => (job, Some(rival)),
                _ => continue,
            };
            let (tracked, needs) = (self.database.track(table, self.capture, server)?, self.engine.needs_of(job));
            let mut faults = Faults::of_table(&tracked, &needs, server, self.capture);
            if let Some(rival) = rival {
                faults.refuse(format!("the job {} selects {} too", self.engine.name_of(rival), tracked.table));
            }
            // The advice to publish a table must not be followed while that would break its UPDATE.
            if faults.errors.is_empty() && self.capture.snapshots != Snapshots::Only {
                faults.check_published(&tracked, server, publication, self.names, self.may_alter(publication));
            }
            selected.push(Selected { tracked, job, needs, faults });
        }
        Ok(selected)
    }
}
