//! TLS and logins to PostgreSQL. `psql` says what each combination must do.

use crate::support::pipeline::Folder;
use crate::support::postgres::{POSTGRES, Postgres, table_of};
use crate::support::process::{Run, program};
use crate::support::redis::Redis;
use crate::support::{Json, assert_has, certificates, json, suite};

suite!(POSTGRES;
    modes_and_certificates_do_what_they_do_in_psql,
    modes_and_rules_do_what_they_do_in_psql,
    each_kind_of_password_and_client_key_logs_in,
    what_would_verify_less_than_it_says_is_refused,
);

const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

struct Rig {
    files: Folder,
    database: Postgres,
}

impl Rig {
    fn new() -> Rig {
        let rig = Rig { files: certificates("cdc"), database: Postgres::start() };
        rig.database.sql(&(table_of("t", 1) + "CREATE ROLE cdc LOGIN SUPERUSER"));
        rig
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.files.path())
    }

    fn openssl(&self, words: &str) {
        program("openssl", &words.split(' ').collect::<Vec<_>>()).current_dir(self.files.path()).run().ok();
    }

    /// Makes `name.crt` and `name.key`. `issuer` is empty for a self-signed one.
    fn issue(&self, name: &str, common_name: &str, issuer: &str, extensions: &[&str]) {
        let signer = if issuer.is_empty() { String::new() } else { format!(" -CA {issuer}.crt -CAkey {issuer}.key") };
        let extensions: String = extensions.iter().map(|one| format!(" -addext {one}")).collect();
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        self.openssl(&format!(
            "req -x509 -config /dev/null {key} -out {name}.crt -subj /CN={common_name}{signer}{extensions}"
        ));
    }

    /// As PostgreSQL's manual makes them, with OpenSSL before 3.2.
    fn issue_version_1(&self, name: &str, common_name: &str, issuer: &str) {
        let has_flag = program("openssl", &["req", "-help"]).run().stderr.contains("-x509v1");
        let key = format!("-config /dev/null -newkey rsa:2048 -nodes -keyout {name}.key -subj /CN={common_name}");
        let form = if has_flag { "-x509v1" } else { "-x509" };
        self.openssl(&format!("req {form} {key} -CA {issuer}.crt -CAkey {issuer}.key -out {name}.crt"));
        assert_has(
            &program("openssl", &["x509", "-text", "-in", &self.file(&format!("{name}.crt"))]).run().ok(),
            "Version: 1",
        );
    }

    /// `rules` are for the user `cdc`.
    fn serve(&mut self, certificate: Option<&str>, rules: &str, more: &str) {
        let tls = certificate.map(|name| {
            let [cert, key, ca] =
                [&format!("{name}.crt"), &format!("{name}.key"), "ca.crt"].map(|name| self.file(name));
            format!("ssl = on\nssl_cert_file = '{cert}'\nssl_key_file = '{key}'\nssl_ca_file = '{ca}'\n{more}")
        });
        self.database.write("postgresql.auto.conf", tls.unwrap_or_default());
        self.database.write("pg_hba.conf", format!("host all postgres all trust\n{rules}"));
        self.database.restart();
    }

    fn url(&self, host: &str, options: &str) -> String {
        format!("postgresql://cdc@{host}:{}/postgres?{options}", self.database.port)
    }

    /// Returns a line for each mode in which we and `psql` differ, and how many of them `psql` connects in.
    fn compare(&self, redis: &Redis, host: &str, root: &str, modes: &[&str]) -> (Vec<String>, usize) {
        let root =
            if root.is_empty() { String::new() } else { format!("&sslrootcert={}", self.file(&format!("{root}.crt"))) };
        let (mut differences, mut connected) = (Vec::new(), 0);
        for url in modes.iter().map(|mode| self.url(host, &format!("sslmode={mode}{root}"))) {
            let judge = program("psql", &["-X", "-w", "-c", "SELECT 1", &url]).env("HOME", self.files.path()).run();
            let ours =
                folder_for(redis, &json!({"connection": {"url": url}})).command("validate", &["--connect"]).run();
            connected += usize::from(judge.status == 0);
            differences.extend(
                ((judge.status == 0) != (ours.status == 0)).then(|| format!("{url}: {}{}", judge.stderr, ours.stdout)),
            );
        }
        (differences, connected)
    }
}

fn folder_for(redis: &Redis, source: &Json) -> Folder {
    let mut config = json!({"sources": {"shop": source}});
    config["sources"]["shop"]["type"] = "cdc".into();
    Folder::new(redis, redis, &config, &[])
}

fn modes_and_certificates_do_what_they_do_in_psql() {
    const CA: &str = "basicConstraints=critical,CA:TRUE";
    const LEAF: &str = "basicConstraints=CA:FALSE";
    let (mut rig, redis) = (Rig::new(), Redis::start());
    rig.issue("elsewhere", "localhost", "ca", &["subjectAltName=DNS:db.example.com,IP:10.1.2.3"]);
    rig.issue("by-name", "other", "ca", &["subjectAltName=DNS:LOCALHOST"]);
    rig.issue("common-name", "localhost", "ca", &[LEAF]);
    rig.issue("common-address", "127.0.0.1", "ca", &["subjectAltName=DNS:db.example.com"]);
    rig.issue("self-signed-ca", "localhost", "", &[CA]);
    rig.issue("self-signed", "localhost", "", &[LEAF]);
    rig.issue("marked-ca", "localhost", "ca", &[CA]);
    rig.issue("for-clients", "localhost", "ca", &["extendedKeyUsage=clientAuth"]);
    rig.issue("ca-for-clients", "localhost", "ca", &[CA, "extendedKeyUsage=clientAuth"]);
    rig.issue("critical", "localhost", "ca", &[CA, "1.2.3.4=critical,ASN1:NULL"]);
    rig.issue("pinned", "pinned", "", &[LEAF]);
    rig.issue("vouched", "localhost", "pinned", &[LEAF]);
    rig.issue("impostor", "ca", "", &[CA]);
    rig.issue("limited", "limited", "", &[CA, "nameConstraints=permitted;DNS:example.com"]);
    rig.issue("outside", "db.localhost", "limited", &["subjectAltName=DNS:localhost"]);
    rig.issue("middle", "middle", "ca", &[CA]);
    rig.issue("chained", "localhost", "middle", &[LEAF]);
    rig.files.write(
        "chained.crt",
        ["chained.crt", "middle.crt"].map(|name| std::fs::read(rig.file(name)).unwrap()).concat(),
    );
    rig.issue_version_1("version-1", "localhost", "ca");
    rig.issue_version_1("forged", "localhost", "impostor");
    // Each with its root, and in how many of the six tries psql connects.
    let table = [
        ("own", "ca", 5),
        ("elsewhere", "ca", 4),
        ("by-name", "ca", 5),
        ("common-name", "ca", 5),
        ("common-address", "ca", 5),
        ("self-signed-ca", "self-signed-ca", 5),
        ("self-signed", "self-signed", 5),
        ("marked-ca", "ca", 5),
        ("for-clients", "ca", 0),
        ("ca-for-clients", "ca", 0),
        ("critical", "ca", 0),
        ("vouched", "pinned", 0),
        ("outside", "limited", 0),
        ("chained", "ca", 5),
        ("version-1", "ca", 5),
        ("forged", "ca", 0),
    ];
    for (certificate, root, expected) in table {
        let old_tls = if certificate == "version-1" { "ssl_max_protocol_version = 'TLSv1.2'" } else { "" };
        rig.serve(Some(certificate), "hostssl all cdc all trust", old_tls);
        let [by_name, by_address] = ["localhost", "127.0.0.1"].map(|host| rig.compare(&redis, host, root, &MODES[3..]));
        assert_eq!(([by_name.0, by_address.0].concat(), by_name.1 + by_address.1), (vec![], expected), "{certificate}");
        assert_eq!(rig.compare(&redis, "localhost", "stranger", &MODES[3..5]), (vec![], 0), "{certificate}");
        assert_eq!(rig.compare(&redis, "localhost", "", &MODES[2..4]), (vec![], 2), "{certificate}");
    }
}

fn modes_and_rules_do_what_they_do_in_psql() {
    let (mut rig, redis) = (Rig::new(), Redis::start());
    for (certificate, rule, expected) in [(Some("own"), "hostssl", 8), (Some("own"), "hostnossl", 9), (None, "host", 9)]
    {
        rig.serve(certificate, &format!("{rule} all cdc all trust"), "");
        let (differences, connected): (Vec<_>, Vec<_>) =
            ["", "ca", "stranger"].map(|root| rig.compare(&redis, "127.0.0.1", root, &MODES)).into_iter().unzip();
        assert_eq!((differences.concat(), connected.iter().sum()), (vec![], expected), "{rule}");
        // The log's connection takes the same way.
        for mode in ["allow", "prefer"] {
            rig.database.sql(&format!("UPDATE t SET v = '{rule} {mode}'"));
            let url = rig.url("127.0.0.1", &format!("sslmode={mode}"));
            folder_for(&redis, &json!({"connection": {"url": url}})).drain().expect(0);
            rig.database.assert_equal(&redis, "t");
        }
    }
}

fn each_kind_of_password_and_client_key_logs_in() {
    let (mut rig, redis) = (Rig::new(), Redis::start());
    for (method, stored) in [("scram-sha-256", "scram-sha-256"), ("md5", "md5"), ("password", "scram-sha-256")] {
        rig.serve(Some("own"), &format!("hostssl all cdc all {method}"), "");
        rig.database.sql(&format!(
            "SET password_encryption = '{stored}'; ALTER ROLE cdc PASSWORD 'pa²ss'; UPDATE t SET v = '{method}'"
        ));
        let url = rig.url("127.0.0.1", "");
        program("psql", &["-X", "-c", "SELECT 1", &url]).env("PGPASSWORD", "pa²ss").run().ok();
        folder_for(&redis, &json!({"connection": {"url": url, "password": "pa²ss"}})).drain().expect(0);
        rig.database.assert_equal(&redis, "t");
    }

    rig.issue_version_1("client", "cdc", "ca");
    rig.serve(Some("own"), "hostssl all cdc all cert", "");
    rig.openssl("x509 -in client.crt -outform DER -out client.der");
    let with_key = |form: &str, password: &str| {
        rig.openssl(&format!("pkcs8 -topk8 -in client.key -out sealed -passout pass:sesame {form}"));
        let properties = json!({"database.sslcert": "${tls/tls.crt}", "database.sslkey": "${tls/tls.key}", "database.sslpassword": password});
        let source = json!({"connection": {"url": rig.url("127.0.0.1", "")}, "advanced": {"source": properties}});
        let folder = folder_for(&redis, &source);
        for (key, file) in [("tls.crt", "client.der"), ("tls.key", "sealed")] {
            folder.write(&format!("secrets/tls/{key}"), std::fs::read(rig.file(file)).unwrap());
        }
        folder
    };
    for form in ["-outform DER -nocrypt", "-outform DER -v2 aes256", "-outform DER -v2 des3", "-outform PEM"] {
        rig.database.sql(&format!("UPDATE t SET v = '{form}'"));
        with_key(form, "sesame").drain().expect(0);
        rig.database.assert_equal(&redis, "t");
    }
    for (form, password, words) in [
        ("-outform DER", "wrong", "database.sslpassword does not open it"),
        ("-outform DER", "", "no database.sslpassword is given"),
        ("-outform DER -v1 PBE-SHA1-3DES", "sesame", "openssl pkcs8 -topk8 -v2 aes256"),
    ] {
        assert_has(&with_key(form, password).drain().expect(1).stderr, words);
    }
}

fn what_would_verify_less_than_it_says_is_refused() {
    let (mut rig, redis) = (Rig::new(), Redis::start());
    rig.issue("middle", "middle", "ca", &["basicConstraints=critical,CA:TRUE"]);
    rig.issue_version_1("old", "localhost", "middle");
    rig.serve(Some("old"), "host all cdc all trust", "");
    for (options, words) in [
        ("sslmode=verify-ca", "needs database.sslrootcert"),
        ("sslmode=require&sslrootcert=system", "must verify the server's name"),
        ("sslrootcert=system", "must be a given root"),
        ("channel_binding=require", "the option channel_binding, which is not supported"),
        (&format!("sslrootcert={}", rig.file("ca.crt")), "X.509 version 1"),
    ] {
        let folder = folder_for(&redis, &json!({"connection": {"url": rig.url("localhost", options)}}));
        assert_has(&folder.command("validate", &["--connect"]).run().expect(1).stdout, words);
    }
}
