//! One target's index, and where it is kept.

use super::keys::IndexKeys;
use super::recovery;
use super::registry::{Registry, TableRecord, TableStatus};
use super::row::{IndexedTable, TableTag};
use super::store::Store;
use crate::engine::Engine;
use crate::error::PipelineError;
use crate::redis::{Client, Eviction};

/// Its methods take the connection to the target.
pub struct RowIndex {
    pub(super) keys: IndexKeys,
    pub(super) registry: Registry,
    /// The connection to `state`, if the index is kept there because the target evicts keys.
    pub(super) elsewhere: Option<Client>,
    /// That of the server which has it.
    pub eviction: Eviction,
    /// The order of the last write.
    pub(super) clock: u64,
}

impl RowIndex {
    /// `prefix` starts the names of its keys.
    pub fn open(prefix: String, target: &mut Client, mut elsewhere: Option<Client>) -> Result<RowIndex, PipelineError> {
        let client = elsewhere.as_mut().unwrap_or(target);
        let (keys, eviction) = (IndexKeys { prefix, is_on_cluster: client.is_sharded() }, Eviction::of(client)?);
        let registry = Store { client, keys: &keys }.load_registry()?;
        Ok(RowIndex { keys, registry, elsewhere, eviction, clock: 0 })
    }

    /// Opens the other indexes on this one's server, with all their tables taken to be followed. `pattern` matches their keys.
    pub fn others(&mut self, target: &mut Client, pattern: &str) -> Result<Vec<RowIndex>, PipelineError> {
        let (own, server) = (self.keys.prefix.clone(), self.server(target));
        let names: std::collections::BTreeSet<_> =
            server.scan_all(("MATCH", format!("{pattern}registry")))?.into_iter().collect();
        let open = |prefix: &str| {
            let mut index = RowIndex::open(prefix.to_owned(), server, None)?;
            let tags: Vec<_> = index.registry.tables.keys().copied().collect();
            tags.into_iter().for_each(|tag| index.set_status(tag, TableStatus::Active));
            Ok(index)
        };
        names
            .iter()
            .filter_map(|name| IndexKeys::prefix_of_registry(name))
            .filter(|prefix| *prefix != own)
            .map(open)
            .collect()
    }

    pub fn server<'s>(&'s mut self, target: &'s mut Client) -> &'s mut Client {
        self.elsewhere.as_mut().unwrap_or(target)
    }

    pub(super) fn parts<'s>(&'s mut self, target: &'s mut Client) -> (Store<'s>, &'s mut Registry) {
        (Store { client: self.elsewhere.as_mut().unwrap_or(target), keys: &self.keys }, &mut self.registry)
    }

    /// If not, a target that loses writes keeps an index that does not fit it.
    pub fn is_in_target(&self) -> bool {
        self.elsewhere.is_none()
    }

    pub fn may_have_lost_entries(&self) -> bool {
        self.eviction >= Eviction::HasEvicted
    }

    /// Stores its changes of tables and layouts, and takes up those of other workers.
    pub fn sync(&mut self, target: &mut Client) -> Result<(), PipelineError> {
        let (mut store, registry) = self.parts(target);
        store.sync_registry(registry).map(drop)
    }

    /// Only takes up the changes of workers, and drops its own. It is for a command, which must store nothing.
    pub fn reload(&mut self, target: &mut Client) -> Result<(), PipelineError> {
        self.registry.unsaved.clear();
        self.sync(target)
    }

    /// Only stores its changes.
    pub fn save(&mut self, target: &mut Client) -> Result<(), PipelineError> {
        let (mut store, registry) = self.parts(target);
        store.save_registry(registry)
    }

    pub fn check_eviction(&mut self, target: &mut Client) -> Result<(), PipelineError> {
        if self.eviction != Eviction::Never {
            self.eviction = Eviction::of(self.parts(target).0.client)?.max(Eviction::Possible);
        }
        Ok(())
    }

    pub fn tables(&self) -> impl Iterator<Item = (TableTag, &TableRecord)> {
        self.registry.tables.iter().map(|(tag, record)| (*tag, record))
    }

    pub fn tag_of(&self, table: &IndexedTable) -> Option<TableTag> {
        self.registry.tag_of(table)
    }

    /// Returns the record whose entries the table carries on with.
    pub fn record_of(&self, table: &IndexedTable, engine: &Engine) -> Option<&TableRecord> {
        self.registry.tables.get(&self.registry.inherited_by(table, &|job| engine.job_named(job).is_some())?)
    }

    /// This and the next two are stored by [`RowIndex::sync`].
    pub fn register(&mut self, table: &IndexedTable, engine: &Engine) -> TableTag {
        self.registry.register(table, &|job| engine.job_named(job).is_some())
    }

    pub fn set_status(&mut self, tag: TableTag, status: TableStatus) {
        self.registry.set_status(tag, status);
    }

    /// For a table that has no entries left.
    pub fn remove_table(&mut self, tag: TableTag) {
        self.registry.remove_table(tag);
    }

    pub fn has_entries(&mut self, target: &mut Client, table: &IndexedTable) -> Result<bool, PipelineError> {
        let Some(tag) = self.tag_of(table) else { return Ok(false) };
        let (store, _) = self.parts(target);
        Ok(store.client.query(&redis::Cmd::exists(store.keys.buckets(tag)))?)
    }

    /// For when the target has lost writes.
    pub fn recover(&mut self, target: &mut Client, source: &str) -> Result<(), PipelineError> {
        let is_needed = self.is_in_target() && self.keys.is_on_cluster;
        let (mut store, registry) = self.parts(target);
        if is_needed { recovery::restore_entries(&mut store, registry, source) } else { Ok(()) }
    }
}
