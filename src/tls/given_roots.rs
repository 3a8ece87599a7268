//! Keeps a library from trusting the public roots when others are given.
//!
//! The `mysql` crate always adds them, and has no setting against that. It takes its signature algorithms from the
//! process's default provider, so that provider refuses the keys of public roots that were not given.

use std::cell::RefCell;

use rustls::pki_types::{AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm};

thread_local! {
    /// While this thread connects: the only roots that it trusts.
    static GIVEN_ROOTS: RefCell<Option<Vec<CertificateDer<'static>>>> = const { RefCell::new(None) };
}

/// Must come before any use of TLS.
pub fn install_default_provider() {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    let algorithms = &mut provider.signature_verification_algorithms;
    algorithms.all =
        algorithms.all.iter().map(|one| Box::leak(Box::new(GivenRootsOnly(*one))) as &_).collect::<Vec<_>>().leak();
    provider.install_default().expect("it is the first");
}

pub fn trusting_only<T>(roots: Option<Vec<CertificateDer<'static>>>, connect: impl FnOnce() -> T) -> T {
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
        install_default_provider();
        let mut roots = rustls_native_certs::load_native_certs().certs;
        roots.retain(|root| {
            webpki::anchor_from_trusted_cert(root).is_ok_and(|root| webpki_roots::TLS_SERVER_ROOTS.contains(&root))
        });
        let mut usable = roots.iter().filter(|root| accepts_signature_of(root, None));
        let (root, other) = (usable.next().unwrap(), usable.next().unwrap());
        assert!(accepts_signature_of(root, Some(root)));
        assert!(!accepts_signature_of(root, Some(other)));
    }
}
