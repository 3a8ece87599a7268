//! One server, a primary that Sentinels name, a Cluster, or shards behind a proxy, with one interface.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, ServerError, ToRedisArgs, Value};

use super::error::{Error, ErrorKind};
use super::link::{Dialer, Input, converted};
use super::nodes::Nodes;
use super::options::Options;
use super::requests::Requests;
use super::sentinel::Sentinel;
use super::slots::{Slots, slot_of, tag_for};
use super::{cluster, proxy};

pub struct Client {
    /// Starts each error message, as in `the target named cache (redis:6379)`.
    label: String,
    nodes: Nodes,
    sentinel: Option<Sentinel>,
    is_proxied: bool,
    /// While the reply to a deferred command is unread: the message for if it is false.
    deferred: Option<String>,
}

/// How far a scan of all keys has come.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Scan {
    primary: usize,
    cursor: u64,
}

impl Client {
    pub fn connect(label: String, options: Options, extra_timeout: Duration) -> Result<Client, Error> {
        Client::open(label.clone(), options, extra_timeout).map_err(|error| error.context(&label))
    }

    fn open(label: String, options: Options, extra_timeout: Duration) -> Result<Client, Error> {
        let unusable = |error| Error::new(ErrorKind::Options, format!("its certificates cannot be used: {error:#}"));
        let tls = options.tls.as_ref().map(|tls| tls.config().map(Arc::new).map_err(unusable)).transpose()?;
        let given = options.addresses.first().cloned().unwrap_or_default();
        let dialer = Dialer { tls, name: given.0.clone(), extra_timeout };
        let (sentinel, home, mut link) = match &options.sentinel {
            Some(sentinel) => {
                Sentinel::find(sentinel, &options, &dialer).map(|(sentinel, link)| (Some(sentinel), given, link))?
            }
            None => options
                .first_working(|address| Ok((None, address.clone(), dialer.open(address, &options.credentials)?)))?,
        };
        let slots = Slots::parse(&link.ask(redis::cmd("CLUSTER").arg("SLOTS"))?, &home);
        if slots.as_ref().is_some_and(|slots| slots.primaries.is_empty()) {
            return Err(Error::new(ErrorKind::Refused, "it is a Redis Cluster that has no slots yet"));
        }
        let is_proxied = slots.is_none() && proxy::refuses_cross_slot(&mut link)?;
        let links = HashMap::from([(home.clone(), link)]);
        Ok(Client { label, nodes: Nodes { options, dialer, links, home, slots }, sentinel, is_proxied, deferred: None })
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn options(&self) -> &Options {
        &self.nodes.options
    }

    /// If so, a transaction or a script takes keys of one slot only, and each shard can lose data by itself.
    pub fn is_sharded(&self) -> bool {
        self.is_cluster() || self.is_proxied
    }

    pub fn is_proxied(&self) -> bool {
        self.is_proxied
    }

    fn is_cluster(&self) -> bool {
        self.nodes.slots.is_some()
    }

    /// The shortest of a few, since any one may wait for a busy server.
    pub fn measure_round_trip(&mut self) -> Result<Duration, Error> {
        (0..3).try_fold(Duration::MAX, |shortest, _| {
            let started = Instant::now();
            self.ask(&redis::cmd("PING")).map(|_| shortest.min(started.elapsed()))
        })
    }

    pub fn may_have_failed_over(&mut self) -> bool {
        self.sentinel.as_mut().is_some_and(Sentinel::may_have_failed_over)
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Error> {
        let reply = self.ask(command)?;
        self.convert(reply)
    }

    pub fn query_all<T: FromRedisValue>(&mut self, commands: impl IntoIterator<Item = Cmd>) -> Result<Vec<T>, Error> {
        let replies = if self.is_cluster() {
            self.exchange(&commands.into_iter().collect())?
        } else {
            self.exchange_in_parts(commands)?
        };
        replies.into_iter().map(|reply| self.convert(reply)).collect()
    }

    /// Sends a command that answers true or false, and leaves its reply to the next use of the connection. That use
    /// fails with `conflict`, and sends nothing, if the reply is false.
    pub fn defer(&mut self, command: &Cmd, conflict: String) -> Result<(), Error> {
        // A redirect must be followed at once.
        if self.is_cluster() {
            return self.ask(command).and_then(|reply| self.require_true(reply, conflict));
        }
        self.send_raw(None, &command.get_packed_command(), |_| Ok(()))?;
        self.deferred = Some(conflict);
        Ok(())
    }

    pub fn await_deferred(&mut self) -> Result<(), Error> {
        let Some(conflict) = self.deferred.take() else { return Ok(()) };
        let reply = self.send_raw(None, &[], |input| Ok(input.value()?))?;
        self.require_true(reply, conflict)
    }

    fn require_true(&self, reply: Value, conflict: String) -> Result<(), Error> {
        if self.convert(reply)? { Ok(()) } else { Err(Error::new(ErrorKind::Conflict, conflict).context(&self.label)) }
    }

    /// The server works on one part while the next is being made.
    fn exchange_in_parts(&mut self, commands: impl IntoIterator<Item = Cmd>) -> Result<Vec<Value>, Error> {
        const PART_BYTES: usize = 16 << 10;
        let (mut packed, mut count) = (Vec::new(), 0);
        for command in commands {
            command.write_packed_command(&mut packed);
            count += 1;
            if packed.len() >= PART_BYTES {
                self.send_raw(None, &packed, |_| Ok(()))?;
                packed.clear();
            }
        }
        self.send_raw(None, &packed, |input| Ok(input.values(count)?))
    }

    /// Returns the server's own errors as replies.
    pub fn ask(&mut self, command: &Cmd) -> Result<Value, Error> {
        Ok(self.exchange(&[command].into_iter().collect())?.pop().unwrap_or(Value::Nil))
    }

    /// Returns one reply for each command, the server's own errors among them.
    pub fn exchange(&mut self, requests: &Requests) -> Result<Vec<Value>, Error> {
        if self.is_cluster() {
            return cluster::exchange(&mut self.nodes, requests).map_err(|error| error.context(&self.label));
        }
        let count = requests.reply_count();
        self.send_raw(None, &requests.packed, |input| Ok(input.values(count)?))
    }

    /// Sends commands to the node that has `key`, and leaves their replies to `read`. Follows no redirect.
    pub fn send_raw<T>(
        &mut self,
        key: Option<&str>,
        packed: &[u8],
        read: impl FnOnce(&mut Input) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.await_deferred()?;
        let node = self.nodes.node_of(key.map(str::as_bytes)).clone();
        let result = self.nodes.link(&node).and_then(|link| {
            link.send(packed)?;
            read(&mut link.replies)
        });
        result.map_err(|error| error.context(&self.label))
    }

    /// Returns the reply of each primary.
    pub fn ask_primaries(&mut self, command: &Cmd) -> Result<Vec<Value>, Error> {
        self.await_deferred()?;
        let replies: Result<_, Error> =
            self.nodes.primaries().iter().map(|node| Ok(self.nodes.link(node)?.ask(command)?)).collect();
        replies.map_err(|error| error.context(&self.label))
    }

    /// Returns the next names that match `filter`. `scan` is back at its default after the last ones.
    pub fn scan(&mut self, scan: &mut Scan, filter: impl ToRedisArgs) -> Result<Vec<String>, Error> {
        self.await_deferred()?;
        let primaries = self.nodes.primaries();
        let node = primaries.get(scan.primary).unwrap_or(&self.nodes.home).clone();
        let command = redis::cmd("SCAN").arg((scan.cursor, "COUNT", 1000, filter)).take();
        let reply = self.nodes.link(&node).and_then(|link| link.query::<(u64, Vec<Vec<u8>>)>(&command));
        let (cursor, names) = reply.map_err(|error| error.context(&self.label))?;
        *scan = Scan { primary: (scan.primary + usize::from(cursor == 0)) % primaries.len(), cursor };
        Ok(names.into_iter().filter_map(|name| String::from_utf8(name).ok()).collect())
    }

    /// Returns all names that match `filter`.
    pub fn scan_all(&mut self, filter: impl ToRedisArgs) -> Result<Vec<String>, Error> {
        let (mut names, mut scan) = (Vec::new(), Scan::default());
        loop {
            names.extend(self.scan(&mut scan, &filter)?);
            if scan == Scan::default() {
                return Ok(names);
            }
        }
    }

    /// The hash tags to try, in order, for keys that are to be on every primary.
    pub fn spreading_tags(&self) -> Box<dyn Iterator<Item = u32>> {
        if self.is_proxied { Box::new(proxy::spread_slots().map(tag_for)) } else { Box::new(0..) }
    }

    /// Returns how many primaries have none of these keys. Behind a proxy, how many may have none.
    pub fn count_primaries_without<'k>(&self, keys: impl Iterator<Item = &'k String>) -> usize {
        if self.is_proxied {
            let taken: Vec<_> = keys.map(|key| slot_of(key.as_bytes())).collect();
            return proxy::spread_slots().filter(|slot| !taken.contains(slot)).count();
        }
        let Some(slots) = &self.nodes.slots else { return 0 };
        let having: Vec<_> = keys.filter_map(|key| slots.primary_of(key.as_bytes())).collect();
        slots.primaries.iter().filter(|primary| !having.contains(primary)).count()
    }

    /// The size of the largest argument that the server takes. It ends the connection at a larger one.
    pub fn max_argument_bytes(&mut self) -> Result<usize, Error> {
        const DEFAULT: usize = 512 << 20;
        let replies = self.ask_primaries(redis::cmd("CONFIG").arg(("GET", "proto-max-bulk-len")))?.into_iter();
        Ok(replies
            .flat_map(redis::from_redis_value::<(String, usize)>)
            .map(|(_, bytes)| bytes)
            .min()
            .unwrap_or(DEFAULT))
    }

    pub fn convert<T: FromRedisValue>(&self, reply: Value) -> Result<T, Error> {
        converted(reply).map_err(|error| error.context(&self.label))
    }

    pub fn refused(&self, refusal: &ServerError) -> Error {
        Error::from(refusal).context(&self.label)
    }
}
