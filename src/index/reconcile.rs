//! Holds each record of a batch against the index, and decides what is written, removed and read again. No I/O.

use std::collections::BTreeMap;

use super::changes::{Claim, RowChange};
use super::consequences::{Consequences, NoticeKind};
use super::entry::{Entry, Holder, KEPT_EPOCH, Place, Version};
use super::layout::{Layout, Ownership, Role};
use super::refresh::{Cause, KeyRows, Refresh, Work};
use super::registry::{Registry, TableRecord, TableStatus};
use super::removal::{Departure, Manner, Removal};
use super::row::Coverage;
use super::view::{RowKey, View};
use crate::engine::{Action, Expiry, Retraction, Write};
use crate::record::{Arena, Op};

/// A longer chain of lookups is taken for a cycle.
const MAX_LOOKUP_DEPTH: u8 = 16;

pub(super) enum Verdict<'a> {
    Write(&'a [Write<'a>]),
    /// A delete whose row cannot be found.
    Unplaced,
    /// A default key is another row's.
    Conflict {
        write: &'a Write<'a>,
        holder: Holder<'a>,
    },
}

pub(super) struct Reconciler<'r, 'a> {
    pub registry: &'r Registry,
    pub view: &'r mut View<'a>,
    pub consequences: &'r mut Consequences,
    pub target: usize,
    pub target_name: &'r str,
    /// The order of the last write.
    pub clock: &'r mut u64,
    /// The keys that others may depend on and that have changed, each with the longest chain of lookups that led to that.
    pub changed: BTreeMap<&'a str, u8>,
    pub arena: &'a Arena,
}

impl<'a> Reconciler<'_, 'a> {
    pub fn reconcile(&mut self, change: &RowChange<'a>) -> Verdict<'a> {
        let (row, table) = ((change.tag, change.row.id), change.row.table);
        let old = self.view.entry(row).cloned();
        let is_known = change.row.old_id.map_or(old.is_some(), |id| self.view.entry((change.tag, id)).is_some());
        let infers = !is_known && !change.is_repeat && table.coverage != Coverage::Complete;
        if infers && change.is_unplaced && table.coverage == Coverage::Incomplete {
            return Verdict::Unplaced;
        }
        let takes_id = matches!(change.row.cause, Cause::Change | Cause::Inserted)
            && (change.row.op == Op::Create || change.row.old_id.is_some());
        let old = old.unwrap_or_default();
        let was_there = !old.places.is_empty() && !old.is_kept();
        // The first attempt may have removed the old row's entry.
        let may_have_been_there = was_there || change.is_repeat && table.has_unlogged_deletes;
        self.consequences.replacements.extend((takes_id && may_have_been_there).then_some(change.record));
        if old.is_kept() && change.stays_kept() {
            return Verdict::Write(&[]);
        }
        if let Some(conflict) = change.claims.iter().find_map(|claim| self.conflict(change, claim, &old)) {
            return conflict;
        }
        let (mut writes, is_delete) = (Vec::new(), change.row.op == Op::Delete);
        if is_delete && self.keeps_duplicate(change, row) {
            writes.extend(change.writes.iter().filter(|write| change.output_of(write).is_none()));
            return Verdict::Write(self.arena.alloc_slice_copy(&writes));
        }
        let is_kept = |place: &Place| {
            self.registry.layout(place.layout).role.writes()
                && *change.row.cause != Cause::Prune
                && change.retained.has(place.key, place.member)
        };
        let (kept, left): (Vec<Place>, Vec<Place>) = old.places.iter().partition(|place| is_kept(place));
        let mut places: Vec<_> = change.claims.iter().map(|claim| claim.place).chain(kept).collect();
        for place in left {
            if places.iter().any(|next| next.is_at(&place) && next.fields == place.fields) {
                continue;
            }
            // A job that turns a delete into an update keeps the row's fields.
            if is_delete && places.iter().any(|next| (next.key, next.member) == (place.key, place.member)) {
                places.push(place);
            } else {
                self.leave(change, row, place, &places, &mut writes);
            }
        }
        let target = self.target;
        for write in change.writes.iter().filter(|write| write.target == target) {
            let claimed =
                change.claims.iter().position(|claim| claim.write.is_some_and(|own| std::ptr::eq(own, write)));
            match claimed {
                Some(index) => self.store(change, &change.claims[index], &mut places[index], &old, &mut writes),
                None if change.output_of(write).is_none() => writes.push(*write),
                None if (infers || change.is_repair()) && self.is_unclaimed(change, write) => {
                    self.push(change, self.leaving_nothing_empty(change, write), &mut writes)
                }
                None => {}
            }
        }
        let has_duplicate = table.id_columns == 0
            && was_there
            && match change.row.cause {
                Cause::Backfill => old.epoch == table.epoch,
                _ => {
                    old.has_duplicate
                        || !change.is_repeat && (change.row.op == Op::Create || change.row.old_id.is_some())
                }
            };
        let entry = if is_delete {
            places.iter_mut().for_each(|place| place.version = Version::default());
            Entry { epoch: KEPT_EPOCH, has_duplicate: false, places }
        } else {
            Entry { epoch: table.epoch, has_duplicate, places }
        };
        self.view.set_entry(row, Some(entry));
        let former = change.row.old_id.map(|id| (change.tag, id)).or_else(|| self.alias_of(change).filter(|_| infers));
        if let Some(former) = former.filter(|former| !self.keeps_duplicate(change, *former)) {
            for place in self.view.entry(former).cloned().unwrap_or_default().places {
                if change.is_rejected || !change.retained.has(place.key, place.member) {
                    self.leave(change, former, place, &[], &mut writes);
                }
            }
            self.view.set_entry(former, None);
        }
        Verdict::Write(self.arena.alloc_slice_copy(&writes))
    }

    /// Asks for the rows that have looked up a key which the batch has changed.
    pub fn refresh_dependents(&mut self) {
        for (key, depth) in std::mem::take(&mut self.changed) {
            let mut layouts = self.view.keys[key].layouts.iter();
            self.consequences.has_changed_lookups |= layouts.any(|id| self.registry.layout(*id).role == Role::Reads);
            self.refresh_key(key, KeyRows::Dependents, Cause::Refresh(depth + 1), |_| true);
        }
    }

    /// Asks for all rows of a key that was gone.
    pub fn restore(&mut self, key: &'a str) {
        self.refresh_key(key, KeyRows::Writers, Cause::Restore, |_| true);
    }

    /// For the delete of an external row that the index does not know: finds that row under another name of its server.
    /// A default key is left out, since there a row may be unknown because it was rejected.
    fn alias_of(&self, change: &RowChange<'a>) -> Option<RowKey<'a>> {
        let (table, id) = (change.row.table, change.row.id);
        if change.row.op != Op::Delete || table.is_readable() {
            return None;
        }
        let is_of_id = |write: &&Write| {
            change.output_of(write).is_some_and(|output| output.has_primary_key && !output.has_default_key)
        };
        let holders = change
            .writes
            .iter()
            .filter(is_of_id)
            .flat_map(|write| self.view.other_writers(write.key, (change.tag, id), self.registry));
        let is_same_table =
            |other: &TableRecord| other.source.is_empty() && (&other.label, &other.job) == (&table.label, &table.job);
        let mut aliases = holders
            .filter(|holder| holder.id == id && self.registry.table_of(holder.place.layout).is_some_and(is_same_table));
        let alias = aliases.next().map(|holder| (self.registry.layout(holder.place.layout).table, id));
        alias.filter(|alias| self.view.entry(*alias).is_some())
    }

    /// In a table with no key, only reading it tells whether an equal row is left.
    fn keeps_duplicate(&mut self, change: &RowChange, row: RowKey<'a>) -> bool {
        let has_duplicate =
            *change.row.cause == Cause::Change && self.view.entry(row).is_some_and(|entry| entry.has_duplicate);
        if has_duplicate {
            self.consequences.refresh(&self.registry.tables[&row.0], row.1, Cause::Refresh(0));
        }
        has_duplicate
    }

    fn conflict(&self, change: &RowChange<'a>, claim: &Claim<'a>, old: &Entry) -> Option<Verdict<'a>> {
        let is_exclusive = |place: &Place| {
            let layout = self.registry.layout(place.layout);
            layout.ownership == Ownership::Exclusive && layout.role.writes()
        };
        let (table, write) = (change.row.table, claim.write.filter(|_| is_exclusive(&claim.place))?);
        let is_another_row = |holder: &&Holder| {
            let (tag, other) =
                (self.registry.layout(holder.place.layout).table, self.registry.table_of(holder.place.layout));
            let is_other_table = other.is_some_and(|other| {
                other.status == TableStatus::Active && (&other.source, &other.name) != (&table.source, &table.name)
            });
            is_exclusive(&holder.place)
                && (is_other_table || tag == change.tag && table.is_id_the_key && Some(holder.id) != change.row.old_id)
        };
        let holder =
            *self.view.other_writers(write.key, (change.tag, change.row.id), self.registry).find(is_another_row)?;
        (!old.places.iter().any(|place| place.key == write.key && is_exclusive(place)))
            .then_some(Verdict::Conflict { write, holder })
    }

    /// For a removal that was worked out from an old row: returns whether it takes nothing of a row that the index has.
    fn is_unclaimed(&self, change: &RowChange<'a>, write: &Write) -> bool {
        let mut others = self.view.other_writers(write.key, (change.tag, change.row.id), self.registry);
        match change.output_of(write) {
            Some(output) if write.action == Action::DeleteKey && output.has_primary_key => {
                !others.any(|one| self.registry.layout(one.place.layout).is_owner())
            }
            _ if write.action == Action::DeleteKey => others.next().is_none(),
            _ => !others.any(|one| {
                one.place.member == write.member && self.registry.layout(one.place.layout).table == change.tag
            }),
        }
    }

    /// For such a removal of a nested row. A merge would make its path in a document that has no such rows.
    fn leaving_nothing_empty(&self, change: &RowChange<'a>, write: &Write<'a>) -> Write<'a> {
        let prunes = || self.prunes(change, write.key, (change.tag, change.row.id), |other| other.table == change.tag);
        match write.action {
            Action::JsonMerge(nulls) if write.is_nested && prunes() => {
                Write { action: Action::Retract(Retraction::Fields(nulls)), ..*write }
            }
            _ => *write,
        }
    }

    /// Pruning costs as much as the whole document, so it waits for what may be the last nested row.
    fn prunes(&self, change: &RowChange, key: &str, row: RowKey<'a>, is_sibling: impl Fn(&Layout) -> bool) -> bool {
        let mut others = self.view.other_writers(key, row, self.registry);
        change.row.table.is_readable() && !others.any(|one| is_sibling(self.registry.layout(one.place.layout)))
    }

    fn leave(
        &mut self,
        change: &RowChange<'a>,
        row: RowKey<'a>,
        place: Place<'a>,
        next: &[Place<'a>],
        writes: &mut Vec<Write<'a>>,
    ) {
        let (registry, table, layout) = (self.registry, change.row.table, self.registry.layout(place.layout));
        if !layout.role.writes() {
            return;
        }
        let is_successor = |next: &&Place| {
            let other = registry.layout(next.layout);
            next.key == place.key && other.role.writes() && other.data_type == layout.data_type
        };
        let others = || self.view.other_writers(place.key, row, registry);
        let (has_others, is_crowded) =
            (others().next().is_some(), self.view.keys.get(place.key).is_some_and(|key| key.is_crowded));
        let is_of_another_table = |id: &u32| registry.layout(*id).table != row.0 && registry.layout(*id).role.writes();
        let departure = Departure {
            registry,
            place,
            successors: next.iter().filter(is_successor).copied().collect(),
            rivals: self.view.rivals(&place, row, registry),
            is_shared: has_others || is_crowded,
            others_expire: layout.expires
                && (is_crowded || others().any(|one| registry.layout(one.place.layout).expires)),
            may_have_strangers: change.is_unplaced && table.outputs.iter().any(|output| output.may_keep_deleted)
                || registry.neighbors(place.layout).iter().any(is_of_another_table),
            can_restore: layout.role == Role::Replaces
                && others()
                    .all(|one| registry.table_of(one.place.layout).is_some_and(|table| !table.source.is_empty())),
        };
        let removal = departure.removal(self.arena);
        let is_current = |output: &crate::engine::OutputFootprint| {
            (output.target, output.data_type) == (self.target, layout.data_type)
                && output.key.iter().map_while(Option::as_deref).try_fold(place.key, str::strip_prefix).is_some()
        };
        let manner = Manner {
            target: self.target,
            checks_type: !table.outputs.iter().any(is_current),
            prunes: match layout.role {
                Role::Nested(_) => self.prunes(change, place.key, row, |other| other.role == layout.role),
                _ => table.is_readable(),
            },
        };
        let has_owners = table.outputs.iter().any(|output| output.has_primary_key && is_current(output));
        let removes_key = removal == Removal::Key;
        if let Some(write) = removal.write(&place, layout, manner, self.arena) {
            self.push(change, write, writes);
        }
        if !removes_key && departure.ends_expiry() {
            writes.push(Write {
                expiry: Expiry::Never,
                ..Write::removal(self.target, place.key, layout.data_type, Action::Keep)
            });
        }
        if departure.is_overwritten(self.arena) {
            return;
        }
        // A key that has gone with its owner stays gone, unless the job no longer has such keys.
        if removes_key && !(layout.is_owner() && has_owners) {
            self.refresh_key(place.key, KeyRows::Writers, Cause::Refresh(0), |holder| {
                (registry.layout(holder.place.layout).table, holder.id) != row
            });
        }
        departure.rivals.iter().filter(|_| !removes_key).for_each(|rival| self.hand_over(&place, rival));
    }

    /// Has a row that stays written again, if the place may hold the content of the one that leaves.
    fn hand_over(&mut self, place: &Place<'a>, rival: &Holder<'a>) {
        let (registry, (own, theirs)) = (self.registry, (place.version, rival.place.version));
        let (layout, Some(table)) = (registry.layout(rival.place.layout), registry.table_of(rival.place.layout)) else {
            return;
        };
        if layout.role.has_fields() && layout.fields.is_none() {
            // Which of them write the same fields is not known.
            let tag = layout.table;
            return self.refresh_key(place.key, KeyRows::Mergers, Cause::Refresh(0), |one| {
                !table.source.is_empty() && registry.layout(one.place.layout).table == tag
            });
        }
        let overlaps =
            place.fields(registry).zip(layout.fields.as_ref()).is_none_or(|(own, theirs)| own.overlaps(theirs));
        let may_be_newer = own.order == 0 || own.order > theirs.order;
        let is_known_to_differ = place.layout == rival.place.layout && own.digest != theirs.digest;
        if layout.has_content() && overlaps && may_be_newer && (!table.source.is_empty() || is_known_to_differ) {
            self.consequences.refresh(table, rival.id, Cause::Refresh(0));
        }
    }

    fn store(
        &mut self,
        change: &RowChange<'a>,
        claim: &Claim<'a>,
        place: &mut Place<'a>,
        old: &Entry<'a>,
        writes: &mut Vec<Write<'a>>,
    ) {
        let (registry, row, layout) = (self.registry, (change.tag, change.row.id), self.registry.layout(place.layout));
        let Some(write) = claim.write else { return };
        let rivals = self.view.rivals(place, row, registry);
        let before =
            old.places.iter().filter(|other| other.is_at(place)).map(|other| other.version).max_by_key(|one| one.order);
        let is_missing = self.view.keys.get(place.key).is_some_and(|key| key.exists == Some(false));
        let mut is_superseded = false;
        if layout.has_versions() {
            let digest = Version::digest_of(write.content());
            let unchanged = before.filter(|version| version.digest == digest && version.order > 0);
            let newer =
                || rivals.iter().filter(|rival| unchanged.is_some_and(|own| rival.place.version.order >= own.order));
            // Reading a row again does not make it the one that changed last.
            is_superseded = !is_missing
                && change.is_reread()
                && place.fields.is_empty()
                && newer().any(|rival| {
                    rival.place.layout == place.layout
                        && rival.place.version.order > unchanged.unwrap_or_default().order
                });
            place.version = unchanged.filter(|_| is_superseded || newer().next().is_none()).unwrap_or_else(|| {
                *self.clock = rivals.iter().fold(*self.clock, |clock, rival| clock.max(rival.place.version.order)) + 1;
                Version { order: *self.clock, digest }
            });
        }
        let differs = |rival: &Holder| {
            let (other, is_unknown) = (registry.layout(rival.place.layout), place.version.order == 0);
            let is_alike = other.fields == layout.fields && other.role == layout.role && place.fields.is_empty();
            let is_same_row = other.table == row.0 && Some(rival.id) == change.row.old_id
                || registry.tables[&other.table].status != TableStatus::Active;
            layout.has_content()
                && is_alike
                && !is_same_row
                && (is_unknown || rival.place.version.digest != place.version.digest)
        };
        if rivals.iter().any(differs) {
            self.consequences.note(&change.row.table.job, NoticeKind::SharedPlace);
        }
        // After an edit to another type, the key would refuse each row until the last one had left it.
        let has_old_type = |other: &Place| {
            let other = registry.layout(other.layout);
            let is_old = other.role.writes()
                && other.data_type != layout.data_type
                && !registry.tables[&other.table].may_write(place.key, other.data_type);
            is_old.then_some(other.data_type)
        };
        let own = old.places.iter().filter(|other| other.key == place.key);
        let others = self.view.other_writers(place.key, row, registry).take(16).map(|one| &one.place);
        if let Some(old_type) = own.chain(others).find_map(has_old_type) {
            writes.push(Write::removal(self.target, place.key, old_type, Action::Retract(Retraction::Key)));
        }
        if is_superseded || is_missing && *change.row.cause == Cause::Restore {
            return;
        }
        let is_other = |holder: &Holder| {
            let is_overwritten = holder.place.is_at(place) && place.fields.is_empty();
            (registry.layout(holder.place.layout).table, holder.id) != row && !is_overwritten
        };
        if is_missing {
            self.refresh_key(place.key, KeyRows::Writers, Cause::Restore, is_other);
        } else if layout.role == Role::Replaces {
            self.refresh_key(place.key, KeyRows::Mergers, Cause::Restore, |one| {
                registry.layout(one.place.layout).table != row.0
            });
        }
        // A value that the log left out is stored only if this row has written it here before.
        let was_here = before.is_some() && !is_missing && rivals.is_empty();
        let may_be_unindexed = !change.row.table.is_readable() && old.places.is_empty() && !is_missing;
        if claim.lacks_values && !was_here && !may_be_unindexed {
            self.consequences.refresh(&registry.tables[&row.0], row.1, Cause::Refresh(0));
        }
        self.push(change, *write, writes);
    }

    fn push(&mut self, change: &RowChange, write: Write<'a>, writes: &mut Vec<Write<'a>>) {
        if let Some(key) = self.view.keys.get_mut(write.key) {
            match write.action {
                Action::DeleteKey | Action::Retract(Retraction::Key) => key.exists = Some(false),
                _ if !write.is_removal => key.exists = Some(true),
                _ => {}
            }
            let depth = if let Cause::Refresh(depth) = change.row.cause { *depth } else { 0 };
            if key.layouts.iter().all(|id| self.registry.layout(*id).role.writes()) {
                // No row depends on such a key.
            } else if depth < MAX_LOOKUP_DEPTH {
                self.changed.entry(write.key).and_modify(|other| *other = depth.max(*other)).or_insert(depth);
            } else {
                self.consequences.note(&change.row.table.job, NoticeKind::LookupCycle);
            }
        }
        writes.push(write);
    }

    /// `is_wanted` picks among the rows that are known. The others of a crowded key are listed later.
    fn refresh_key(&mut self, key: &'a str, rows: KeyRows, cause: Cause, is_wanted: impl Fn(&Holder) -> bool) {
        let (registry, Some(state)) = (self.registry, self.view.keys.get(key)) else { return };
        // A row that waits for a default key can have it only once it is gone.
        let is_meant = |role: &Role| role.is_among(rows) && (*role != Role::Waits || state.exists == Some(false));
        let known = if rows == KeyRows::Dependents {
            Box::new(state.holders_at("").iter()) as Box<dyn Iterator<Item = _>>
        } else {
            Box::new(state.holders())
        };
        let has_layout = |id: &&u32| is_meant(&registry.layout(**id).role) && !registry.layout(**id).key.is_of_id();
        for holder in known.filter(|holder| is_meant(&registry.layout(holder.place.layout).role) && is_wanted(holder)) {
            registry
                .table_of(holder.place.layout)
                .into_iter()
                .for_each(|table| self.consequences.refresh(table, holder.id, cause.clone()));
        }
        let unlisted = if state.is_crowded { state.layouts.as_slice() } else { &[] };
        let place = |layout: &u32| Holder {
            id: "",
            place: Place { layout: *layout, key, member: "\0", fields: "", version: Version::default() },
        };
        for table in unlisted
            .iter()
            .filter(has_layout)
            .filter(|layout| is_wanted(&place(layout)))
            .filter_map(|layout| registry.table_of(*layout))
        {
            let work =
                Work::Key { target: self.target_name.to_owned(), key: key.to_owned(), rows, after: String::new() };
            self.consequences.add(table, Refresh { work, cause: cause.clone() });
        }
    }
}
