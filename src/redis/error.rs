//! The client's error, and whether an error reply is about the server or about one command's content.

use std::io;

use redis::ServerError;

/// The message holds no secret and no value of a key.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    Unreachable,
    Timeout,
    Auth,
    Refused,
    OutOfMemory,
    /// A deferred command has found that someone else came first.
    Conflict,
    /// The connection's options are wrong.
    Options,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into() }
    }

    pub(super) fn context(self, server: &str) -> Error {
        Error { message: format!("{server}: {}", self.message), ..self }
    }

    /// Servers have several error codes for a login that fails.
    pub(super) fn at_login(self) -> Error {
        match self.kind {
            ErrorKind::Unreachable | ErrorKind::Timeout => self,
            ErrorKind::Auth => Error::new(ErrorKind::Auth, "the user name or the password is wrong"),
            _ => Error { kind: ErrorKind::Auth, ..self },
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Error::new(ErrorKind::Timeout, "it does not answer"),
            _ => Error::new(ErrorKind::Unreachable, format!("it cannot be reached: {error}")),
        }
    }
}

impl From<&ServerError> for Error {
    fn from(refusal: &ServerError) -> Error {
        let text = text_of(refusal);
        match refusal.code() {
            "NOAUTH" | "WRONGPASS" => Error::new(ErrorKind::Auth, "it needs a user name and a password that it knows"),
            "NOPERM" if text.ends_with("key") => Error::new(ErrorKind::Auth, "the user may not access some keys"),
            "NOPERM" => Error::new(ErrorKind::Auth, text),
            "MOVED" | "ASK" => Error::new(
                ErrorKind::Refused,
                "a slot is being moved, or the user may not run CLUSTER SLOTS to learn where it is",
            ),
            _ => {
                let without_values = text.split(", with args").next().unwrap_or_default();
                let kind = if refusal.code() == "OOM" { ErrorKind::OutOfMemory } else { ErrorKind::Refused };
                Error::new(kind, format!("it refuses: {without_values}"))
            }
        }
    }
}

fn text_of(refusal: &ServerError) -> String {
    format!("{} {}", refusal.code(), refusal.details().unwrap_or_default()).trim_end().to_owned()
}

/// The server's words, if it refused a write for its key's type or its content. What is not known to be the record's
/// fault counts as the server's, because waiting loses nothing.
pub fn is_about_content(refusal: &ServerError) -> Option<String> {
    const SIGNS: &[&str] = &[
        "WRONGTYPE",
        "wrong Redis type",
        "Invalid argument",
        "recursion limit",
        "nesting depth",
        " at line 1 column ",
        "not a valid float",
        "invalid expire time",
        "exhausted the last possible ID",
        "exceeds maximum allowed size",
        "too large",
        "wrong number of arguments",
        "not an integer or out of range",
        "must be created at the root",
        "too many results to unpack",
        "stack overflow",
        "reached lua stack limit",
        "invalid unicode escape",
    ];
    Some(text_of(refusal)).filter(|text| !is_about_server(refusal) && SIGNS.iter().any(|sign| text.contains(sign)))
}

/// Whether the server would refuse the same command for any record.
pub fn is_about_server(refusal: &ServerError) -> bool {
    const CODES: &str = "ASK BUSY CLUSTERDOWN CROSSSLOT EXECABORT LOADING MASTERDOWN MISCONF MOVED NOAUTH NOPERM \
                         NOREPLICAS OOM READONLY TRYAGAIN WRONGPASS";
    const OPENINGS: &[&str] = &["unknown command", "max number of clients", "IO error", "Corruption", "Resource busy"];
    let details = refusal.details().unwrap_or_default();
    CODES.split_whitespace().any(|code| code == refusal.code())
        || OPENINGS.iter().any(|start| details.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> ServerError {
        match redis::parse_redis_value(format!("-{text}\r\n").as_bytes()) {
            Ok(redis::Value::ServerError(refusal)) => refusal,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn each_servers_word_for_a_wrong_type_is_the_records_fault() {
        for text in [
            "WRONGTYPE Operation against a key holding the wrong kind of value",
            "Existing key has wrong Redis type",
            "ERR Invalid argument: WRONGTYPE Operation against a key holding the wrong kind of value",
        ] {
            assert_eq!(is_about_content(&refusal(text)).as_deref(), Some(text));
        }
    }

    #[test]
    fn a_rows_text_in_an_error_neither_rejects_it_nor_is_shown() {
        let unknown = refusal("ERR unknown command 'JSON.SET', with args beginning with: 'k' '$' 'WRONGTYPE secret'");
        assert_eq!(is_about_content(&unknown), None);
        assert_eq!(Error::from(&unknown).message, "it refuses: ERR unknown command 'JSON.SET'");
        let forbidden = refusal("NOPERM User u has no permissions to access the 'user:ada' key");
        assert!(!Error::from(&forbidden).message.contains("ada"));
    }
}
