pub mod cluster;
pub mod debezium;
pub mod enterprise;
pub mod failpoint;
pub mod kube;
pub mod mysql;
pub mod pipeline;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod redis;
pub mod topology;

use std::fmt::Debug;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use libtest_mimic::{Completion, Trial};
pub use serde_json::{Value as Json, json};

/// Only a test that hangs waits this long. A step can take 30 s of CPU, and get a fifth of a core on a busy host.
pub fn patience() -> Duration {
    Duration::from_secs(env("RDI_TEST_PATIENCE").map_or(300, |seconds| seconds.parse().unwrap()))
}

/// What a test cannot run without.
#[derive(Clone, Copy)]
pub enum Need {
    Programs(&'static [&'static str]),
    Node,
    /// Also the image of Debezium Server, and these programs.
    CollectorNode(&'static [&'static str]),
}

pub const NOTHING: Need = Need::Programs(&[]);
pub const REDIS: Need = Need::Programs(&["redis-server", "redis-cli", "kvrocks", "openssl"]);
pub const API_SERVER: Need = Need::Programs(&["etcd", "kube-apiserver", "kubectl", "helm", "lua", "redis-server"]);

/// Defines a module's `tests()`.
macro_rules! suite {
    ($need:expr; $($test:ident),* $(,)?) => {
        pub fn tests() -> Vec<libtest_mimic::Trial> {
            vec![$($crate::support::trial(module_path!(), stringify!($test), $need, $test)),*]
        }
    };
}
pub(crate) use suite;

/// A test whose need is not met is named as skipped, and fails under `CI=true`. `RDI_TEST_FAST` skips all that need servers.
pub fn trial(module: &str, name: &str, need: Need, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::ignorable_test(format!("{}::{name}", module.trim_start_matches("integration::")), move || {
        let is_on_path = |program: &str| {
            std::env::split_paths(&env("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
        };
        let lack = match need {
            Need::CollectorNode(_) if env("RDI_TEST_COLLECTOR_IMAGE").is_none() => {
                Some("there is no node with Debezium Server's image".to_owned())
            }
            Need::Programs(programs) | Need::CollectorNode(programs) => {
                programs.iter().find(|name| !is_on_path(name)).map(|name| format!("{name} is not on PATH"))
            }
            Need::Node => env("RDI_TEST_CONTEXT").is_none().then(|| "there is no cluster with a node".to_owned()),
        };
        match lack {
            _ if env("RDI_TEST_FAST").is_some() && !matches!(need, Need::Programs([] | ["helm"])) => {
                Ok(Completion::ignored_with("skipped: it needs servers"))
            }
            Some(lack) if env("CI").as_deref() == Some("true") => {
                Err(format!("cannot be skipped in CI: {lack}").into())
            }
            Some(lack) => Ok(Completion::ignored_with(format!("skipped: {lack}"))),
            None => {
                test();
                Ok(Completion::Completed)
            }
        }
    })
}

pub fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The file that a link on PATH leads to.
pub fn behind_link(name: &str) -> PathBuf {
    let folders = env("PATH").unwrap();
    std::env::split_paths(&folders).find_map(|folder| folder.join(name).canonicalize().ok()).unwrap()
}

pub fn in_repo(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(in_repo(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

pub fn yaml(text: &str) -> Json {
    yaml_serde::from_str(text).unwrap_or_else(|error| panic!("{error} in\n{text}"))
}

pub fn yaml_documents(text: &str) -> Vec<Json> {
    rdi_operator::spec::yaml::documents(text)
        .into_iter()
        .map(Result::unwrap)
        .filter(|document| !document.is_null())
        .collect()
}

/// Lays the members of `patch` over those of `base`, at every depth.
pub fn overlay(base: &mut Json, patch: &Json) {
    match (base, patch) {
        (Json::Object(base), Json::Object(patch)) => {
            patch.iter().for_each(|(name, value)| overlay(base.entry(name).or_insert(Json::Null), value));
        }
        (base, patch) => *base = patch.clone(),
    }
}

/// Below the range from which the system gives ports to clients, so that none is taken in between.
pub fn free_port() -> u16 {
    static COUNT: AtomicU16 = AtomicU16::new(0);
    let next = || 10_000 + ((std::process::id() % 10) as u16 * 1000 + COUNT.fetch_add(1, Ordering::Relaxed)) % 10_000;
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Looks until what it sees is good, and gives that.
#[track_caller]
pub fn wait_for<T: Debug>(what: &str, mut look: impl FnMut() -> T, is_good: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if is_good(&seen) {
            return seen;
        }
        assert!(started.elapsed() < patience(), "gave up waiting for {what}; last saw {seen:?}");
        std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(500)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    wait_for(what, holds, |holds| *holds);
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// A folder with `ca.crt`, `stranger.crt`, and `own.crt` with `own.key`, which the first has signed for 127.0.0.1.
pub fn certificates(common_name: &str) -> pipeline::Folder {
    use process::Run;
    let folder = pipeline::Folder::empty();
    let make = |name: &str, subject: &str, more: &[&str]| {
        let request =
            ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-config", "/dev/null"];
        let files =
            ["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt"), "-subj", &format!("/CN={subject}")];
        process::program("openssl", &request).args(files).args(more).current_dir(folder.path()).run().ok();
    };
    ["ca", "stranger"].iter().for_each(|name| make(name, name, &["-addext", "basicConstraints=critical,CA:TRUE"]));
    make("own", common_name, &["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]);
    folder
}
