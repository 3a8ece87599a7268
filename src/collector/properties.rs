//! Debezium Server's `application.properties`. No I/O.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

/// Holds secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Properties {
        self.0.insert(name.to_owned(), value.to_string());
        self
    }

    /// For a property of the connector.
    pub fn source(&mut self, name: &str, value: impl ToString) -> &mut Properties {
        self.set(&format!("debezium.source.{name}"), value)
    }

    pub fn sink(&mut self, name: &str, value: impl ToString) -> &mut Properties {
        self.set(&format!("debezium.sink.redis.{name}"), value)
    }

    pub fn of_source(&self, name: &str) -> Option<&str> {
        self.0.get(&format!("debezium.source.{name}")).map(String::as_str)
    }

    /// Adds items to a list of the connector's, after those that it has.
    pub fn extend(&mut self, name: &str, separator: &str, items: impl IntoIterator<Item = String>) {
        let all: Vec<_> = self.of_source(name).map(str::to_owned).into_iter().chain(items).collect();
        if !all.is_empty() {
            self.source(name, all.join(separator));
        }
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| {
            write_escaped(out, name, " :=#!")?;
            out.write_char('=')?;
            // Debezium Server would take `${` for a reference, and `$$` for one `$`.
            write_escaped(out, &value.replace('$', r"\$"), if value.starts_with(' ') { " " } else { "" })?;
            out.write_char('\n')
        })
    }
}

fn write_escaped(out: &mut fmt::Formatter<'_>, text: &str, special: &str) -> fmt::Result {
    text.chars().try_for_each(|letter| match letter {
        _ if letter == '\\' || special.contains(letter) => write!(out, r"\{letter}"),
        ' '..='~' => out.write_char(letter),
        _ => letter.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, r"\u{unit:04X}")),
    })
}
