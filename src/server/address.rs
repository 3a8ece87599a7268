//! A connection's settings, with every `${NAME}` filled in and every file read.

use super::tls::Certificates;
use super::{Secrets, Trouble};
use crate::spec::status::Reason;
use crate::spec::{NumberSetting, RedisConnection};

/// A host and a port.
pub(super) type Place = (String, u16);

/// Holds secrets, so it cannot be printed.
#[derive(PartialEq)]
pub(super) struct Address {
    /// Tried in turn.
    pub places: Vec<Place>,
    pub login: Login,
    /// If the places are Sentinels: the primary's name, and the login to them.
    pub sentinel: Option<(String, Login)>,
    pub tls: Option<Certificates>,
}

#[derive(PartialEq)]
pub(super) struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub db: u32,
}

impl Address {
    pub fn resolve(spec: &RedisConnection, secrets: &Secrets) -> Result<Address, Trouble> {
        let text = |given: &Option<String>| {
            let filled = given.as_deref().map(|text| secrets.fill(text)).transpose()?;
            Ok::<_, Trouble>(filled.filter(|text| !text.is_empty()))
        };
        let pem = |field, given| text(given)?.map(|text| read_pem(field, text)).transpose();
        let certificates = Certificates {
            roots: pem("cacert", &spec.cacert)?,
            own: pem("cert", &spec.cert)?.zip(pem("key", &spec.key)?),
            key_password: text(&spec.key_password)?,
        };
        let port = secrets.number(spec.port_setting(), spec.port.as_ref())? as u16;
        let mut places = vec![(text(&spec.host)?.unwrap_or_default(), port)];
        for given in &spec.more_hosts {
            let wrong = || Trouble::new(Reason::BadSetting, format!("{given} under more_hosts is not host:port"));
            places.push(RedisConnection::split_port(&secrets.fill(given)?).ok_or_else(wrong)?);
        }
        let db = secrets.number(&NumberSetting::DATABASE, spec.db.as_ref())?;
        let to_sentinels = Login { user: text(&spec.sentinel_user)?, password: text(&spec.sentinel_password)?, db: 0 };
        let is_secure = spec.tls.unwrap_or(certificates.roots.is_some() || certificates.own.is_some());
        Ok(Address {
            places,
            login: Login { user: text(&spec.user)?, password: text(&spec.password)?, db },
            sentinel: text(&spec.sentinel_master)?.map(|name| (name, to_sentinels)),
            tls: is_secure.then_some(certificates),
        })
    }

    /// What the first place that works gives, or else the trouble of the first.
    pub fn first_working<T>(&self, mut open: impl FnMut(&Place) -> Result<T, Trouble>) -> Result<T, Trouble> {
        let mut first = None;
        for place in &self.places {
            match open(place) {
                Ok(opened) => return Ok(opened),
                Err(trouble) => first = first.or(Some(trouble)),
            }
        }
        Err(first.unwrap_or_else(|| Trouble::new(Reason::BadSetting, "it has no host")))
    }
}

/// The error does not quote the path, which may be a key that lost its first line.
pub fn read_pem(field: &str, path_or_text: String) -> Result<Vec<u8>, Trouble> {
    if path_or_text.contains("-----BEGIN") {
        return Ok(path_or_text.into_bytes());
    }
    let unreadable = |error| format!("{field} is neither PEM text nor a file that can be read: {error}");
    std::fs::read(path_or_text).map_err(|error| Trouble::new(Reason::BadSetting, unreadable(error)))
}
