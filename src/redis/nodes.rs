//! The connections to a deployment's nodes, and which node has which keys.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::error::{Error, ErrorKind};
use super::link::{Dialer, Link};
use super::options::{Address, Options};
use super::resp;
use super::slots::Slots;

pub(super) struct Nodes {
    pub options: Options,
    pub dialer: Dialer,
    pub links: HashMap<Address, Link>,
    /// The node for commands that name no key.
    pub home: Address,
    /// `None` unless it is a Cluster.
    pub slots: Option<Slots>,
}

impl Nodes {
    pub fn primaries(&self) -> Vec<Address> {
        self.slots.as_ref().map_or_else(|| vec![self.home.clone()], |slots| slots.primaries.clone())
    }

    pub fn node_of(&self, key: Option<&[u8]>) -> &Address {
        self.slots.as_ref().zip(key).and_then(|(slots, key)| slots.primary_of(key)).unwrap_or(&self.home)
    }

    pub fn link(&mut self, node: &Address) -> Result<&mut Link, Error> {
        Ok(match self.links.entry(node.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.dialer.open(node, &self.options.credentials)?),
        })
    }

    /// Fails if a node has stopped being a primary, since it may have taken writes that its successor never got.
    pub fn reread_slots(&mut self, node: &Address) -> Result<(), Error> {
        let reply = self.link(node)?.query(redis::cmd("CLUSTER").arg("SLOTS"))?;
        let slots = Slots::parse(&reply, node).ok_or_else(resp::unexpected)?;
        let was_primary = |node| self.slots.as_ref().is_some_and(|before| before.primaries.contains(node));
        if self.links.keys().any(|node| was_primary(node) && !slots.primaries.contains(node)) {
            return Err(Error::new(ErrorKind::Refused, "one of its nodes is no longer a primary"));
        }
        self.slots = Some(slots);
        Ok(())
    }
}
