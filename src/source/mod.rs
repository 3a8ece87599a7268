//! Where changes come from.

pub mod debezium;
pub mod streams;
