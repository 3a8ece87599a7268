//! Throw-away Redis and Kvrocks servers.

use std::collections::BTreeMap;
use std::net::TcpStream;

use parking_lot::Mutex;
use redis::{Connection, FromRedisValue, RedisResult, ToRedisArgs};
use tempfile::TempDir;

use super::process::{Background, Run, program};
use super::{Json, env, free_port, json, wait_for, wait_until};

pub struct Redis {
    pub host: String,
    pub port: u16,
    command: Vec<String>,
    process: Option<Background>,
    password: Mutex<Option<String>>,
    _folder: TempDir,
}

impl Redis {
    pub fn start() -> Redis {
        Redis::start_with("127.0.0.1", false, &[])
    }

    /// Kvrocks, unless `REJSON_MODULE` names the module.
    pub fn with_json() -> Redis {
        Redis::start_with("127.0.0.1", true, &[])
    }

    pub fn start_with(host: &str, has_json: bool, settings: &[&str]) -> Redis {
        let (port, folder, module) = (free_port(), TempDir::new().unwrap(), env("REJSON_MODULE"));
        let mut command = match module.as_deref().filter(|_| has_json) {
            None if has_json => vec!["kvrocks", "--workers", "1"],
            None => vec!["redis-server", "--save", "", "--protected-mode", "no"],
            Some(module) => vec!["redis-server", "--save", "", "--protected-mode", "no", "--loadmodule", module],
        };
        let port_text = port.to_string();
        command.extend(["--bind", host, "--port", &port_text, "--dir", folder.path().to_str().unwrap()]);
        let command = command.iter().chain(settings).map(ToString::to_string).collect();
        let mut server =
            Redis { host: host.to_owned(), port, command, process: None, password: Mutex::default(), _folder: folder };
        server.restart();
        server
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        self.process = Some(program(&self.command[0], &[]).args(&self.command[1..]).start());
        wait_until("the server to listen", || TcpStream::connect((self.host.as_str(), self.port)).is_ok());
        wait_for("the server to answer", || self.try_call::<String>(&["PING"]), Result::is_ok).unwrap();
    }

    pub fn signal(&self, name: &str) {
        self.process.as_ref().unwrap().signal(name);
    }

    /// Also ends the connections that logged in with the old one.
    pub fn set_password(&self, password: &str) {
        self.run(&["CONFIG", "SET", "requirepass", password]);
        *self.password.lock() = Some(password.to_owned());
        self.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    }

    pub fn connection(&self) -> Json {
        json!({"connection": {"type": "redis", "host": self.host, "port": self.port}})
    }

    pub fn connect(&self) -> RedisResult<Connection> {
        let mut connection = redis::Client::open((self.host.as_str(), self.port))?.get_connection()?;
        if let Some(password) = &*self.password.lock() {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    fn try_call<T: FromRedisValue>(&self, args: &[impl ToRedisArgs]) -> RedisResult<T> {
        redis::Cmd::new().arg(args).query(&mut self.connect()?)
    }

    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, args: &[impl ToRedisArgs]) -> T {
        self.try_call(args).unwrap()
    }

    #[track_caller]
    pub fn run(&self, args: &[impl ToRedisArgs]) {
        self.call::<()>(args);
    }

    pub fn length(&self, stream: &str) -> usize {
        self.call(&["XLEN", stream])
    }

    pub fn names(&self, glob: &str) -> Vec<String> {
        let mut names: Vec<String> = self.call(&["KEYS", glob]);
        names.sort();
        names
    }

    pub fn backlog(&self) -> usize {
        self.names("data:*").iter().map(|stream| self.length(stream)).sum()
    }

    #[track_caller]
    pub fn wait_until_drained(&self) {
        wait_for("the streams to be drained", || self.backlog(), |left| *left == 0);
    }

    pub fn entries(&self, stream: &str) -> Vec<BTreeMap<String, String>> {
        let entries: Vec<redis::Value> = self.call(&["XRANGE", stream, "-", "+"]);
        entries.into_iter().map(|entry| redis::from_redis_value::<(String, _)>(entry).unwrap().1).collect()
    }

    pub fn dead_letters(&self) -> Vec<BTreeMap<String, String>> {
        self.names("dlq:*").iter().flat_map(|stream| self.entries(stream)).collect()
    }

    /// As `{type: content}`, or null.
    pub fn content(&self, key: &str) -> Json {
        match self.call::<String>(&["TYPE", key]).as_str() {
            "none" => Json::Null,
            "hash" => json!({"hash": self.call::<BTreeMap<String, String>>(&["HGETALL", key])}),
            "string" => json!({"string": self.call::<String>(&["GET", key])}),
            "set" => json!({"set": self.call::<std::collections::BTreeSet<String>>(&["SMEMBERS", key])}),
            "zset" => {
                json!({"sorted_set": self.call::<BTreeMap<String, f64>>(&["ZRANGE", key, "0", "-1", "WITHSCORES"])})
            }
            "stream" => json!({"stream": self.entries(key)}),
            _ => json!({"json": serde_json::from_str::<Json>(&self.call::<String>(&["JSON.GET", key])).unwrap()}),
        }
    }

    #[track_caller]
    pub fn wait_for_content(&self, key: &str, content: &Json) {
        wait_for(&format!("{key} to be {content}"), || self.content(key), |seen| seen == content);
    }

    /// All but the pipeline's own keys and its streams.
    pub fn keyspace(&self) -> Json {
        let is_data = |name: &String| !["rdi:", "dlq:", "data:"].iter().any(|prefix| name.starts_with(prefix));
        self.names("*").into_iter().filter(is_data).map(|name| (name.clone(), self.content(&name))).collect()
    }
}
