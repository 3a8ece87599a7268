//! A proxy in front of a real Cluster, with the rules that Redis Enterprise documents for a sharded database.
//!
//! It has no `CLUSTER`, `CONFIG` or `ROLE`, and hides redirects and failovers. The keys of one command, script or
//! transaction must be in one slot. `SCAN` covers all shards.

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};

use rdi_operator::redis::slot_of;
use redis::{Parser, Value};

use super::topology::RedisCluster;
use super::{Json, json, wait_for};

type Command = Vec<Vec<u8>>;

const CROSS_SLOT: &str = "CROSSSLOT Keys in request don't hash to the same slot";

pub struct EnterpriseProxy {
    port: u16,
}

impl EnterpriseProxy {
    pub fn over(cluster: &RedisCluster) -> EnterpriseProxy {
        let (listener, nodes) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Vec::from_iter(cluster.nodes.iter().map(|node| node.port)));
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shards = Shards { nodes: nodes.clone(), links: HashMap::new(), by_slot: HashMap::new() };
                std::thread::spawn(move || serve(&client, shards));
            }
        });
        EnterpriseProxy { port }
    }

    pub fn connection(&self) -> Json {
        json!({"connection": {"host": "127.0.0.1", "port": self.port}})
    }
}

fn serve(mut client: &TcpStream, mut shards: Shards) -> Option<()> {
    client.set_nodelay(true).ok()?;
    let (mut parser, mut queued) = (Parser::new(), None::<Vec<Command>>);
    loop {
        let command: Command = redis::from_redis_value(parser.parse_value(client).ok()?).ok()?;
        let reply = match (name_of(&command).as_str(), &mut queued) {
            ("MULTI", _) => queued.insert(vec![command]).first().map(|_| Value::Okay)?,
            ("EXEC", Some(_)) => shards.run(&[queued.take()?, vec![command]].concat())?,
            (_, Some(queue)) => {
                queue.push(command);
                Value::SimpleString("QUEUED".to_owned())
            }
            ("CLUSTER" | "CONFIG" | "ROLE", _) => error("ERR command is not allowed"),
            ("SCAN", _) => shards.scan(command)?,
            _ => shards.run(&[command])?,
        };
        client.write_all(&encode(&reply)).ok()?;
    }
}

struct Shards {
    nodes: Vec<u16>,
    links: HashMap<u16, (BufReader<TcpStream>, Parser)>,
    /// The node that last took each slot's commands.
    by_slot: HashMap<u16, u16>,
}

impl Shards {
    /// Returns the last reply. `None` once the Cluster has stopped.
    fn run(&mut self, commands: &[Command]) -> Option<Value> {
        let keys: Vec<_> = commands.iter().flat_map(keys_of).collect();
        // Which of several hash tags counts is not documented, so no other key may rely on sharing such a key's slot.
        let is_vague = |key: &[u8]| key.iter().filter(|byte| **byte == b'{').count() > 1;
        if keys
            .iter()
            .any(|key| *key != keys[0] && (is_vague(key) || is_vague(keys[0]) || slot_of(key) != slot_of(keys[0])))
        {
            return Some(error(CROSS_SLOT));
        }
        let slot = keys.first().map_or(0, |key| slot_of(key));
        let attempt = || {
            let (nodes, mut are_any_up) =
                (self.by_slot.get(&slot).into_iter().chain(&self.nodes).copied().collect::<Vec<_>>(), false);
            for node in nodes {
                let Some(mut replies) = self.ask(node, commands) else { continue };
                let is_elsewhere = |reply: &Value| matches!(reply, Value::ServerError(error) if ["MOVED", "CLUSTERDOWN"].contains(&error.code()));
                if !replies.iter().any(is_elsewhere) {
                    self.by_slot.insert(slot, node);
                    return Some(replies.pop());
                }
                are_any_up = true;
            }
            (!are_any_up).then_some(None)
        };
        wait_for("a shard", attempt, Option::is_some)?
    }

    /// The cursor counts through the nodes too.
    fn scan(&mut self, mut command: Command) -> Option<Value> {
        let (cursor, count) = (str::from_utf8(&command[1]).ok()?.parse::<usize>().ok()?, self.nodes.len());
        let (index, role) = (cursor % count, vec![b"ROLE".to_vec()]);
        command[1] = (cursor / count).to_string().into();
        let replies = self.ask(self.nodes[index], &[role, command]).unwrap_or_default();
        let is_primary = replies
            .first()
            .and_then(Value::as_sequence)
            .is_some_and(|role| role[0] == Value::BulkString(b"master".into()));
        let (next, keys): (usize, Vec<Value>) =
            if is_primary { redis::from_redis_value_ref(&replies[1]).ok()? } else { (0, Vec::new()) };
        let next = if next == 0 { (index + 1) % count } else { next * count + index };
        Some(Value::Array(vec![Value::BulkString(next.to_string().into()), Value::Array(keys)]))
    }

    fn ask(&mut self, node: u16, commands: &[Command]) -> Option<Vec<Value>> {
        let connect = || Some((BufReader::new(TcpStream::connect(("127.0.0.1", node)).ok()?), Parser::new()));
        let (mut link, mut parser) = self.links.remove(&node).or_else(connect)?;
        let packed: Vec<_> =
            commands.iter().flat_map(|command| redis::Cmd::new().arg(command).get_packed_command()).collect();
        link.get_mut().write_all(&packed).ok()?;
        let replies = commands.iter().map(|_| parser.parse_value(&mut link).ok()).collect::<Option<_>>()?;
        self.links.insert(node, (link, parser));
        Some(replies)
    }
}

fn name_of(command: &Command) -> String {
    String::from_utf8_lossy(&command[0]).to_uppercase()
}

fn keys_of(command: &Command) -> &[Vec<u8>] {
    match name_of(command).as_str() {
        "PING" | "INFO" | "COMMAND" | "TIME" | "MULTI" | "EXEC" | "WAIT" => &[],
        "WATCH" | "MGET" | "DEL" | "UNLINK" | "EXISTS" | "SINTER" => &command[1..],
        "EVAL" => &command[3..][..String::from_utf8_lossy(&command[2]).parse().unwrap()],
        "XREAD" => {
            let rest = &command[1 + command.iter().position(|word| word == b"STREAMS").unwrap()..];
            &rest[..rest.len() / 2]
        }
        _ => &command[1..2],
    }
}

fn error(text: &str) -> Value {
    redis::parse_redis_value(format!("-{text}\r\n").as_bytes()).unwrap()
}

fn encode(reply: &Value) -> Vec<u8> {
    match reply {
        Value::Nil => b"$-1\r\n".into(),
        Value::Okay => b"+OK\r\n".into(),
        Value::Int(number) => format!(":{number}\r\n").into(),
        Value::SimpleString(text) => format!("+{text}\r\n").into(),
        Value::ServerError(error) => format!("-{} {}\r\n", error.code(), error.details().unwrap_or_default()).into(),
        Value::BulkString(bytes) => [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat(),
        Value::Array(items) => format!("*{}\r\n", items.len()).bytes().chain(items.iter().flat_map(encode)).collect(),
        other => panic!("RESP2 has no {other:?}"),
    }
}
