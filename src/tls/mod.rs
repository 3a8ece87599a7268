//! Reads certificates and private keys, as PEM or DER.

pub mod given_roots;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::Decode;

pub use rustls::crypto::aws_lc_rs::default_provider as provider;

pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

pub fn certificates(bytes: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    if x509_cert::Certificate::from_der(bytes).is_ok() {
        return Ok(vec![bytes.to_vec().into()]);
    }
    let chain: Vec<_> = CertificateDer::pem_slice_iter(bytes).collect::<Result<_, _>>()?;
    ensure!(!chain.is_empty(), "it holds no certificate");
    Ok(chain)
}

/// `password_field` names the setting that `password` comes from. No error quotes the key.
pub fn private_key(
    bytes: &[u8],
    password_field: &str,
    password: Option<&str>,
) -> anyhow::Result<PrivateKeyDer<'static>> {
    const END: &str = "-----END ENCRYPTED PRIVATE KEY-----";
    let decrypt = |sealed: pkcs8::EncryptedPrivateKeyInfoRef| {
        let key =
            sealed.decrypt(password.with_context(|| format!("it is encrypted, and no {password_field} is given"))?);
        let key = key.map_err(|error| match error {
            pkcs8::Error::EncryptedPrivateKey(pkcs8::pkcs5::Error::NoPbes1CryptSupport) => anyhow::anyhow!(OLD_CIPHER),
            _ => anyhow::anyhow!("{password_field} does not open it"),
        })?;
        Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
    };
    let Ok(text) = str::from_utf8(bytes) else {
        return match pkcs8::EncryptedPrivateKeyInfoRef::try_from(bytes) {
            Ok(sealed) => decrypt(sealed),
            Err(_) => PrivateKeyDer::try_from(bytes.to_vec()).ok().context(NO_KEY),
        };
    };
    if text.contains("Proc-Type: 4,ENCRYPTED") {
        bail!(OLD_CIPHER);
    }
    let Some((start, end)) = text.find("-----BEGIN ENCRYPTED").zip(text.find(END)) else {
        return PrivateKeyDer::from_pem_slice(bytes).ok().context(NO_KEY);
    };
    let (_, sealed) = pkcs8::SecretDocument::from_pem(text.get(start..end + END.len()).unwrap_or_default())?;
    decrypt(sealed.as_bytes().try_into().ok().context(OLD_CIPHER)?)
}

pub fn pem(certificates: &[CertificateDer]) -> Vec<u8> {
    let block = |der| {
        format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            base64::prelude::BASE64_STANDARD.encode(der)
        )
    };
    certificates.iter().map(block).collect::<String>().into_bytes()
}

/// The one form that Java reads.
pub fn as_pkcs8(key: &PrivateKeyDer) -> anyhow::Result<Vec<u8>> {
    use pkcs8::der::{Encode, asn1};
    const RSA: pkcs8::ObjectIdentifier = pkcs8::ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
    match key {
        PrivateKeyDer::Pkcs8(_) => Ok(key.secret_der().to_vec()),
        PrivateKeyDer::Pkcs1(_) => {
            let algorithm = pkcs8::AlgorithmIdentifierRef { oid: RSA, parameters: Some(asn1::AnyRef::NULL) };
            Ok(pkcs8::PrivateKeyInfoRef::new(algorithm, asn1::OctetStringRef::new(key.secret_der())?).to_der()?)
        }
        _ => bail!("database.sslkey must be PKCS #8; convert it with `openssl pkcs8 -topk8 -nocrypt`"),
    }
}

const NO_KEY: &str =
    "it holds no private key, or one with a cipher that `openssl pkcs8 -topk8 -v2 aes256` must replace";
const OLD_CIPHER: &str = "it is encrypted with an old cipher; convert it with `openssl pkcs8 -topk8 -v2 aes256`";
