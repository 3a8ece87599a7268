//! The publication, which says whose changes the log gives us.

use std::collections::{BTreeMap, HashMap};

use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Deserialize;

use super::catalog::{Leaf, Server, Table};
use super::connection::Connection;
use super::failure::Failure;
use crate::error::PipelineError;
use crate::redis::SILENCE_TIMEOUT;
use crate::source::database::StorageVersion;
use crate::spec::Capture;

pub(super) const WITH_GENERATED: &str = "(publish_generated_columns = stored)";

#[derive(Clone, Debug, Deserialize)]
pub struct Publication {
    pub oid: u32,
    /// Changes whenever its options or its owner do.
    pub version: u64,
    comment: Option<String>,
    pub is_owned: bool,
    pub has_every_operation: bool,
    pub has_generated_columns: bool,
    /// Whether partitions are sent under the name of their root.
    pub is_via_root: bool,
    pub has_all_tables: bool,
    /// Each with its membership.
    schemas: HashMap<String, u32>,
    /// By OID.
    pub members: BTreeMap<u32, Member>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Member {
    pub oid: u32,
    /// Is new each time that the table is added.
    pub membership: u32,
    /// Quoted as SQL needs it.
    pub name: String,
    /// Whether it has a row filter or a column list.
    pub is_partial: bool,
}

impl Publication {
    /// If the table is published, a number that stays the same for as long as it is.
    pub fn membership(&self, table: &Table) -> Option<u32> {
        let of = |oid| self.members.get(&oid).map(|member| member.membership);
        let by_leaves = || table.leaves.iter().map(|leaf| of(leaf.oid)).collect::<Option<Vec<_>>>()?.into_iter().max();
        of(table.oid)
            .or(self.has_all_tables.then_some(0))
            .or(self.schemas.get(&table.schema).copied())
            .or_else(by_leaves)
    }

    /// See [`Tracked::continuity`](crate::source::database::Tracked). A table that is published by name cannot be made
    /// unlogged, nor leave with its schema.
    pub fn continuity(&self, table: &Table) -> Vec<StorageVersion> {
        let is_member = |oid| self.members.contains_key(&oid);
        let is_by_schema = !self.has_all_tables && !is_member(table.oid) && self.schemas.contains_key(&table.schema);
        let number =
            |leaf: &Leaf| (u64::from(if is_by_schema { leaf.placement } else { 0 }) << 32) | u64::from(leaf.storage);
        table
            .leaves
            .iter()
            .filter(|leaf| !is_member(leaf.oid))
            .map(|leaf| StorageVersion { oid: leaf.oid, version: number(leaf) })
            .collect()
    }

    pub fn is_made_by(&self, capture: &Capture) -> bool {
        self.comment == Some(comment_of(capture))
    }

    pub fn is_partial(&self, table: &Table) -> bool {
        table.oids().any(|oid| self.members.get(&oid).is_some_and(|member| member.is_partial))
    }
}

/// The comment by which a source knows its own publications, whatever becomes of `state`.
fn comment_of(capture: &Capture) -> String {
    format!("Created by rdi-operator for the source {} of the pipeline {}", capture.source, capture.pipeline)
}

fn commenting(name: &str, capture: &Capture) -> String {
    format!("COMMENT ON PUBLICATION {} IS {}", escape_identifier(name), escape_literal(&comment_of(capture)))
}

pub(super) fn adding(publication: &str, table: &Table) -> String {
    format!("ALTER PUBLICATION {} ADD TABLE {}", escape_identifier(publication), table.alone())
}

/// The database's publications.
pub(super) struct Publications<'a>(pub &'a Connection);

impl Publications<'_> {
    pub fn publication(&self, name: &str, server: &Server) -> Result<Option<Publication>, PipelineError> {
        let schemas = match server.version {
            ..150_000 => "'{}'::json",
            _ => {
                "(SELECT coalesce(json_object_agg(nspname, s.oid::int8), '{}') FROM pg_publication_namespace s
                   JOIN pg_namespace n ON n.oid = pnnspid WHERE pnpubid = p.oid)"
            }
        };
        let sql = format!(
            "SELECT json_build_object('oid', p.oid::int8, 'is_owned', pg_has_role(pubowner, 'USAGE'),
              'version', p.xmin::text::int8, 'comment', obj_description(p.oid, 'pg_publication'),
               'has_every_operation', pubinsert AND pubupdate AND pubdelete AND pubtruncate,
              'has_generated_columns', to_jsonb(p) ->> 'pubgencols' IS NOT DISTINCT FROM 's',
              'is_via_root', to_jsonb(p) ->> 'pubviaroot' IS NOT DISTINCT FROM 'true',
              'has_all_tables', puballtables, 'schemas', {schemas},
              'members', (SELECT coalesce(json_object_agg(prrelid::int8, json_build_object(
                    'oid', prrelid::int8, 'membership', r.oid::int8, 'name', prrelid::regclass::text,
                  'is_partial', coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)), '{{}}')
                FROM pg_publication_rel r WHERE prpubid = p.oid))::text
            FROM pg_publication p WHERE pubname = $1"
        );
        self.0.ask(&sql, &[&name])
    }

    pub fn may_create_publication(&self) -> Result<bool, PipelineError> {
        self.0.ask("SELECT has_database_privilege(current_database(), 'CREATE')::text", &[])
    }

    /// Partitions are published under their own names, because the TRUNCATE of one would otherwise not be sent.
    pub fn create_publication(&self, name: &str, capture: &Capture, server: &Server) -> Result<(), PipelineError> {
        let with = if server.publishes_generated_columns() { format!("WITH {WITH_GENERATED}") } else { String::new() };
        let sql = format!("CREATE PUBLICATION {} {with}; {}", escape_identifier(name), commenting(name, capture));
        self.0.execute(&sql, SILENCE_TIMEOUT).map_err(|failure| self.0.error_of(failure))
    }

    pub fn mark_publication(&self, name: &str, capture: &Capture) -> Result<(), PipelineError> {
        self.0.execute(&commenting(name, capture), SILENCE_TIMEOUT).map_err(|failure| self.0.error_of(failure))
    }

    pub fn publications_made_by(&self, capture: &Capture) -> Result<Vec<String>, PipelineError> {
        let sql = "SELECT coalesce(json_agg(pubname), '[]')::text FROM pg_publication
            WHERE obj_description(oid, 'pg_publication') = $1";
        self.0.ask(sql, &[&comment_of(capture)])
    }

    pub fn drop_publication(&self, name: &str) -> Result<(), PipelineError> {
        let sql = format!("DROP PUBLICATION IF EXISTS {}", escape_identifier(name));
        self.0.execute(&sql, SILENCE_TIMEOUT).map_err(|failure| self.0.error_of(failure))
    }

    pub fn publish(&self, publication: &str, table: &Table) -> Result<(), PipelineError> {
        self.try_to(&adding(publication, table))
    }

    pub fn unpublish(&self, publication: &str, member: &Member) -> Result<(), PipelineError> {
        self.try_to(&format!("ALTER PUBLICATION {} DROP TABLE ONLY {}", escape_identifier(publication), member.name))
    }

    /// The caller looks at the publication afterwards, and tries again later, so a table that is locked or has just
    /// been dropped is no error.
    pub fn try_to(&self, sql: &str) -> Result<(), PipelineError> {
        match self.0.execute(sql, SILENCE_TIMEOUT) {
            Err(Failure::Refused { code, .. }) if ["55P03", "42P01", "42704", "42710"].contains(&code.as_str()) => {
                Ok(())
            }
            result => result.map_err(|failure| self.0.error_of(failure)),
        }
    }
}
