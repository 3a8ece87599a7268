//! Sorts column types by how their values are selected and read. No I/O.

use crate::source::database::{KeyType, Kind};

/// A column's type, as far as it decides the text of its values. The catalog and the binlog both give one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Type {
    Integer,
    Bit {
        length: u8,
    },
    Decimal,
    Float,
    Double,
    Text,
    /// ENUM and SET, which are ordered by number and not by text.
    Choice,
    Binary,
    Json,
    Geometry {
        is_point: bool,
    },
    Date,
    Time,
    DateTime {
        digits: u8,
    },
    Timestamp,
    /// MariaDB's, which the binlog gives as plain bytes.
    Uuid,
    Address,
}

impl Type {
    /// From the `DATA_TYPE` and the `COLUMN_TYPE` of `information_schema`.
    pub fn named(name: &str, in_full: &str) -> Type {
        let size = || in_full.split(['(', ')']).nth(1)?.parse().ok();
        match name {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => Type::Integer,
            "bit" => Type::Bit { length: size().unwrap_or(1) },
            "decimal" => Type::Decimal,
            "float" => Type::Float,
            "double" => Type::Double,
            "enum" | "set" => Type::Choice,
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" => Type::Binary,
            "json" => Type::Json,
            "point" => Type::Geometry { is_point: true },
            "geometry" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
            | "geometrycollection" | "geomcollection" => Type::Geometry { is_point: false },
            "date" => Type::Date,
            "time" => Type::Time,
            "datetime" => Type::DateTime { digits: size().unwrap_or(0) },
            "timestamp" => Type::Timestamp,
            "uuid" => Type::Uuid,
            "inet4" | "inet6" => Type::Address,
            _ => Type::Text,
        }
    }

    pub fn kind(self, is_nullable: bool) -> Kind {
        let or_zero = |kind| Kind::MaybeZero { kind: Box::new(kind), is_nullable };
        match self {
            Type::Integer => Kind::Integer,
            Type::Bit { length: 1 } => Kind::Boolean,
            Type::Bit { length } => Kind::Bits(length),
            Type::Decimal => Kind::Decimal,
            Type::Float => Kind::WidenedFloat,
            Type::Double => Kind::Float,
            Type::Text | Type::Choice | Type::Uuid | Type::Address => Kind::Text,
            Type::Binary => Kind::Bytes,
            Type::Json => Kind::Json,
            Type::Geometry { is_point } => Kind::Geometry { is_point },
            Type::Date => or_zero(Kind::Date),
            Type::Time => Kind::Time(1),
            Type::DateTime { digits } => or_zero(Kind::Timestamp(if digits <= 3 { 1000 } else { 1 })),
            Type::Timestamp => or_zero(Kind::UtcTimestamp),
        }
    }

    /// Adding zero drops the padding of ZEROFILL, and gives all the digits of a float.
    pub fn selecting(self, column: &str) -> String {
        match self {
            Type::Integer | Type::Bit { .. } | Type::Decimal => format!("{column} + 0"),
            Type::Float | Type::Double => format!("{column} + 0e0"),
            _ => column.to_owned(),
        }
    }

    /// From what that selection gives, to the text that the same value gets from the binlog.
    pub fn text_of(self, bytes: &[u8]) -> std::borrow::Cow<'_, str> {
        let text = || String::from_utf8_lossy(bytes);
        match self {
            Type::Binary | Type::Geometry { .. } => in_hex(bytes).into(),
            Type::Float | Type::Double => text().parse().map_or_else(|_| text(), |float| float_text(float).into()),
            Type::Address => {
                text().parse::<std::net::IpAddr>().map_or_else(|_| text(), |address| address.to_string().into())
            }
            _ => simdutf8::basic::from_utf8(bytes).map_or_else(|_| text(), Into::into),
        }
    }

    /// The SQL for a value with this text.
    pub fn literal(self, text: &str) -> String {
        let is_number =
            !text.is_empty() && text.bytes().all(|byte| b"0123456789-.e".contains(&byte)) && !text.contains("--");
        match (self, text.strip_prefix("\\x").filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))) {
            (Type::Binary | Type::Geometry { .. }, Some(digits)) => format!("x'{digits}'"),
            // Compared with text, a number would become a float.
            (Type::Integer | Type::Bit { .. } | Type::Decimal | Type::Float | Type::Double, _) if is_number => {
                text.to_owned()
            }
            _ => super::connection::literal(text),
        }
    }
}

/// From a type as it would be declared.
pub(super) fn key_type(in_full: &str) -> KeyType {
    let integer = |bits| KeyType::integer(bits, in_full.contains(" unsigned"));
    match in_full.split(['(', ' ']).next().unwrap_or_default() {
        "tinyint" => integer(8),
        "smallint" => integer(16),
        "mediumint" => integer(24),
        "int" => integer(32),
        "bigint" => integer(64),
        "decimal" => {
            let mut numbers = in_full.split(['(', ',', ')']).flat_map(str::parse);
            numbers
                .next()
                .zip(numbers.next())
                .map_or(KeyType::Decimal(None), |(precision, scale)| KeyType::decimal(precision, scale))
        }
        "uuid" => KeyType::Uuid,
        _ => KeyType::Other,
    }
}

pub(super) fn in_hex(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}

/// With an exponent, which SQL reads as a float and not as a decimal. A query gives zero no sign.
pub(super) fn float_text(float: f64) -> String {
    format!("{:e}", float + 0.0)
}
