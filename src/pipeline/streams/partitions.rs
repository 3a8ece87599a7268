//! The streams of one processor, and how much of each is read next.

use std::collections::{BTreeMap, HashMap};

use crate::engine::AppliedAppends;
use crate::error::PipelineError;
use crate::pipeline::config::Share;
use crate::pipeline::session::Fences;
use crate::record::Position;
use crate::source::database::BATCH_BYTES;
use crate::source::streams::StreamRead;
use crate::state::Serials;

/// A read asks for entries by number, so their size is guessed from the last ones. When that guess was wrong, the entries
/// past this are dropped, and read again.
pub(super) const MAX_BATCH_BYTES: usize = 4 * BATCH_BYTES;
const LEAST_WINDOW: usize = 16;

#[derive(Default)]
pub(super) struct Partition {
    /// The index of its source.
    pub source: usize,
    /// The job that it last fed, or nothing.
    pub job: String,
    /// Its first entry, as far as is known.
    pub head: Option<Position>,
    pub parked: Option<PipelineError>,
    /// Whether it is parked because its table must not pass to the `*` job.
    pub is_withheld: bool,
    /// Until it is known to have had one, it may be someone else's, and nothing is removed from it.
    pub has_change_events: bool,
    /// Until then, the last entry that was passed over.
    pub passed_over: Option<PassedOver>,
    /// Entries before this one may lack columns that the job names, since it has them all.
    pub fits_job_from: Position,
    /// A message for each dropped column that the job reads.
    pub missing_columns: Vec<String>,
    /// Why it was last said to be parked, so that each try does not fill the log.
    pub last_logged: Option<PipelineError>,
    /// Whether a parked stream is to be tried again.
    pub is_due: bool,
    /// `None` until this session has taken it over.
    pub claimed: Option<Claimed>,
    /// As last recorded in `state`.
    pub serials: Serials,
    /// How many entries to read. Zero for a quiet stream.
    window: usize,
    entry_bytes: usize,
    read_bytes: usize,
    last_turn: u64,
}

#[derive(Default)]
pub(super) struct Claimed {
    pub fences: Fences,
    /// By the target's index.
    pub delivered: BTreeMap<usize, Delivered>,
}

/// What a target has had of the entries that are still in a stream.
#[derive(Default)]
pub(super) struct Delivered {
    pub through: Option<Position>,
    /// Entries up to there that were refused and left in the stream, each with the appends that were made of it.
    pub partly: BTreeMap<Position, AppliedAppends>,
}

impl Delivered {
    /// Reads what [`Delivered::store_in`] wrote.
    pub fn new(through: Option<Position>, note: &str) -> Delivered {
        let entry = |text: &str| {
            let (position, applied) = text.split_once('/')?;
            Some((Position::parse(position)?, AppliedAppends::parse(applied)))
        };
        Delivered { through, partly: note.split(' ').filter_map(entry).collect() }
    }

    pub fn store_in(&self, fence: &mut crate::sink::Fence) {
        fence.position = self.through;
        fence.note = self.partly.iter().map(|(entry, applied)| format!("{entry}/{applied} ")).collect();
    }
}

pub(super) struct PassedOver {
    pub through: Position,
    /// Why some entry could not be decoded.
    pub error: Option<String>,
}

pub(super) struct Partitions {
    pub by_stream: BTreeMap<String, Partition>,
    /// The names of the sources that have a managed collector, by their indexes.
    pub collectors: BTreeMap<usize, String>,
    share: Share,
    turn: u64,
}

/// The streams of the next read.
pub(super) struct Schedule {
    pub busy: Vec<StreamRead>,
    pub quiet: Vec<StreamRead>,
}

impl Partitions {
    pub fn new(share: Share) -> Partitions {
        Partitions { by_stream: BTreeMap::new(), collectors: BTreeMap::new(), share, turn: 0 }
    }

    /// Does nothing for another pod's stream. A stream that two sources match stays with the one that found it first.
    pub fn add(&mut self, stream: String, source: usize, job: String) {
        let collector = self.collectors.get(&source);
        if self.share.has(collector.unwrap_or(&stream)) {
            let has_change_events = !job.is_empty() || collector.is_some();
            self.by_stream.entry(stream).or_insert(Partition {
                source,
                job,
                has_change_events,
                ..Partition::default()
            });
        }
    }

    pub fn get(&mut self, stream: &str) -> &mut Partition {
        self.by_stream.entry(stream.to_owned()).or_default()
    }

    /// Busy streams take turns, as many as fill a batch. Each is read from its start, or after its entry in `ends`.
    pub fn schedule(&mut self, batch_size: usize, batch_bytes: usize, ends: &HashMap<String, Position>) -> Schedule {
        let wanted = |stream: &String, partition: &Partition, count| {
            let start = partition.passed_over.as_ref().map(|passed| passed.through);
            let after = ends.get(stream).copied().or(start).unwrap_or_default();
            StreamRead { stream: stream.clone(), source: partition.source, after, count }
        };
        self.turn += 1;
        let readable =
            self.by_stream.iter_mut().filter(|(_, partition)| partition.parked.is_none() || partition.is_due);
        let (mut busy, quiet): (Vec<_>, Vec<_>) = readable.partition(|(_, partition)| partition.window > 0);
        busy.sort_by_key(|(_, partition)| partition.last_turn);
        let (mut entries, mut bytes) = (0, 0);
        let mut schedule = Schedule { busy: Vec::new(), quiet: Vec::new() };
        for (stream, partition) in busy {
            if entries >= batch_size || bytes >= batch_bytes {
                break;
            }
            let count = partition.window.min(batch_size).min(batch_bytes / partition.entry_bytes.max(1)).max(1);
            (entries, bytes) = (entries + count, bytes + count * partition.entry_bytes);
            partition.start_turn(self.turn);
            schedule.busy.push(wanted(stream, partition, count));
        }
        for (stream, partition) in quiet {
            partition.start_turn(self.turn);
            schedule.quiet.push(wanted(stream, partition, 1));
        }
        schedule
    }

    /// Whether a busy stream had to wait for its turn in the last schedule, or has been read since.
    pub fn any_busy(&self) -> bool {
        self.by_stream.values().any(|partition| partition.window > 0)
    }

    pub fn any_due(&self) -> bool {
        self.by_stream.values().any(|partition| partition.is_due)
    }

    /// Whether the last read of a busy stream gave more than a batch is meant to hold.
    pub fn any_huge(&self) -> bool {
        self.by_stream.values().any(|partition| partition.window > 0 && partition.read_bytes > BATCH_BYTES * 5 / 4)
    }

    /// After a failure, everything is claimed again and read with care.
    pub fn reset(&mut self) {
        for partition in self.by_stream.values_mut() {
            (partition.claimed, partition.window) = (None, 0);
        }
    }
}

impl Partition {
    /// Counts as empty until the read says otherwise.
    fn start_turn(&mut self, turn: u64) {
        (self.last_turn, self.window, self.head, self.parked, self.is_due) = (turn, 0, None, None, false);
        self.is_withheld = false;
    }

    /// The window grows step by step, so that a stream of huge entries is noticed before many are asked for.
    pub fn note_read(&mut self, first: Position, count: usize, bytes: usize) {
        self.head = Some(first);
        (self.entry_bytes, self.read_bytes) = (bytes / count.max(1), bytes);
        self.window = (count * 2).max(LEAST_WINDOW);
    }

    /// Only so many entries could be dealt with at once.
    pub fn narrow_to(&mut self, count: usize) {
        self.window = self.window.min(count.max(1));
    }

    pub fn park(&mut self, stream: &str, at: Position, why: PipelineError) {
        if self.last_logged.replace(why.clone()).as_ref() != Some(&why) {
            tracing::warn!(stream, reason = why.reason.name(), "parked: {why}");
        }
        (self.head, self.parked, self.window) = (Some(at), Some(why), 0);
    }

    /// For when the jobs have changed. What was concluded from the old ones is found out again.
    pub fn forget_job_checks(&mut self) {
        (self.is_due, self.fits_job_from) = (self.parked.is_some(), Position::default());
        self.missing_columns.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_streams((replica, replicas): (u16, u16), count: usize) -> Partitions {
        let mut partitions = Partitions::new(Share { replica, replicas });
        (0..count).for_each(|number| partitions.add(format!("s{number}"), 0, String::new()));
        partitions
    }

    #[test]
    fn each_stream_has_one_pod() {
        let shares = [0, 1, 2].map(|pod| with_streams((pod, 3), 60).by_stream.len());
        assert_eq!(shares, [26, 13, 21]);
    }

    #[test]
    fn busy_streams_take_turns() {
        let mut partitions = with_streams((0, 1), 3);
        let mut served = Vec::new();
        for _ in 0..4 {
            partitions.by_stream.values_mut().for_each(|partition| partition.note_read(Position::default(), 100, 100));
            served
                .extend(partitions.schedule(200, BATCH_BYTES, &HashMap::new()).busy.into_iter().map(|one| one.stream));
        }
        assert_eq!(served, ["s0", "s1", "s2", "s0"]);
    }

    #[test]
    fn huge_entries_are_read_one_at_a_time() {
        let mut partitions = with_streams((0, 1), 2);
        partitions.by_stream.values_mut().for_each(|partition| partition.note_read(Position::default(), 1, 16 << 20));
        let first = StreamRead { stream: "s0".to_owned(), source: 0, after: Position::default(), count: 1 };
        assert!(partitions.any_huge());
        assert_eq!(partitions.schedule(2000, BATCH_BYTES, &HashMap::new()).busy, [first]);
    }
}
