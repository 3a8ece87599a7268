use schemars::JsonSchema;
use serde::Deserialize;

use super::Setting;

/// Any value may hold `${NAME}`, which is filled in from a Secret's key or else the environment.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct RedisConnection {
    /// Always `redis`.
    pub r#type: Option<RedisType>,
    /// The server's name or address.
    #[schemars(required)]
    pub host: Option<String>,
    /// Default 6379.
    pub port: Option<Setting>,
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
    /// Not supported: give a key that is not encrypted.
    pub key_password: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RedisType {
    Redis,
}

impl RedisConnection {
    pub const DEFAULT_PORT: u32 = 6379;

    pub fn host_and_port(&self) -> String {
        let port = self.port.as_ref().map_or(Self::DEFAULT_PORT.to_string(), Setting::to_string);
        format!("{}:{port}", self.host.as_deref().unwrap_or_default())
    }
}
