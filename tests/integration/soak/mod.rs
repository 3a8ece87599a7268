//! The fault test. `RDI_FAULTS` asks for a long run, which is shared among several rigs.

mod rig;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fastrand::Rng;
use libtest_mimic::Trial;

use crate::support::postgres::POSTGRES;
use crate::support::{Json, env, json, trial, wait_for};
use rig::{Fault, Rig};
use workload::{Model, Pulse};

const RIGS: u64 = 4;
/// How often each is in a deck. A silence costs a timeout of 15 s or more.
const DECK: [(Fault, usize); 11] = [
    (Fault::Kill, 8),
    (Fault::Freeze, 3),
    (Fault::FreezeAndReplace, 4),
    (Fault::RestartPostgres, 3),
    (Fault::RestartRedis, 5),
    (Fault::RestartJsonServer, 2),
    (Fault::Failover, 5),
    (Fault::OutOfMemory, 4),
    (Fault::NewPassword, 3),
    (Fault::Cut, 12),
    (Fault::Silence, 1),
];

pub fn tests() -> Vec<Trial> {
    let number = |name| env(name).map(|text| text.parse::<u64>().unwrap());
    let (first_seed, faults) = (number("RDI_SEED").unwrap_or(1) * RIGS, number("RDI_FAULTS"));
    let rig = |seed| {
        let faults = draw(faults.map(|count| count.div_ceil(RIGS) as usize), seed);
        trial(module_path!(), &format!("{} faults from seed {seed}", faults.len()), POSTGRES, move || {
            survive(&faults, seed)
        })
    };
    (first_seed..first_seed + faults.map_or(1, |_| RIGS)).map(rig).collect()
}

/// With no count, at most two of each.
fn draw(count: Option<usize>, seed: u64) -> Vec<Fault> {
    let deck =
        DECK.iter().flat_map(|&(fault, often)| std::iter::repeat_n(fault, count.map_or(often.min(2), |_| often)));
    let mut faults: Vec<_> = deck.clone().cycle().take(count.unwrap_or(deck.count())).collect();
    Rng::with_seed(seed).shuffle(&mut faults);
    faults
}

fn survive(faults: &[Fault], seed: u64) {
    let (mut rig, mut random, pulses) = (Rig::start(), Rng::with_seed(seed), Arc::<[Pulse; 2]>::default());
    let (database_port, state_port) = (rig.database.port, Arc::clone(&rig.pairs[0].primary_port));
    let (first, second) = (Arc::clone(&pulses), Arc::clone(&pulses));
    let writers = [
        std::thread::spawn(move || Model::run(seed, &first[0], workload::to_postgres(database_port))),
        std::thread::spawn(move || {
            Model::run(!seed, &second[1], workload::to_stream(|| state_port.load(Ordering::SeqCst)))
        }),
    ];
    for (index, fault) in faults.iter().enumerate() {
        // One fault in four strikes before the last one is over.
        if random.u8(..4) > 0 {
            wait_until_flowing(&rig, &faults[index.saturating_sub(3)..index]);
        }
        rig.inflict(*fault, &mut random, &pulses[0]);
    }
    wait_until_flowing(&rig, faults);
    pulses.iter().for_each(|pulse| pulse.is_stopped.store(true, Ordering::SeqCst));
    let models = writers.map(|writer| writer.join().unwrap());
    check(&rig, &models);

    let mut counts = BTreeMap::<_, usize>::new();
    faults.iter().for_each(|fault| *counts.entry(fault).or_default() += 1);
    println!(
        "seed {seed}: {} changes from PostgreSQL and {} from the stream, under {counts:?}",
        models[0].log.len(),
        models[1].log.len()
    );
}

fn log_lengths(rig: &Rig) -> [usize; 2] {
    ["log:p", "log:s"].map(|log| rig.pairs[1].primary().length(log))
}

fn wait_until_flowing(rig: &Rig, faults: &[Fault]) {
    let (before, look) =
        (log_lengths(rig), || (log_lengths(rig), rig.processor.as_ref().unwrap().report()["trouble"].take()));
    wait_for(&format!("both sources to flow after {faults:?}"), look, |(now, _)| {
        now[0] > before[0] && now[1] > before[1]
    });
}

fn check(rig: &Rig, models: &[Model; 2]) {
    let rows: Json = serde_json::from_str(&rig.database.sql("SELECT json_agg(p ORDER BY id) FROM p")).unwrap();
    assert_eq!(rows, models[0].rows.values().cloned().collect::<Json>(), "the model is the database");
    let [state, target] = rig.pairs.each_ref().map(|pair| pair.primary());
    wait_for("every change", || log_lengths(rig), |now| now[0] >= models[0].log.len() && now[1] >= models[1].log.len());
    state.wait_until_drained();
    rig.folder.verify(&[], 0);

    for (table, model) in ["p", "s"].into_iter().zip(models) {
        let entries = target.entries(&format!("log:{table}"));
        let logged: Vec<_> =
            entries.iter().map(|entry| format!("{} {} {}", entry["op_code"], entry["id"], entry["step"])).collect();
        let first_fault = logged.iter().zip(&model.log).enumerate().find(|(_, (found, expected))| found != expected);
        assert_eq!((logged.len(), first_fault), (model.log.len(), None), "the log of {table}");
        for (server, expected) in [target, &rig.documents].into_iter().zip(model.keys(table)) {
            let stored = server.names(&format!("{table}:*")).into_iter().map(|key| (key.clone(), server.content(&key)));
            assert_eq!(
                stored.filter(|(_, content)| *content != json!({"json": {"rows": {}}})).collect::<Json>(),
                expected
            );
        }
    }
    let counters: Vec<String> = state.call(&["HKEYS", "rdi:v1:{rdi}:counters"]);
    assert_eq!((counters.iter().find(|name| !name.starts_with("written:")), state.dead_letters()), (None, vec![]));
}
