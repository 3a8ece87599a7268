//! Applies writes to Redis: coalesces them, encodes them as commands, and commits them behind fences.

mod coalesce;
mod encode;
mod fence;
mod lookups;
mod takeover;
mod writer;

pub use coalesce::RecordWrite;
pub use encode::Encoder;
pub use fence::Fence;
pub use lookups::look_up;
pub use takeover::TargetDataLoss;
pub use writer::{Extras, FencedWriter, Precondition, Refusal, ReplicaWait};
