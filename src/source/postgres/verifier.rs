//! Checks a server's certificate by libpq's rules, which allow more kinds of certificate than the web's do.

use std::net::IpAddr;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts any certificate.
    roots: Option<Vec<CertificateDer<'static>>>,
    /// The host that the certificate must name.
    host: Option<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(roots: Option<Vec<CertificateDer<'static>>>, host: Option<String>) -> Verifier {
        Verifier { roots, host, algorithms: crate::tls::provider().signature_verification_algorithms }
    }

    /// For the certificates whose form webpki refuses: those of version 1, and those that are marked as a CA.
    fn is_issued_by(&self, leaf: &Certificate, root: &Certificate) -> Result<bool, Error> {
        if leaf.tbs_certificate().issuer() != root.tbs_certificate().subject() || limits_names(root) || !may_issue(root)
        {
            return Ok(false);
        }
        let (signed, algorithm) = (encoded(leaf.tbs_certificate())?, encoded(leaf.signature_algorithm())?);
        let named = self.algorithms.all.iter().filter(|known| algorithm.ends_with(&known.signature_alg_id()));
        Ok(has_signed(root, named, &signed, leaf.signature().raw_bytes()).is_ok())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        given: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let leaf = parse(given)?;
        check_dates(&leaf, now)?;
        let is_current = |(_, root): &(_, Certificate)| check_dates(root, now).is_ok();
        let (stored, roots): (Vec<_>, Vec<_>) =
            roots.iter().filter_map(|root| Some((root.clone(), parse(root).ok()?))).filter(is_current).unzip();
        let is_ca = leaf
            .tbs_certificate()
            .get_extension::<BasicConstraints>()
            .is_ok_and(|found| found.is_some_and(|(_, it)| it.ca));
        let is_old = leaf.tbs_certificate().version() != Version::V3;
        if is_ca || is_old {
            let is_trusted = roots.iter().any(|root| *root == leaf || self.is_issued_by(&leaf, root) == Ok(true));
            let kind = if is_old { "an X.509 version 1 certificate" } else { "a certificate that is marked as a CA" };
            check_extensions(&leaf)?;
            if !is_trusted {
                return Err(Error::General(format!("{kind} must be a given root, or be signed directly by one")));
            }
        } else if roots.contains(&leaf) {
            check_extensions(&leaf)?;
        } else {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(
                stored.into_iter().zip(&roots).filter(|(_, root)| may_issue(root)).map(|(der, _)| der),
            );
            let parsed = ParsedCertificate::try_from(given)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &store, intermediates, now, self.algorithms.all)?;
        }
        // webpki holds name constraints against the alternative names only.
        let trusts_common_name = !roots.iter().any(limits_names)
            && intermediates.iter().all(|issuer| parse(issuer).is_ok_and(|issuer| !limits_names(&issuer)));
        match &self.host {
            Some(host) if !names(&leaf, host, trusts_common_name) => {
                Err(Error::General("the server's certificate is not for this host".to_owned()))
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        given: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        has_signed(&parse(given)?, of_scheme.flat_map(|(_, algorithms)| *algorithms), message, signed.signature())?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        given: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(&parse(given)?)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(given: &CertificateDer) -> Result<Certificate, Error> {
    Certificate::from_der(given).map_err(|_| CertificateError::BadEncoding.into())
}

fn encoded(part: &impl Encode) -> Result<Vec<u8>, Error> {
    part.to_der().map_err(|_| CertificateError::BadEncoding.into())
}

fn public_key(owner: &Certificate) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    encoded(owner.tbs_certificate().subject_public_key_info()).map(Into::into)
}

fn has_signed<'a>(
    signer: &Certificate,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> Result<(), Error> {
    let key = public_key(signer)?;
    let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
    let is_valid = algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok());
    if is_valid { Ok(()) } else { Err(CertificateError::BadSignature.into()) }
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.tbs_certificate().validity();
    match now.as_secs() {
        now if now < validity.not_before.to_unix_duration().as_secs() => Err(CertificateError::NotValidYet),
        now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

/// A server's own certificate, given as a root, vouches for no other.
fn may_issue(root: &Certificate) -> bool {
    let root = root.tbs_certificate();
    match (root.get_extension::<BasicConstraints>(), root.get_extension::<KeyUsage>()) {
        (_, Ok(Some((_, usage)))) if !usage.key_cert_sign() => false,
        (Ok(Some((_, constraints))), Ok(_)) => constraints.ca,
        (Ok(None), Ok(usage)) => usage.is_some() || root.version() == Version::V1,
        _ => false,
    }
}

/// For a certificate that webpki does not look at.
fn check_extensions(leaf: &Certificate) -> Result<(), CertificateError> {
    const KNOWN: [ObjectIdentifier; 4] =
        [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
    let leaf = leaf.tbs_certificate();
    if leaf
        .extensions()
        .into_iter()
        .flatten()
        .any(|extension| extension.critical && !KNOWN.contains(&extension.extn_id))
    {
        return Err(CertificateError::UnhandledCriticalExtension);
    }
    let purposes = leaf.get_extension::<ExtendedKeyUsage>().map_err(|_| CertificateError::BadEncoding)?;
    let is_for_servers = purposes.is_none_or(|(_, purposes)| purposes.0.contains(&ID_KP_SERVER_AUTH));
    if is_for_servers { Ok(()) } else { Err(CertificateError::InvalidPurpose) }
}

fn limits_names(issuer: &Certificate) -> bool {
    !matches!(issuer.tbs_certificate().get_extension::<NameConstraints>(), Ok(None))
}

/// The common name counts only if there is no alternative name of the host's kind, which is a name or an address.
fn names(leaf: &Certificate, host: &str, trusts_common_name: bool) -> bool {
    let Ok(alternatives) = leaf.tbs_certificate().get_extension::<SubjectAltName>() else { return false };
    let address = host.parse().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let mut uses_common_name = trusts_common_name;
    for name in alternatives.iter().flat_map(|(_, names)| &names.0) {
        match name {
            GeneralName::DnsName(pattern) if fits(pattern.as_str(), host) => return true,
            GeneralName::IpAddress(bytes) if address.as_deref() == Some(bytes.as_bytes()) => return true,
            GeneralName::DnsName(_) => uses_common_name &= address.is_some(),
            GeneralName::IpAddress(_) => uses_common_name &= address.is_none(),
            _ => {}
        }
    }
    let common_name = leaf.tbs_certificate().subject().common_name();
    uses_common_name && common_name.is_ok_and(|name| name.is_some_and(|name| fits(&name.value(), host)))
}

/// A leading `*` stands for exactly one label.
fn fits(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => {
            !label.is_empty() && !domain.is_empty() && domain.eq_ignore_ascii_case(rest)
        }
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_wildcard_stands_for_one_label() {
        let hosts = ["db.Example.com", "example.com", "a.db.example.com", ".example.com", "db.example.org"];
        assert_eq!(hosts.map(|host| super::fits("*.example.com", host)), [true, false, false, false, false]);
    }
}
