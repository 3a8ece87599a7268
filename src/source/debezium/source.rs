//! What an event's `source` says of where the change was made.

use crate::record::{Member, Object, PartlyRead, Table};

/// The other members tell of the log, and differ from one event to the next.
const MEMBERS: [&str; 6] = ["connector", "name", "db", "schema", "table", "collection"];

pub(super) struct Source<'a> {
    /// What it was read from.
    members: &'a [Member<'a>],
    pub connector: Option<&'a str>,
    pub is_document: bool,
    server: Option<&'a str>,
    db: Option<&'a str>,
    schema: Option<&'a str>,
    table: Option<&'a str>,
    collection: Option<&'a str>,
}

impl<'a> Source<'a> {
    pub const READ: PartlyRead = PartlyRead { name: "source", members: &MEMBERS };

    /// The parser mostly gives the very object that `last` was read from.
    #[inline]
    pub fn of<'l>(envelope: Object<'a>, last: &'l mut Option<Source<'a>>) -> &'l Source<'a> {
        let members = envelope.get("source").and_then(|source| source.as_object()).unwrap_or_default().members();
        last.take_if(|last| !std::ptr::eq(last.members, members));
        last.get_or_insert_with(|| Source::read(members))
    }

    fn read(members: &'a [Member<'a>]) -> Source<'a> {
        let mut found = [None; MEMBERS.len()];
        for &(name, value) in members {
            if let Some(index) = MEMBERS.iter().position(|member| *member == name) {
                found[index] = Some(value);
            }
        }
        let [connector, server, db, schema, table, collection] = found.map(|value| value?.as_text());
        let [.., is_document] = found.map(|value| value.is_some());
        Source { members, connector, is_document, server, db, schema, table, collection }
    }

    pub fn table(&self) -> Option<Table<'a>> {
        Some(Table { server: self.server, db: self.db, schema: self.schema, name: self.table.or(self.collection)? })
    }
}
