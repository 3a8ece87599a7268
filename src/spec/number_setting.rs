use std::ops::RangeInclusive;

use super::{FieldPath, Problems, Setting};

/// A setting that is a number, once each `${NAME}` in it is filled in.
pub struct NumberSetting {
    pub name: &'static str,
    pub default: u32,
    range: RangeInclusive<u32>,
}

impl NumberSetting {
    pub const PORT: Self = Self { name: "port", default: 6379, range: 1..=65535 };
    pub const SENTINEL_PORT: Self = Self { default: 26379, ..Self::PORT };
    pub const POSTGRES_PORT: Self = Self { default: 5432, ..Self::PORT };
    pub const MYSQL_PORT: Self = Self { default: 3306, ..Self::PORT };
    pub const ORACLE_PORT: Self = Self { default: 1521, ..Self::PORT };
    pub const SQL_SERVER_PORT: Self = Self { default: 1433, ..Self::PORT };
    pub const SERVER_ID: Self = Self { name: "database.server.id", default: 1, range: 1..=u32::MAX };
    pub const DATABASE: Self = Self { name: "db", default: 0, range: 0..=i32::MAX as u32 };
    pub const BATCH_SIZE: Self = Self { name: "read_batch_size", default: 2000, range: 1..=1_000_000 };
    pub const DEAD_LETTERS: Self = Self { name: "dlq_max_messages", default: 1000, range: 1..=i32::MAX as u32 };
    pub const REPLICA_WAIT: Self = Self { name: "wait_timeout", default: 1000, range: 1..=600_000 };

    /// The error does not quote the text, which may have come from a Secret.
    pub fn parse(&self, text: &str) -> Result<u32, String> {
        let number = text.trim().parse().ok().filter(|number| self.range.contains(number));
        number.ok_or_else(|| format!("must be a whole number from {} to {}", self.range.start(), self.range.end()))
    }

    pub fn check(&self, setting: Option<&Setting>, parent: &FieldPath, problems: &mut Problems) {
        let text = setting.map(Setting::to_string).filter(|text| !super::secrets::has_reference(text));
        if let Some(Err(message)) = text.map(|text| self.parse(&text)) {
            problems.error(&parent.key(self.name), message);
        }
    }
}
