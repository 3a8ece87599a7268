//! The rules of the job language, from `tests/scenarios/`: jobs and events go in, and every key is compared.

use std::collections::BTreeMap;

use libtest_mimic::Trial;
use serde::Deserialize;

use crate::support::pipeline::{Folder, send};
use crate::support::redis::Redis;
use crate::support::{Json, REDIS, assert_has, in_repo, json, read, trial};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scenario {
    name: String,
    /// Whether the target has JSON commands.
    json: bool,
    config: Json,
    /// Commands for the target.
    given: Vec<Vec<String>>,
    jobs: Vec<Json>,
    /// As [`send`] takes them.
    events: Vec<Json>,
    /// Real events: a folder of `tests/data`, and the tables to take.
    captured: Option<(String, Vec<String>)>,
    /// The whole target.
    keys: Option<Json>,
    /// Some fields of some keys.
    fields: BTreeMap<String, BTreeMap<String, Json>>,
    /// The least and the most seconds.
    ttl: BTreeMap<String, (i64, i64)>,
    /// A part of `step: reason` for each dead letter.
    rejected: Vec<String>,
    /// Entries that stay in their streams.
    left: usize,
    status: i32,
    log: Vec<String>,
}

pub fn tests() -> Vec<Trial> {
    let mut trials = Vec::new();
    for file in in_repo("tests/scenarios").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let topic = file.file_stem().unwrap().to_str().unwrap();
        for scenario in yaml_serde::from_str::<Vec<Scenario>>(&read(file.to_str().unwrap())).unwrap() {
            trials.push(trial(module_path!(), &format!("{topic}: {}", scenario.name), REDIS, || scenario.check()));
        }
    }
    trials
}

impl Scenario {
    fn check(self) {
        let (state, target) = (Redis::start(), if self.json { Redis::with_json() } else { Redis::start() });
        self.given.iter().for_each(|command| target.run(command));
        send(&state, self.captured.iter().flat_map(captured).chain(self.events));
        let mut config = self.config;
        if let Some(second) = config.pointer_mut("/targets/second") {
            crate::support::overlay(second, &target.connection());
        }
        let run = Folder::new(&state, &target, &config, &self.jobs).drain().expect(self.status);
        self.log.iter().for_each(|part| assert_has(&run.stderr, part));

        let reasons: Vec<_> =
            state.dead_letters().iter().map(|letter| format!("{}: {}", letter["step"], letter["reason"])).collect();
        assert_eq!(reasons.len(), self.rejected.len(), "rejected: {reasons:#?}");
        reasons.iter().zip(&self.rejected).for_each(|(reason, part)| assert_has(reason, part));
        assert_eq!(state.backlog(), self.left, "entries left");
        assert!(self.keys.is_some() || !self.fields.is_empty(), "the scenario says nothing of keys");
        if let Some(keys) = self.keys {
            assert!(target.keyspace() == keys, "got {}\nwant {keys}", target.keyspace());
        }
        for (key, fields) in self.fields {
            let content = target.content(&key);
            let stored = content.get("json").unwrap_or(&content["hash"]);
            fields.iter().for_each(|(name, value)| {
                assert_eq!(stored.get(name).unwrap_or(&json!("(absent)")), value, "{key} {name}")
            });
        }
        for (key, (least, most)) in self.ttl {
            let ttl: i64 = target.call(&["TTL", &key]);
            assert!((least..=most).contains(&ttl), "{key} has the TTL {ttl}");
        }
    }
}

fn captured((database, tables): &(String, Vec<String>)) -> Vec<Json> {
    let lines = read(&format!("tests/data/{database}/events.schemas.jsonl"));
    let events = lines.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
    let as_entry = |event: Json| {
        let table =
            event["topic"].as_str()?.rsplit('.').next().filter(|table| tables.iter().any(|wanted| wanted == table))?;
        Some(json!({"table": table, "fields": {"key": event["key"], "value": event["value"]}}))
    };
    events.filter_map(as_entry).collect()
}
