//! The Redis server that a collector sees. It hands each write and read to the processor, which makes it on `state`.
//!
//! Debezium's own client would reorder events on a full server, cannot follow a Sentinel, and cannot be fenced.

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use bytes::Bytes;
use redis::Value;

use crate::redis::resp::{Replies, unexpected};

const BATCH_BYTES: usize = 1 << 20;

pub enum Command {
    /// An entry for a stream, as names and values in turn.
    Append {
        stream: String,
        fields: Vec<Bytes>,
    },
    SaveOffset {
        partition: Bytes,
        offset: Bytes,
    },
    ReadOffsets,
    ReadHistory,
    CountHistory,
}

/// Commands of one connection, which waits for their replies.
pub struct Request {
    pub commands: Vec<Command>,
    replies: Sender<Vec<Value>>,
}

impl Request {
    pub fn answer(self, replies: Vec<Value>) {
        let _ = self.replies.send(replies);
    }
}

/// Dropping it ends its threads, once the collector has closed its connections.
pub struct Relay {
    pub address: SocketAddr,
    pub password: String,
    requests: Receiver<Request>,
    is_closed: Arc<AtomicBool>,
}

impl Relay {
    pub fn listen() -> io::Result<Relay> {
        let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
        let password = uuid::Uuid::new_v4().simple().to_string();
        let relay =
            Relay { address: listener.local_addr()?, password: password.clone(), requests, is_closed: Arc::default() };
        let is_closed = Arc::clone(&relay.is_closed);
        std::thread::spawn(move || {
            for socket in listener.incoming().take_while(|_| !is_closed.load(Ordering::SeqCst)).flatten() {
                let (password, sender) = (password.clone(), sender.clone());
                std::thread::spawn(move || serve(&socket, &password, &sender));
            }
        });
        Ok(relay)
    }

    pub fn next(&self, wait: Duration) -> Option<Request> {
        self.requests.recv_timeout(wait).ok()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        // Wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(mut socket: &TcpStream, password: &str, requests: &Sender<Request>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut input, mut is_trusted) = (Replies::new(BufReader::with_capacity(BATCH_BYTES, socket)), false);
    loop {
        // A reply is `None` until the processor has given it.
        let (mut commands, mut replies, mut bytes) = (Vec::new(), Vec::new(), 0);
        while replies.is_empty() || !input.input.buffer().is_empty() && bytes < BATCH_BYTES {
            let words: Vec<Bytes> = redis::from_redis_value(input.value()?).map_err(|_| unexpected())?;
            bytes += words.iter().map(Bytes::len).sum::<usize>();
            let name = words.first().map(|name| name.to_ascii_uppercase()).unwrap_or_default();
            is_trusted |= name == b"AUTH" && words.last().is_some_and(|given| given == password);
            if !is_trusted {
                return socket.write_all(b"-NOAUTH\r\n");
            }
            let command = match (name.as_slice(), words.get(1..).unwrap_or_default()) {
                (b"XADD", [stream, _, fields @ ..]) => Some(Command::Append {
                    stream: String::from_utf8_lossy(stream).into_owned(),
                    fields: fields.to_vec(),
                }),
                (b"HSET", [_, partition, offset]) => {
                    Some(Command::SaveOffset { partition: partition.clone(), offset: offset.clone() })
                }
                (b"HGETALL", _) => Some(Command::ReadOffsets),
                (b"XRANGE", _) => Some(Command::ReadHistory),
                (b"XLEN", _) => Some(Command::CountHistory),
                (b"AUTH" | b"CLIENT" | b"PING" | b"INFO", _) => None,
                _ => return socket.write_all(b"-ERR unknown command\r\n"),
            };
            replies.push(
                command
                    .is_none()
                    .then(|| if name == b"INFO" { Value::BulkString(b"maxmemory:0".into()) } else { Value::Okay }),
            );
            commands.extend(command);
        }
        let mut answers = Vec::new().into_iter();
        if !commands.is_empty() {
            let (sender, receiver) = mpsc::channel();
            requests.send(Request { commands, replies: sender }).map_err(|_| io::ErrorKind::BrokenPipe)?;
            answers = receiver.recv().map_err(|_| io::ErrorKind::BrokenPipe)?.into_iter();
        }
        let mut out = Vec::new();
        replies
            .into_iter()
            .filter_map(|reply| reply.or_else(|| answers.next()))
            .for_each(|reply| encode(&reply, &mut out));
        socket.write_all(&out)?;
    }
}

fn encode(reply: &Value, out: &mut Vec<u8>) {
    match reply {
        Value::Int(number) => out.extend(format!(":{number}\r\n").bytes()),
        Value::BulkString(bytes) => out.extend([format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()),
        Value::Array(items) => {
            out.extend(format!("*{}\r\n", items.len()).bytes());
            items.iter().for_each(|item| encode(item, out));
        }
        _ => out.extend(b"+OK\r\n"),
    }
}
