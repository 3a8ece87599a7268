//! Whether a server evicts keys that have no expiry.

use redis::InfoDict;

use super::client::Client;
use super::error::Error;

/// Each says more than the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Eviction {
    Never,
    Possible,
    HasEvicted,
    /// It has evicted keys, and has not been flushed since: it is still nearly full, or has never had a flush.
    IsEvicting,
}

impl Eviction {
    /// On a Cluster, that of the fullest primary. A server that does not answer `INFO` is taken not to evict.
    pub fn of(client: &mut Client) -> Result<Eviction, Error> {
        let of_primary = |info: InfoDict| {
            let has_had_flush = ["cmdstat_flushall", "cmdstat_flushdb"].iter().any(|name| info.contains_key(name));
            let number = |name| info.get::<u64>(name).unwrap_or(0);
            let evicts = info.get::<String>("maxmemory_policy").is_some_and(|policy| policy.starts_with("allkeys-"));
            // Redis Enterprise tells the policy, and not the limit.
            match info.get::<u64>("maxmemory").unwrap_or(u64::MAX) {
                limit if limit == 0 || !evicts => Eviction::Never,
                _ if number("evicted_keys") == 0 => Eviction::Possible,
                limit
                    if has_had_flush
                        && 4 * number("used_memory").saturating_sub(number("used_memory_startup")) < limit =>
                {
                    Eviction::HasEvicted
                }
                _ => Eviction::IsEvicting,
            }
        };
        let replies = client.ask_primaries(redis::cmd("INFO").arg("all"))?.into_iter();
        Ok(replies.flat_map(redis::from_redis_value).map(of_primary).max().unwrap_or(Eviction::Never))
    }
}
