//! Opens connections to Redis from a pipeline's settings, with every `${NAME}` filled in and every file read.

use std::time::Duration;

use crate::error::{PipelineError, bad_setting};
use crate::redis::{Address, Certificates, Client, Credentials, Options, SentinelOptions};
use crate::secrets::Secrets;
use crate::spec::{self, NumberSetting, RedisConnection, RedisUrl, Switch};

/// `role` is such as `the state server`. `extra_timeout` is how much longer than usual a reply may take.
pub fn redis(
    role: &str,
    spec: &RedisConnection,
    secrets: &Secrets,
    extra_timeout: Duration,
) -> Result<Client, PipelineError> {
    // With its references unfilled, so that nothing from a Secret is shown.
    let label = spec::secrets::label(role, &spec.host_and_port());
    let options = resolve(spec, secrets).map_err(|error| error.context(&label))?;
    Ok(Client::connect(label, options, extra_timeout)?)
}

/// Whether a Secret, a certificate file or the primary has changed since the connection was made.
pub fn is_outdated(client: &mut Client, spec: &RedisConnection, secrets: &Secrets) -> bool {
    resolve(spec, secrets).is_ok_and(|options| options != *client.options()) || client.may_have_failed_over()
}

pub fn resolve(spec: &RedisConnection, secrets: &Secrets) -> Result<Options, PipelineError> {
    let url = spec.url.as_deref().map(|url| RedisUrl::parse(&secrets.fill_url(url)?).map_err(bad_setting));
    let url = url.transpose()?.unwrap_or_default();
    let (cert, key) =
        (secrets.key_material("cert", &spec.cert, url.tls.cert)?, secrets.key_material("key", &spec.key, url.tls.key)?);
    if cert.is_some() != key.is_some() {
        return Err(bad_setting("cert and key must be given together".to_owned()));
    }
    let certificates = Certificates {
        roots: secrets.key_material("cacert", &spec.cacert, url.tls.root)?,
        own: cert.zip(key),
        key_password: secrets.text(&spec.key_password)?.or(url.tls.key_password),
    };
    let port = match (&spec.port, url.port) {
        (None, Some(port)) => port,
        (given, _) => secrets.number(spec.port_setting(), given.as_ref())? as u16,
    };
    let host = secrets.text(&spec.host)?.or(url.host).unwrap_or_default();
    let mut addresses: Vec<Address> =
        vec![(spec::plain_host(&host).map_err(|why| bad_setting(why.to_owned()))?.to_owned(), port)];
    for given in &spec.more_hosts {
        let wrong = || bad_setting(format!("{given} under more_hosts is not host:port"));
        addresses.push(RedisConnection::split_port(&secrets.fill(given)?).ok_or_else(wrong)?);
    }
    let db = match (&spec.db, url.db) {
        (None, Some(db)) => db,
        (given, _) => secrets.number(&NumberSetting::DATABASE, given.as_ref())?,
    };
    let is_secure = match secrets.text(&spec.tls.as_ref().map(Switch::text))? {
        Some(text) => Switch::parse(&text).ok_or_else(|| bad_setting("tls must be true or false".to_owned()))?,
        None => url.is_secure || certificates.roots.is_some() || certificates.own.is_some(),
    };
    let (user, password) = (secrets.text(&spec.user)?, secrets.password(&spec.password, &spec.password_file)?);
    let credentials = Credentials {
        user: secrets.text(&spec.sentinel_user)?,
        password: secrets.text(&spec.sentinel_password)?,
        db: 0,
    };
    Ok(Options {
        addresses,
        credentials: Credentials { user: user.or(url.user), password: password.or(url.password), db },
        sentinel: secrets
            .text(&spec.sentinel_master)?
            .map(|primary_name| SentinelOptions { primary_name, credentials }),
        tls: is_secure.then_some(certificates),
    })
}
