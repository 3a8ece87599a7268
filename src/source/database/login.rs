//! A source's connection settings, with every `${NAME}` filled in.

use crate::error::{PipelineError, bad_setting};
use crate::secrets::Secrets;
use crate::spec::{Capture, DatabaseUrl, Family};

/// Holds secrets, so it cannot be printed.
#[derive(Clone, PartialEq)]
pub struct Login {
    /// Such as `the source shop (db)`. It shows nothing from a Secret.
    pub label: String,
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: String,
    pub mode: TlsMode,
    /// `None` stands for the system's, in a mode that verifies.
    pub roots: Option<Vec<u8>>,
    /// The client's certificate and its key.
    own: Option<(Vec<u8>, Vec<u8>)>,
    key_password: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TlsMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// A client's certificates and its private key.
pub type Identity = (Vec<rustls::pki_types::CertificateDer<'static>>, rustls::pki_types::PrivateKeyDer<'static>);

impl Login {
    pub fn resolve(capture: &Capture, secrets: &Secrets) -> Result<Login, PipelineError> {
        let label =
            crate::spec::secrets::label(&format!("the source {}", capture.source), &capture.connection.shown_host());
        Login::fill_in(label.clone(), capture, secrets).map_err(|error| error.context(&label))
    }

    fn fill_in(label: String, capture: &Capture, secrets: &Secrets) -> Result<Login, PipelineError> {
        let (connection, tls, family) = (&capture.connection, &capture.tls, capture.family);
        let url = connection
            .url
            .as_deref()
            .map(|url| DatabaseUrl::parse(&secrets.fill_url(url)?, family).map_err(bad_setting));
        let url = url.transpose()?.unwrap_or_default();
        let text = |given, in_url: Option<String>| Ok::<_, PipelineError>(secrets.text(given)?.or(in_url));
        let required = |field, given, in_url| {
            text(given, in_url)?.ok_or_else(|| bad_setting(format!("its {field} is empty, or missing from its url")))
        };
        let wants_system_roots =
            text(&tls.root, url.tls.root.clone()).is_ok_and(|root| root.as_deref() == Some("system"));
        let roots = match wants_system_roots {
            true => None,
            false => secrets.key_material("database.sslrootcert", &tls.root, url.tls.root)?,
        };
        let own = match (
            secrets.key_material("database.sslcert", &tls.cert, url.tls.cert)?,
            secrets.key_material("database.sslkey", &tls.key, url.tls.key)?,
        ) {
            (cert, key) if cert.is_some() == key.is_some() => cert.zip(key),
            _ => return Err(bad_setting("database.sslcert and database.sslkey must be given together")),
        };
        let mode = text(&tls.mode, url.tls.mode)?.unwrap_or_default();
        Ok(Login {
            label,
            host: crate::spec::plain_host(&required("host", &connection.host, url.host)?)
                .map_err(bad_setting)?
                .to_owned(),
            port: match (&connection.port, url.port) {
                (None, Some(port)) => port,
                (given, _) => secrets.number(&family.port(), given.as_ref())? as u16,
            },
            database: match family {
                Family::Postgres => required("database", &connection.database, url.database)?,
                Family::MySql => text(&connection.database, url.database)?.unwrap_or_default(),
            },
            user: required("user", &connection.user, url.user)?,
            password: secrets
                .password(&connection.password, &connection.password_file)?
                .or(url.password)
                .unwrap_or_default(),
            mode: TlsMode::choose(&mode, roots.is_some(), wants_system_roots)
                .map_err(|why| bad_setting(format!("{} {why}", family.tls_modes().0)))?,
            roots,
            own,
            key_password: text(&tls.key_password, url.tls.key_password)?,
        })
    }

    pub fn identity(&self) -> anyhow::Result<Option<Identity>> {
        use anyhow::Context;
        let Some((cert, key)) = &self.own else { return Ok(None) };
        let key = crate::tls::private_key(key, "database.sslpassword", self.key_password.as_deref());
        Ok(Some((crate::tls::certificates(cert).context("database.sslcert")?, key.context("database.sslkey")?)))
    }

    pub fn unusable(&self, error: impl std::fmt::Display) -> PipelineError {
        bad_setting(format!("a connection cannot be set up: {error:#}")).context(&self.label)
    }
}

impl TlsMode {
    fn choose(given: &str, has_root: bool, wants_system_roots: bool) -> Result<TlsMode, &'static str> {
        Ok(match given.to_ascii_lowercase().as_str() {
            "" if has_root || wants_system_roots => TlsMode::VerifyFull,
            "verify-full" | "verify_identity" => TlsMode::VerifyFull,
            _ if wants_system_roots => {
                return Err("must verify the server's name, since the system's roots are trusted");
            }
            "" | "prefer" | "preferred" => TlsMode::Prefer,
            "allow" => TlsMode::Allow,
            "disable" | "disabled" => TlsMode::Disable,
            // As in both servers' own clients, a root that is given is used.
            "require" | "required" | "verify-ca" | "verify_ca" if has_root => TlsMode::VerifyCa,
            "require" | "required" => TlsMode::Require,
            "verify-ca" | "verify_ca" => {
                return Err("needs database.sslrootcert, since anyone can get a certificate from a public root");
            }
            _ => return Err("has an unknown value"),
        })
    }
}
