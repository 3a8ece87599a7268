//! Decodes Debezium's change events.

mod logical;
mod mongo;
mod object;
mod schema;
mod source;
mod sql_server;
mod unavailable;
mod wrapping;

use object::object;
use source::Source;
pub use wrapping::Earlier;
use wrapping::{EarlierPart, Part};

use crate::record::{Arena, Change, Object, OldRow, Op, Position, RowSchema, Table, Value};

#[derive(Debug)]
pub enum Event<'a> {
    Change(Change<'a>),
    Truncate(Table<'a>),
    /// A tombstone, a heartbeat, or news of a schema or a transaction.
    NoChange,
}

#[derive(Debug)]
pub struct Undecodable<'a> {
    pub table: Option<Table<'a>>,
    pub reason: String,
}

impl From<String> for Undecodable<'_> {
    fn from(reason: String) -> Self {
        Undecodable { table: None, reason }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Decoder {
    pub max_event_bytes: usize,
    /// Whether PostgreSQL's old rows are known to hold true values.
    pub full_rows: bool,
    /// Whether MongoDB is known to look up the document of each update. One with none is then deleted, as a later event says.
    pub full_documents: bool,
}

impl Decoder {
    pub fn check_size(&self, bytes: usize) -> Result<(), Undecodable<'static>> {
        match self.max_event_bytes {
            limit if bytes > limit => {
                Err(format!("the event has {bytes} bytes, and processors.max_event_bytes is {limit}").into())
            }
            _ => Ok(()),
        }
    }

    /// `fields` are the names and values of a stream's entry, in turn.
    pub fn decode_entry<'a>(
        &self,
        fields: &[&'a [u8]],
        at: Position,
        earlier: &mut Earlier<'a>,
        arena: &'a Arena,
    ) -> Result<Event<'a>, Undecodable<'a>> {
        self.check_size(fields.iter().map(|field| field.len()).sum())?;
        let pairs = fields.as_chunks().0;
        let named = |wanted: &[u8]| pairs.iter().find(|[name, _]| *name == wanted).map(|[_, value]| *value);
        let (key, value) = match (named(b"value"), pairs) {
            (Some(value), _) => (named(b"key").unwrap_or_default(), value),
            (None, [[key, value]]) => (*key, *value),
            _ => return Err("the entry has several fields, and none is named value".to_owned().into()),
        };
        let parse = |what, json: &'a [u8], last: &mut EarlierPart<'a>| match json.trim_ascii() {
            b"" | b"default" => Ok(Value::Null),
            json => last.parse(json, arena).map_err(|error| format!("the event's {what} cannot be read: {error}")),
        };
        match parse("value", value, &mut earlier.value)? {
            Value::Null => Ok(Event::NoChange),
            value => self.decode(parse("key", key, &mut earlier.key), value, at, earlier, arena),
        }
    }

    /// A key that could not be read matters only if the value turns out to be a change.
    pub fn decode<'a>(
        &self,
        key: Result<Value<'a>, String>,
        value: Value<'a>,
        position: Position,
        earlier: &mut Earlier<'a>,
        arena: &'a Arena,
    ) -> Result<Event<'a>, Undecodable<'a>> {
        let value = Part::unwrap(value);
        let envelope = match value.payload {
            Value::Null => return Ok(Event::NoChange),
            Value::Object(envelope) => envelope,
            other => return Err(format!("the event's value is of type {}, not an object", other.type_name()).into()),
        };
        let source = Source::of(envelope, &mut earlier.source);
        let table = source.table();
        let fail = |reason: &str| Undecodable { table, reason: reason.to_owned() };
        let code = match envelope.get("op").and_then(Value::as_text) {
            Some("m") => return Ok(Event::NoChange),
            Some(code) => code,
            None if is_news(envelope) => return Ok(Event::NoChange),
            None => return Err(fail("the event has no `op`; Debezium's envelope must not be unwrapped")),
        };
        let table = table.ok_or_else(|| fail("the event names no table in `source`"))?;
        let op = match Op::from_code(code) {
            Some(op) => op,
            None if code == "t" => return Ok(Event::Truncate(table)),
            None => return Err(fail("the event's `op` is none of r, c, u, d, t and m")),
        };
        let lacks_document = || source.is_document && Value::from(envelope.get("after")).is_null();
        if self.full_documents && op == Op::Update && lacks_document() {
            return Ok(Event::NoChange);
        }
        let mut change = Change::empty(op, table, position);
        key.and_then(|key| self.fill(&mut change, Part::unwrap(key), value, source, arena))
            .map_err(|reason| fail(&reason))?;
        Ok(Event::Change(change))
    }

    fn fill<'a>(
        &self,
        change: &mut Change<'a>,
        key: Part<'a>,
        value: Part<'a>,
        source: &Source,
        arena: &'a Arena,
    ) -> Result<(), String> {
        change.key =
            object(key.payload, "key")?.map(|columns| schema::convert_row(columns, key.schema, arena)).transpose()?;
        if source.is_document {
            change.row_schema = RowSchema::Free;
            mongo::fill(change, value.payload, arena)?;
        } else {
            change.row_schema = if value.schema.is_null() { RowSchema::Undeclared } else { RowSchema::Declared };
            let row = |part| {
                let row = object(value.payload.get(part).into(), part)?.map(|row| unavailable::mark(row, arena));
                row.map(|row| schema::convert_row(row, schema::of_field(value.schema, part), arena)).transpose()
            };
            change.before = row("before")?;
            change.after = row("after")?;
            if matches!(source.connector, Some("sqlserver")) && change.op == Op::Update {
                sql_server::restore_unchanged(change, schema::of_field(value.schema, "before"), arena);
            }
            change.after = change.after.map(|after| unavailable::fill(after, change.before, arena));
        }
        if change.op != Op::Delete && change.after.is_none() {
            return Err("the event has no `after`".to_owned());
        }
        let key = change.key.unwrap_or_default();
        let is_key_only = change.before.is_none_or(|before| before.names().all(|name| key.get(name).is_some()));
        if change.op == Op::Delete && is_key_only {
            change.before = change.before.filter(|before| !before.is_empty()).or(change.key);
            change.old_row = OldRow::KeyOnly;
        } else if matches!(source.connector, Some("postgresql")) && !self.full_rows {
            change.old_row = OldRow::MaybeBlanked;
        }
        Ok(())
    }
}

/// Whether an event with no `op` is a heartbeat, a schema change, or the start or end of a transaction.
fn is_news(envelope: Object) -> bool {
    let is_heartbeat = !envelope.is_empty() && envelope.names().all(|name| matches!(name, "ts_ms" | "ts_us" | "ts_ns"));
    is_heartbeat
        || envelope.names().any(|name| matches!(name, "ddl" | "tableChanges" | "databaseName"))
        || matches!(envelope.get("status"), Some(Value::Text("BEGIN" | "END"))) && envelope.get("id").is_some()
}
