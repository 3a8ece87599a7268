//! Debezium Server, and throw-away MongoDB servers.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::pipeline::{Folder, Processor};
use super::process::{Background, Finished, Run, program};
use super::redis::Redis;
use super::{Json, Need, behind_link, free_port, json, overlay, wait_for};

pub const PROGRAMS: &[&str] =
    &["debezium-server", "java-21", "mongod", "python-pymongo", "postgres-13", "psql", "mysqld-8.4", "redis-server"];
pub const DEBEZIUM: Need = Need::Programs(PROGRAMS);
/// Halves the time that a start takes.
pub const JAVA_OPTIONS: &str = "-XX:TieredStopAtLevel=1";
/// Has each sign that a URL or a properties file would take for something else.
pub const ODD_PASSWORD: &str = r#" p${a}$$\n\ :=#!@/%41"é"#;

fn home() -> PathBuf {
    behind_link("debezium-server").with_file_name("")
}

fn with_java(command: &mut Command) -> &mut Command {
    command.env("JAVA_HOME", behind_link("java-21").ancestors().nth(2).unwrap())
}

/// Starts a processor that can run collectors.
pub fn start_processor(folder: &Folder, args: &[&str]) -> Processor {
    let (mut command, port) = (folder.command("run", args), free_port());
    command.arg("--debezium-server").arg(home()).arg(format!("--listen=127.0.0.1:{port}"));
    Processor { process: with_java(&mut command).start(), port }
}

/// Starts Debezium Server as a user would.
pub fn start_by_hand(folder: &Folder, properties: &str) -> Background {
    let file = folder.write("debezium/application.properties", properties);
    let mut command = Command::new(home().join("run.sh"));
    command.current_dir(home()).env("QUARKUS_CONFIG_LOCATIONS", file).env("QUARKUS_HTTP_HOST_ENABLED", "false");
    with_java(&mut command)
        .env("JAVA_OPTS", JAVA_OPTIONS)
        .env("OTEL_ENABLED", "false")
        .env("KUBECONFIG", "none")
        .start()
}

/// A replica set of one, which asks for a login. The user `cdc` may read.
pub struct MongoDb {
    host: String,
    port: u16,
    _process: Background,
    _folder: TempDir,
}

impl MongoDb {
    pub fn start(host: &str) -> MongoDb {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let key = tempfile::NamedTempFile::new_in(&folder).unwrap().keep().unwrap().1;
        std::fs::write(&key, "sharedsecret").unwrap();
        let mut command = program("mongod", &["--replSet=rs0", "--nounixsocket", "--wiredTigerCacheSizeGB=0.25"]);
        let addresses = if host == "127.0.0.1" { host.to_owned() } else { format!("127.0.0.1,{host}") };
        command
            .args(["--bind_ip", &addresses, "--port", &port.to_string(), "--keyFile"])
            .arg(key)
            .arg("--dbpath")
            .arg(folder.path());
        let server = MongoDb { host: host.to_owned(), port, _process: command.start(), _folder: folder };
        let set_up = format!(
            "admin.command('replSetInitiate', {{'_id': 'rs0', 'members': [{{'_id': 0, 'host': '{host}:{port}'}}]}})\n\
             while not admin.command('hello')['isWritablePrimary']: pass\n\
             admin.command('createUser', 'root', pwd='root', roles=['root'])"
        );
        server.python("", &set_up).ok();
        server.run("admin.command('createUser', 'cdc', pwd='secret', roles=['readAnyDatabase', 'clusterMonitor'])");
        server
    }

    fn python(&self, login: &str, code: &str) -> Finished {
        let url =
            format!("mongodb://{login}127.0.0.1:{}/?directConnection=true&serverSelectionTimeoutMS=300000", self.port);
        let script = format!(
            "import bson, datetime, json, pymongo\nclient = pymongo.MongoClient('{url}')\nadmin, db = client.admin, client.shop\n{code}"
        );
        Command::new(behind_link("python-pymongo")).arg("-").run_with(script)
    }

    /// Runs Python, in which `db` is the database `shop`.
    #[track_caller]
    pub fn run(&self, code: &str) -> String {
        self.python("root:root@", code).ok()
    }

    pub fn set_password(&self, password: &str) {
        self.run(&format!("admin.command('updateUser', 'cdc', pwd={})", json!(password)));
    }

    /// The section of a pipeline that reads this server. Its password is `${PASSWORD}`.
    pub fn config(&self, source: &Json) -> Json {
        let url = format!("mongodb://cdc:${{PASSWORD}}@{}:{}/?replicaSet=rs0&authSource=admin", self.host, self.port);
        let mut own =
            json!({"type": "cdc", "connection": {"type": "mongodb", "connection_string": url, "database": "shop"}});
        overlay(&mut own, &json!({"advanced": {"java_options": JAVA_OPTIONS}}));
        overlay(&mut own, source);
        json!({"sources": {"shop": own}})
    }

    /// Waits until the hashes `<collection>:id:*` are the documents, whose fields must be text or whole numbers.
    #[track_caller]
    pub fn wait_until_equal(&self, redis: &Redis, collection: &str) {
        let hashes = format!(
            "{{'{collection}:id:%s' % row['_id']: {{name: str(value) for name, value in row.items()}} for row in db['{collection}'].find()}}"
        );
        let rows = serde_json::from_str(&self.run(&format!("print(json.dumps({hashes}))"))).unwrap();
        wait_for(&format!("Redis to equal {collection}"), || redis.differences(collection, &rows), Vec::is_empty);
    }
}
