//! Debezium Server as a source's collector: its settings, its process, and what is due to be read.

pub mod checkpoint;
pub mod entry;
pub mod jobs;
pub mod log;
pub mod news;
pub mod patterns;
pub mod properties;
pub mod relay;
pub mod server;
pub mod settings;
