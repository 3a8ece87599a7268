//! Running programs.

use std::io::{Read, Seek, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use super::{patience, wait_for};

pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn expect(self, status: i32) -> Finished {
        assert_eq!(self.status, status, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.expect(0).stdout
    }
}

pub fn rdi(args: &[&str]) -> Command {
    program(&std::env::var("RDI_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_rdi").to_owned()), args)
}

pub fn program(name: &str, args: &[&str]) -> Command {
    let mut command = Command::new(name);
    command.args(args).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

pub trait Run {
    fn run_with(&mut self, stdin: impl AsRef<[u8]>) -> Finished;

    fn run(&mut self) -> Finished {
        self.run_with("")
    }

    fn start(&mut self) -> Background;
}

impl Run for Command {
    fn run_with(&mut self, stdin: impl AsRef<[u8]>) -> Finished {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(stdin.as_ref()).and_then(|()| input.rewind()).unwrap();
        let child = self.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (id, (sender, receiver)) = (child.id(), std::sync::mpsc::channel());
        std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
        let output = receiver.recv_timeout(patience() * 2).unwrap_or_else(|_| {
            signal(id, "KILL");
            panic!("gave up waiting for {self:?}")
        });
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Finished {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    fn start(&mut self) -> Background {
        let log = NamedTempFile::new().unwrap();
        let handle = || log.as_file().try_clone().unwrap();
        Background { child: self.stdin(Stdio::null()).stdout(handle()).stderr(handle()).spawn().unwrap(), log }
    }
}

fn signal(process: u32, name: &str) {
    program("sh", &["-c", r#"kill -s "$0" "$1""#, name, &process.to_string()]).run().ok();
}

/// Killed when dropped.
pub struct Background {
    child: Child,
    log: NamedTempFile,
}

impl Background {
    pub fn signal(&self, name: &str) {
        signal(self.child.id(), name);
    }

    /// The exit status, or -1 after a signal.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        wait_for("a process to exit", || self.child.try_wait().unwrap(), Option::is_some).unwrap().code().unwrap_or(-1)
    }

    /// The exit status, and the most memory that it was seen to have had, in megabytes.
    pub fn wait_and_measure(&mut self) -> (i32, usize) {
        let mut peak = 0;
        while self.child.try_wait().unwrap().is_none() {
            peak = self.try_peak_memory().unwrap_or(peak);
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        assert!(peak > 0, "its memory was never seen");
        (self.wait(), peak)
    }

    pub fn peak_memory_in_megabytes(&self) -> usize {
        self.try_peak_memory().unwrap()
    }

    fn try_peak_memory(&self) -> Option<usize> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let line = status.lines().find(|line| line.starts_with("VmHWM:"))?;
        Some(line.split_whitespace().nth(1)?.parse::<usize>().ok()? >> 10)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) {
        wait_for(part, || self.log(), |log| log.contains(part));
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if std::thread::panicking() && super::env("RDI_TEST_LOGS").is_some() {
            eprintln!("{}", self.log());
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The body, or nothing while no one listens.
pub fn http_get(port: u16, path: &str) -> String {
    let mut response = String::new();
    if let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) {
        let _ = write!(stream, "GET {path} HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut response));
    }
    response.split_once("\r\n\r\n").unwrap_or_default().1.to_owned()
}
