//! Debezium's records that are no changes of rows. No I/O.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::spec::short_hash;

/// Starts the `_id` of the delete that stands for a dropped or renamed collection.
const GONE: &str = "rdi-operator.dev/collection-gone ";

static AFFECTS_OTHERS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\b(drop\s+(database|schema)|exchange\s+partition)\b").expect("a valid pattern"));

fn field<'f>(fields: &'f [bytes::Bytes], wanted: &str) -> Option<&'f bytes::Bytes> {
    fields.as_chunks().0.iter().find(|[name, _]| name == wanted).map(|[_, value]| value)
}

fn payload_of(part: &[u8]) -> Option<Value> {
    Some(serde_json::from_slice::<Value>(part).ok()?.get_mut("payload")?.take())
}

/// Debezium drops MongoDB's events for `drop` and `rename`. This stage of its change stream disguises each as a delete
/// in a collection that matches `tables`.
pub fn mongo_pipeline(tables: &str) -> Value {
    let name_of =
        |side: &str| json!({"$ifNull": [{"$concat": [format!("${side}.db"), ".", format!("${side}.coll")]}, ""]});
    let takes_new_name = json!({"$regexMatch": {"input": name_of("to"), "regex": {"$literal": format!("^(?:{tables})$")}, "options": "i"}});
    let delete = json!({
        "operationType": "delete",
        "ns": {"$ifNull": [{"$cond": [takes_new_name, "$to", null]}, "$ns"]},
        "documentKey": {"_id": {"$concat": [GONE, name_of("ns"), "\n", name_of("to")]}},
    });
    json!([{"$replaceWith": {"$cond": [{"$in": ["$operationType", ["drop", "rename"]]}, {"$mergeObjects": ["$$ROOT", delete]}, "$$ROOT"]}}])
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
        let Some(notification) = field(fields, "value").and_then(|value| payload_of(value)) else { return };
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
    /// Each as `schema.table` or `table`. `None` if the statement does not name all that it affects.
    pub tables: Option<Vec<String>>,
}

impl SchemaChange {
    /// Reads an event that [`mongo_pipeline`] has made.
    pub fn of_collection(fields: &[bytes::Bytes]) -> Option<SchemaChange> {
        let key = field(fields, "key").filter(|key| key.windows(GONE.len()).any(|part| part == GONE.as_bytes()))?;
        let id: String = serde_json::from_str(payload_of(key)?["id"].as_str()?).ok()?;
        let tables = Some(id.strip_prefix(GONE)?.lines().map(str::to_owned).collect());
        let change = field(fields, "value").and_then(|value| payload_of(value)).unwrap_or_default();
        Some(SchemaChange { hash: short_hash(json!([id, change["source"]]).to_string()), tables })
    }

    pub fn read(fields: &[bytes::Bytes]) -> Option<SchemaChange> {
        let change = payload_of(field(fields, "value")?)?;
        let (source, ddl) = (&change["source"], change["ddl"].as_str().unwrap_or_default());
        let is_altering = change["tableChanges"].as_array()?.iter().any(|part| part["type"] != "CREATE");
        let (parent, names) =
            (source["schema"].as_str().or(source["db"].as_str()), source["table"].as_str().unwrap_or_default());
        // A rename has both names, and only the new one's schema.
        let qualified = names.split(',').map(|name| format!("{}.{name}", parent.unwrap_or_default()));
        let tables =
            qualified.chain(names.split(',').filter(|_| ddl.to_lowercase().contains("rename")).map(str::to_owned));
        let tables = (!AFFECTS_OTHERS.is_match(ddl)).then(|| tables.filter(|_| is_altering).collect());
        let is_from_log = source["snapshot"].as_str().is_none_or(|snapshot| snapshot == "false");
        is_from_log.then(|| SchemaChange { hash: short_hash(json!([source, ddl]).to_string()), tables })
    }
}
