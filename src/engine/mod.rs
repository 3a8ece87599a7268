//! Compiles jobs, and turns changes into writes. Nothing here does I/O.

mod analyze;
mod compile;
mod execute;

pub use analyze::footprint::OutputFootprint;
pub use analyze::needs::Needs;
pub use compile::compiler::{Engine, Verdict, compile, compile_lone, compile_shape};
pub use compile::include::{ColumnPair, IncludeRule};
pub use compile::settings::Settings;
pub use execute::applied_appends::AppliedAppends;
pub use execute::batch::{Outcome, Processed, Retained};
pub use execute::lookup::{LookedUp, LookupReply, LookupRequest};
pub use execute::rejection::Rejection;
pub use execute::router::{JobId, Route, Router, Routes};
pub use execute::spread::EagerTransformer;
pub use execute::write::{Action, Expiry, Part, Retraction, Write};
