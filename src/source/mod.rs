//! Where changes come from.

pub mod debezium;
pub mod postgres;
pub mod streams;
