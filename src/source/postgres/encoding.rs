//! Decodes text that the server cannot be trusted to convert.
//!
//! Where it has no UTF-8 for a byte, it fails the whole query, or ends the log's connection for good. So the bytes of
//! such a database are fetched as they are, and a bad one costs only its own row.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::connection::Connection;
use super::failure::Failure;
use crate::error::PipelineError;
use crate::record::Arena;
use crate::source::database::Cell;

pub(super) struct Encoding {
    pub name: String,
    /// What the server has said of each character that is not ASCII.
    characters: Mutex<HashMap<Vec<u8>, Option<String>>>,
}

impl Encoding {
    pub fn new(name: &str) -> Encoding {
        Encoding { name: name.to_owned(), characters: Mutex::default() }
    }

    /// Whether the server has UTF-8 for all that it can store.
    pub fn always_converts(&self) -> bool {
        matches!(self.name.as_str(), "UTF8" | "LATIN1")
    }

    /// For bytes that the server has converted if it [always does](Encoding::always_converts), and otherwise left alone.
    pub fn decode<'c>(
        &self,
        bytes: &'c [u8],
        connection: &Connection,
        arena: &'c Arena,
    ) -> Result<Cell<'c>, PipelineError> {
        let text = match self.always_converts() || self.name == "SQL_ASCII" || bytes.is_ascii() {
            true => simdutf8::basic::from_utf8(bytes).ok(),
            false => self.convert(bytes, connection)?.map(|text| &*arena.alloc_str(&text)),
        };
        Ok(text.map_or_else(|| Cell::Undecodable(arena.alloc_str(&hex::encode(bytes))), Cell::Text))
    }

    fn convert(&self, mut bytes: &[u8], connection: &Connection) -> Result<Option<String>, PipelineError> {
        let (mut text, mut characters) = (String::new(), self.characters.lock());
        while let Some(&first) = bytes.first() {
            let Some(character) = bytes.split_off(..self.length_of(first)) else { return Ok(None) };
            if first.is_ascii() {
                text.push(first.into());
                continue;
            }
            if !characters.contains_key(character) {
                characters.insert(character.to_vec(), ask(character, connection)?);
            }
            let Some(Some(converted)) = characters.get(character) else { return Ok(None) };
            text.push_str(converted);
        }
        Ok(Some(text))
    }

    /// The only server encodings with longer characters, besides UTF-8, are those of the EUC family.
    fn length_of(&self, first: u8) -> usize {
        match first {
            _ if first.is_ascii() || !self.name.starts_with("EUC_") => 1,
            0x8e if self.name == "EUC_TW" => 4,
            0x8f => 3,
            _ => 2,
        }
    }
}

fn ask(character: &[u8], connection: &Connection) -> Result<Option<String>, PipelineError> {
    let (sql, mut text) = (format!("SELECT {}", byte_literal(&hex::encode(character))), None);
    match connection.each_row(&sql, |row| text = row.get(0).map(str::to_owned)) {
        Err(failure) if !Failure::is_bad_text(&failure) => Err(connection.error_of(failure)),
        _ => Ok(text),
    }
}

/// The SQL for text with these bytes, which are given in hex.
pub(super) fn byte_literal(hex: &str) -> String {
    format!(
        "E'{}'",
        hex::decode(hex).unwrap_or_default().iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>()
    )
}
