//! TLS settings for the `mysql` crate.
//!
//! The crate trusts the public roots besides a given one, and has no setting against that. It takes its signature
//! algorithms from the process's default provider, so that provider refuses the keys of roots that were not given.

use std::cell::RefCell;
use std::io::Write;
use std::sync::Once;

use anyhow::Context;
use base64::Engine;
use mysql::{ClientIdentity, Conn, OptsBuilder, SslOpts};
use rustls::pki_types::{AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm};
use tempfile::NamedTempFile;

use crate::source::database::{Login, TlsMode};

thread_local! {
    /// While this thread connects: the only roots that it trusts.
    static GIVEN_ROOTS: RefCell<Option<Vec<CertificateDer<'static>>>> = const { RefCell::new(None) };
}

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

fn pem(certificates: &[CertificateDer]) -> Vec<u8> {
    let block = |der| {
        format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            base64::prelude::BASE64_STANDARD.encode(der)
        )
    };
    certificates.iter().map(block).collect::<String>().into_bytes()
}

fn trusting_only<T>(roots: Option<Vec<CertificateDer<'static>>>, connect: impl FnOnce() -> T) -> T {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let mut provider = crate::tls::provider();
        let algorithms = &mut provider.signature_verification_algorithms;
        algorithms.all =
            algorithms.all.iter().map(|one| Box::leak(Box::new(GivenRootsOnly(*one))) as &_).collect::<Vec<_>>().leak();
        provider.install_default().expect("all other TLS of a processor names its own provider");
    });
    GIVEN_ROOTS.set(roots);
    let connected = connect();
    GIVEN_ROOTS.set(None);
    connected
}

#[derive(Debug)]
struct GivenRootsOnly(&'static dyn SignatureVerificationAlgorithm);

impl SignatureVerificationAlgorithm for GivenRootsOnly {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let is_public = webpki_roots::TLS_SERVER_ROOTS.iter().any(|root| root.subject_public_key_info.ends_with(key));
        let has_key = |root: &CertificateDer| {
            webpki::anchor_from_trusted_cert(root).is_ok_and(|root| root.subject_public_key_info.ends_with(key))
        };
        let is_shut_out = is_public
            && GIVEN_ROOTS.with_borrow(|given| given.as_ref().is_some_and(|given| !given.iter().any(has_key)));
        if is_shut_out { Err(InvalidSignature) } else { self.0.verify_signature(key, message, signature) }
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature_alg_id()
    }
}

#[cfg(test)]
mod tests {
    use rustls::crypto::CryptoProvider;
    use x509_cert::der::{Decode, Encode};

    use super::*;

    /// A root's signature of its own certificate is the only public signature that is at hand with no network.
    fn accepts_signature_of(root: &CertificateDer, given: Option<&CertificateDer<'static>>) -> bool {
        let root = x509_cert::Certificate::from_der(root).unwrap();
        let (signed, key) =
            (root.tbs_certificate().to_der().unwrap(), root.tbs_certificate().subject_public_key_info());
        trusting_only(given.map(|given| vec![given.clone()]), || {
            let mut algorithms = CryptoProvider::get_default().unwrap().signature_verification_algorithms.all.iter();
            algorithms.any(|one| {
                one.verify_signature(key.subject_public_key.raw_bytes(), &signed, root.signature().raw_bytes()).is_ok()
            })
        })
    }

    #[test]
    fn a_public_root_counts_only_if_it_is_given_or_none_is() {
        let mut roots = crate::tls::system_roots();
        roots.retain(|root| {
            webpki::anchor_from_trusted_cert(root).is_ok_and(|root| webpki_roots::TLS_SERVER_ROOTS.contains(&root))
        });
        let mut usable = roots.iter().filter(|root| accepts_signature_of(root, None));
        let (root, other) = (usable.next().unwrap(), usable.next().unwrap());
        assert!(accepts_signature_of(root, Some(root)));
        assert!(!accepts_signature_of(root, Some(other)));
    }
}
