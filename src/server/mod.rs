//! Connections to Redis servers, for sources and targets alike.

mod address;
pub mod keys;
mod secrets;
mod trouble;

use std::time::Duration;

use redis::{Cmd, Connection, FromRedisValue, Pipeline, RedisError, Value};

use crate::spec::RedisConnection;
use crate::spec::status::Reason;
use address::Address;
pub use address::read_pem;
pub use secrets::Secrets;
pub use trouble::{Trouble, is_about_content, is_about_server};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that says nothing for this long counts as down.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Server {
    /// Such as `the target cache (redis:6379)`.
    label: String,
    spec: RedisConnection,
    address: Address,
    connection: Connection,
}

impl Server {
    pub fn connect(role: &str, spec: &RedisConnection, secrets: &Secrets) -> Result<Server, Trouble> {
        // With its references unfilled, so that nothing from a Secret is shown.
        let label = format!("{role} ({})", spec.host_and_port());
        let address = Address::resolve(spec, secrets).map_err(|trouble| trouble.of(&label))?;
        let unusable = |error| Trouble::new(Reason::BadSetting, format!("its certificates cannot be used: {error}"));
        let client = address.client().map_err(|error| unusable(error).of(&label))?;
        let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT);
        let connection = connection.map_err(|error| Trouble::from_redis(&error).of(&label))?;
        let mut server = Server { label, spec: spec.clone(), address, connection };
        server.allow_silence(SILENCE_TIMEOUT)?;
        server.query::<()>(&redis::cmd("PING"))?;
        Ok(server)
    }

    pub fn allow_silence(&mut self, timeout: Duration) -> Result<(), Trouble> {
        let set = self.connection.set_read_timeout(Some(timeout)).and(self.connection.set_write_timeout(Some(timeout)));
        set.map_err(|error| self.trouble(&error))
    }

    /// Whether a Secret or a certificate file has changed since the connection was made.
    pub fn is_outdated(&self, secrets: &Secrets) -> bool {
        Address::resolve(&self.spec, secrets).is_ok_and(|address| address != self.address)
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Trouble> {
        command.query(&mut self.connection).map_err(|error| self.trouble(&error))
    }

    pub fn query_all<T: FromRedisValue>(&mut self, commands: &Pipeline) -> Result<Vec<T>, Trouble> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        commands.query(&mut self.connection).map_err(|error| self.trouble(&error))
    }

    /// Sends `count` packed commands. A refusal is one of the replies, and not an error.
    pub fn exchange(&mut self, packed: &[u8], count: usize) -> Result<Vec<Value>, Trouble> {
        let sent = self.connection.send_packed_command(packed);
        let replies = sent.and_then(|()| (0..count).map(|_| self.connection.recv_response()).collect());
        replies.map_err(|error| self.trouble(&error))
    }

    pub fn trouble(&self, error: &RedisError) -> Trouble {
        Trouble::from_redis(error).of(&self.label)
    }

    pub fn complain(&self, reason: Reason, message: &str) -> Trouble {
        Trouble::new(reason, message).of(&self.label)
    }
}
