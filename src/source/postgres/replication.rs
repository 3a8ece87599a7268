//! A connection in replication mode, up to the start of the log.

use std::io;

use bytes::{Bytes, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_postgres::types::PgLsn;

use super::connection::{Connection, SESSION};
use super::dialer::Stream;
use super::failure::Failure;
use crate::error::{PipelineError, Reason};
use crate::source::database::Login;

/// The server ends a connection that has been silent for so many seconds.
pub(super) const SENDER_TIMEOUT_SECONDS: u64 = 20;
/// The tag of the reply that starts the log, which `postgres_protocol` does not know.
const COPY_BOTH: u8 = b'W';

pub(super) struct Replication {
    pub stream: Stream,
    /// What has been received and not yet parsed.
    pub input: BytesMut,
}

impl Replication {
    pub async fn open(like: &Connection) -> Result<Replication, Failure> {
        let log_in = async |stream| {
            let mut opened = Replication { stream, input: BytesMut::new() };
            opened.log_in(&like.login).await.map(|()| opened)
        };
        like.dialer.connect(log_in).await
    }

    async fn log_in(&mut self, login: &Login) -> Result<(), Failure> {
        let options = format!("{SESSION} -c lc_monetary=C -c wal_sender_timeout={SENDER_TIMEOUT_SECONDS}s");
        let parameters = [
            ("user", login.user.as_str()),
            ("database", &login.database),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", "rdi"),
            ("options", &options),
        ];
        self.send(|out| frontend::startup_message(parameters, out)).await?;
        let password = login.password.as_bytes();
        let (mut scram, mut is_proof_due) = (ScramSha256::new(password, ChannelBinding::unsupported()), false);
        loop {
            match self.next().await? {
                Some(Message::AuthenticationCleartextPassword) => {
                    self.send(|out| frontend::password_message(password, out)).await?
                }
                Some(Message::AuthenticationMd5Password(request)) => {
                    let hash = md5_hash(login.user.as_bytes(), password, request.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                Some(Message::AuthenticationSasl(_)) => {
                    is_proof_due = true;
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out)).await?;
                }
                Some(Message::AuthenticationSaslContinue(challenge)) => {
                    scram.update(challenge.data())?;
                    self.send(|out| frontend::sasl_response(scram.message(), out)).await?;
                }
                Some(Message::AuthenticationSaslFinal(proof)) => {
                    is_proof_due = scram.finish(proof.data()).map(|()| false)?
                }
                Some(Message::AuthenticationOk) if !is_proof_due => return self.last_row().await.map(drop),
                _ => {
                    let message = "the replication login is not by SCRAM, MD5, a password or a certificate";
                    return Err(Failure::Broken(PipelineError::new(Reason::AuthFailed, message)));
                }
            }
        }
    }

    /// Returns the last value of the last row.
    pub async fn query(&mut self, sql: &str) -> Result<Option<Bytes>, Failure> {
        self.send(|out| frontend::query(sql, out)).await?;
        self.last_row().await
    }

    pub async fn start(&mut self, slot: &str, publication: &str, from: u64) -> Result<(), Failure> {
        // The replication grammar has no E'' strings, and a backslash means nothing in it.
        let publication = escape_identifier(publication).replace('\'', "''");
        let (slot, from) = (escape_identifier(slot), PgLsn::from(from));
        let sql = format!(
            "START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names '{publication}')"
        );
        self.query(&sql).await.map(drop)
    }

    pub async fn set(&mut self, setting: &str, value: &str) -> Result<(), Failure> {
        self.query(&format!("SET {setting} = {}", escape_literal(value))).await.map(drop)
    }

    async fn last_row(&mut self) -> Result<Option<Bytes>, Failure> {
        let mut value = None;
        loop {
            match self.next().await? {
                None | Some(Message::ReadyForQuery(_)) => return Ok(value),
                Some(Message::DataRow(row)) => {
                    value = row.ranges().last()?.flatten().map(|range| row.buffer_bytes().slice(range))
                }
                Some(_) => {}
            }
        }
    }

    /// Returns `None` at the start of the log.
    async fn next(&mut self) -> Result<Option<Message>, Failure> {
        loop {
            match length_of_first(&self.input).filter(|length| *length <= self.input.len()) {
                Some(length) if self.input[0] == COPY_BOTH => {
                    bytes::Buf::advance(&mut self.input, length);
                    return Ok(None);
                }
                Some(_) => match Message::parse(&mut self.input)? {
                    Some(Message::ErrorResponse(error)) => return Err(refusal(&error)),
                    Some(Message::NoticeResponse(_)) => {}
                    message => return Ok(message),
                },
                None if self.stream.read_buf(&mut self.input).await? == 0 => {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
                }
                None => {}
            }
        }
    }

    pub async fn send(&mut self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> io::Result<()> {
        let mut message = BytesMut::new();
        encode(&mut message)?;
        self.stream.write_all(&message).await?;
        self.stream.flush().await
    }
}

/// With its tag.
pub(super) fn length_of_first(messages: &[u8]) -> Option<usize> {
    Some(1 + u32::from_be_bytes(*messages.get(1..)?.first_chunk()?).max(4) as usize)
}

pub(super) fn refusal(error: &ErrorResponseBody) -> Failure {
    let field = |kind| {
        let found = error.fields().find(|field| Ok(field.type_() == kind)).ok().flatten();
        found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()).unwrap_or_default()
    };
    Failure::refused(&field(b'C'), &field(b'M'))
}
