//! The binlog has text in its column's character set, which is decoded here as the server would do it for a query.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Charset {
    Binary,
    Utf8,
    Utf16 {
        is_big_endian: bool,
    },
    Utf32,
    /// The character of each byte.
    Table(Arc<[char; 256]>),
}

/// `None` for one that cannot be decoded.
#[derive(Default)]
pub(super) struct Charsets {
    pub by_name: Mutex<HashMap<String, Option<Charset>>>,
    pub by_collation: Mutex<HashMap<u64, Option<Charset>>>,
}

impl Charset {
    pub fn decode<'b>(&self, bytes: &'b [u8]) -> Cow<'b, str> {
        match self {
            Charset::Binary | Charset::Utf8 => {
                simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into)
            }
            Charset::Utf16 { is_big_endian } => {
                let unit = if *is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
                String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).into()
            }
            Charset::Utf32 => {
                let letter =
                    |bytes: &[u8; 4]| char::from_u32(u32::from_be_bytes(*bytes)).unwrap_or(char::REPLACEMENT_CHARACTER);
                bytes.as_chunks().0.iter().map(letter).collect()
            }
            Charset::Table(letters) => bytes.iter().map(|byte| letters[usize::from(*byte)]).collect(),
        }
    }
}
