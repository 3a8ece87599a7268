//! What an event's `source` says of where the change was made.

use crate::record::{Object, PartlyRead, Table};

#[derive(Default)]
pub(super) struct Source<'a> {
    pub connector: Option<&'a str>,
    pub is_document: bool,
    server: Option<&'a str>,
    db: Option<&'a str>,
    schema: Option<&'a str>,
    table: Option<&'a str>,
    collection: Option<&'a str>,
}

impl<'a> Source<'a> {
    /// The members that [`Source::of`] reads. The others tell of the log, and differ from one event to the next.
    pub const READ: PartlyRead =
        PartlyRead { name: "source", members: &["connector", "name", "db", "schema", "table", "collection"] };

    pub fn of(envelope: Object<'a>) -> Source<'a> {
        let mut source = Source::default();
        for (name, value) in envelope.get("source").and_then(|source| source.as_object()).unwrap_or_default().iter() {
            match name {
                "connector" => source.connector = value.as_text(),
                "name" => source.server = value.as_text(),
                "db" => source.db = value.as_text(),
                "schema" => source.schema = value.as_text(),
                "table" => source.table = value.as_text(),
                "collection" => (source.collection, source.is_document) = (value.as_text(), true),
                _ => {}
            }
        }
        source
    }

    pub fn table(&self) -> Option<Table<'a>> {
        Some(Table { server: self.server, db: self.db, schema: self.schema, name: self.table.or(self.collection)? })
    }
}
