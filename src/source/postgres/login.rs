//! A source's connection settings, with every `${NAME}` filled in.

use std::io::Write;
use std::path::PathBuf;

use pgwire_replication::{SslMode, TlsConfig};
use tempfile::NamedTempFile;

use crate::server::{Secrets, Trouble, read_pem};
use crate::spec::status::Reason;
use crate::spec::{Capture, NumberSetting};

/// Values come as text, so both connections fix all that decides how text is spelled. With row security off, a policy
/// fails a query instead of hiding rows that the log would show.
pub(super) const SESSION: &str = "-c DateStyle=ISO -c TimeZone=UTC -c IntervalStyle=postgres -c extra_float_digits=3 \
    -c bytea_output=hex -c lc_monetary=C -c standard_conforming_strings=on -c row_security=off";

/// Holds secrets, so it cannot be printed.
#[derive(PartialEq)]
pub(super) struct Login {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: String,
    mode: SslMode,
    /// The root, the certificate and the key.
    pem: [Option<Vec<u8>>; 3],
}

/// The library reads certificates from files, which last as long as this does.
pub(super) struct Tls {
    pub config: TlsConfig,
    _files: Vec<NamedTempFile>,
}

impl Login {
    pub fn resolve(capture: &Capture, secrets: &Secrets) -> Result<Login, Trouble> {
        let (connection, tls) = (&capture.connection, &capture.tls);
        let text = |given: &Option<String>| secrets.fill(given.as_deref().unwrap_or_default());
        let pem = |field, given| {
            Some(text(given)).filter(|text| text.as_deref() != Ok("")).map(|text| read_pem(field, text?)).transpose()
        };
        let pem = [
            pem("database.sslrootcert", &tls.root)?,
            pem("database.sslcert", &tls.cert)?,
            pem("database.sslkey", &tls.key)?,
        ];
        let mode = match text(&tls.mode)?.as_str() {
            "" if pem[0].is_some() => SslMode::VerifyFull,
            "" | "allow" | "prefer" => SslMode::Prefer,
            "disable" => SslMode::Disable,
            // As in libpq, a root that is given is used.
            "require" if pem[0].is_none() => SslMode::Require,
            "require" | "verify-ca" => SslMode::VerifyCa,
            "verify-full" => SslMode::VerifyFull,
            _ => return Err(Trouble::new(Reason::BadSetting, "database.sslmode has an unknown value")),
        };
        Ok(Login {
            host: text(&connection.host)?,
            port: secrets.number(&NumberSetting::POSTGRES_PORT, connection.port.as_ref())? as u16,
            database: text(&connection.database)?,
            user: text(&connection.user)?,
            password: text(&connection.password)?,
            mode,
            pem,
        })
    }

    pub fn tls(&self) -> std::io::Result<Tls> {
        let mut files = Vec::new();
        let mut save = |pem: &Option<Vec<u8>>| -> std::io::Result<Option<PathBuf>> {
            let Some(pem) = pem else { return Ok(None) };
            let file = files.push_mut(NamedTempFile::new()?);
            file.write_all(pem).map(|()| Some(file.path().to_owned()))
        };
        let [root, cert, key] = &self.pem;
        let config = TlsConfig {
            mode: self.mode,
            sni_hostname: Some(self.host.clone()),
            ca_pem_path: save(root)?,
            client_cert_pem_path: save(cert)?,
            client_key_pem_path: save(key)?,
        };
        Ok(Tls { config, _files: files })
    }
}
