use schemars::JsonSchema;
use serde::Deserialize;

use super::{NumberSetting, RedisUrl, Setting, Switch};

/// Any value may hold `${NAME}` or `${SECRET/KEY}`, which is filled in from a Secret.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct RedisConnection {
    /// Always `redis`.
    pub r#type: Option<RedisType>,
    /// The address and the login as a `redis://` or `rediss://` URL. The other fields override it.
    pub url: Option<String>,
    /// The server's name or address.
    pub host: Option<String>,
    /// Default 6379, or 26379 for a Sentinel.
    pub port: Option<Setting>,
    /// Further nodes of a Cluster, or further Sentinels, each as `host:port`. They are tried when `host` is down.
    #[serde(default)]
    pub more_hosts: Vec<String>,
    /// Says that `host` is a Sentinel, and names the primary that it is asked for.
    pub sentinel_master: Option<String>,
    /// The ACL user for the Sentinels.
    pub sentinel_user: Option<String>,
    /// The password for the Sentinels. In a resource, only `${NAME}`.
    pub sentinel_password: Option<String>,
    /// The database number. Default 0.
    pub db: Option<Setting>,
    /// The ACL user.
    pub user: Option<String>,
    /// In a resource, only `${NAME}`.
    pub password: Option<String>,
    /// A file with the password, which is read again when it changes.
    pub password_file: Option<String>,
    /// Connects with TLS. Default true if `cacert` or `cert` is given.
    pub tls: Option<Switch>,
    /// The CA certificates to trust instead of the system's: a path or PEM text.
    pub cacert: Option<String>,
    /// The client certificate: a path or PEM text.
    pub cert: Option<String>,
    /// The client certificate's private key: a path, or PEM text from `${NAME}`.
    pub key: Option<String>,
    /// Opens a `key` that is encrypted as PKCS #8. In a resource, only `${NAME}`.
    pub key_password: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RedisType {
    Redis,
}

impl RedisConnection {
    pub fn port_setting(&self) -> &'static NumberSetting {
        if self.sentinel_master.is_some() { &NumberSetting::SENTINEL_PORT } else { &NumberSetting::PORT }
    }

    /// With the primary's name, if that is a Sentinel's.
    pub fn host_and_port(&self) -> String {
        let url = self.known_url();
        let port = url.port.map_or(self.port_setting().default, u32::from).to_string();
        let port = self.port.as_ref().map_or(port, Setting::to_string);
        let primary = self.sentinel_master.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        format!("{}:{port}{primary}", self.host.clone().or(url.host).unwrap_or_default())
    }

    pub fn database(&self) -> Option<Setting> {
        self.db.clone().or(self.known_url().db.map(|db| Setting::Number(db.into())))
    }

    /// If its address has references, they are the host.
    fn known_url(&self) -> RedisUrl {
        let Some(address) = self.url.as_deref().map(super::url::without_login) else { return RedisUrl::default() };
        let known =
            RedisUrl::parse(&format!("redis://{address}")).ok().filter(|_| !super::secrets::has_reference(address));
        known.unwrap_or_else(|| RedisUrl { host: Some(address.to_owned()), ..RedisUrl::default() })
    }

    /// From `host:port`.
    pub fn split_port(text: &str) -> Option<(String, u16)> {
        let (host, port) = text.rsplit_once(':')?;
        Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
    }
}
