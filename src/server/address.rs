//! A connection's settings, with every `${NAME}` filled in and every file read.

use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisResult, TlsCertificates,
};

use super::{Secrets, Trouble};
use crate::spec::status::Reason;
use crate::spec::{NumberSetting, RedisConnection};

/// Holds secrets, so it cannot be printed.
#[derive(PartialEq)]
pub(super) struct Address {
    host: String,
    port: u16,
    db: u32,
    user: Option<String>,
    password: Option<String>,
    tls: bool,
    cacert: Option<Vec<u8>>,
    cert_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

impl Address {
    pub fn resolve(spec: &RedisConnection, secrets: &Secrets) -> Result<Address, Trouble> {
        let text = |given: &Option<String>| {
            let filled = given.as_deref().map(|text| secrets.fill(text)).transpose()?;
            Ok::<_, Trouble>(filled.filter(|text| !text.is_empty()))
        };
        let pem = |field, given| text(given)?.map(|text| read_pem(field, text)).transpose();
        let (cacert, cert_and_key) =
            (pem("cacert", &spec.cacert)?, pem("cert", &spec.cert)?.zip(pem("key", &spec.key)?));
        Ok(Address {
            host: text(&spec.host)?.unwrap_or_default(),
            port: secrets.number(&NumberSetting::PORT, spec.port.as_ref())? as u16,
            db: secrets.number(&NumberSetting::DATABASE, spec.db.as_ref())?,
            user: text(&spec.user)?,
            password: text(&spec.password)?,
            tls: spec.tls.unwrap_or(cacert.is_some() || cert_and_key.is_some()),
            cacert,
            cert_and_key,
        })
    }

    pub fn client(&self) -> RedisResult<Client> {
        // Kvrocks refuses CLIENT SETINFO.
        let mut login = RedisConnectionInfo::default().set_db(self.db.into()).set_skip_set_lib_name();
        login = self.user.iter().fold(login, RedisConnectionInfo::set_username);
        login = self.password.iter().fold(login, RedisConnectionInfo::set_password);
        let (host, port) = (self.host.clone(), self.port);
        let address = match self.tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        let tcp = TcpSettings::default().set_nodelay(true);
        let info = address.into_connection_info()?.set_redis_settings(login).set_tcp_settings(tcp);
        if !self.tls {
            return Client::open(info);
        }
        let client_tls =
            self.cert_and_key.clone().map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: self.cacert.clone() })
    }
}

/// The error does not quote the path, which may be a key that lost its first line.
pub fn read_pem(field: &str, path_or_text: String) -> Result<Vec<u8>, Trouble> {
    if path_or_text.contains("-----BEGIN") {
        return Ok(path_or_text.into_bytes());
    }
    let unreadable = |error| format!("{field} is neither PEM text nor a file that can be read: {error}");
    std::fs::read(path_or_text).map_err(|error| Trouble::new(Reason::BadSetting, unreadable(error)))
}
