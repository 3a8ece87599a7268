//! TLS settings for the `mysql` crate.

use std::io::Write;

use anyhow::Context;
use mysql::{ClientIdentity, Conn, OptsBuilder, SslOpts};
use rustls::pki_types::CertificateDer;
use tempfile::NamedTempFile;

use crate::source::database::{Login, TlsMode};
use crate::tls::given_roots::trusting_only;
use crate::tls::pem;

pub(super) struct Tls {
    options: Option<SslOpts>,
    roots: Option<Vec<CertificateDer<'static>>>,
    /// The crate reads certificates only from files.
    _files: Vec<NamedTempFile>,
}

impl Tls {
    pub fn new(login: &Login) -> anyhow::Result<Tls> {
        let mut files = Vec::new();
        let mut save = |bytes: &[u8]| {
            let file = files.push_mut(NamedTempFile::new()?);
            file.write_all(bytes).map(|()| file.path().to_owned())
        };
        let roots = login.roots.as_deref().map(crate::tls::certificates).transpose().context("database.sslrootcert")?;
        let identity = match login.identity()? {
            Some((chain, key)) => Some(ClientIdentity::new(save(&pem(&chain))?, save(key.secret_der())?)),
            None => None,
        };
        let options = SslOpts::default()
            .with_root_cert_path(roots.as_ref().map(|roots| save(&pem(roots))).transpose()?)
            .with_client_identity(identity)
            .with_danger_accept_invalid_certs(!matches!(login.mode, TlsMode::VerifyCa | TlsMode::VerifyFull))
            .with_danger_skip_domain_validation(login.mode != TlsMode::VerifyFull);
        Ok(Tls { options: Some(options).filter(|_| login.mode != TlsMode::Disable), roots, _files: files })
    }

    pub fn connect(&self, options: OptsBuilder) -> mysql::Result<Conn> {
        trusting_only(self.roots.clone(), || Conn::new(options.ssl_opts(self.options.clone())))
    }
}
