//! Which primary of a Redis Cluster has which keys. No I/O.

use std::sync::LazyLock;

use redis::{Value, from_redis_value_ref};

use super::options::Address;

pub const SLOT_COUNT: u16 = 16384;

/// For each slot of a Cluster, the least number that leads there as a hash tag.
static SLOT_TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let (mut tags, mut lacking) = (vec![u32::MAX; SLOT_COUNT.into()], SLOT_COUNT);
    for tag in 0.. {
        let known = &mut tags[usize::from(slot_of(itoa::Buffer::new().format(tag).as_bytes()))];
        lacking -= u16::from(*known == u32::MAX);
        *known = tag.min(*known);
        if lacking == 0 {
            break;
        }
    }
    tags
});

pub fn tag_for(slot: u16) -> u32 {
    SLOT_TAGS[usize::from(slot)]
}

pub(super) struct Slots {
    /// Sorted, so that a scan can count through them.
    pub primaries: Vec<Address>,
    /// The first and the last slot of each range, with its primary.
    ranges: Vec<(u16, u16, Address)>,
}

impl Slots {
    /// From the reply to `CLUSTER SLOTS`, in which a node with no host has that of the one that was asked.
    pub fn parse(reply: &Value, asked: &Address) -> Option<Slots> {
        let range = |range: &Value| {
            let [first, last, primary, ..] = range.as_sequence()? else { return None };
            let [host, port, ..] = primary.as_sequence()? else { return None };
            let host = from_redis_value_ref::<String>(host).ok().filter(|host| !host.is_empty());
            let address = (host.unwrap_or_else(|| asked.0.clone()), from_redis_value_ref(port).ok()?);
            Some((from_redis_value_ref(first).ok()?, from_redis_value_ref(last).ok()?, address))
        };
        let mut ranges: Vec<(u16, u16, Address)> = reply.as_sequence()?.iter().map(range).collect::<Option<_>>()?;
        ranges.sort();
        let mut primaries: Vec<_> = ranges.iter().map(|(.., address)| address.clone()).collect();
        primaries.sort();
        primaries.dedup();
        Some(Slots { primaries, ranges })
    }

    pub fn primary_of(&self, key: &[u8]) -> Option<&Address> {
        let slot = slot_of(key);
        let (first, _, address) = self.ranges.get(self.ranges.partition_point(|(_, last, _)| *last < slot))?;
        (*first <= slot).then_some(address)
    }
}

pub fn slot_of(key: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % SLOT_COUNT
}

/// The part of a key that decides its slot, if not all of it does.
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
    Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_go_by_their_first_tag() {
        let reply =
            b"*2\r\n*3\r\n:12182\r\n:12182\r\n*2\r\n$0\r\n\r\n:2\r\n*3\r\n:0\r\n:9000\r\n*2\r\n$1\r\nb\r\n:1\r\n";
        let slots = Slots::parse(&redis::parse_redis_value(reply).unwrap(), &("a".into(), 9)).unwrap();
        let port = |key: &str| slots.primary_of(key.as_bytes()).map(|(_, port)| *port);
        assert_eq!(["foo", "x{foo}{bar}", "bar", "a"].map(port), [Some(2), Some(2), Some(1), None]);
        assert_eq!(hash_tag(b"x{}{foo}"), None);
    }
}
