//! Debezium's records that are no changes of rows. No I/O.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::spec::short_hash;

fn payload_of(fields: &[bytes::Bytes]) -> Option<Value> {
    let [_, value] = fields.as_chunks().0.iter().find(|[name, _]| name == "value")?;
    Some(serde_json::from_slice::<Value>(value).ok()?.get_mut("payload")?.take())
}

/// What the notifications of one snapshot have said.
#[derive(Default)]
pub struct Progress {
    tables: usize,
    read: BTreeSet<String>,
    /// How many databases have been read to the end.
    pub completed: usize,
}

impl Progress {
    pub fn take(&mut self, fields: &[bytes::Bytes]) {
        let Some(notification) = payload_of(fields) else { return };
        let text = |name| notification["additional_data"][name].as_str().unwrap_or_default();
        self.tables = self.tables.max(text("data_collections").split(',').count());
        match notification["type"].as_str() {
            Some("TABLE_SCAN_COMPLETED") => _ = self.read.insert(text("scanned_collection").to_owned()),
            Some("COMPLETED") => self.completed += 1,
            _ => {}
        }
    }

    pub fn percent(&self) -> u8 {
        (100 * self.read.len() / self.tables.max(1)).min(99) as u8
    }
}

/// A DDL statement from the log, which may have changed rows with no event.
pub struct SchemaChange {
    /// Is the same when the log gives it again.
    pub hash: String,
    /// Each as `schema.table`.
    pub tables: Vec<String>,
}

impl SchemaChange {
    pub fn read(fields: &[bytes::Bytes]) -> Option<SchemaChange> {
        let change = payload_of(fields)?;
        let (source, parts) = (&change["source"], change["tableChanges"].as_array()?);
        let is_from_log = source["snapshot"].as_str().is_none_or(|snapshot| snapshot == "false");
        let parent = source["schema"].as_str().or(source["db"].as_str())?;
        let tables = source["table"].as_str()?.split(',').map(|table| format!("{parent}.{table}")).collect();
        (is_from_log && parts.iter().any(|part| part["type"] != "CREATE"))
            .then(|| SchemaChange { hash: short_hash(json!([source, change["ddl"]]).to_string()), tables })
    }
}
