//! One Debezium Server process, whose writes and reads are made on `state`.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use bytes::Bytes;
use redis::Value;

use super::store::Store;
use crate::collector::checkpoint::Due;
use crate::collector::entry::{SnapshotRow, new_epoch};
use crate::collector::news::{Progress, SchemaChange};
use crate::collector::patterns;
use crate::collector::relay::{Command, Request};
use crate::collector::server::{NOTIFICATIONS, Server};
use crate::collector::settings::{Selection, Settings};
use crate::engine::Route;
use crate::error::{PipelineError, Reason};
use crate::record::{Arena, Position};
use crate::source::debezium::{Decoder, Earlier, Event};
use crate::spec::DatabaseType;
use crate::state::{CollectorWrites, Transaction};

const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Run {
    pub server: Server,
    pub selection: Selection,
    /// `None` for the process that follows the log.
    pub snapshot: Option<Snapshot>,
    /// When the process last wrote an offset or an event.
    pub last_heard: Option<Instant>,
    /// The request for which `state` has no room.
    held: Option<Request>,
    /// The streams that it has written, each with what its entries get in a snapshot.
    streams: HashMap<String, SnapshotRow>,
    stop_deadline: Option<Instant>,
}

/// Its offsets and its schema history are not stored, so one that fails starts again from nothing.
pub(super) struct Snapshot {
    pub epoch: u32,
    /// What is no longer due once it has ended.
    pub covers: Due,
    pub progress: Progress,
    /// Matches the tables of which it finds every row.
    pub swept: String,
    /// Each stream that has fed a job, with that job.
    pub fed: BTreeMap<String, String>,
}

impl Snapshot {
    pub fn new(store: &mut Store) -> Result<Snapshot, PipelineError> {
        let glob = store.glob();
        let fed = store.session.state.owners().known_streams(&glob)?.into_iter().collect();
        Ok(Snapshot {
            epoch: new_epoch(),
            covers: store.checkpoint.due(),
            progress: Progress::default(),
            swept: String::new(),
            fed,
        })
    }

    fn mark_for(&self, stream: &str, fields: &[Bytes], store: &Store) -> SnapshotRow {
        let (engine, arena) = (&store.session.config.engine, Arena::new());
        let fields: Vec<&[u8]> = fields.iter().map(|field| &field[..]).collect();
        let decoder = Decoder { max_event_bytes: usize::MAX, full_rows: false, full_documents: false };
        let is_reread = match decoder.decode_entry(&fields, Position::default(), &mut Earlier::default(), &arena) {
            Ok(Event::Change(change)) if let Route::To(job) = engine.route(&change.table) => {
                let is_loaded = store.checkpoint.jobs.get(engine.name_of(job)).is_some_and(|job| job.is_loaded);
                is_loaded && self.fed.get(stream).is_some_and(|fed| fed == engine.name_of(job))
            }
            _ => false,
        };
        SnapshotRow { epoch: self.epoch, is_reread }
    }
}

impl Run {
    pub fn start(
        store: &Store,
        settings: &Settings,
        selection: Selection,
        snapshot: Option<Snapshot>,
    ) -> Result<Run, PipelineError> {
        let home = store.session.context.options.debezium_server.as_deref().filter(|home| home.join("run.sh").exists());
        let home = home.ok_or_else(|| {
            let message = format!(
                "the source {} needs Debezium Server; name the folder with its run.sh in --debezium-server",
                store.source
            );
            PipelineError::new(Reason::BadSetting, message)
        })?;
        let server =
            Server::start(home, settings, &selection, if snapshot.is_some() { "initial_only" } else { "no_data" })
                .map_err(|error| {
                    PipelineError::new(Reason::CollectorFailed, format!("Debezium Server cannot be started: {error}"))
                })?;
        Ok(Run {
            server,
            selection,
            snapshot,
            last_heard: None,
            held: None,
            streams: HashMap::new(),
            stop_deadline: None,
        })
    }

    pub fn ask_to_stop(&mut self) {
        if self.stop_deadline.is_none() {
            self.stop_deadline = Some(Instant::now() + STOP_TIMEOUT);
            self.server.ask_to_stop();
        }
    }

    /// Returns whether it was asked to stop, and has done so or has had its time.
    pub fn has_stopped(&mut self) -> bool {
        self.stop_deadline.is_some_and(|deadline| Instant::now() >= deadline || self.server.failure().is_some())
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_deadline.is_some()
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    /// Carries out one request, if one comes in time.
    pub fn serve(&mut self, store: &mut Store, settings: &Settings, wait: Duration) -> Result<(), PipelineError> {
        let Some(request) = self.held.take().or_else(|| self.server.relay.next(wait)) else { return Ok(()) };
        let (mut transaction, mut replies, mut has_writes) = (store.transaction(), Vec::new(), false);
        for command in &request.commands {
            let is_write = matches!(command, Command::Append { .. } | Command::SaveOffset { .. });
            has_writes |= is_write;
            replies.push(if is_write {
                self.write(command, store, settings, &mut transaction)?
            } else {
                self.read(command, store)?
            });
        }
        if has_writes && !store.commit(transaction)? {
            self.held = Some(request);
            self.streams.clear();
            store.session.context.is_interrupted(wait);
            return Ok(());
        }
        for command in &request.commands {
            if let (Command::Append { stream, fields }, Some(snapshot)) = (command, &mut self.snapshot)
                && stream == NOTIFICATIONS
            {
                snapshot.progress.take(fields);
            }
        }
        self.last_heard = has_writes.then(Instant::now).or(self.last_heard);
        request.answer(replies);
        Ok(())
    }

    fn write(
        &mut self,
        command: &Command,
        store: &mut Store,
        settings: &Settings,
        transaction: &mut Transaction,
    ) -> Result<Value, PipelineError> {
        let (mut writes, is_stored) = (CollectorWrites { transaction, source: store.source }, self.snapshot.is_none());
        let (stream, fields) = match command {
            Command::Append { stream, fields } => (stream, fields),
            Command::SaveOffset { partition, offset } if is_stored => {
                writes.set_offset(partition, offset);
                return Ok(Value::Int(1));
            }
            _ => return Ok(Value::Int(1)),
        };
        let words: Vec<&[u8]> = fields.iter().map(|field| &field[..]).collect();
        let schema_change = match settings.kind {
            _ if !is_stored => None,
            DatabaseType::MongoDB => SchemaChange::of_collection(fields),
            _ => settings
                .property("topic.prefix")
                .filter(|topic| topic == stream)
                .and_then(|_| SchemaChange::read(fields)),
        };
        if let Some(change) = schema_change {
            self.note_schema_change(change, store)?;
        } else if stream.starts_with(&store.prefix) {
            if !self.streams.contains_key(stream) {
                writes.announce(&store.glob(), stream);
                let mark = self.snapshot.as_ref().map(|snapshot| snapshot.mark_for(stream, fields, store));
                self.streams.insert(stream.clone(), mark.unwrap_or_default());
            }
            writes.append_event(stream, ((!is_stored).then(|| self.streams[stream].fields()), words));
        } else if is_stored && *stream == store.session.keys.schema_history(store.source) {
            writes.append(stream, words);
        }
        // Debezium does nothing with an entry's ID.
        Ok(Value::BulkString(b"1-0".into()))
    }

    fn note_schema_change(
        &self,
        SchemaChange { hash, tables }: SchemaChange,
        store: &mut Store,
    ) -> Result<(), PipelineError> {
        let (glob, is_captured) = (store.glob(), patterns::matcher(&self.selection.tables));
        let streams = store.session.state.owners().known_streams(&glob)?;
        let has_stream = |table: &str| {
            !table.contains('.') && streams.iter().any(|(stream, _)| stream.ends_with(&format!(".{table}")))
        };
        let tables = tables
            .map(|tables| Vec::from_iter(tables.into_iter().filter(|table| is_captured(table) || has_stream(table))));
        let (matters, checkpoint) = (tables.as_ref().is_none_or(|tables| !tables.is_empty()), &mut store.checkpoint);
        if matters && checkpoint.jobs.values().any(|job| job.is_automatic) && checkpoint.note_statement(hash) {
            match tables {
                Some(tables) => checkpoint.due_tables.extend(tables),
                None => _ = checkpoint.note_gap(),
            }
        }
        Ok(())
    }

    fn read(&self, command: &Command, store: &mut Store) -> Result<Value, PipelineError> {
        let (mut records, is_stored) = (store.session.state.collector(store.source), self.snapshot.is_none());
        Ok(match command {
            Command::CountHistory => Value::Int(if is_stored { records.history_length()? } else { 0 }),
            Command::ReadHistory if is_stored => records.history()?,
            Command::ReadOffsets if is_stored => {
                let words = records.offsets()?.into_iter().flat_map(<[Bytes; 2]>::from);
                Value::Array(words.map(|word| Value::BulkString(word.into())).collect())
            }
            _ => Value::Array(Vec::new()),
        })
    }
}
