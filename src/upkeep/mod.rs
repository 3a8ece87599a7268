//! Commands that work beside a running pipeline: on its rejected records, and on the truth of its keys.

mod hold;
pub mod letters;
pub mod replay;
pub mod stale;
pub mod verify;
mod visit;

pub use visit::Visit;
