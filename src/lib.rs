//! The parts of the `rdi` binary. This is not a library with a stable interface.
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod backfill;
pub mod cli;
mod collector;
mod command;
mod connect;
mod cores;
mod dlq;
pub mod engine;
pub mod error;
pub mod expr;
mod failpoint;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod index;
mod init;
mod job_test;
mod monitoring;
mod operator;
mod pipeline;
mod preview;
pub mod record;
pub mod redis;
pub mod secrets;
pub mod sink;
pub mod source;
pub mod spec;
mod state;
mod status;
mod stderr;
mod tables;
mod tls;
mod verify;
mod wording;
