//! One connection to one Redis process.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Value};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::address::{Login, Place};
use super::resp::Replies;
use super::{SILENCE_TIMEOUT, Trouble};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const BUFFER_BYTES: usize = 128 << 10;

pub trait Transport: Read + Write + Send {}
impl<T: Read + Write + Send> Transport for T {}

pub type Input = Replies<BufReader<Box<dyn Transport>>>;

pub(super) struct Link {
    pub replies: Input,
}

/// How each connection to a deployment is made.
pub(super) struct Dialer {
    pub tls: Option<Arc<ClientConfig>>,
    /// The host as the user gave it.
    pub name: String,
    pub silence: Duration,
}

impl Dialer {
    pub fn open(&self, place: &Place, login: &Login) -> Result<Link, Trouble> {
        let mut link = Link { replies: Replies::new(BufReader::with_capacity(BUFFER_BYTES, self.transport(place)?)) };
        if let Some(password) = login.password.as_deref().or(login.user.as_ref().map(|_| "")) {
            link.query::<()>(redis::cmd("AUTH").arg(&login.user).arg(password)).map_err(Trouble::at_login)?;
        }
        if login.db != 0 {
            link.query::<()>(redis::cmd("SELECT").arg(login.db))?;
        }
        link.query::<()>(&redis::cmd("PING")).map(|()| link)
    }

    fn transport(&self, (host, port): &Place) -> io::Result<Box<dyn Transport>> {
        let mut socket = Err(ErrorKind::NotFound.into());
        for address in (host.as_str(), *port).to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(SILENCE_TIMEOUT + self.silence))?;
        socket.set_write_timeout(Some(SILENCE_TIMEOUT))?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        // Nodes mostly announce addresses, while their certificates have the name of the whole deployment.
        let is_address = |host: &str| host.parse::<IpAddr>().is_ok();
        let name = if is_address(host) && !is_address(&self.name) { &self.name } else { host };
        let name = name.clone().try_into().map_err(io::Error::other)?;
        let session = ClientConnection::new(Arc::clone(tls), name).map_err(io::Error::other)?;
        Ok(Box::new(StreamOwned::new(session, socket)))
    }
}

impl Link {
    pub fn send(&mut self, packed: &[u8]) -> io::Result<()> {
        let transport = self.replies.input.get_mut();
        transport.write_all(packed).and_then(|()| transport.flush())
    }

    /// A refusal is a reply, and not an error.
    pub fn ask(&mut self, command: &Cmd) -> io::Result<Value> {
        self.send(&command.get_packed_command()).and_then(|()| self.replies.value())
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Trouble> {
        super::converted(self.ask(command)?)
    }
}
