//! What the processor adds to a collector's streams. It is a stored format: see docs/architecture.md. No I/O.

/// Fields that an entry of a snapshot has ahead of Debezium's.
#[derive(Clone, Copy, Default)]
pub struct SnapshotRow {
    /// Tells one snapshot from the next. Zero for a change.
    pub epoch: u32,
    /// Whether an earlier snapshot has given the table to the same job.
    pub is_reread: bool,
}

/// The entry that follows a snapshot. The rows that these tables have of other epochs are gone.
#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    pub epoch: u32,
    /// A pattern.
    pub tables: &'a str,
}

fn number(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// The row index keeps the highest numbers for itself.
pub fn new_epoch() -> u32 {
    1 + (uuid::Uuid::new_v4().as_u128() as u32 >> 2)
}

impl SnapshotRow {
    pub fn fields(self) -> (&'static str, u32) {
        (if self.is_reread { "reread" } else { "snapshot" }, self.epoch)
    }

    pub fn read(fields: &[&[u8]]) -> SnapshotRow {
        match fields {
            [name @ (b"snapshot" | b"reread"), epoch, ..] => {
                SnapshotRow { epoch: number(epoch).unwrap_or_default(), is_reread: *name == b"reread" }
            }
            _ => SnapshotRow::default(),
        }
    }
}

impl<'a> Sweep<'a> {
    pub fn fields(self) -> (&'static str, u32, &'static str, &'a str) {
        ("sweep", self.epoch, "tables", self.tables)
    }

    pub fn read(fields: &[&'a [u8]]) -> Option<Sweep<'a>> {
        let [b"sweep", epoch, b"tables", tables] = fields else { return None };
        Some(Sweep { epoch: number(epoch)?, tables: str::from_utf8(tables).ok()? })
    }
}
