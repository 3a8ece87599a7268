//! Shows what a job would do with one line of input, by the same path that a processor takes and with no server.

use std::convert::Infallible;
use std::fmt::{self, Write};

use serde::Serialize;

use crate::engine::{Engine, JobId, Processed, Rejection, Retained};
use crate::record::{Arena, Change, Object, Op, OwnedValue, Position, Table, Value, encode, parse_json};
use crate::sink::Encoder;
use crate::source::database::Captured;
use crate::source::debezium::{Decoder, Earlier, Event};
use crate::spec::{DEFAULT_TARGET, Declared, JobSource, JobSpec, Names};

pub struct Options<'o> {
    /// The primary key, the table and the opcode of plain rows.
    pub key: &'o [String],
    pub table: Option<&'o str>,
    pub op: Op,
    pub reply: OwnedValue,
    pub full_rows: bool,
}

pub struct Previewer<'p> {
    engine: &'p Engine,
    job: JobId,
    source: JobSource,
    options: Options<'p>,
    encoder: Encoder,
}

#[derive(Serialize)]
pub struct Preview {
    pub line: usize,
    /// For a row that has been read from its table.
    #[serde(skip_serializing_if = "Option::is_none")]
    row: Option<serde_json::Value>,
    /// `written`, `filtered`, `rejected` or `skipped`.
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lookups: Vec<Command>,
    pub commands: Vec<Command>,
    /// The included fields that the line does not give.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    absent_includes: Vec<String>,
}

#[derive(Serialize)]
pub struct Command {
    connection: String,
    args: Vec<String>,
}

impl<'p> Previewer<'p> {
    pub fn new(engine: &'p Engine, job: &Declared<JobSpec>, options: Options<'p>) -> Option<Self> {
        let source = job.spec.source.clone()?;
        Some(Previewer { engine, job: engine.job_named(&job.name)?, source, options, encoder: Encoder::default() })
    }

    pub fn preview(&mut self, line: usize, json: Result<Vec<u8>, String>) -> Preview {
        let (arena, mut empty) = (Arena::new(), Preview::empty(line));
        match json.and_then(|json| self.decode(arena.alloc_slice_copy(&json), &arena)) {
            Ok(Ok(change)) => {
                let change = self.with_includes(change, &mut empty.absent_includes, &arena);
                self.preview_change(empty, change, &arena)
            }
            Ok(Err(reason)) => Preview { outcome: "skipped", reason: Some(reason), ..empty },
            Err(reason) => empty.rejected(Rejection::new("decode", reason)),
        }
    }

    /// For a row that has been read from its table. `number` counts the rows.
    pub fn preview_row<'a>(&mut self, number: usize, row: &Captured<'a>, arena: &'a Arena) -> Preview
    where
        'p: 'a,
    {
        let given = serde_json::from_str(&encode::json(row.change.after.or(row.change.key).into())).ok();
        let empty = Preview { row: given, ..Preview::empty(number) };
        match &row.fault {
            Some(fault) => empty.rejected(Rejection::new("decode", fault)),
            None => self.preview_change(empty, row.change, arena),
        }
    }

    fn preview_change<'a>(&mut self, mut preview: Preview, change: Change<'a>, arena: &'a Arena) -> Preview
    where
        'p: 'a,
    {
        let engine = self.engine;
        let Ok(mut outcomes) = engine.process(&[(self.job, change)], arena, |requests| {
            preview.lookups.extend(requests.iter().map(|request| {
                let words = [&request.command].into_iter().chain(request.args).map(ToString::to_string);
                Command::new(&engine.settings.targets[request.target], words.collect())
            }));
            Ok::<_, Infallible>(vec![Ok(self.options.reply.copy_into(arena)); requests.len()])
        });
        match outcomes.pop() {
            Some(Ok(Processed { unplaced: Some(rejection), .. })) => preview.rejected(*rejection),
            Some(Ok(processed)) => {
                let is_removed = change.op == Op::Update
                    && processed.filtered_by.is_some()
                    && matches!(processed.retained, Retained::Nothing);
                // A processor finds these in its row index.
                let delete = Change { op: Op::Delete, before: change.after, after: None, ..change };
                let removal = (is_removed && processed.writes.is_empty())
                    .then(|| engine.process_alone(&[(self.job, delete)], arena)?.pop()?.ok())
                    .flatten();
                let removals = removal.iter().flat_map(|removal| removal.writes).filter(|write| write.is_removal);
                for write in processed.writes.iter().chain(removals) {
                    let connection = &engine.settings.targets[write.target];
                    self.encoder.encode(write, false, &mut |command| {
                        preview.commands.push(Command::new(connection, command.words()))
                    });
                }
                let Some(filter) = processed.filtered_by else { return preview };
                let effect = if is_removed { ", so what the row has written is removed" } else { "" };
                let reason = Some(format!("the filter's expression gave null, false, 0 or something empty{effect}"));
                Preview { outcome: "filtered", step: Some(filter.to_owned()), reason, ..preview }
            }
            Some(Err(rejection)) => preview.rejected(rejection),
            None => preview,
        }
    }

    /// With no database, the line itself must give what is included. A delete never has that.
    fn with_includes<'a>(&self, mut change: Change<'a>, absent: &mut Vec<String>, arena: &'a Arena) -> Change<'a> {
        for include in self.engine.includes_of(self.job) {
            if let Some(row) = change.after.as_mut().filter(|row| row.get(&include.field).is_none()) {
                *row = row.with(arena.alloc_str(&include.field), Value::Null, arena);
                absent.push(include.field.clone());
            }
        }
        change
    }

    /// Gives the change, or why there is none for this job, or else why the line is bad.
    fn decode<'a>(&self, json: &'a [u8], arena: &'a Arena) -> Result<Result<Change<'a>, String>, String> {
        let line = parse_json(json, arena).map_err(|error| error.to_string())?;
        // Kafka's tools print a key and a value as JSON text inside JSON.
        let opened = |part| match line.get(part).into() {
            Value::Text("default") => Value::Null,
            Value::Text(text) => parse_json(text.as_bytes(), arena).unwrap_or(text.into()),
            other => other,
        };
        let is_record = opened("key").as_object().is_some() || line.get("topic").and(line.get("key")).is_some();
        let is_tombstone = is_record && opened("value").is_null() && line.get("value").is_some();
        let (key, value) = match line {
            _ if is_event(opened("value")) || is_tombstone => (line.get("key").map(|_| opened("key")), opened("value")),
            _ if is_event(line) || line.is_null() => (None, line),
            Value::Object(row) => return self.plain(row, arena).map(Ok),
            other => return Err(format!("expected a row or a Debezium event, found {}", other.type_name())),
        };
        let decoder = Decoder { max_event_bytes: usize::MAX, full_rows: self.options.full_rows, full_documents: false };
        let event = decoder.decode(Ok(key.into()), value, Position::default(), &mut Earlier::default(), arena);
        let mut change = match event.map_err(|bad| bad.reason)? {
            Event::Change(change) => change,
            Event::Truncate(table) => {
                return Ok(Err(format!("{table} was truncated, so what its rows have written is removed")));
            }
            Event::NoChange => return Ok(Err("the event is a tombstone, a heartbeat or other news".to_owned())),
        };
        if key.is_none() {
            change.key = Some(self.key_of(change.after.or(change.before).unwrap_or_default(), arena)?);
        }
        let is_taken = self.engine.router.routes(&change.table).jobs.contains(&self.job);
        Ok(if is_taken { Ok(change) } else { Err(format!("the job does not take the table {}", change.table)) })
    }

    fn plain<'a>(&self, row: Object<'a>, arena: &'a Arena) -> Result<Change<'a>, String> {
        let first = |names: &Option<Names>| {
            let name = names.as_ref()?.as_slice().iter().find(|name| *name != "*" && !name.starts_with("regex:"))?;
            Some(&*arena.alloc_str(name))
        };
        let name = self
            .options
            .table
            .map(|name| &*arena.alloc_str(name))
            .or(first(&self.source.table).and_then(|name| name.rsplit('.').next()))
            .unwrap_or("table");
        let (op, JobSource { server_name, db, schema, .. }) = (self.options.op, &self.source);
        let table = Table { server: first(server_name), db: first(db), schema: first(schema), name };
        Ok(Change {
            key: Some(self.key_of(row, arena)?),
            before: Some(row).filter(|_| op == Op::Delete),
            after: Some(row).filter(|_| op != Op::Delete),
            ..Change::empty(op, table, Position::default())
        })
    }

    fn key_of<'a>(&self, row: Object<'a>, arena: &'a Arena) -> Result<Object<'a>, String> {
        if self.options.key.is_empty() {
            return Ok(Object::collect(row.iter().find(|(name, _)| *name == "id").or(row.iter().next()), arena));
        }
        let column =
            |name: &String| row.iter().find(|(other, _)| other == name).ok_or(format!("the row has no column {name}"));
        Ok(Object::with_last_values(&self.options.key.iter().map(column).collect::<Result<Vec<_>, _>>()?, arena))
    }
}

fn is_event(value: Value) -> bool {
    let envelope = value.get("schema").and(value.get("payload")).unwrap_or(value);
    let has_row = envelope.get("after").or(envelope.get("before")).is_some();
    envelope.get("source").and_then(Value::as_object).is_some() && envelope.get("op").or(envelope.get("ddl")).is_some()
        || has_row && envelope.get("op").is_some()
}

impl Preview {
    fn empty(line: usize) -> Preview {
        let (row, step, reason, lookups, commands, absent_includes) = Default::default();
        Preview { line, row, outcome: "written", step, reason, lookups, commands, absent_includes }
    }

    fn rejected(self, Rejection { step, reason, .. }: Rejection) -> Preview {
        Preview { outcome: "rejected", step: Some(step), reason: Some(reason), ..self }
    }

    pub fn is_rejected(&self) -> bool {
        self.outcome == "rejected"
    }

    /// What the commands alone do not tell.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks: Vec<_> =
            self.lookups.iter().map(|lookup| format!("looks up {lookup}, and takes --reply as the answer")).collect();
        remarks.extend(self.absent_includes.iter().map(|field| {
            format!("{field} is included from the database; the row does not give it, so it is null here")
        }));
        let step = self.step.as_ref().map(|step| format!(" at {step}")).unwrap_or_default();
        remarks.extend(self.reason.as_ref().map(|reason| format!("{}{step}: {reason}", self.outcome)));
        let elsewhere = self.commands.iter().enumerate().filter(|(_, command)| command.connection != DEFAULT_TARGET);
        remarks.extend(
            elsewhere.map(|(at, command)| format!("command {} goes to the connection {}", at + 1, command.connection)),
        );
        if remarks.is_empty() && self.commands.is_empty() {
            remarks.push("there is nothing to write".to_owned());
        }
        remarks
    }
}

impl Command {
    fn new(connection: &str, args: Vec<String>) -> Command {
        Command { connection: connection.to_owned(), args }
    }
}

/// On one line, quoted as redis-cli reads it.
impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, arg) in self.args.iter().enumerate() {
            out.write_str(if index > 0 { " " } else { "" })?;
            if !arg.is_empty()
                && !arg
                    .contains(|letter: char| letter.is_whitespace() || letter.is_control() || "\"'\\".contains(letter))
            {
                out.write_str(arg)?;
            } else if arg.contains('"') && !arg.contains(|letter: char| letter.is_control() || "'\\".contains(letter)) {
                write!(out, "'{arg}'")?;
            } else {
                out.write_char('"')?;
                arg.chars().try_for_each(|letter| match letter {
                    '"' | '\\' | '\n' | '\r' | '\t' => write!(out, "{}", letter.escape_default()),
                    _ if letter.is_ascii_control() => write!(out, "\\x{:02x}", u32::from(letter)),
                    _ => out.write_char(letter),
                })?;
                out.write_char('"')?;
            }
        }
        Ok(())
    }
}
