pub mod engine;
pub mod expr;
pub mod record;
pub mod spec;
mod suggest;
