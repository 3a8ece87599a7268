//! Acknowledges entries of an external source: keeps the rejected ones, trims the stream and counts, in one step.

use super::dead_letters::DeadLetterHeader;
use super::keys::{self, Keys};
use super::ownership::{Serials, SessionId};
use super::transaction::Transaction;
use crate::error::PipelineError;
use crate::record::Position;
use crate::redis::Client;

const SCRIPT: &str = include_str!("acknowledge.lua");

pub struct Acknowledgement<'a> {
    pub stream: &'a str,
    pub glob: &'a str,
    /// `None` for a stream that has held no change for this pipeline, and is not claimed.
    pub session: Option<&'a SessionId>,
    /// The last entry to remove.
    pub through: Position,
    /// The job that the stream last fed, or nothing.
    pub job: &'a str,
    pub serials: Serials,
    /// Each with its counter's field.
    pub counts: Vec<(String, u64)>,
    pub dead_letters: Vec<DeadLetterHeader<'a>>,
    pub max_dead_letters: u64,
}

pub(super) fn run(client: &mut Client, keys: &Keys, batches: &[Acknowledgement]) -> Result<Vec<bool>, PipelineError> {
    let (mut scripts, mut other_slot) = (Vec::new(), Transaction::new(keys.clone()));
    let mut jobs = std::collections::BTreeMap::new();
    for batch in batches {
        let (stream, token) = (batch.stream, batch.session.map_or("", |session| &session.token));
        let mut names = vec![stream.to_owned(), keys::owner(stream), keys::dead_letters(stream)];
        if client.is_sharded() {
            batch.counts.iter().for_each(|(field, count)| other_slot.add_count(field, *count));
            // Apart from the counts, since its name has two hash tags, and a proxy may go by the second.
            if !batch.job.is_empty() {
                let transaction = jobs.entry(batch.glob).or_insert_with(|| Transaction::new(keys.clone()));
                transaction.add("HSET", &keys.streams(batch.glob), (stream, batch.job));
            }
        } else {
            names.extend([keys.streams(batch.glob), keys.counters()]);
        }
        let script = scripts.push_mut(redis::cmd("EVAL"));
        script.arg((SCRIPT, names.len(), names, token, batch.through.next().to_string(), batch.job));
        script.arg((
            serde_json::json!(batch.serials).to_string(),
            batch.max_dead_letters,
            batch.counts.len(),
            &batch.counts,
        ));
        for header in &batch.dead_letters {
            let fields = header.fields();
            script.arg((header.position.to_string(), 2 * fields.len(), fields));
        }
    }
    // First, so that a crash counts a batch twice rather than forgets a TRUNCATE.
    jobs.values().chain([&other_slot]).try_for_each(|transaction| transaction.commit(client))?;
    Ok(client.query_all(scripts)?)
}
