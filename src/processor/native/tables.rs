//! Keeps the tracked tables, the publication and the plans in step with the catalog and the jobs.

use std::collections::BTreeMap;

use serde_json::json;

use super::former::Former;
use super::inspect::Selected;
use super::plan::Sighting;
use super::progress::{Recipe, TableProgress};
use super::session::Session;
use crate::engine::{JobId, Needs};
use crate::processor::report::Counted;
use crate::server::Trouble;
use crate::source::postgres::{Fault, Names, Publication, Tracked};
use crate::source::streams::Changes;
use crate::spec::status::Reason;
use crate::spec::{Backfill, Snapshots};

/// A table whose changes are followed.
pub(super) struct Live {
    pub tracked: Tracked,
    /// Its name in the progress.
    pub name: String,
    pub job: JobId,
    pub needs: Needs,
    pub warnings: Vec<Fault>,
    /// Columns that its job names and that are not there.
    pub missing: Vec<Fault>,
    pub is_automatic: bool,
    /// With the recipes that they were compiled from.
    pub formers: (Vec<Recipe>, Vec<Former>),
}

/// A table that a job selects and that is not followed.
pub(super) struct Blocked {
    pub table: (String, String),
    pub job: JobId,
    pub why: Trouble,
}

impl Session<'_, '_> {
    pub(super) fn refresh(&mut self) -> Result<(), Trouble> {
        let mut publication = self.database.publication(&self.names.publication, &self.server)?;
        let expected = self.progress.log.origin.as_ref().map(|origin| origin.publication);
        if self.log.is_some()
            && publication.as_ref().filter(|one| one.has_every_operation).map(|one| one.oid) != expected
        {
            return Err(self.database.complain(Reason::ServerRefuses, "its publication has been changed or dropped"));
        }
        let selected = self.inspector().tables(&self.server, publication.as_ref())?;
        let (fit, unfit): (Vec<_>, Vec<_>) = selected.into_iter().partition(|table| self.objections(table).is_empty());
        self.blocked =
            unfit.iter().map(|table| blocked(table, Reason::TableUnfit, self.objections(table).join(" | "))).collect();
        if let Some(before) = publication.as_ref().filter(|_| self.log.is_some())
            && self.republish(before, &fit)?
        {
            publication = self.database.publication(&self.names.publication, &self.server)?;
        }

        let (mut changes, mut earlier) = (Changes::default(), std::mem::take(&mut self.tables));
        for table in fit {
            let membership = publication.as_ref().and_then(|publication| publication.membership(&table.tracked.table));
            match membership.or(self.log.is_none().then_some(0)) {
                Some(membership) => self.follow(table, membership, &mut earlier, &mut changes)?,
                None => self.blocked.push(blocked(
                    &table,
                    Reason::Starting,
                    "it is locked, and cannot be published yet".to_owned(),
                )),
            }
        }
        self.let_go_of_the_rest(&mut changes);
        self.roots = self
            .tables
            .iter()
            .flat_map(|(root, live)| {
                live.tracked.table.leaves.iter().map(|leaf| leaf.oid).chain([*root]).map(|oid| (oid, *root))
            })
            .collect();
        self.note_columns_of_the_log();
        self.compile_formers();
        self.log.iter_mut().for_each(|log| log.forget_layouts());
        self.worker.has_planned = true;
        self.save(changes)
    }

    /// A missing column keeps a table from being loaded, but does not take one out of service.
    fn objections(&self, table: &Selected) -> Vec<String> {
        let is_in_service =
            self.progress.tables.get(&table.tracked.table.quoted()).is_some_and(|known| known.membership.is_some());
        let missing = table.faults.missing_columns.iter().filter(|_| !is_in_service);
        table.faults.errors.iter().chain(missing).map(ToString::to_string).collect()
    }

    /// Gives true if anything was tried. Another's tables are never taken out of a publication that may be shared.
    fn republish(&mut self, publication: &Publication, fit: &[Selected]) -> Result<bool, Trouble> {
        let (name, log) = (self.names.publication.clone(), &self.progress.log);
        let is_own = name == Names::own(&self.state.keys.identity, self.worker.source);
        let is_made = log.made_publications.contains(&(self.server.identifier.clone(), name.clone()));
        let may_alter = self.inspector().may_alter(Some(publication));
        let may_drop = |oid| may_alter && (is_own || is_made && log.published.contains(&oid));
        let is_wanted = |oid| {
            fit.iter()
                .map(|one| &one.tracked.table)
                .any(|table| table.oid == oid || table.leaves.iter().any(|leaf| leaf.oid == oid))
        };
        let spare: Vec<_> =
            publication.members.iter().filter(|member| may_drop(member.oid) && !is_wanted(member.oid)).collect();
        let missing: Vec<_> =
            fit.iter().map(|one| &one.tracked.table).filter(|table| publication.membership(table).is_none()).collect();
        if !missing.is_empty() {
            self.progress.log.published.extend(missing.iter().map(|table| table.oid));
            self.save(Changes::default())?;
        }
        spare.iter().try_for_each(|member| self.database.unpublish(&name, member))?;
        missing.iter().try_for_each(|table| self.database.publish(&name, table))?;
        Ok(spare.len() + missing.len() > 0)
    }

    fn follow(
        &mut self,
        table: Selected,
        membership: u32,
        earlier: &mut BTreeMap<u32, Live>,
        changes: &mut Changes,
    ) -> Result<(), Trouble> {
        let Selected { tracked, job, needs, faults } = table;
        let (post, snapshots) = (self.worker.post, self.worker.capture.snapshots);
        let (name, job_name) = (tracked.table.quoted(), post.engine.name_of(job));
        let declared = post.definition.jobs.iter().find(|declared| declared.name == job_name);
        let is_automatic =
            snapshots != Snapshots::OnRequest && declared.is_none_or(|job| job.spec.backfill != Some(Backfill::Manual));
        let recipe = self.recipe(&tracked, job);
        let known = self.progress.tables.entry(name.clone()).or_insert_with(|| TableProgress {
            schema: tracked.table.schema.clone(),
            name: tracked.table.name.clone(),
            ..TableProgress::default()
        });
        let partitions: Vec<_> = tracked.table.leaves.iter().filter(|_| tracked.table.is_partitioned).collect();
        let is_followed = known.oid == tracked.table.oid && known.membership == Some(membership);
        let sighting = Sighting {
            oid: tracked.table.oid,
            membership,
            has_gained_rows: is_followed
                && partitions.iter().any(|leaf| {
                    !known.partitions.contains(&(leaf.oid, leaf.attachment)) && self.database.has_rows(leaf)
                }),
            partitions: partitions.iter().map(|leaf| (leaf.oid, leaf.attachment)).collect(),
            requests: [post.definition.pipeline.backfill_request(), declared.and_then(|job| job.backfill_request())],
            has_former_job: post.engine.job_named(&known.recipe.job).is_some(),
            is_automatic,
            recipe,
        };
        // A transaction that was open when the table was published may have changed rows that the log will not give.
        if !is_followed && is_automatic && self.log.is_some() {
            known.reread_after = Some(self.database.next_xid()?);
        }
        known.is_wanted |= is_automatic && snapshots == Snapshots::AtEachStart && !self.worker.has_planned;
        if known.update(sighting) {
            tracing::warn!(job = job_name, table = %tracked.table, "some changes were not followed, so keys may be out of date, or belong to deleted rows");
            self.count(changes, job_name, &tracked.table.name, Counted::Missed, 1);
        }
        let before = earlier.remove(&tracked.table.oid).filter(|before| before.tracked == tracked);
        if before.is_none() {
            self.backfill.discard(tracked.table.oid);
        }
        let (formers, warnings, missing) =
            (before.map(|before| before.formers).unwrap_or_default(), faults.warnings, faults.missing_columns);
        self.tables
            .insert(tracked.table.oid, Live { tracked, name, job, needs, warnings, missing, is_automatic, formers });
        Ok(())
    }

    fn recipe(&self, tracked: &Tracked, job: JobId) -> Recipe {
        let post = self.worker.post;
        let captured =
            tracked.table.columns.iter().filter(|column| tracked.captured().any(|field| field.name == column.name));
        let targets = post
            .definition
            .pipeline
            .spec
            .targets
            .values()
            .enumerate()
            .filter(|(index, _)| post.engine.writes_to(job, *index));
        let addresses: Vec<_> = targets
            .filter_map(|(_, target)| target.connection.as_ref())
            .map(|one| json!([one.host_and_port(), one.db]))
            .collect();
        Recipe {
            job: post.engine.name_of(job).to_owned(),
            shape: post.engine.shape_of(job).clone(),
            columns: captured
                .map(|column| {
                    (column.number, column.name.clone(), format!("{}({})", column.type_oid, column.type_modifier))
                })
                .collect(),
            key: tracked.key.clone(),
            settings: json!({"spelling": tracked.spelling, "snapshot_sql": tracked.snapshot_sql, "targets": addresses}),
        }
    }

    /// A table that is dropped or renamed under its job leaves its keys behind, which the job must tell.
    fn let_go_of_the_rest(&mut self, changes: &mut Changes) {
        let (post, mut gone) = (self.worker.post, Vec::new());
        let is_live = |name: &String| self.tables.values().any(|live| live.name == *name);
        for (_, known) in
            self.progress.tables.iter_mut().filter(|(name, known)| known.membership.is_some() && !is_live(name))
        {
            known.membership = None;
            self.backfill.discard(known.oid);
            let capture = &self.worker.capture;
            let table = crate::record::Table {
                server: Some(&capture.server_name),
                db: Some(&self.server.database),
                schema: Some(&known.schema),
                name: &known.name,
            };
            if let crate::engine::Route::To(job) = post.engine.route(&table)
                && capture.takes_table(&known.schema, &known.name)
            {
                gone.push((post.engine.name_of(job), known.name.clone()));
            }
        }
        gone.into_iter().for_each(|(job, table)| self.count(changes, job, &table, Counted::Missed, 1));
    }

    /// The log can bring a column that came and went between two looks at the catalog. Its field must be taken back too.
    fn note_columns_of_the_log(&mut self) {
        for (relation, names) in self.log.iter_mut().flat_map(|log| log.take_new_columns()) {
            let Some(live) = self.roots.get(&relation).and_then(|root| self.tables.get(root)) else { continue };
            let Some(known) = self.progress.tables.get_mut(&live.name) else { continue };
            let is_known = |name: &String| live.tracked.table.columns.iter().any(|column| column.name == *name);
            let strangers: Vec<_> =
                names.into_iter().filter(|name| !is_known(name)).map(|name| (0, name, String::new())).collect();
            if !strangers.is_empty() {
                known.remember(Recipe {
                    columns: [known.recipe.columns.clone(), strangers].concat(),
                    ..known.recipe.clone()
                });
                known.is_wanted |= live.is_automatic;
            }
        }
    }

    pub(super) fn compile_formers(&mut self) {
        for live in self.tables.values_mut() {
            if let Some(known) = self.progress.tables.get(&live.name).filter(|known| known.formers != live.formers.0) {
                let compiled = known
                    .formers
                    .iter()
                    .filter_map(|recipe| Former::compile(recipe, &known.recipe, self.worker.post.engine));
                live.formers = (known.formers.clone(), compiled.collect());
            }
        }
    }
}

fn blocked(table: &Selected, reason: Reason, message: String) -> Blocked {
    let name = (table.tracked.table.schema.clone(), table.tracked.table.name.clone());
    Blocked { table: name, job: table.job, why: Trouble::new(reason, message) }
}
