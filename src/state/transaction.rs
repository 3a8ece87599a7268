//! Changes to a pipeline's own keys that are made together, also on a server that is out of memory.

use redis::ToRedisArgs;

use super::keys::Keys;
use super::write_feed::Subscriber;
use crate::error::PipelineError;
use crate::redis::Client;

const SCRIPT: &str = include_str!("transaction.lua");
/// Lua passes only so many arguments to a command.
const MAX_WORDS: usize = 1000;

pub struct Transaction {
    pub(super) keys: Keys,
    /// Each as its words, of which the second is its key.
    commands: Vec<Vec<Vec<u8>>>,
    /// If so, a server that is out of memory refuses all of it.
    pub(super) needs_room: bool,
}

impl Transaction {
    pub(super) fn new(keys: Keys) -> Transaction {
        Transaction { keys, commands: Vec::new(), needs_room: false }
    }

    pub(super) fn add(&mut self, command: &str, key: &str, args: impl ToRedisArgs) -> &mut Transaction {
        self.commands.push((command, key, args).to_redis_args());
        self
    }

    /// `field` is that of a [`Counter`](super::Counter) and a job.
    pub fn add_count(&mut self, field: &str, count: u64) {
        self.add("HINCRBY", &self.keys.counters(), (field, count));
    }

    pub fn lower_count(&mut self, field: &str, count: u64) {
        self.add("HINCRBY", &self.keys.counters(), (field, -count.cast_signed()));
    }

    /// `stream` is the one that the record came from.
    pub fn add_dead_letter(&mut self, stream: &str, fields: &[(&str, String)], max_length: u64) {
        self.add("XADD", &super::keys::dead_letters(stream), ("MAXLEN", max_length, "*", fields));
    }

    pub fn remove_dead_letter(&mut self, stream: &str, id: &str) {
        let key = super::keys::dead_letters(stream);
        match self.commands.last_mut() {
            Some(last) if last[0] == b"XDEL" && last[1] == key.as_bytes() && last.len() < MAX_WORDS => {
                last.push(id.into())
            }
            _ => _ = self.add("XDEL", &key, id),
        }
    }

    /// The command that has asked for the replay reads it.
    pub fn note_replay_failure(&mut self, stream: &str, id: &str, reason: &str) {
        let key = self.keys.replay_failures(stream);
        self.add("HSET", &key, (id, reason)).add("EXPIRE", &key, 3600);
    }

    /// They are dropped unless a comparison has subscribed to them.
    pub fn add_written_places(&mut self, source: &str, packed: &[u8]) {
        let subscribers = [Subscriber::Verify, Subscriber::Explain, Subscriber::Background(source.to_owned())];
        for subscriber in subscribers.iter().filter(|_| !packed.is_empty()) {
            self.add("RPUSHX", &subscriber.key(&self.keys), packed);
        }
    }

    pub fn set_checkpoint_field(&mut self, source: &str, field: &str, text: &str) {
        self.add("HSET", &self.keys.progress(source), (field, text));
    }

    /// Returns each field and text that it sets in this source's checkpoint.
    pub fn checkpoint_fields(&self, source: &str) -> impl Iterator<Item = (String, String)> {
        let (key, text) = (self.keys.progress(source), |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        self.commands
            .iter()
            .filter(move |words| words[1] == key.as_bytes())
            .map(move |words| (text(&words[2]), text(&words[3])))
    }

    pub fn set_external_table(&mut self, name: &str, text: &str) {
        self.add("HSET", &self.keys.stream_tables(), (name, text));
    }

    pub(super) fn commit(&self, client: &mut Client) -> Result<(), PipelineError> {
        let Some(first) = self.commands.first() else { return Ok(()) };
        self.commit_if(client, &String::from_utf8_lossy(&first[1]), "").map(drop)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    /// Does nothing, and returns false, unless the hash `guard` has this token.
    pub(super) fn commit_if(&self, client: &mut Client, guard: &str, token: &str) -> Result<bool, PipelineError> {
        Ok(client.query(&self.script(guard, token))?)
    }

    pub(super) fn script(&self, guard: &str, token: &str) -> redis::Cmd {
        let mut keys: Vec<&[u8]> = self.commands.iter().map(|command| command[1].as_slice()).collect();
        keys.sort();
        keys.dedup();
        let mut script = redis::cmd("EVAL");
        script.arg((SCRIPT, 1 + keys.len(), guard, keys, token, self.needs_room));
        self.commands.iter().fold(&mut script, |script, command| script.arg(command.len()).arg(command));
        script
    }
}
