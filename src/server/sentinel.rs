//! Asks Sentinels where the primary is.

use redis::Value;

use super::Trouble;
use super::address::{Address, Login, Place};
use super::link::{Dialer, Link};
use crate::spec::status::Reason;

pub(super) struct Sentinel {
    link: Link,
    name: String,
    primary: Place,
}

impl Sentinel {
    /// Gives the connection to the primary too.
    pub fn find(name: &str, login: &Login, address: &Address, dialer: &Dialer) -> Result<(Sentinel, Link), Trouble> {
        address.first_working(|place| {
            let mut link = dialer.open(place, login).map_err(|trouble| trouble.of("its Sentinel"))?;
            let primary = primary_of(name, &mut link).map_err(|trouble| trouble.of("its Sentinel"))?;
            let mut to_primary = dialer.open(&primary, &address.login)?;
            // A user who may not ask learns the answer from the first write.
            if let Value::Array(role) = to_primary.ask(&redis::cmd("ROLE"))?
                && role.first() != Some(&Value::BulkString(b"master".into()))
            {
                return Err(Trouble::new(Reason::ServerRefuses, "the server that its Sentinel names is not a primary"));
            }
            Ok((Sentinel { link, name: name.to_owned(), primary }, to_primary))
        })
    }

    /// A former primary can go on taking writes for a while, which are then lost.
    pub fn may_have_failed_over(&mut self) -> bool {
        primary_of(&self.name, &mut self.link).as_ref() != Ok(&self.primary)
    }
}

fn primary_of(name: &str, sentinel: &mut Link) -> Result<Place, Trouble> {
    let place: Option<Place> = sentinel.query(redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name))?;
    place.ok_or_else(|| Trouble::new(Reason::BadSetting, "it knows no primary of the name in sentinel_master"))
}
