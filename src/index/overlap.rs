//! Finds the rows to read again when another worker has added a layout while a batch was being written. No I/O.
//!
//! The batch has then taken no lock, and has not looked for that worker's rows at its keys.

use super::changes::RowChange;
use super::consequences::Consequences;
use super::layout::LayoutId;
use super::refresh::{Cause, KeyRows, Refresh, Work};
use super::registry::Registry;
use crate::sink::RecordWrite;

pub(super) struct Overlap<'o> {
    /// As the batch has known it.
    pub earlier: &'o Registry,
    pub registry: &'o Registry,
    pub target_name: &'o str,
}

impl Overlap<'_> {
    /// For the other worker's rows that have looked up a key of the batch, or share one that it has removed from.
    pub fn refresh_others(&self, writes: &[RecordWrite], consequences: &mut Consequences) {
        for write in writes.iter().map(|one| one.write) {
            for id in self.new_layouts_at(write.key) {
                let layout = self.registry.layout(id);
                // An external source's rows cannot be read.
                let table = self.registry.table_of(id).filter(|table| !table.source.is_empty());
                let Some(table) = table.filter(|_| write.is_removal || !layout.role.writes()) else {
                    continue;
                };
                if !layout.key.is_of_id() {
                    let rows = if layout.role.writes() { KeyRows::Writers } else { KeyRows::Dependents };
                    let (target, key) = (self.target_name.to_owned(), write.key.to_owned());
                    let work = Work::Key { target, key, rows, after: String::new() };
                    consequences.add(table, Refresh { work, cause: Cause::Refresh(0) });
                } else if let Some(row) = layout.key.id_in(write.key) {
                    consequences.refresh(table, &row, Cause::Refresh(0));
                }
            }
        }
    }

    /// For the batch's rows that have looked up a key which the other worker may be writing.
    pub fn refresh_own(&self, changes: &[RowChange], consequences: &mut Consequences) {
        let has_new_writer = |key| self.new_layouts_at(key).any(|id| self.registry.layout(id).role.writes());
        for change in changes {
            if change.claims.iter().any(|claim| claim.write.is_none() && has_new_writer(claim.place.key)) {
                consequences.refresh(&self.earlier.tables[&change.tag], change.row.id, Cause::Refresh(0));
            }
        }
    }

    fn new_layouts_at(&self, key: &str) -> impl Iterator<Item = LayoutId> {
        self.registry.layouts_matching(key).into_iter().filter(|id| self.earlier.table_of(*id).is_none())
    }
}
