//! Arbitrary expressions, jobs and events, from a fixed seed: nothing panics, and what comes out is well formed.

use std::cell::Cell;
use std::convert::Infallible;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rdi_operator::engine::{self, Route};
use rdi_operator::expr::jmespath::functions::GROUPS;
use rdi_operator::expr::{Context, Expression};
use rdi_operator::record::{Arena, Position, encode, parse_json};
use rdi_operator::sink::Encoder;
use rdi_operator::source::debezium::{Decoder, Event};
use rdi_operator::spec::{Declared, JobSpec};

use crate::support::pipeline::{Folder, send};
use crate::support::redis::Redis;
use crate::support::{Json, REDIS, json, read, suite, yaml, yaml_documents};

suite!(REDIS;
    json_survives_parsing_and_spelling,
    any_text_is_compiled_or_refused,
    any_jmespath_gives_json_or_an_error,
    damaged_events_are_decoded_or_rejected,
    damaged_jobs_are_refused_or_run,
    any_history_leaves_redis_equal_to_the_table,
);

const STAND_IN: &str = "__debezium_unavailable_value";
const DECODER: Decoder = Decoder { max_event_bytes: 1 << 20, full_rows: false, full_documents: false };

fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(20_261_225),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let property = |value| {
        property(value);
        Ok(())
    };
    TestRunner::new(config).run(&strategy, property).unwrap();
}

fn name() -> impl Strategy<Value = String> {
    select(&["id", "a", "b", "after", "op", "source", "payload", "$date", "é.\"\\", ""][..]).prop_map(str::to_owned)
}

fn any_json() -> impl Strategy<Value = Json> {
    let scalar = prop_oneof![
        select(vec![
            json!(null),
            json!(true),
            json!(0),
            json!(-1),
            json!(i64::MIN),
            json!(u64::MAX),
            json!(1e300),
            json!(-0.5)
        ]),
        select(&["", "d", "u", "12", "(a)|b", "<a b='1'>x</a>", "2024-02-29T00:00:00Z", "{\"a\":1}", STAND_IN][..])
            .prop_map(Json::from),
        "\\PC{0,6}|[\\x00-\\x1f]".prop_map(Json::from),
    ];
    scalar.prop_recursive(3, 12, 4, |inner| {
        let object = prop::collection::vec((name(), inner.clone()), 0..4).prop_map(Json::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Json::from), object]
    })
}

fn any_jmespath() -> impl Strategy<Value = String> {
    let functions: Vec<_> = GROUPS.iter().flat_map(|(_, functions)| *functions).map(|function| function.name).collect();
    let literal = any_json().prop_map(|value| format!("`{}`", value.to_string().replace('`', "\\`")));
    let leaf = prop_oneof![
        select(&["@", "a", "b", "*", "[0]", "[-1]", "[::-2]", "[1:]", "[]", "'x'"][..]).prop_map(str::to_owned),
        literal
    ];
    leaf.prop_recursive(4, 16, 3, move |inner| {
        let argument = prop_oneof![9 => inner.clone(), 1 => inner.clone().prop_map(|text| format!("&{text}"))];
        let forms =
            ["L | R", "L || R", "L && R", "L < R", "L == R", "[L, R]", "{a: L, b: R}", "(L)[?R]", "!(L)", "(L)[*].[R]"];
        prop_oneof![
            (select(functions.clone()), prop::collection::vec(argument, 1..4))
                .prop_map(|(name, args)| format!("{name}({})", args.join(", "))),
            (select(forms.to_vec()), inner.clone(), inner).prop_map(|(form, left, right)| {
                form.chars()
                    .map(|sign| {
                        if sign == 'L' {
                            left.clone()
                        } else if sign == 'R' {
                            right.clone()
                        } else {
                            sign.to_string()
                        }
                    })
                    .collect()
            }),
        ]
    })
}

/// Puts `value` in the place of the `place`th part of `document`, counting all parts at all depths.
fn damaged(mut document: Json, damage: &[(prop::sample::Index, Json)]) -> Json {
    fn pointers(value: &Json, at: String) -> Vec<String> {
        let members = value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, member)| (name.replace('~', "~0").replace('/', "~1"), member));
        let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
        members
            .chain(items)
            .flat_map(|(step, inner)| pointers(inner, format!("{at}/{step}")))
            .chain([at.clone()])
            .collect()
    }
    for (place, value) in damage {
        let pointer = place.get(&pointers(&document, String::new())).clone();
        *document.pointer_mut(&pointer).unwrap() = value.clone();
    }
    document
}

fn damage() -> impl Strategy<Value = Vec<(prop::sample::Index, Json)>> {
    prop::collection::vec((any::<prop::sample::Index>(), any_json()), 0..3)
}

fn json_survives_parsing_and_spelling() {
    check(1000, any_json(), |value| {
        let spelled = encode::json(parse_json(value.to_string().as_bytes(), &Arena::new()).unwrap());
        assert_eq!(serde_json::from_str::<Json>(&spelled).unwrap(), value);
    });
}

/// Gives whether it compiled and gave a result, which must be JSON.
fn evaluates(compiled: Result<Expression, rdi_operator::expr::CompileError>, text: &str, record: &Json) -> bool {
    let arena = Arena::new();
    let record = parse_json(arena.alloc_str(&record.to_string()).as_bytes(), &arena).unwrap();
    let Ok(expression) = compiled.inspect_err(|error| drop(error.excerpt(text))) else { return false };
    drop((expression.reads(), expression.members(), expression.pieces()));
    let results = [false, true]
        .map(|lenient| expression.eval(record, Context { lenient, ..Context::new(&arena) }).map(encode::json));
    results.iter().flatten().for_each(|result| drop(serde_json::from_str::<Json>(result).unwrap()));
    results[0].is_ok()
}

fn any_text_is_compiled_or_refused() {
    let pieces = "a b.c é 1 -1 9999999999999999999 ( ) [ ] { } , : . * ? @ & | || ! < == ` ' \" \\ ; -- /* \0 \n \
                  length floor( CASE END SELECT FROM ?1";
    let text = prop::collection::vec(select(pieces.split(' ').chain([" "]).collect::<Vec<_>>()), 0..7)
        .prop_map(|pieces| pieces.concat());
    let evaluated = Cell::new(0);
    check(6000, (text, any_json()), |(text, record)| {
        let count = [Expression::jmespath(&text), Expression::sql(&text)]
            .into_iter()
            .map(|compiled| evaluates(compiled, &text, &record));
        evaluated.update(|sum| sum + count.filter(|is_ok| *is_ok).count());
    });
    assert!(evaluated.get() > 200, "only {} were valid", evaluated.get());
}

fn any_jmespath_gives_json_or_an_error() {
    let evaluated = Cell::new(0);
    check(6000, (any_jmespath(), any_json()), |(text, record)| {
        evaluated.update(|sum| sum + usize::from(evaluates(Expression::jmespath(&text), &text, &record)));
    });
    assert!(evaluated.get() > 1000, "only {} were valid", evaluated.get());
}

/// Runs an event through a job. Gives whether anything was written.
fn is_written(engine: &engine::Engine, fields: &[Vec<u8>]) -> bool {
    let arena = Arena::new();
    let fields: Vec<_> = fields.iter().map(Vec::as_slice).collect();
    let Ok(Event::Change(change)) = DECODER.decode_entry(&fields, Position::default(), &mut Default::default(), &arena)
    else {
        return false;
    };
    let Route::To(job) = engine.route(&change.table) else { return false };
    let Ok(outcomes) =
        engine.process(&[(job, change)], &arena, |asked| Ok::<_, Infallible>(vec![Ok("reply".into()); asked.len()]));
    assert_eq!(outcomes.len(), 1);
    let mut commands = 0;
    for write in outcomes.iter().flatten().flat_map(|processed| processed.writes) {
        assert!(!write.key.is_empty());
        Encoder::default().encode(write, false, &mut |_| commands += 1);
    }
    commands > 0
}

fn entry(event: &Json) -> Vec<Vec<u8>> {
    ["key".to_owned(), event["key"].to_string(), "value".to_owned(), event["value"].to_string()]
        .map(String::into_bytes)
        .into()
}

fn damaged_events_are_decoded_or_rejected() {
    let captured = read("tests/data/postgres/events.schemas.jsonl");
    let mut events: Vec<Json> = captured.lines().step_by(4).map(|line| serde_json::from_str(line).unwrap()).collect();
    let document = r#"{"_id":{"$oid":"1"},"n":{"$date":{"$numberLong":"5"}}}"#;
    events.extend(vec![
        json!({"key": {"id": "1"}, "value": {"op": "u", "after": document, "source": {"collection": "c"}}});
        5
    ]);
    let job = yaml(
        "{source: {}, output: [{uses: redis.write}, {uses: redis.write, with: {data_type: json, on_update: merge}}]}",
    );
    let (engine, written) = (engine::compile_lone(&Declared::from_file("job".into(), &job)).0, Cell::new(0));
    check(1000, (select(events), damage(), any::<prop::sample::Index>()), |(event, damage, cut)| {
        let mut fields = entry(&damaged(json!({"event": event}), &damage)["event"].clone());
        written.update(|sum| sum + usize::from(is_written(&engine, &fields)));
        let length = cut.index(fields[3].len());
        fields[3].truncate(length);
        assert!(!is_written(&engine, &fields), "half an event was written");
    });
    assert!(written.get() > 300, "only {} were written", written.get());
}

fn damaged_jobs_are_refused_or_run() {
    let scenarios = ["transforms", "outputs", "moves"]
        .map(|topic| yaml_documents(&read(&format!("tests/scenarios/{topic}.yaml"))).remove(0));
    let jobs = scenarios
        .iter()
        .flat_map(|file| file.as_array().unwrap())
        .flat_map(|scenario| scenario["jobs"].as_array().cloned().unwrap_or_default());
    let row = || (any_json(), any_json()).prop_map(|(a, b)| json!({"id": 1, "a": a, "b": b}));
    let written = Cell::new(0);
    check(
        2000,
        (select(jobs.collect::<Vec<_>>()), damage(), select(&["c", "u", "d"][..]), row(), row()),
        |(job, damage, op, before, after)| {
            let declared = Declared::<JobSpec>::from_file("job".into(), &damaged(job, &damage));
            let (engine, problems) = engine::compile_lone(&declared);
            assert_eq!(
                engine.job_named("job").is_none(),
                problems.has_errors(),
                "a job runs, or has an error that says why not"
            );
            let event = json!({"key": {"id": 1}, "value": {"op": op, "before": before, "after": after, "source": {"table": "t"}}});
            written.update(|sum| sum + usize::from(is_written(&engine, &entry(&event))));
        },
    );
    assert!(written.get() > 200, "only {} were written", written.get());
}

/// Streaming a table's history must leave the keys that loading its last rows leaves.
fn any_history_leaves_redis_equal_to_the_table() {
    let job = yaml(
        r#"{source: {table: t},
            transform: [{uses: filter, with: {language: sql, expression: a IS NOT 3, remove_unmatched: true}}],
            output: [
              {uses: redis.write},
              {uses: redis.write, with: {data_type: json, on_update: merge, key: {language: sql, expression: "printf('j:%s:%d', a, id)"}}},
              {uses: redis.write, with: {data_type: set, args: {member: id}, key: {language: sql, expression: "printf('s:%s', b)"}}},
              {uses: redis.write, with: {data_type: sorted_set, args: {member: id, score: a}, key: {language: sql, expression: "'z'"}}},
              {uses: redis.write, with: {data_type: string, args: {value: b}, key: {language: sql, expression: "'v:' || id"}}}]}"#,
    );
    let (state, target) = (Redis::start(), Redis::with_json());
    let folder = Folder::new(&state, &target, &json!({"sources": {"shop": {"full_rows": true}}}), &[job]);
    let keys_after = |events: Vec<Json>| {
        target.run(&["FLUSHALL"]);
        send(&state, events);
        folder.drain().expect(0);
        assert_eq!(state.dead_letters(), []);
        target.keyspace()
    };
    let column = || prop::option::weighted(0.8, 0..4);
    check(20, prop::collection::vec((0..4usize, prop::option::weighted(0.8, (column(), column()))), 1..40), |steps| {
        let mut table: [Option<Json>; 4] = Default::default();
        let history = steps.into_iter().filter_map(|(id, columns)| {
            let row = columns.map(|(a, b)| json!({"id": id, "a": a, "b": b}));
            match (std::mem::replace(&mut table[id], row.clone()), row) {
                (Some(before), Some(after)) => Some(json!({"u": after, "before": before})),
                (None, Some(after)) => Some(json!({"c": after})),
                (before, None) => before.map(|before| json!({"d": before})),
            }
        });
        let streamed = keys_after(history.collect());
        assert_eq!(streamed, keys_after(table.iter().flatten().map(|row| json!({"r": row})).collect()));
    });
}
