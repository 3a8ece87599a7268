//! Sends commands to the nodes of a Redis Cluster, and follows its redirects with each key's commands in order.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use redis::Value;

use super::address::Place;
use super::requests::Requests;
use super::slots::Slots;
use super::{Server, Trouble};
use crate::spec::RedisConnection;
use crate::spec::status::Reason;

const MAX_ROUNDS: u32 = 12;

/// Where a unit must be sent again.
#[derive(Clone)]
enum Redirect {
    Moved(Place),
    /// Its slot is on the way there.
    Ask(Place),
    TryAgain,
}

impl Server {
    pub(super) fn exchange_in_cluster(&mut self, requests: &Requests) -> Result<Vec<Value>, Trouble> {
        let mut replies: Vec<Vec<Value>> = vec![Vec::new(); requests.units.len()];
        let mut pending: Vec<(usize, Option<Redirect>)> = (0..replies.len()).map(|unit| (unit, None)).collect();
        for round in 0..MAX_ROUNDS {
            // Nodes need a moment to agree on a slot that has just moved.
            std::thread::sleep(Duration::from_millis((1 << round) / 4));
            let mut by_node: BTreeMap<Place, Vec<(usize, bool)>> = BTreeMap::new();
            for (unit, redirect) in pending.drain(..) {
                let is_asking = matches!(redirect, Some(Redirect::Ask(_)));
                let node = match redirect {
                    Some(Redirect::Moved(node) | Redirect::Ask(node)) => node,
                    _ => self.node_of(requests.units[unit].key.as_deref()),
                };
                by_node.entry(node).or_default().push((unit, is_asking));
            }
            self.send_and_receive(requests, &by_node, &mut replies)?;

            let mut redirected: HashMap<Option<&[u8]>, Redirect> = HashMap::new();
            let mut knows_better = None;
            for (node, unit) in
                by_node.iter().flat_map(|(node, units)| units.iter().map(move |(unit, _)| (node, *unit)))
            {
                let key = requests.units[unit].key.as_deref();
                if let Some(redirect) = replies[unit].iter().find_map(|reply| Redirect::read(reply, node)) {
                    knows_better = knows_better.or(matches!(redirect, Redirect::Moved(_)).then_some(node));
                    redirected.entry(key).or_insert(redirect);
                }
                // A key's later commands follow, even those that went through.
                pending.extend(redirected.get(&key).map(|redirect| (unit, Some(redirect.clone()))));
            }
            knows_better.map_or(Ok(()), |node| self.reread_slots(node))?;
            if pending.is_empty() {
                return Ok(replies.into_iter().flatten().collect());
            }
        }
        Err(Trouble::new(Reason::ServerRefuses, "a slot is being moved, and its keys cannot be reached"))
    }

    fn send_and_receive(
        &mut self,
        requests: &Requests,
        by_node: &BTreeMap<Place, Vec<(usize, bool)>>,
        replies: &mut [Vec<Value>],
    ) -> Result<(), Trouble> {
        for (node, units) in by_node {
            let mut packed = Vec::new();
            for &(unit, is_asking) in units {
                if is_asking {
                    redis::cmd("ASKING").write_packed_command(&mut packed);
                }
                packed.extend_from_slice(&requests.packed[requests.units[unit].bytes.clone()]);
            }
            self.link(node)?.send(&packed)?;
        }
        for (node, units) in by_node {
            let input = &mut self.link(node)?.replies;
            for &(unit, is_asking) in units {
                if is_asking {
                    super::converted::<()>(input.value()?)?;
                }
                replies[unit] = (0..requests.units[unit].replies).map(|_| input.value()).collect::<Result<_, _>>()?;
            }
        }
        Ok(())
    }

    /// A node that has stopped being a primary may have taken writes that its successor never got.
    pub(super) fn reread_slots(&mut self, node: &Place) -> Result<(), Trouble> {
        let reply = self.link(node)?.query(redis::cmd("CLUSTER").arg("SLOTS"))?;
        let slots = Slots::parse(&reply, node).ok_or_else(super::resp::unexpected)?;
        let was_primary = |place| self.slots.as_ref().is_some_and(|before| before.primaries.contains(place));
        if self.links.keys().any(|place| was_primary(place) && !slots.primaries.contains(place)) {
            return Err(Trouble::new(Reason::ServerRefuses, "one of its nodes is no longer a primary"));
        }
        self.slots = Some(slots);
        Ok(())
    }
}

impl Redirect {
    fn read(reply: &Value, from: &Place) -> Option<Redirect> {
        let Value::ServerError(refusal) = reply else { return None };
        let place = || {
            let (host, port) = RedisConnection::split_port(refusal.details()?.split_once(' ')?.1)?;
            Some((if host.is_empty() { from.0.clone() } else { host }, port))
        };
        match refusal.code() {
            "MOVED" => place().map(Redirect::Moved),
            "ASK" => place().map(Redirect::Ask),
            "TRYAGAIN" => Some(Redirect::TryAgain),
            _ => None,
        }
    }
}
