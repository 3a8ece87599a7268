use std::time::Duration;

use redis::Value;

use super::entries::{Collector, Entry};
use crate::error::{PipelineError, Reason};
use crate::record::Position;
use crate::redis::{Client, Scan, hash_tag};
use crate::spec::DEAD_LETTER_PREFIX;

/// What to read of one stream.
#[derive(Debug, PartialEq)]
pub struct StreamRead {
    pub stream: String,
    /// The index of its source.
    pub source: usize,
    pub after: Position,
    pub count: usize,
}

pub struct StreamReader<'c> {
    client: &'c mut Client,
}

impl<'c> StreamReader<'c> {
    pub fn new(client: &'c mut Client) -> StreamReader<'c> {
        StreamReader { client }
    }

    /// Fails if the server cannot safely hold the streams that match these globs.
    pub fn check_server<'g>(&mut self, globs: impl Iterator<Item = &'g str>) -> Result<(), PipelineError> {
        let mut tags: Vec<_> = globs.map(|glob| hash_tag(glob.split(['*', '?', '[']).next()?.as_bytes())).collect();
        tags.dedup();
        if self.client.is_sharded() && !matches!(tags[..], [] | [Some(_)]) {
            let message = "it is sharded, so `streams` must have one hash tag in all sources, as in data:{rdi}:*; beside a \
                           collector, that tag must be the pipeline's identity";
            return Err(PipelineError::new(Reason::BadSetting, message).context(self.client.label()));
        }
        // Managed servers often forbid CONFIG, and still tell the policy here.
        for info in self.client.ask_primaries(redis::cmd("INFO").arg("memory"))? {
            let info: String = redis::from_redis_value(info).unwrap_or_default();
            let policy = info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:allkeys-"));
            if let Some(kind) = policy.filter(|_| !tags.is_empty()) {
                let message = format!("its maxmemory-policy allkeys-{kind} can evict streams; set it to noeviction");
                return Err(PipelineError::new(Reason::EvictionPolicy, message).context(self.client.label()));
            }
        }
        Ok(())
    }

    /// Reads the next entries of each busy stream, and the next entry of each quiet one. With `wait`, it waits that
    /// long for a quiet stream to get an entry.
    pub fn read(
        &mut self,
        busy: &[StreamRead],
        quiet: &[StreamRead],
        wait: Option<Duration>,
        collector: &mut Collector,
    ) -> Result<(), PipelineError> {
        let read = |streams: &[StreamRead], wait: Option<Duration>| {
            let (names, positions): (Vec<_>, Vec<_>) =
                streams.iter().map(|one| (&one.stream, one.after.to_string())).unzip();
            let block = wait.map(|wait| ("BLOCK", wait.as_millis() as u64));
            Some(
                redis::cmd("XREAD")
                    .arg(("COUNT", streams.first()?.count, block, "STREAMS", names, positions))
                    .get_packed_command(),
            )
        };
        let commands: Vec<_> = busy.chunks(1).filter_map(|one| read(one, None)).chain(read(quiet, wait)).collect();
        let any = busy.iter().chain(quiet).next().map(|one| one.stream.as_str());
        Ok(self
            .client
            .send_raw(any, &commands.concat(), |input| commands.iter().try_for_each(|_| collector.read_reply(input)))?)
    }

    /// Returns a stream's last entries, newest first.
    pub fn read_newest<'a>(
        &mut self,
        stream: &str,
        count: usize,
        collector: &mut Collector<'a>,
    ) -> Result<Vec<Entry<'a>>, PipelineError> {
        let command = redis::cmd("XREVRANGE").arg((stream, "+", "-", "COUNT", count)).get_packed_command();
        Ok(self.client.send_raw(Some(stream), &command, |input| collector.read_range(input))?)
    }

    /// Returns the next streams that match the glob, without dead-letter streams.
    pub fn scan(&mut self, scan: &mut Scan, glob: &str) -> Result<Vec<String>, PipelineError> {
        let found = self.client.scan(scan, ("MATCH", glob, "TYPE", "stream"))?;
        Ok(found.into_iter().filter(|name| !name.starts_with(DEAD_LETTER_PREFIX)).collect())
    }

    /// Returns for each key whether it is a stream or absent. A key of another type fails every read that names it.
    pub fn are_readable<'n>(&mut self, names: impl Iterator<Item = &'n String>) -> Result<Vec<bool>, PipelineError> {
        let types: Vec<String> = self.client.query_all(names.map(|name| redis::cmd("TYPE").arg(name).take()))?;
        Ok(types.iter().map(|name| name == "stream" || name == "none").collect())
    }

    pub fn exists(&mut self, stream: &str) -> Result<bool, PipelineError> {
        Ok(self.client.query(&redis::Cmd::exists(stream))?)
    }

    pub fn lengths<'n>(&mut self, streams: impl Iterator<Item = &'n String>) -> Result<Vec<u64>, PipelineError> {
        Ok(self.client.query_all(streams.map(|stream| redis::cmd("XLEN").arg(stream).take()))?)
    }

    pub fn last_id(&mut self, stream: &str) -> Result<Option<String>, PipelineError> {
        let last: Vec<(String, Value)> =
            self.client.query(redis::cmd("XREVRANGE").arg((stream, "+", "-", "COUNT", 1)))?;
        Ok(last.into_iter().next().map(|(id, _)| id))
    }

    pub fn has_entries_up_to(&mut self, stream: &str, id: &str) -> Result<bool, PipelineError> {
        Ok(!self.client.query::<Vec<Value>>(redis::cmd("XRANGE").arg((stream, "-", id, "COUNT", 1)))?.is_empty())
    }

    pub fn has_entry(&mut self, stream: &str, entry: Position) -> Result<bool, PipelineError> {
        let id = entry.to_string();
        Ok(!self.client.query::<Vec<Value>>(redis::cmd("XRANGE").arg((stream, &id, &id)))?.is_empty())
    }
}
