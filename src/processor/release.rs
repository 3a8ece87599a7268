//! Removes what a pipeline keeps for itself. Synced data, incoming streams and dead letters stay.

use crate::server::keys::{self, Keys};
use crate::server::{Secrets, Server, Trouble};
use crate::spec::{Declared, PipelineSpec, RedisConnection};

const DISOWN: &str =
    "if redis.call('HGET', KEYS[1], 'pipeline') == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";

/// Gives the number of keys removed. A server that is down does not keep the others from being cleaned.
pub fn release(pipeline: &Declared<PipelineSpec>, secrets: &Secrets) -> Result<u64, Trouble> {
    let (spec, keys) = (&pipeline.spec, Keys { identity: pipeline.identity() });
    let state = spec.state_connection().map(|state| ("the state server".to_owned(), state));
    let targets = spec
        .targets
        .iter()
        .filter_map(|(name, target)| Some((format!("the target named {name}"), target.connection.as_ref()?)));
    let results: Vec<_> =
        state.into_iter().chain(targets).map(|(role, server)| clean(&role, server, &keys, secrets)).collect();
    results.into_iter().sum()
}

fn clean(role: &str, connection: &RedisConnection, keys: &Keys, secrets: &Secrets) -> Result<u64, Trouble> {
    let mut server = Server::connect(role, connection, secrets)?;
    let (mut removed, mut cursor) = (0, 0);
    loop {
        let scan = redis::cmd("SCAN").arg((cursor, "MATCH", format!("{}*", keys.prefix()), "COUNT", 1000)).take();
        let (next, found): (u64, Vec<String>) = server.query(&scan)?;
        for key in found {
            if key.starts_with(&keys.streams("")) {
                for stream in server.query::<Vec<String>>(&redis::Cmd::hkeys(&key))? {
                    removed += server.query::<u64>(redis::cmd("EVAL").arg((
                        DISOWN,
                        1,
                        keys::owner(&stream),
                        &keys.identity,
                    )))?;
                }
            }
            removed += server.query::<u64>(&redis::Cmd::del(key))?;
        }
        cursor = next;
        if cursor == 0 {
            return Ok(removed);
        }
    }
}
