//! What `make fuzz` runs. Whatever the input, a decoder must end, and its values must encode as valid JSON.

use std::io::{BufRead, BufReader};

use crate::collector::entry::{SnapshotRow, Sweep};
use crate::collector::log::LogSummary;
use crate::collector::news::{Progress, SchemaChange};
use crate::record::{Arena, DEFAULT_MAX_EVENT_BYTES, ParseError, Position, Value, encode, parse_json};
use crate::redis::resp::Replies;
use crate::source::database::{Converter, Kind};
use crate::source::debezium::{Decoder, Earlier, Event};
use crate::source::streams::Collector;
use crate::source::{mysql, postgres};
use crate::spec::{Binary, ValueFormat};

pub type Decode = fn(&[u8]);

pub const DECODERS: [(&str, Decode); 6] = [
    ("events", events),
    ("binlog", mysql::fuzz),
    ("pgoutput", postgres::fuzz),
    ("values", values),
    ("replies", replies),
    ("collector", collector),
];

/// The input is tried as an entry's value, as `{key, value}`, and as several values with tabs between them.
fn events(input: &[u8]) {
    let (arena, at) = (Arena::new(), Position::default());
    let decoder = Decoder { max_event_bytes: DEFAULT_MAX_EVENT_BYTES, full_rows: false, full_documents: false };
    let pair = parse_json(input, &arena).unwrap_or(Value::Null);
    let decoded = [
        decoder.decode_entry(&[b"value", input], at, &mut Default::default(), &arena),
        decoder.decode(Ok(pair.get("key").into()), pair.get("value").into(), at, &mut Earlier::default(), &arena),
    ];
    // A document is read faster after one with the same names, and must be read alike.
    let (mut series, half) = (crate::record::Series::default(), input.len() / 2);
    for json in [&input[..half], &input[half..], input, input] {
        assert_eq!(series.parse(json, 0, &arena).ok(), parse_json(json, &arena).ok());
    }
    let mut earlier = Earlier::default();
    for json in input.split(|byte| *byte == b'\t') {
        let decode = |earlier: &mut _| format!("{:?}", decoder.decode_entry(&[b"value", json], at, earlier, &arena));
        assert_eq!(decode(&mut earlier), decode(&mut Earlier::default()));
    }
    for event in decoded.into_iter().flatten() {
        if let Event::Change(change) = event {
            [change.key, change.before, change.after].into_iter().flatten().for_each(|row| assert_spelled(row.into()));
        }
    }
}

/// The input is tried as a stream's entries and as any reply, with `|` for a line's end. It must not matter in which
/// pieces it arrives.
fn replies(input: &[u8]) {
    let input = input.split(|byte| *byte == b'|').collect::<Vec<_>>().join(&b"\r\n"[..]);
    let entries = |input: &mut dyn BufRead| {
        let arena = Arena::new();
        let mut collector = Collector { arena: &arena, room: 100, max_event_bytes: 40, fetched: Vec::new() };
        let entries = collector.read_range(&mut Replies::new(input)).ok()?;
        Some(Vec::from_iter(entries.iter().map(|one| format!("{} {} {:?}", one.position, one.bytes, one.fields))))
    };
    let values = |input: &mut dyn BufRead| format!("{:?}", Replies::new(input).values(2).ok());
    let whole = (entries(&mut input.as_slice()), values(&mut input.as_slice()));
    for piece in [1, 50] {
        let in_pieces = || BufReader::with_capacity(piece, input.as_slice());
        assert_eq!((entries(&mut in_pieces()), values(&mut in_pieces())), whole);
    }
}

/// The input is tried as each record of Debezium Server's that is no change, and as a line of its log.
fn collector(input: &[u8]) {
    let fields = [b"key", input, b"value", input].map(bytes::Bytes::copy_from_slice);
    let (mut progress, mut log) = (Progress::default(), LogSummary::default());
    progress.take(&fields);
    assert!(progress.percent() < 100);
    let _ = (SchemaChange::read(&fields), SchemaChange::of_collection(&fields));
    let _ = (SnapshotRow::read(&[b"snapshot", input]), Sweep::read(&[b"sweep", input, b"tables", input]));
    log.take(&String::from_utf8_lossy(input));
    assert!(!log.failure("1", &["hunter2".to_owned()]).message.contains("hunter2"));
}

/// The input is tried as each kind of value, and as an array of it.
fn values(input: &[u8]) {
    use Kind::*;
    let Ok(text) = str::from_utf8(input) else { return };
    let value_format = ValueFormat {
        decimals_as_floats: text.len() % 2 == 0,
        binary: Binary::Base64,
        times: None,
        money_places: Some(text.len() as u8 % 4),
    };
    let converter = Converter { value_format, arena: &Arena::new() };
    let plain = [Text, Integer, Float, Boolean, Decimal, Money(2), Bytes, Json, Hstore, Vector, Point];
    let maybe_zero = MaybeZero { kind: UtcTimestamp.into(), is_nullable: false };
    let of_mysql = [WidenedFloat, Bits(10), Geometry { is_point: true }, maybe_zero];
    for kind in plain.into_iter().chain(of_mysql).chain([Date, Time(1), Timestamp(1000), ZonedTime, ZonedTimestamp]) {
        for kind in [kind.clone(), Array(kind.into(), ',')] {
            converter.convert(text, &kind).into_iter().for_each(assert_spelled);
        }
    }
}

fn assert_spelled(value: Value) {
    let json = encode::json(value);
    match parse_json(json.as_bytes(), &Arena::new()) {
        Ok(again) => assert_eq!(encode::json(again), json),
        // A document in a column is parsed with a limit of its own.
        Err(error) => assert!(matches!(error, ParseError::TooDeep), "{json}: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_decoder_takes_every_beginning_of_every_seed() {
        let seeds = concat!(
            include_str!("../fuzz/seeds/collector"),
            include_str!("../fuzz/seeds/events"),
            include_str!("../fuzz/seeds/replies"),
            include_str!("../fuzz/seeds/values"),
        );
        for seed in seeds.lines().map(str::as_bytes) {
            (0..=seed.len()).for_each(|length| DECODERS.iter().for_each(|(_, decode)| decode(&seed[..length])));
        }
    }
}
