//! A sharded deployment behind one address, as in Redis Enterprise. It does not tell which shard has which slots.

use redis::{Cmd, Value};

use super::link::Link;
use super::slots::SLOT_COUNT;

/// Shards hold ranges of slots, so keys this far apart reach each of up to 32 equal shards.
const SLOT_SPACING: usize = SLOT_COUNT as usize / 32;
/// They are only looked at. A user who is limited to `rdi:*` may do that.
const PROBES: [&str; 2] = ["rdi:probe:{a}", "rdi:probe:{b}"];

pub(super) fn spread_slots() -> impl Iterator<Item = u16> {
    (0..SLOT_COUNT).step_by(SLOT_SPACING)
}

/// Returns whether the server refuses a transaction whose keys are in different slots.
pub(super) fn refuses_cross_slot(link: &mut Link) -> std::io::Result<bool> {
    let [first, second] = PROBES.map(Cmd::exists);
    let commands = [redis::cmd("WATCH").arg(&PROBES).take(), redis::cmd("MULTI"), first, second, redis::cmd("EXEC")];
    link.send(&commands.iter().flat_map(Cmd::get_packed_command).collect::<Vec<_>>())?;
    let is_refusal = |reply: &Value| matches!(reply, Value::ServerError(error) if error.code() == "CROSSSLOT" || error.details().is_some_and(|text| text.contains("CROSSSLOT")));
    commands.iter().try_fold(false, |has_refused, _| {
        let reply = link.replies.value()?;
        Ok(has_refused || is_refusal(&reply) || reply.as_sequence().is_some_and(|parts| parts.iter().any(is_refusal)))
    })
}
