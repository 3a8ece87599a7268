//! PostgreSQL's part of [`crate::source::fuzzing`].

use super::kinds::Kind;
use super::values::Converter;
use crate::record::Arena;
use crate::source::fuzzing::assert_spelled;
use crate::spec::{Binary, Spelling};

pub fn pgoutput(input: &[u8]) {
    super::pgoutput::parse(input);
}

/// The input is tried as each kind of value, and as an array of it.
pub fn values(input: &[u8]) {
    use Kind::*;
    let Ok(text) = str::from_utf8(input) else { return };
    let spelling = Spelling { decimals_as_floats: text.len() % 2 == 0, binary: Binary::Base64 };
    let converter = Converter { spelling, arena: &Arena::new() };
    let plain = [Text, Integer, Float, Boolean, Decimal, Money, Bytes, Json, Hstore, Vector, Point];
    for kind in plain.into_iter().chain([Date, Time(1), Timestamp(1000), ZonedTime, ZonedTimestamp]) {
        for kind in [kind.clone(), Array(kind.into(), ',')] {
            converter.convert(text, &kind).into_iter().for_each(assert_spelled);
        }
    }
}
