//! Finds the rows at keys, for work that is no part of a batch.

use super::entry::{Entry, Holder, Place, record_range};
use super::layout::Role;
use super::prefetch::{self, Wanted};
use super::refresh::KeyRows;
use super::registry::TableRecord;
use super::row::TableTag;
use super::target::RowIndex;
use super::view::View;
use crate::error::PipelineError;
use crate::record::Arena;
use crate::redis::Client;
use crate::spec::DataType;

const PAGE: usize = 2000;

pub struct IndexQuery<'q> {
    pub index: &'q mut RowIndex,
    pub target: &'q mut Client,
}

/// A key, one of its members, or one of its fields.
pub struct Location<'l> {
    pub key: &'l str,
    pub member: &'l str,
    pub path: &'l [String],
}

#[derive(Default)]
pub struct FoundRows {
    /// Each with its ID.
    pub rows: Vec<(TableRecord, String)>,
    /// Where a listing of the key goes on, if there may be more.
    pub more: Option<String>,
}

/// A place that a row has written.
pub struct RecordedPlace {
    pub key: String,
    pub data_type: DataType,
    /// Of a set, or of the parent's document.
    pub member: String,
    /// The names that lead to each value that it has merged into the key.
    pub paths: Vec<Vec<String>>,
    /// Whether the row has been deleted, and its job keeps it.
    pub is_kept: bool,
    /// Whether the whole key goes with the last such row.
    pub is_owner: bool,
}

impl FoundRows {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.more.is_none()
    }
}

impl IndexQuery<'_> {
    /// Lists one page of the rows that have a reverse record at a key. `after` is empty for the first.
    pub fn page_of(self, key: &str, rows: KeyRows, after: &str) -> Result<FoundRows, PipelineError> {
        let ((mut store, registry), arena, [first, to]) =
            (self.index.parts(self.target), Arena::new(), record_range(key, None));
        let from =
            hex::decode(after).ok().filter(|last| !last.is_empty()).map_or(first, |last| [b"(", &last[..]].concat());
        let list = redis::cmd("ZRANGEBYLEX").arg((store.keys.records_of(key), from, to, "LIMIT", 0, PAGE)).take();
        let page = store.load_records([list].into_iter(), &arena)?.concat();
        let row = |holder: &Holder| {
            let table = registry
                .table_of(holder.place.layout)
                .filter(|_| registry.layout(holder.place.layout).role.is_among(rows))?;
            Some((table.clone(), holder.id.to_owned()))
        };
        Ok(FoundRows {
            rows: page.iter().filter_map(row).collect(),
            more: page.get(PAGE - 1).map(|last| hex::encode(last.encode())),
        })
    }

    /// Returns whether each of a table's rows has an entry, and has not had its delete.
    pub fn has_rows(self, tag: TableTag, ids: &[&str]) -> Result<Vec<bool>, PipelineError> {
        let ((mut store, registry), arena, mut view) = (self.index.parts(self.target), Arena::new(), View::default());
        store.load_entries(ids.iter().map(|id| (tag, *id)), &mut view, registry, &arena)?;
        Ok(ids.iter().map(|id| view.entry((tag, id)).is_some_and(|entry| !entry.is_kept())).collect())
    }

    /// Returns the places of each of a table's rows.
    pub fn places_of(self, tag: TableTag, ids: &[&str]) -> Result<Vec<Vec<RecordedPlace>>, PipelineError> {
        let ((mut store, registry), arena, mut view) = (self.index.parts(self.target), Arena::new(), View::default());
        store.load_entries(ids.iter().map(|id| (tag, *id)), &mut view, registry, &arena)?;
        let recorded = |place: &Place, is_kept| {
            let layout = registry.layout(place.layout);
            let parent = match &layout.role {
                Role::Nested(path) => [path, &[place.member.to_owned()][..]].concat(),
                _ => Vec::new(),
            };
            let paths = place.fields(registry).map(|fields| fields.paths(&parent)).unwrap_or_default();
            let (key, member) = (place.key.to_owned(), place.member.to_owned());
            layout.role.writes().then_some(RecordedPlace {
                key,
                data_type: layout.data_type,
                member,
                paths,
                is_kept,
                is_owner: layout.is_owner(),
            })
        };
        let of_entry =
            |entry: &Entry| entry.places.iter().filter_map(|place| recorded(place, entry.is_kept())).collect();
        Ok(ids.iter().map(|id| view.entry((tag, id)).map(of_entry).unwrap_or_default()).collect())
    }

    /// Returns the rows whose IDs would give this key, whether or not they exist.
    pub fn rows_named_by(self, key: &str) -> FoundRows {
        let registry = &self.index.registry;
        let row = |id| {
            let layout = Some(registry.layout(id)).filter(|layout| layout.role.writes())?;
            Some((registry.table_of(id)?.clone(), layout.key.id_in(key)?.into_owned()))
        };
        FoundRows { rows: registry.layouts_matching(key).into_iter().filter_map(row).collect(), more: None }
    }

    /// Returns, for each location, rows that write there. If there are any, at least one is returned.
    pub fn writers_at(self, locations: &[Location]) -> Result<Vec<FoundRows>, PipelineError> {
        let ((mut store, registry), arena, mut view) = (self.index.parts(self.target), Arena::new(), View::default());
        let wanted: Wanted = locations.iter().map(|one| ((one.key, one.member), 1)).collect();
        locations
            .iter()
            .for_each(|one| view.keys.entry(one.key).or_default().layouts = registry.layouts_matching(one.key));
        prefetch::load_holders(&mut store, &wanted, &mut view, registry, &arena)?;
        let found = |location: &Location| {
            let (state, is_whole_key) =
                (&view.keys[location.key], location.member.is_empty() && location.path.is_empty());
            let is_there = |holder: &&Holder| match &registry.layout(holder.place.layout).role {
                Role::Reads | Role::Waits => false,
                _ if is_whole_key => true,
                Role::Member | Role::Nested(_) => holder.place.member == location.member,
                Role::Merges | Role::Replaces => {
                    holder.place.fields(registry).is_none_or(|fields| fields.covers(location.path))
                }
            };
            let holders: Vec<_> = if is_whole_key {
                state.holders().collect()
            } else {
                [location.member, ""].iter().flat_map(|member| state.holders_at(member)).collect()
            };
            let rows = holders
                .into_iter()
                .filter(is_there)
                .filter_map(|holder| Some((registry.table_of(holder.place.layout)?.clone(), holder.id.to_owned())));
            FoundRows { rows: rows.collect(), more: (is_whole_key && state.is_crowded).then(String::new) }
        };
        Ok(locations.iter().map(found).collect())
    }
}
