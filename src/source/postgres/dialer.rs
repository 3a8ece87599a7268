//! Opens a socket to the server, with TLS as the `sslmode` says.

use std::sync::Arc;

use anyhow::Context;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::failure::Failure;
use super::verifier::Verifier;
use crate::error::{PipelineError, Reason};
use crate::source::database::{Login, TlsMode};
use crate::tls;

/// The SQLSTATE of a login that `pg_hba.conf` does not allow.
const NOT_ALLOWED: &str = "28000";

pub(super) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}
pub(super) type Stream = Box<dyn Transport>;

pub(super) struct Dialer {
    address: (String, u16),
    mode: TlsMode,
    tls: TlsConnector,
}

impl Dialer {
    pub fn new(login: &Login) -> anyhow::Result<Dialer> {
        let checks_name = login.mode == TlsMode::VerifyFull;
        let roots = login.roots.as_deref().map(tls::certificates).transpose().context("database.sslrootcert")?;
        let verifier = Verifier::new(
            roots.or_else(|| checks_name.then(tls::system_roots)),
            checks_name.then(|| login.host.clone()),
        );
        let builder =
            ClientConfig::builder_with_provider(tls::provider().into()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match login.identity()? {
            None => builder.with_no_client_auth(),
            // Not `with_client_auth_cert`, which refuses a certificate of version 1.
            Some((chain, key)) => {
                let key = tls::provider().key_provider.load_private_key(key).context("database.sslkey")?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))))
            }
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Dialer { address: (login.host.clone(), login.port), mode: login.mode, tls: Arc::new(config).into() })
    }

    /// `allow` and `prefer` try the other way if the first is not allowed. After a wrong password they do not, so
    /// that it is not sent again without TLS.
    pub async fn connect<T>(&self, log_in: impl AsyncFn(Stream) -> Result<T, Failure>) -> Result<T, Failure> {
        let is_not_allowed =
            |failure: &Failure| matches!(failure, Failure::Refused { code, .. } if code == NOT_ALLOWED);
        let mut socket = self.socket().await?;
        if matches!(self.mode, TlsMode::Disable | TlsMode::Allow) {
            return match log_in(Box::new(socket)).await {
                Err(first) if self.mode == TlsMode::Allow && is_not_allowed(&first) => {
                    let mut socket = self.socket().await?;
                    if offers_tls(&mut socket).await? { log_in(self.secure(socket).await?).await } else { Err(first) }
                }
                result => result,
            };
        }
        let is_optional = self.mode == TlsMode::Prefer;
        if !offers_tls(&mut socket).await? {
            let no_tls = PipelineError::new(Reason::Unreachable, "it has no TLS, which database.sslmode requires");
            return if is_optional { log_in(Box::new(socket)).await } else { Err(Failure::Broken(no_tls)) };
        }
        let first = match self.secure(socket).await {
            Err(failure) => failure,
            Ok(stream) => match log_in(stream).await {
                Err(failure) if is_not_allowed(&failure) => failure,
                result => return result,
            },
        };
        if !is_optional {
            return Err(first);
        }
        log_in(Box::new(self.socket().await?))
            .await
            .map_err(|second| if is_not_allowed(&second) { first } else { second })
    }

    async fn socket(&self) -> std::io::Result<TcpStream> {
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true).map(|()| socket)
    }

    async fn secure(&self, socket: TcpStream) -> Result<Stream, Failure> {
        let name = ServerName::try_from(self.address.0.clone()).map_err(std::io::Error::other)?;
        Ok(Box::new(self.tls.connect(name, socket).await?))
    }
}

async fn offers_tls(socket: &mut TcpStream) -> std::io::Result<bool> {
    let mut request = bytes::BytesMut::new();
    postgres_protocol::message::frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    Ok(socket.read_u8().await? == b'S')
}
