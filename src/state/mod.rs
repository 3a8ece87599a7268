//! The server on which a pipeline keeps its checkpoints, its counters and its dead letters.
//!
//! [`StateStore`] owns the connection. Each kind of record has a type that borrows it for one call.

mod acknowledge;
mod collector;
mod counters;
mod dead_letters;
mod join_index;
pub mod keys;
mod ownership;
mod queued;
mod refresh_queue;
mod sources;
mod store;
mod transaction;
mod write_feed;
mod written_place;

pub use acknowledge::Acknowledgement;
pub use collector::{CollectorLease, CollectorWrites, Commit};
pub use counters::{Count, Counter};
pub use dead_letters::{DeadLetter, DeadLetterFilter, DeadLetterHeader};
pub use ownership::{Claim, Serials, SessionId};
pub use queued::Queued;
pub use sources::BackfillRequest;
pub use store::StateStore;
pub use transaction::Transaction;
pub use write_feed::{Subscriber, Subscription};
pub use written_place::WrittenPlace;
