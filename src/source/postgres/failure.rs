//! How a request to the server fails.

use std::error::Error;

use crate::error::{PipelineError, Reason};

pub(super) enum Failure {
    /// The server refused a statement, and the connection is still good.
    Refused {
        code: String,
        message: String,
    },
    Broken(PipelineError),
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Failure {
        unreachable(&error)
    }
}

fn unreachable(error: &dyn Error) -> Failure {
    let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
    Failure::Broken(PipelineError::new(Reason::Unreachable, format!("it cannot be reached: {error}{cause}")))
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Failure {
        match error.as_db_error() {
            Some(refusal) => Failure::refused(refusal.code().code(), refusal.message()),
            None => unreachable(&error),
        }
    }
}

impl Failure {
    pub fn refused(code: &str, message: &str) -> Failure {
        // Errors of these classes quote the values that they are about.
        let quotes_values = code.starts_with("22") || code.starts_with("P0");
        let message =
            if quotes_values { format!("a value cannot be read (SQLSTATE {code})") } else { message.to_owned() };
        Failure::Refused { code: code.to_owned(), message }
    }

    pub fn is_lock_timeout(&self) -> bool {
        matches!(self, Failure::Refused { code, .. } if code == "55P03")
    }

    /// Whether the server has met bytes that it has no UTF-8 for.
    pub fn is_bad_text(&self) -> bool {
        matches!(self, Failure::Refused { code, .. } if code == "22021" || code == "22P05")
    }

    pub fn into_error(self) -> PipelineError {
        match self {
            Failure::Broken(error) => error,
            Failure::Refused { code, message } if code.starts_with("28") => {
                PipelineError::new(Reason::AuthFailed, message)
            }
            Failure::Refused { code, message } if code.starts_with("57P") => {
                PipelineError::new(Reason::Unreachable, message)
            }
            Failure::Refused { message, .. } => {
                PipelineError::new(Reason::ServerRefuses, format!("it refuses: {message}"))
            }
        }
    }
}
