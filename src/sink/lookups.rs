//! Fetches the replies that the engine asks for.

use super::writer::FencedWriter;
use crate::engine::{LookupReply, LookupRequest};
use crate::error::PipelineError;
use crate::record::{Arena, Value};
use crate::redis::{hash_tag, is_about_server};

/// One round trip for each target.
pub fn look_up<'a>(
    requests: &[LookupRequest],
    writers: &mut [FencedWriter],
    arena: &'a Arena,
) -> Result<Vec<LookupReply<'a>>, PipelineError> {
    let mut replies = vec![Ok(Value::Null); requests.len()];
    for writer in writers {
        let (index, server) = (&writer.index.clone(), writer.client());
        let own = requests.iter().zip(&mut replies).filter(|(request, _)| request.target == *index);
        let (scattered, own): (Vec<_>, Vec<_>) =
            own.partition(|(request, _)| server.is_sharded() && is_scattered(request));
        for (_, slot) in scattered {
            *slot = Err("on a Cluster, the keys of a JSON.MGET must have one hash tag".to_owned());
        }
        let (commands, slots): (Vec<_>, Vec<_>) =
            own.into_iter().map(|(request, slot)| (redis::cmd(request.command).arg(request.args).take(), slot)).unzip();
        for (reply, slot) in server.exchange(&commands.iter().collect())?.into_iter().zip(slots) {
            *slot = match reply {
                redis::Value::ServerError(refusal) if is_about_server(&refusal) && refusal.code() != "CROSSSLOT" => {
                    return Err(server.refused(&refusal).into());
                }
                reply => convert(&reply, arena),
            };
        }
    }
    Ok(replies)
}

/// A Cluster refuses other commands whose keys are in several slots, but this one gives nulls.
fn is_scattered(request: &LookupRequest) -> bool {
    let ("JSON.MGET", [keys @ .., _path]) = (request.command, request.args) else { return false };
    let mut tags = keys.iter().map(|key| hash_tag(key.as_bytes()).unwrap_or(key.as_bytes()));
    tags.next().is_some_and(|first| tags.any(|other| other != first))
}

fn convert<'a>(reply: &redis::Value, arena: &'a Arena) -> LookupReply<'a> {
    let text = |text: &str| Value::Text(arena.alloc_str(text));
    match reply {
        redis::Value::Nil => Ok(Value::Null),
        redis::Value::Int(int) => Ok(Value::Int(*int)),
        redis::Value::Okay => Ok(text("OK")),
        redis::Value::SimpleString(word) => Ok(text(word)),
        redis::Value::BulkString(bytes) => {
            str::from_utf8(bytes).map(text).map_err(|_| "the reply is not UTF-8 text".into())
        }
        redis::Value::Array(items) => arena
            .alloc_slice_try_fill_iter(items.iter().map(|item| convert(item, arena)))
            .map(|items| Value::Array(items)),
        redis::Value::ServerError(refusal) => {
            Err(format!("Redis refused the lookup: {} {}", refusal.code(), refusal.details().unwrap_or_default()))
        }
        _ => Err("the reply is of a kind that a lookup cannot store".to_owned()),
    }
}
