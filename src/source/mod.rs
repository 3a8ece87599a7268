//! Where changes come from.

pub mod database;
pub mod debezium;
pub(crate) mod mysql;
pub mod postgres;
pub mod streams;

use std::sync::Arc;

use crate::error::PipelineError;
use crate::secrets::Secrets;
use crate::spec::{Capture, Family};

pub fn connect(capture: &Capture, secrets: &Secrets) -> Result<Arc<dyn database::Database>, PipelineError> {
    Ok(match capture.family {
        Family::Postgres => Arc::new(postgres::Postgres::connect(capture, secrets)?),
        Family::MySql => Arc::new(mysql::MySql::connect(capture, secrets)?),
    })
}
