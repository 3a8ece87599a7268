//! From a connection's certificates to what TLS needs.

use anyhow::Context;
use rustls::{ClientConfig, RootCertStore};

use crate::tls::{certificates, private_key, provider, system_roots};

#[derive(PartialEq)]
pub struct Certificates {
    /// `None` trusts the system's.
    pub roots: Option<Vec<u8>>,
    /// The client's certificate and its key.
    pub own: Option<(Vec<u8>, Vec<u8>)>,
    pub key_password: Option<String>,
}

impl Certificates {
    pub fn config(&self) -> anyhow::Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.roots {
            Some(given) => certificates(given).context("cacert")?,
            None => system_roots(),
        });
        let builder = ClientConfig::builder_with_provider(provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let Some((cert, key)) = &self.own else { return Ok(builder.with_no_client_auth()) };
        let key = private_key(key, "key_password", self.key_password.as_deref()).context("key")?;
        Ok(builder.with_client_auth_cert(certificates(cert).context("cert")?, key)?)
    }
}
