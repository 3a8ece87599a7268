//! Where changes come from.

pub mod debezium;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod postgres;
pub mod streams;
