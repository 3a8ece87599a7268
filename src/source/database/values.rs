//! From a database's text to the values that Debezium's events give.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

use super::{compound, time};
use crate::record::{Arena, Object, ParseError, TimeUnit, Value, parse_json};
use crate::spec::{Binary, Mask, Times, ValueFormat};

/// How a column's text is read.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Text,
    Integer,
    Float,
    /// A float of 32 bits, with the digits of one of 64.
    WidenedFloat,
    Boolean,
    /// A number that stands for true if it is above zero.
    IsPositive,
    /// Text that no job may see.
    Masked(std::sync::Arc<Mask>),
    Decimal,
    /// With this many decimal places, whatever its text shows.
    Money(u8),
    Bytes,
    Json,
    Hstore,
    Vector,
    Point,
    /// MySQL's, which is its SRID and then its WKB.
    Geometry {
        is_point: bool,
    },
    Date,
    /// In units of 1 or 1000 microseconds.
    Time(i64),
    Timestamp(i64),
    ZonedTime,
    ZonedTimestamp,
    /// With no zone in its text.
    UtcTimestamp,
    /// MySQL's dates may have a month or a day of zero. Such a one is null, or the start of 1970 where it cannot be.
    MaybeZero {
        kind: Box<Kind>,
        is_nullable: bool,
    },
    /// MySQL's string of this many bits, whose text is a number.
    Bits(u8),
    /// A column that the server keeps for itself.
    Hidden,
    /// With the sign between its items.
    Array(Box<Kind>, char),
}

/// Which values a column can give to a key.
#[derive(Clone, Debug, PartialEq)]
pub enum KeyType {
    Integer(std::ops::RangeInclusive<i128>),
    /// With its size, if that is declared.
    Decimal(Option<DecimalSize>),
    Uuid,
    Other,
}

/// The number of digits on each side of the point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DecimalSize {
    pub whole: usize,
    pub places: usize,
}

impl KeyType {
    pub fn decimal(precision: i32, scale: i32) -> KeyType {
        KeyType::Decimal(Some(DecimalSize {
            whole: (precision - scale).max(0) as usize,
            places: scale.max(0) as usize,
        }))
    }

    pub fn integer(bits: u32, is_unsigned: bool) -> KeyType {
        KeyType::Integer(if is_unsigned { 0..=(1 << bits) - 1 } else { -(1 << (bits - 1))..=(1 << (bits - 1)) - 1 })
    }
}

#[derive(Clone, Copy)]
pub struct Converter<'a> {
    pub value_format: ValueFormat,
    pub arena: &'a Arena,
}

impl<'a> Converter<'a> {
    /// Text that is not of its kind, as just after a column has changed its type, stays text.
    pub fn convert(self, text: &str, kind: &Kind) -> Result<Value<'a>, ParseError> {
        let kind = match (kind, self.value_format.times) {
            (Kind::Time(_), Some(Times::MicrosecondsOfDay)) => &Kind::Time(1),
            (Kind::Time(_), Some(Times::Milliseconds)) => &Kind::Time(1000),
            (Kind::Timestamp(_), Some(Times::Milliseconds)) => &Kind::Timestamp(1000),
            _ => kind,
        };
        let converted = match kind {
            Kind::Masked(mask) => Some(self.masked(mask, Some(text))),
            Kind::IsPositive => text.parse::<i64>().ok().map(|number| Value::Bool(number > 0)),
            Kind::Text | Kind::Hidden => None,
            Kind::Bits(length) => {
                text.parse::<u64>().ok().map(|bits| self.text(&format!("{bits:0length$b}", length = (*length).into())))
            }
            Kind::Integer => text
                .parse()
                .ok()
                .map(Value::Int)
                .or_else(|| text.parse::<u64>().ok().map(|_| Value::BigNumber(self.arena.alloc_str(text)))),
            Kind::WidenedFloat => text.parse::<f64>().ok().and_then(|wide| float(&(wide as f32).to_string())),
            Kind::Float => float(text),
            Kind::Boolean => Some(Value::Bool(matches!(text, "t" | "1"))),
            Kind::Decimal => self.decimal(text),
            Kind::Money(places) => {
                let shown = self.value_format.money_places;
                money(text, *places, shown.unwrap_or(*places)).and_then(|digits| self.decimal(&digits))
            }
            Kind::Bytes => bytes(text).map(|bytes| self.binary(&bytes)),
            Kind::Json | Kind::Vector => match parse_json(self.arena.alloc_str(text).as_bytes(), self.arena)? {
                Value::Object(document) => Some(document.into_whole().into()),
                other => Some(other),
            },
            Kind::Hstore => compound::hstore(text, self.arena).map(|pairs| pairs.into_whole().into()),
            Kind::Point => self.point(text),
            Kind::Geometry { is_point } => bytes(text).and_then(|bytes| self.geometry(&bytes, *is_point)),
            Kind::Date => time::days(text).map(|days| Value::Time(days, TimeUnit::Days)),
            Kind::Time(1) => time::signed(text).map(|count| Value::Time(count, TimeUnit::MicrosecondsOfDay)),
            Kind::Time(_) => time::signed(text).map(|count| Value::Time(count / 1000, TimeUnit::MillisecondsOfDay)),
            Kind::Timestamp(1) => time::since_1970(text).map(|count| Value::Time(count, TimeUnit::Microseconds)),
            Kind::Timestamp(_) => {
                time::since_1970(text).map(|count| Value::Time(count.div_euclid(1000), TimeUnit::Milliseconds))
            }
            Kind::ZonedTime => time::zoned_time(text).map(|text| self.iso_time(&text)),
            Kind::ZonedTimestamp => Some(self.iso_time(time::zoned_timestamp(text).as_deref().unwrap_or(text))),
            Kind::UtcTimestamp => text.split_once(' ').map(|(date, clock)| self.iso_time(&format!("{date}T{clock}Z"))),
            Kind::MaybeZero { kind, is_nullable } => match text.get(..10).is_some_and(|date| date.contains("-00")) {
                true if *is_nullable => Some(Value::Null),
                is_zero => Some(self.convert(if is_zero { "1970-01-01 00:00:00" } else { text }, kind)?),
            },
            Kind::Array(item, delimiter) => {
                compound::array(text, *delimiter, self.arena).map(|items| self.items(items, item)).transpose()?
            }
        };
        Ok(converted.unwrap_or_else(|| self.text(text)))
    }

    fn items(self, value: Value<'a>, kind: &Kind) -> Result<Value<'a>, ParseError> {
        match value {
            Value::Text(text) => self.convert(text, kind),
            Value::Array(items) => Ok(Value::Array(
                self.arena.alloc_slice_try_fill_iter(items.iter().map(|&item| self.items(item, kind)))?,
            )),
            null => Ok(null),
        }
    }

    pub fn masked(self, mask: &Mask, text: Option<&str>) -> Value<'a> {
        mask.apply(text).map_or(Value::Null, |masked| self.text(&masked))
    }

    fn text(self, text: &str) -> Value<'a> {
        Value::Text(self.arena.alloc_str(text))
    }

    fn iso_time(self, text: &str) -> Value<'a> {
        Value::IsoTime(self.arena.alloc_str(text))
    }

    fn decimal(self, text: &str) -> Option<Value<'a>> {
        match text {
            _ if self.value_format.decimals_as_floats => float(text),
            "NaN" => Some(Value::Decimal("NAN")),
            "Infinity" => Some(Value::Decimal("POSITIVE_INFINITY")),
            "-Infinity" => Some(Value::Decimal("NEGATIVE_INFINITY")),
            digits => Some(Value::Decimal(self.arena.alloc_str(digits))),
        }
    }

    fn binary(self, bytes: &[u8]) -> Value<'a> {
        self.text(&match self.value_format.binary {
            Binary::Base64 => BASE64_STANDARD.encode(bytes),
            Binary::Base64Url => BASE64_URL_SAFE.encode(bytes),
            Binary::Hex => hex::encode(bytes),
        })
    }

    fn geometry(self, bytes: &[u8], is_point: bool) -> Option<Value<'a>> {
        let (srid, wkb) = bytes.split_first_chunk().map(|(srid, wkb)| (u32::from_le_bytes(*srid), wkb))?;
        let coordinate = |at: usize| {
            let number = f64::from_le_bytes(*wkb.get(at..)?.first_chunk()?);
            Some(Value::Float(number)).filter(|_| is_point && number.is_finite())
        };
        let members = [
            ("x", coordinate(5)),
            ("y", coordinate(13)),
            ("wkb", Some(self.text(&BASE64_STANDARD.encode(wkb)))),
            ("srid", Some(if srid == 0 { Value::Null } else { Value::Int(srid.into()) })),
        ];
        Some(Object::collect(members.into_iter().filter_map(|(name, value)| Some((name, value?))), self.arena).into())
    }

    fn point(self, text: &str) -> Option<Value<'a>> {
        const LITTLE_ENDIAN_POINT: &[u8] = &[1, 1, 0, 0, 0];
        let (x, y) = text.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
        let wkb = [LITTLE_ENDIAN_POINT, &x.parse::<f64>().ok()?.to_le_bytes(), &y.parse::<f64>().ok()?.to_le_bytes()]
            .concat();
        let members = [
            ("x", float(x)?),
            ("y", float(y)?),
            ("wkb", self.text(&BASE64_STANDARD.encode(wkb))),
            ("srid", Value::Null),
        ];
        Some(Object::collect(members, self.arena).into())
    }
}

/// Reads bytes as a job sees them, or as the database prints them.
pub fn shown_bytes(text: &str, format: Binary) -> Option<Vec<u8>> {
    bytes(text).or_else(|| match format {
        Binary::Base64 => BASE64_STANDARD.decode(text).ok(),
        Binary::Base64Url => BASE64_URL_SAFE.decode(text).ok(),
        Binary::Hex => hex::decode(text).ok(),
    })
}

fn bytes(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x")?).ok()
}

/// The server keeps a count of the currency's smallest unit, and the C locale formats every currency as dollars.
/// A half is rounded away from zero.
fn money(text: &str, stored_places: u8, places: u8) -> Option<String> {
    let units = i128::from(text.replace(['$', ',', '.'], "").parse::<i64>().ok()?);
    let (scaled, divisor) =
        (units.checked_mul(10_i128.checked_pow(places.into())?)?, 10_i128.checked_pow(stored_places.into())?);
    let (units, places) = ((scaled + scaled.signum() * (divisor / 2)) / divisor, usize::from(places));
    let digits = format!("{:0width$}", units.unsigned_abs(), width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    Some([if units < 0 { "-" } else { "" }, whole, if places > 0 { "." } else { "" }, fraction].concat())
}

/// JSON has no NaN and no infinity, so those stay text.
fn float(text: &str) -> Option<Value<'static>> {
    text.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float)
}

#[cfg(test)]
mod tests {
    #[test]
    fn money_has_the_places_of_its_currency() {
        let cases = [
            ("$10.00", 0, "1000"),
            ("-$0.05", 3, "-0.005"),
            ("-$92,233,720,368,547,758.08", 2, "-92233720368547758.08"),
        ];
        for (text, places, digits) in cases {
            assert_eq!(super::money(text, places, places).as_deref(), Some(digits));
        }
    }
}
