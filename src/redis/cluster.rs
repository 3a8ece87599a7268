//! Sends commands to the nodes of a Redis Cluster, and follows its redirects with each key's commands in order.

use std::collections::HashMap;
use std::time::Duration;

use redis::Value;

use super::error::{Error, ErrorKind};
use super::link::converted;
use super::nodes::Nodes;
use super::options::Address;
use super::requests::{Requests, Unit};

const MAX_ROUNDS: u32 = 12;
/// The nodes get their commands in turn, in parts of this size, so that all work at the same time.
const PART_BYTES: usize = 64 << 10;

/// Where a unit must be sent again.
#[derive(Clone)]
enum Redirect {
    Moved(Address),
    /// Its slot is on the way there.
    Ask(Address),
    TryAgain,
}

/// One node's share of a round.
struct Share<'r> {
    node: Address,
    /// Each with whether it follows an `ASK`.
    units: Vec<(&'r Unit, bool)>,
    unsent: Vec<u8>,
}

pub(super) fn exchange(nodes: &mut Nodes, requests: &Requests) -> Result<Vec<Value>, Error> {
    let mut replies = vec![Value::Nil; requests.reply_count()];
    let mut pending: Vec<(&Unit, Option<Redirect>)> = requests.units.iter().map(|unit| (unit, None)).collect();
    for round in 0..MAX_ROUNDS {
        // Nodes need a moment to agree on a slot that has just moved.
        std::thread::sleep(Duration::from_millis((1 << round) / 4));
        let shares = send(nodes, requests, std::mem::take(&mut pending))?;
        shares.iter().try_for_each(|share| receive(nodes, share, &mut replies))?;

        let mut redirected: HashMap<Option<&[u8]>, Redirect> = HashMap::new();
        let mut knows_better = None;
        for (node, unit) in shares.iter().flat_map(|share| share.units.iter().map(|(unit, _)| (&share.node, *unit))) {
            let key = requests.key(unit);
            if let Some(redirect) = replies[unit.replies.clone()].iter().find_map(|reply| Redirect::read(reply, node)) {
                knows_better = knows_better.or(matches!(redirect, Redirect::Moved(_)).then_some(node));
                redirected.entry(key).or_insert(redirect);
            }
            // A key's later commands follow, even those that went through.
            pending.extend(redirected.get(&key).map(|redirect| (unit, Some(redirect.clone()))));
        }
        knows_better.map_or(Ok(()), |node| nodes.reread_slots(node))?;
        if pending.is_empty() {
            return Ok(replies);
        }
    }
    Err(Error::new(ErrorKind::Refused, "a slot is being moved, and its keys cannot be reached"))
}

fn send<'r>(
    nodes: &mut Nodes,
    requests: &Requests,
    pending: Vec<(&'r Unit, Option<Redirect>)>,
) -> Result<Vec<Share<'r>>, Error> {
    let mut shares: Vec<Share> = Vec::new();
    for (unit, redirect) in pending {
        let node = match &redirect {
            Some(Redirect::Moved(node) | Redirect::Ask(node)) => node,
            _ => nodes.node_of(requests.key(unit)),
        };
        let share = match shares.iter().position(|share| share.node == *node) {
            Some(known) => &mut shares[known],
            None => shares.push_mut(Share { node: node.clone(), units: Vec::new(), unsent: Vec::new() }),
        };
        let is_asking = matches!(redirect, Some(Redirect::Ask(_)));
        if is_asking {
            redis::cmd("ASKING").write_packed_command(&mut share.unsent);
        }
        share.units.push((unit, is_asking));
        share.unsent.extend_from_slice(&requests.packed[unit.bytes.clone()]);
        if share.unsent.len() >= PART_BYTES {
            nodes.link(&share.node)?.send(&share.unsent)?;
            share.unsent.clear();
        }
    }
    shares.iter().try_for_each(|share| Ok::<_, Error>(nodes.link(&share.node)?.send(&share.unsent)?))?;
    Ok(shares)
}

fn receive(nodes: &mut Nodes, share: &Share, replies: &mut [Value]) -> Result<(), Error> {
    let input = &mut nodes.link(&share.node)?.replies;
    for (unit, is_asking) in &share.units {
        if *is_asking {
            converted::<()>(input.value()?)?;
        }
        for reply in &mut replies[unit.replies.clone()] {
            *reply = input.value()?;
        }
    }
    Ok(())
}

impl Redirect {
    fn read(reply: &Value, from: &Address) -> Option<Redirect> {
        let Value::ServerError(refusal) = reply else { return None };
        let address = || {
            let (host, port) = refusal.details()?.split_once(' ')?.1.rsplit_once(':')?;
            let host = host.trim_matches(['[', ']']);
            Some((if host.is_empty() { &from.0 } else { host }.to_owned(), port.parse().ok()?))
        };
        match refusal.code() {
            "MOVED" => address().map(Redirect::Moved),
            "ASK" => address().map(Redirect::Ask),
            "TRYAGAIN" => Some(Redirect::TryAgain),
            _ => None,
        }
    }
}
