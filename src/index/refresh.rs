//! The items of the refresh queue. They are a stored format: see docs/architecture.md.

use serde::{Deserialize, Serialize};

/// Why a row is written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Change,
    Backfill,
    /// The log has inserted a row that includes others, so it must be read with them.
    Inserted,
    Updated,
    /// A row that it includes has changed.
    Related,
    /// The same, for a row that many include. They are read at the pace of a backfill.
    FanOut,
    /// It is read again. The number is how many lookups in a row have led to that.
    Refresh(u8),
    /// It is read again because a key that it shares was gone. If the key is gone again, it stays so.
    Restore,
    /// A backfill has not seen it.
    Sweep,
    Repair,
    /// As a repair, and what it wrote is removed even if the job would keep it.
    Prune,
    Replay(Replay),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Replay {
    /// The ID of the dead letter.
    pub dead_letter: String,
    pub op: String,
    pub applied_appends: String,
}

/// Which of a key's rows are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyRows {
    /// Those that write to it.
    Writers,
    /// Those that write a part of it.
    Mergers,
    /// Those that have looked it up, or wait for it.
    Dependents,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Row {
        table: String,
        id: String,
        id_basis: u32,
    },
    /// It stands for its rows, which are listed page by page. `after` is the last reverse record that was, in hex.
    Key {
        target: String,
        key: String,
        rows: KeyRows,
        after: String,
    },
    /// It stands for the rows of a table that include, at `path`, a row with one of these join values. They are
    /// listed page by page, and `after` is where the last page ended.
    Including {
        table: String,
        path: String,
        join_basis: u32,
        values: Vec<Vec<String>>,
        after: String,
    },
    /// What `verify` has found no row for. With no type, the key is removed whatever it holds.
    Stray {
        target: String,
        key: String,
        data_type: Option<crate::spec::DataType>,
        member: String,
        path: Vec<String>,
    },
    /// A key that expires although no job says so.
    Persist {
        target: String,
        key: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Refresh {
    pub work: Work,
    pub cause: Cause,
}

impl Cause {
    /// Returns whether it stands for changes that the log has given, and that are written by reading the row.
    pub fn is_deferred_change(&self) -> bool {
        matches!(self, Cause::Inserted | Cause::Updated | Cause::Related | Cause::FanOut)
    }

    /// Returns whether it obeys `backfill_rows_per_second`.
    pub fn is_paced(&self) -> bool {
        !matches!(self, Cause::Inserted | Cause::Updated | Cause::Related)
    }

    /// Returns whether a command waits for it.
    pub fn is_requested(&self) -> bool {
        matches!(self, Cause::Repair | Cause::Prune | Cause::Replay(_))
    }
}

impl Refresh {
    /// Starts the text of each item that a command waits for.
    pub const REQUESTED: &str = "0";

    /// Starts the text of each of a table's items that belongs to a fan-out.
    pub fn fan_out_prefix(table: &str) -> String {
        format!("1{}*", serde_json::json!(table))
    }

    /// The queue is sorted by this text, which starts with the item's group and a line break. Groups take turns, so
    /// new changes have other groups than a fan-out.
    pub fn to_text(&self) -> String {
        let kind = match self.cause {
            Cause::FanOut => "*",
            _ if self.cause.is_deferred_change() => "+",
            _ => "",
        };
        let group = match &self.work {
            Work::Row { table, .. } => format!("{}{kind}", serde_json::json!(table)),
            Work::Including { table, path, after, .. } if after.is_empty() => {
                format!("{}{kind}>{}", serde_json::json!(table), serde_json::json!(path))
            }
            Work::Including { table, .. } => format!("{}{kind}<", serde_json::json!(table)),
            Work::Key { .. } | Work::Stray { .. } | Work::Persist { .. } => String::new(),
        };
        let origin = if self.cause.is_requested() { Refresh::REQUESTED } else { "1" };
        format!("{origin}{group}\n{}", serde_json::to_string(self).expect("it has no maps"))
    }

    pub fn table(&self) -> Option<&String> {
        match &self.work {
            Work::Row { table, .. } | Work::Including { table, .. } => Some(table),
            Work::Key { .. } | Work::Stray { .. } | Work::Persist { .. } => None,
        }
    }

    pub fn parse(text: &str) -> Option<Refresh> {
        serde_json::from_str(text.split_once('\n')?.1).ok()
    }
}
