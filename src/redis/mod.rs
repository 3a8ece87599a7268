//! A Redis client: RESP, TLS, Sentinel and Cluster. It knows nothing of pipelines.

mod client;
mod cluster;
mod error;
mod eviction;
mod link;
mod nodes;
mod options;
mod packed;
mod proxy;
mod requests;
pub mod resp;
mod sentinel;
mod slots;
mod tls;

pub use client::{Client, Scan};
pub use error::{Error, ErrorKind, is_about_content, is_about_server};
pub use eviction::Eviction;
pub use link::{Input, SILENCE_TIMEOUT};
pub use options::{Address, Credentials, Options, SentinelOptions};
pub use packed::Packed;
pub use requests::Requests;
pub use slots::{SLOT_COUNT, hash_tag, slot_of, tag_for};
pub use tls::Certificates;
