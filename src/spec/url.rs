//! A server's address and login, given as one URL.

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::capture::Tls;
use super::{Family, FieldPath, Problems, secrets};

/// Holds a password, so it cannot be printed.
#[derive(Clone, Default)]
pub struct ServerUrl {
    pub scheme: String,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub password: Option<String>,
    /// A database's name, or its number in Redis.
    pub database: Option<String>,
    pub options: Vec<(String, String)>,
}

impl ServerUrl {
    /// The error quotes nothing of the text, which may hold a password.
    pub fn parse(text: &str, schemes: &[&str]) -> Result<ServerUrl, String> {
        const ESCAPE: &str = "in a password, write signs such as / # ? and % as %2F %23 %3F and %25";
        let text = text.trim();
        let text = text.strip_prefix("jdbc:").unwrap_or(text);
        if !schemes.iter().any(|scheme| text.split_once("://").is_some_and(|(given, _)| given == *scheme)) {
            return Err(format!("the URL must start with {}://", schemes.join(":// or ")));
        }
        let url = Url::parse(text).map_err(|error| format!("the URL cannot be read ({error}); {ESCAPE}"))?;
        if url.fragment().is_some() || url.path().contains('@') {
            return Err(format!("the URL cannot be read; {ESCAPE}"));
        }
        let decoded = |part: &str| {
            let text =
                percent_decode_str(part).decode_utf8().map_err(|_| format!("the URL is not UTF-8 text; {ESCAPE}"))?;
            Ok::<_, String>(Some(text.into_owned()).filter(|text| !text.is_empty()))
        };
        // Unlike in a web form, a plus is no space here.
        let option = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((decoded(name)?.unwrap_or_default(), decoded(value)?.unwrap_or_default()))
        };
        let pairs = url.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| !pair.is_empty());
        Ok(ServerUrl {
            scheme: url.scheme().to_owned(),
            host: url
                .host()
                .filter(|host| *host != Host::Domain(""))
                .map(|host| if let Host::Ipv6(address) = host { address.to_string() } else { host.to_string() }),
            port: url.port(),
            user: decoded(url.username())?,
            password: decoded(url.password().unwrap_or_default())?,
            database: decoded(url.path().trim_start_matches('/'))?,
            options: pairs.map(option).collect::<Result<_, String>>()?,
        })
    }

    fn refuse_options(&self) -> Result<(), String> {
        let Some((name, _)) = self.options.first() else { return Ok(()) };
        // What follows a `?` in a password looks like options too.
        let is_password = self.options.iter().any(|(name, value)| name.contains('@') || value.contains('@'));
        let name = if is_password { "an option".to_owned() } else { format!("the option {name}") };
        Err(format!("the URL has {name}, which is not supported"))
    }

    /// Removes the option that has one of these names, and returns its value.
    pub fn take_option(&mut self, names: &[&str]) -> Option<String> {
        let is_named = |(name, _): &mut (String, String)| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        self.options.extract_if(.., is_named).last().map(|(_, value)| value)
    }
}

/// What a source's `url` says.
#[derive(Default)]
pub struct DatabaseUrl {
    pub host: Option<String>,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    pub tls: Tls,
}

impl DatabaseUrl {
    pub fn parse(text: &str, family: Family) -> Result<DatabaseUrl, String> {
        let mut url = ServerUrl::parse(text, family.schemes())?;
        // PostgreSQL's JDBC driver verifies the server under this, and libpq does not. The stricter one is taken.
        let implied_mode =
            url.take_option(&["ssl"]).map(|on| if on == "false" { "disable" } else { "verify-full" }.to_owned());
        let tls = Tls {
            mode: url.take_option(&["sslmode", "ssl-mode", "ssl_mode"]).or(implied_mode),
            root: url.take_option(&["sslrootcert", "ssl-ca", "ssl_ca"]),
            cert: url.take_option(&["sslcert", "ssl-cert", "ssl_cert"]),
            key: url.take_option(&["sslkey", "ssl-key", "ssl_key"]),
            key_password: url.take_option(&["sslpassword"]),
        };
        url.take_option(&["application_name", "ApplicationName", "connect_timeout", "target_session_attrs", "charset"]);
        url.options.retain(|(name, value)| name != "channel_binding" || value == "require");
        let port = url.take_option(&["port"]).map(|port| port.parse().map_err(|_| "the URL's port is no number"));
        let read = DatabaseUrl {
            host: url.take_option(&["host"]).or(url.host.take()),
            port: port.transpose()?.or(url.port),
            user: url.take_option(&["user"]).or(url.user.take()),
            password: url.take_option(&["password"]).or(url.password.take()),
            database: url.take_option(&["dbname"]).or(url.database.take()),
            tls,
        };
        url.refuse_options().map(|()| read)
    }
}

/// What a Redis connection's `url` says.
#[derive(Default)]
pub struct RedisUrl {
    pub host: Option<String>,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub db: Option<u32>,
    pub is_secure: bool,
    pub tls: Tls,
}

impl RedisUrl {
    pub const SCHEMES: &[&str] = &["redis", "rediss"];

    pub fn parse(text: &str) -> Result<RedisUrl, String> {
        let mut url = ServerUrl::parse(text, RedisUrl::SCHEMES)?;
        let tls = Tls {
            mode: None,
            root: url.take_option(&["cacert", "ssl_ca_certs"]),
            cert: url.take_option(&["cert", "ssl_certfile"]),
            key: url.take_option(&["key", "ssl_keyfile"]),
            key_password: url.take_option(&["key_password", "ssl_password"]),
        };
        url.options.retain(|(name, value)| name != "ssl_cert_reqs" || value != "required");
        let db = url.take_option(&["db"]).or(url.database.take());
        let db = db.map(|text| text.parse().map_err(|_| "the URL's path must be a database number")).transpose()?;
        url.refuse_options()?;
        let ServerUrl { scheme, host, port, user, password, .. } = url;
        Ok(RedisUrl { host, port, user, password, db, is_secure: scheme == "rediss", tls })
    }
}

/// The host, the port and the path of a URL whose references are not filled in. Of one that is a reference, all of it.
pub fn without_login(url: &str) -> &str {
    let Some((_, rest)) = url.split_once("://") else { return secrets::names_in(url).next().map_or("", |_| url) };
    let before_options = rest.split(['?', '#']).next().unwrap_or_default();
    before_options.rsplit_once('@').map_or(before_options, |(_, address)| address).trim()
}

/// Returns a connection's `host`, without the brackets of an IPv6 address. The error quotes nothing of it.
pub fn plain_host(host: &str) -> Result<&str, &'static str> {
    match host.contains("://") {
        true => Err("host holds a URL; put that in url, or give only the server's name"),
        false => Ok(host.trim().trim_matches(['[', ']'])),
    }
}

/// Checks what can be known of a connection's address before its references are filled in.
pub fn check_address<T>(
    (host, url): (&Option<String>, &Option<String>),
    parse: impl Fn(&str) -> Result<T, String>,
    connection: &FieldPath,
    problems: &mut Problems,
) -> Option<T> {
    if let Some(Err(why)) = host.as_deref().map(plain_host) {
        problems.error(&connection.key("host"), why);
    }
    let Some(url) = url else {
        problems.require(host.as_ref(), &connection.key("host"), "unless there is a url");
        return None;
    };
    if secrets::has_reference(url) && !url.contains("://") {
        return None;
    }
    // A number fits in every part of a URL.
    let Ok(sample) = secrets::fill(url, |_| Ok::<_, std::convert::Infallible>("1".to_owned()));
    parse(&sample).map_err(|why| problems.error(&connection.key("url"), why)).ok()
}
