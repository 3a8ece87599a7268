use schemars::JsonSchema;
use serde::Deserialize;

use super::{NumberSetting, Setting};

/// Any value may hold `${NAME}`, which is filled in from a Secret's key or else the environment.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct RedisConnection {
    /// Always `redis`.
    pub r#type: Option<RedisType>,
    /// The server's name or address.
    #[schemars(required)]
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
    /// Connects with TLS. Default true if `cacert` or `cert` is given.
    pub tls: Option<bool>,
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
        let port = self.port.as_ref().map_or(self.port_setting().default.to_string(), Setting::to_string);
        let primary = self.sentinel_master.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        format!("{}:{port}{primary}", self.host.as_deref().unwrap_or_default())
    }

    /// From `host:port`.
    pub fn split_port(text: &str) -> Option<(String, u16)> {
        let (host, port) = text.rsplit_once(':')?;
        Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
    }
}
