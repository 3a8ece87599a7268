//! Debezium's properties that single out columns: masks, booleans and keys. No I/O.

use regex::{Regex, RegexBuilder};
use serde::Serialize;
use sha2::Digest;

/// What a column of text gives in place of its value.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Mask {
    /// Also in place of NULL.
    Stars(u16),
    Hash {
        algorithm: Algorithm,
        salt: String,
        is_v2: bool,
        max_length: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

/// Each pattern is held against `schema.table.column`.
#[derive(Clone, Debug, Default)]
pub struct ColumnRules {
    pub(super) masks: Vec<(Regex, Mask)>,
    /// Of `TinyIntOneToBooleanConverter`s, each with whether it takes only `TINYINT(1)`.
    pub(super) booleans: Vec<(Regex, bool)>,
    /// A table's pattern, and that of one column of its key, which is also given as it was written.
    pub(super) keys: Vec<(Regex, Regex, String)>,
}

pub(super) fn whole_match(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(&format!("^(?:{pattern})$")).case_insensitive(true).build()
}

impl ColumnRules {
    pub fn mask_of(&self, column: &str) -> Option<&Mask> {
        self.masks.iter().find(|(columns, _)| columns.is_match(column)).map(|(_, mask)| mask)
    }

    /// `declared` is the column's type on MySQL.
    pub fn is_boolean(&self, column: &str, declared: &str) -> bool {
        let fits = |only_one| declared.starts_with(if only_one { "tinyint(1)" } else { "tinyint" });
        self.booleans.iter().any(|(columns, only_one)| fits(*only_one) && columns.is_match(column))
    }

    /// A pattern that matches no column is returned as it is, so that it is reported.
    pub fn key_of(&self, table: &str, columns: &[&str]) -> Vec<String> {
        let mut key = Vec::new();
        for (_, pattern, given) in self.keys.iter().filter(|(tables, ..)| tables.is_match(table)) {
            let found: Vec<_> = columns.iter().copied().filter(|name| pattern.is_match(name)).collect();
            key.extend(found.iter().copied().chain(found.is_empty().then_some(given.as_str())).map(str::to_owned));
        }
        key
    }

    pub fn is_empty(&self) -> bool {
        self.masks.is_empty() && self.booleans.is_empty()
    }
}

impl Mask {
    /// Reads what follows `column.mask.` in a property's name.
    pub(super) fn named(name: &str) -> Option<Mask> {
        if let Some(count) = name.strip_prefix("with.").and_then(|rest| rest.strip_suffix(".chars")) {
            return count.parse().ok().map(Mask::Stars);
        }
        let (algorithm, salt) = name.strip_prefix("hash.")?.split_once(".with.salt.")?;
        let (is_v2, algorithm) = algorithm.strip_prefix("v2.").map_or((false, algorithm), |rest| (true, rest));
        let algorithm = match algorithm.to_uppercase().replace('-', "").as_str() {
            "MD5" => Algorithm::Md5,
            "SHA1" => Algorithm::Sha1,
            "SHA256" => Algorithm::Sha256,
            "SHA384" => Algorithm::Sha384,
            "SHA512" => Algorithm::Sha512,
            _ => return None,
        };
        Some(Mask::Hash { algorithm, salt: salt.to_owned(), is_v2, max_length: usize::MAX })
    }

    /// A hash is cut to the length that its column is declared with.
    pub fn for_length(&self, length: Option<usize>) -> Mask {
        let mut mask = self.clone();
        if let (Mask::Hash { max_length, .. }, Some(length)) = (&mut mask, length) {
            *max_length = length;
        }
        mask
    }

    pub fn apply(&self, text: Option<&str>) -> Option<String> {
        match self {
            Mask::Stars(count) => Some("*".repeat((*count).into())),
            Mask::Hash { algorithm, salt, is_v2, max_length } => {
                let input = [salt.as_bytes(), &if *is_v2 { text?.into() } else { as_java_object(text?) }].concat();
                let mut digits = match algorithm {
                    Algorithm::Md5 => hex::encode(md5::Md5::digest(input)),
                    Algorithm::Sha1 => hex::encode(sha1::Sha1::digest(input)),
                    Algorithm::Sha256 => hex::encode(sha2::Sha256::digest(input)),
                    Algorithm::Sha384 => hex::encode(sha2::Sha384::digest(input)),
                    Algorithm::Sha512 => hex::encode(sha2::Sha512::digest(input)),
                };
                digits.truncate(*max_length);
                Some(digits)
            }
        }
    }
}

/// The first version hashes Java's serialization of the text, which has each UTF-16 unit in "modified UTF-8".
fn as_java_object(text: &str) -> Vec<u8> {
    let mut body = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let tail = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match unit {
            1..0x80 => body.push(unit as u8),
            ..0x800 => body.extend([0xc0 | (unit >> 6) as u8, tail(0)]),
            _ => body.extend([0xe0 | (unit >> 12) as u8, tail(6), tail(0)]),
        }
    }
    match u16::try_from(body.len()) {
        Ok(length) => [&b"\xac\xed\x00\x05\x74"[..], &length.to_be_bytes(), &body].concat(),
        Err(_) => [&b"\xac\xed\x00\x05\x7c"[..], &(body.len() as u64).to_be_bytes(), &body].concat(),
    }
}
