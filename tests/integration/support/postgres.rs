//! Throw-away PostgreSQL servers.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::pipeline::Folder;
use super::process::{Background, Run, program};
use super::redis::Redis;
use super::{Json, Need, free_port, json, overlay, wait_for};

pub const POSTGRES: Need = Need::Programs(&["initdb", "postgres", "psql", "redis-server", "kvrocks", "openssl"]);

/// Anyone may log in, unless `pg_hba.conf` is replaced.
pub struct Postgres {
    pub host: String,
    pub port: u16,
    database: String,
    /// The folder of its programs, or nothing for those on PATH.
    programs: PathBuf,
    process: Option<Background>,
    folder: TempDir,
}

/// One connection, for a transaction that stays open.
pub struct Connection {
    client: Client,
    runtime: Runtime,
}

/// PostgreSQL refuses to run as root. In a user namespace it is someone else, and can still read its own files.
fn as_ordinary_user(path: &Path) -> Command {
    let name = path.to_str().unwrap();
    let is_root = program("id", &["-u"]).run().ok().trim() == "0";
    if is_root { program("unshare", &["--map-user=65534", "--map-group=65534", name]) } else { program(name, &[]) }
}

impl Postgres {
    pub fn start() -> Postgres {
        Postgres::start_with("127.0.0.1", "UTF8", &[])
    }

    pub fn start_with(host: &str, encoding: &str, settings: &[&str]) -> Postgres {
        Postgres::launch(PathBuf::new(), host, encoding, settings)
    }

    pub fn start_18() -> Postgres {
        Postgres::start_version(18)
    }

    pub fn start_version(major: u8) -> Postgres {
        let programs = super::behind_link(&format!("postgres-{major}")).with_file_name("");
        Postgres::launch(programs, "127.0.0.1", "UTF8", &[])
    }

    /// From here on, connections and pipelines use an empty database.
    pub fn use_new_database(&mut self, options: &str) {
        self.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active");
        let name = format!("d{}", self.sql("SELECT count(*) FROM pg_database"));
        self.sql(&format!("CREATE DATABASE {name} {options}"));
        self.database = name;
    }

    fn launch(programs: PathBuf, host: &str, encoding: &str, settings: &[&str]) -> Postgres {
        let (folder, database) = (TempDir::new().unwrap(), "postgres".to_owned());
        as_ordinary_user(&programs.join("initdb"))
            .args(["--no-sync", "--no-locale", "-U", "postgres", "-E", encoding, "-D"])
            .arg(folder.path())
            .run()
            .ok();
        let usual = [
            "wal_level=logical",
            "fsync=off",
            "shared_buffers=16MB",
            "unix_socket_directories=",
            "max_slot_wal_keep_size=10GB",
        ];
        let lines = usual.iter().chain(settings).map(|setting| setting.replacen('=', " = '", 1) + "'\n");
        let mut server =
            Postgres { host: host.to_owned(), port: free_port(), database, programs, process: None, folder };
        server.write("postgresql.conf", lines.collect::<String>());
        server.write("pg_hba.conf", "host all all all trust\nhost replication all all trust");
        server.restart();
        server
    }

    /// Of a server that is stopped. It is stopped too.
    pub fn copy(&self) -> Postgres {
        let folder = TempDir::new().unwrap();
        program("cp", &["-Rp"]).arg(self.folder.path().join(".")).arg(folder.path()).run().ok();
        let (database, programs) = (self.database.clone(), self.programs.clone());
        Postgres { host: self.host.clone(), port: free_port(), database, programs, process: None, folder }
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(file), content).unwrap();
    }

    /// As in a crash.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal("QUIT");
            process.wait();
        }
    }

    /// As for a switchover: it first sends all of its log to its standbys.
    pub fn shut_down(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal("INT");
        process.wait();
    }

    pub fn restart(&mut self) {
        self.stop();
        let address = ["-h", &self.host, "-p", &self.port.to_string(), "-D"];
        let process = as_ordinary_user(&self.programs.join("postgres")).args(address).arg(self.folder.path()).start();
        wait_for(
            "PostgreSQL",
            || (Connection::open(&self.host, self.port).is_some(), process.log()),
            |(is_up, _)| *is_up,
        );
        self.process = Some(process);
    }

    pub fn connect(&self) -> Connection {
        Connection::open_in(&self.host, self.port, &self.database).unwrap()
    }

    /// Runs statements as one transaction, and gives the first value of the last row.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.connect().sql(sql)
    }

    pub fn psql(&self, args: &[&str]) -> Command {
        let mut command = program(
            "psql",
            &["-X", "-q", "-v", "ON_ERROR_STOP=1", "-U", "postgres", "-h", &self.host, "-p", &self.port.to_string()],
        );
        command.args(args).env("PGCLIENTENCODING", "UTF8");
        command
    }

    /// The section of a pipeline that reads this server, with `source` laid over the source.
    pub fn config(&self, source: &Json) -> Json {
        let connection = json!({"type": "postgresql", "host": self.host, "port": self.port, "database": self.database, "user": "postgres"});
        let mut own = json!({"type": "cdc", "connection": connection});
        overlay(&mut own, source);
        json!({"sources": {"shop": own}})
    }

    pub fn folder(&self, redis: &Redis, source: &Json, jobs: &[Json]) -> Folder {
        Folder::new(redis, redis, &self.config(source), jobs)
    }

    /// Waits until the hashes `<table>:id:*` are the table's rows, whose columns must be text or whole numbers.
    #[track_caller]
    pub fn wait_until_equal(&self, redis: &Redis, table: &str) {
        wait_for(&format!("Redis to equal {table}"), || self.differences(redis, table), Vec::is_empty);
    }

    /// Runs the statements over and over, each time in a new transaction, with `step` counting up.
    pub fn churn(&self, statements: &str) -> Background {
        let sql = format!(
            "DO $$ DECLARE pick int; BEGIN PERFORM setseed(0.5); FOR step IN 1..100000000 LOOP pick := 1 + \
             floor(random() * 300);
            {statements}; COMMIT; PERFORM pg_sleep(0.002); END LOOP; END $$"
        );
        self.start_writer(&sql)
    }

    /// For a loop that sleeps after each commit. It returns after the first, so `stop_churning` cannot come too soon.
    pub fn start_writer(&self, sql: &str) -> Background {
        let (writer, watcher) = (self.psql(&["-c", sql]).start(), self.connect());
        let asleep = "SELECT pid FROM pg_stat_activity WHERE application_name = 'psql' AND wait_event = 'PgSleep'";
        wait_for("the writer's first commit", || (watcher.sql(asleep), writer.log()), |(pid, _)| !pid.is_empty());
        writer
    }

    pub fn stop_churning(&self) {
        self.sql("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'psql'");
    }

    #[track_caller]
    pub fn assert_equal(&self, redis: &Redis, table: &str) {
        assert_eq!(self.differences(redis, table), [""; 0]);
    }

    fn differences(&self, redis: &Redis, table: &str) -> Vec<String> {
        let fields = "(SELECT json_object_agg(key, value) FROM jsonb_each_text(jsonb_strip_nulls(to_jsonb(r))))";
        let rows = self.sql(&format!(
            "SELECT coalesce(json_object_agg('{table}:id:' || id, {fields}), '{{}}') FROM \"{table}\" r"
        ));
        redis.differences(table, &serde_json::from_str(&rows).unwrap())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Connection {
    pub fn open(host: &str, port: u16) -> Option<Connection> {
        Connection::open_in(host, port, "postgres")
    }

    fn open_in(host: &str, port: u16, database: &str) -> Option<Connection> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(async {
            let socket = tokio::net::TcpStream::connect((host, port)).await.ok()?;
            let (client, connection) = tokio_postgres::Config::new()
                .user("postgres")
                .dbname(database)
                .connect_raw(socket, NoTls)
                .await
                .ok()?;
            tokio::spawn(connection);
            Some(client)
        });
        Some(Connection { client: client?, runtime })
    }

    /// The error is the SQLSTATE, if there is one.
    pub fn attempt(&self, sql: &str) -> Result<(), Option<String>> {
        let result = self.runtime.block_on(self.client.batch_execute(sql));
        result.map_err(|error| error.code().map(|state| state.code().to_owned()))
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let messages = self.runtime.block_on(self.client.simple_query(sql)).unwrap();
        let mut rows = messages
            .iter()
            .filter_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None });
        rows.next_back().and_then(|row| row.get(0)).unwrap_or_default().to_owned()
    }
}

/// A table `(id, v)` with the rows 1 to `rows`.
pub fn table_of(name: &str, rows: usize) -> String {
    format!(
        "CREATE TABLE {name} (id int PRIMARY KEY, v text); INSERT INTO {name} SELECT n, 'v' || n FROM \
         generate_series(1, {rows}) n;"
    )
}

/// A counter of the pipeline `rdi`, such as `written:default`.
pub fn counter(state: &Redis, name: &str) -> usize {
    state.call::<Option<usize>>(&["HGET", "rdi:v1:{rdi}:counters", name]).unwrap_or_default()
}
