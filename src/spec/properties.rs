//! Reads a database source's fields and its Debezium properties.

use std::collections::BTreeMap;

use regex::Regex;

use super::capture::{
    Binary, Capture, Family, NameList, Pace, Publishing, Snapshots, Times, Tls, ValueFormat, check_slot_name,
};
use super::columns::{ColumnRules, Mask, whole_match};
use super::secrets::has_reference;
use super::{DatabaseUrl, FieldPath, Json, JsonMap, NumberSetting, Problems, Source, SourceConnection, check_address};

const USE_DEBEZIUM: &str = "with `collector: debezium`, Debezium itself reads this source and takes its own settings";

pub fn read_capture(name: &str, source: &Source, problems: &mut Problems) -> Capture {
    let path = FieldPath::of("sources").key(name);
    let connection = source.connection.clone().unwrap_or_default();
    let family = connection.family().unwrap_or(Family::Postgres);
    check_connection(&connection, family, &path.key("connection"), problems);
    let only_database = connection.database.as_ref().or(source.databases.first().filter(|_| connection.url.is_some()));
    if family == Family::Postgres && source.databases.iter().any(|database| Some(database) != only_database) {
        problems.error(&path.key("databases"), "a PostgreSQL source reads one database").help("add a source for each");
    }
    for (field, is_given) in [
        ("streams", source.streams.is_some()),
        ("unmatched", source.unmatched.is_some()),
        ("full_rows", source.full_rows.is_some()),
    ] {
        if is_given {
            problems.note(&path.key(field), "this is for external sources, and has no effect here");
        }
    }
    let left = source.advanced.as_ref().map(|advanced| advanced.source.clone()).unwrap_or_default();
    let mut properties = Properties { family, left, path: path.key("advanced").key("source"), problems };
    let mut capture = properties.capture(name, source, connection);
    match family {
        Family::Postgres => properties.add_postgres(source, &mut capture),
        Family::MySql => properties.add_mysql(source, &mut capture),
    }
    properties.refuse_the_rest();
    capture
}

pub(super) fn check_connection(
    connection: &SourceConnection,
    family: Family,
    path: &FieldPath,
    problems: &mut Problems,
) {
    let url = check_address((&connection.host, &connection.url), |url| DatabaseUrl::parse(url, family), path, problems);
    if url.is_some() || connection.url.is_none() {
        let (url, why) = (
            url.unwrap_or_default(),
            format!("for {}", connection.kind().map_or("a database", super::DatabaseType::title)),
        );
        if family == Family::Postgres {
            problems.require(connection.database.clone().or(url.database), &path.key("database"), &why);
        }
        problems.require(connection.user.clone().or(url.user), &path.key("user"), &why);
    }
    family.port().check(connection.port.as_ref(), path, problems);
    if connection.password.is_some() && connection.password_file.is_some() {
        problems.error(&path.key("password_file"), "give either password or password_file");
    }
}

/// Makes one regular expression of a list of them. A comma separates two, unless it is in a count such as {1,3}.
pub fn any_of_list(list: &str) -> String {
    static ITEM: std::sync::LazyLock<Regex> =
        std::sync::LazyLock::new(|| Regex::new(r"(?:\\.|\{[\d,]*\}|[^,])+").expect("a valid pattern"));
    ITEM.find_iter(list)
        .map(|item| format!("(?:{})", item.as_str().trim().replace(r"\,", ",")))
        .collect::<Vec<_>>()
        .join("|")
}

/// Whether a property of Debezium's leaves the data as it is.
pub fn only_tunes_debezium(property: &str) -> bool {
    const ENDINGS: &[&str] = &[".ms", ".size", ".bytes", ".threads", ".retries"];
    const NAMES: &[&str] =
        &["plugin.name", "tombstones.on.delete", "heartbeat.action.query", "lsn.flush.mode", "database.tcpKeepAlive"];
    ENDINGS.iter().any(|ending| property.ends_with(ending)) || NAMES.contains(&property)
}

/// `advanced.source`, from which each property is taken as it is read.
struct Properties<'p> {
    family: Family,
    left: JsonMap,
    path: FieldPath,
    problems: &'p mut Problems,
}

impl Properties<'_> {
    fn capture(&mut self, name: &str, source: &Source, connection: SourceConnection) -> Capture {
        use Binary::*;
        let binary = [("bytes", Base64), ("base64", Base64), ("base64-url-safe", Base64Url), ("hex", Hex)];
        // MySQL's times of day are in microseconds as it is.
        let of_day = Some(Times::MicrosecondsOfDay).filter(|_| self.family == Family::Postgres);
        let times =
            [("adaptive", None), ("adaptive_time_microseconds", of_day), ("connect", Some(Times::Milliseconds))];
        // Any other value would leave rows in Redis that the database lacks.
        self.choice("skipped.operations", &[("none", ())]);
        let (property, modes) = self.family.tls_modes();
        let mode = self.text(property);
        let is_known =
            |mode: &String| modes.iter().any(|known| known.eq_ignore_ascii_case(mode)) || has_reference(mode);
        if let Some(mode) = mode.as_ref().filter(|mode| !is_known(mode)) {
            self.problems.error(&self.path.key(property), format!("unknown value {mode:?}")).choose_from(mode, modes);
        }
        Capture {
            pipeline: String::new(),
            source: name.to_owned(),
            connection,
            server_name: self.text("topic.prefix").unwrap_or_else(|| name.to_owned()),
            family: self.family,
            slot: None,
            publication: None,
            publishing: Publishing::Disabled,
            server_id: None,
            snapshots: self.choice("snapshot.mode", &Snapshots::MODES),
            columns: ColumnRules { masks: self.masks(), booleans: Vec::new(), keys: self.keys() },
            snapshot_queries: self.snapshot_queries(),
            value_format: ValueFormat {
                times: self.choice("time.precision.mode", &times),
                money_places: None,
                decimals_as_floats: self
                    .choice("decimal.handling.mode", &[("string", false), ("precise", false), ("double", true)]),
                binary: self.choice("binary.handling.mode", &binary),
            },
            tls: Tls {
                mode,
                root: self.text("database.sslrootcert"),
                cert: self.text("database.sslcert"),
                key: self.text("database.sslkey"),
                key_password: self.text("database.sslpassword"),
            },
            pace: Pace { rows_per_second: source.backfill_rows_per_second },
            schemas: source.schemas.clone(),
            follows_login: false,
            tables: source.tables.clone(),
            schema_list: self.list(if self.family == Family::Postgres { "schema" } else { "database" }),
            table_list: self.list("table"),
            column_list: self.list("column"),
        }
    }

    fn add_postgres(&mut self, source: &Source, capture: &mut Capture) {
        use Publishing::*;
        // `all_tables` would make UPDATE fail on any table that has no key, and gives the same data as `filtered`.
        let publishing =
            [("filtered", Managed), ("all_tables", Managed), ("no_tables", CreateEmpty), ("disabled", Disabled)];
        capture.slot = self.name("slot.name", |name| if has_reference(name) { Ok(()) } else { check_slot_name(name) });
        capture.publication = self.name("publication.name", |name| match name {
            _ if has_reference(name) => Err("the name cannot be a reference"),
            _ if name.len() > 63 || name.contains('\0') => Err("the name may have up to 63 bytes"),
            _ => Ok(()),
        });
        capture.publishing = self.choice("publication.autocreate.mode", &publishing);
        // A job gets an object from either.
        self.choice("hstore.handling.mode", &[("json", ()), ("map", ())]);
        let places = self.text("money.fraction.digits").map(|text| text.parse().ok().filter(|places| *places <= 18));
        if places == Some(None) {
            self.problems.error(&self.path.key("money.fraction.digits"), "must be a whole number from 0 to 18");
        }
        // Debezium rounds only a precise decimal.
        let is_precise =
            source.property("decimal.handling.mode").is_none_or(|mode| mode.eq_ignore_ascii_case("precise"));
        capture.value_format.money_places = places.flatten().filter(|_| is_precise);
    }

    fn add_mysql(&mut self, source: &Source, capture: &mut Capture) {
        let id = self.text(NumberSetting::SERVER_ID.name).map(|text| NumberSetting::SERVER_ID.parse(&text)).transpose();
        capture.server_id = id.unwrap_or_else(|why| {
            self.problems.error(&self.path.key(NumberSetting::SERVER_ID.name), why);
            None
        });
        capture.columns.booleans = self.boolean_converters();
        // With the filter off, the lists only help Debezium to find its place after a failover, which needs no help here.
        if self.flag("gtid.source.filter.dml.events") == Some(false) {
            ["gtid.source.includes", "gtid.source.excludes"].iter().for_each(|list| _ = self.text(list));
        }
        capture.schemas.extend(source.databases.iter().cloned());
        let names_databases = capture.schema_list.include.is_some()
            || capture.table_list.include.is_some()
            || source.tables.keys().any(|name| name.contains('.'));
        let may_name_one = capture.connection.database.is_some() || capture.connection.url.is_some();
        capture.follows_login = capture.schemas.is_empty() && !names_databases && may_name_one;
    }

    fn masks(&mut self) -> Vec<(Regex, Mask)> {
        let named = |property: &String| Some((property.clone(), Mask::named(property.strip_prefix("column.mask.")?)?));
        let mut masks: Vec<_> = self.left.keys().filter_map(named).collect();
        // As in Debezium, stars win over a hash.
        masks.sort_by_key(|(property, mask)| (matches!(mask, Mask::Hash { .. }), property.clone()));
        masks.into_iter().filter_map(|(property, mask)| Some((self.patterns(&property)?, mask))).collect()
    }

    fn keys(&mut self) -> Vec<(Regex, Regex, String)> {
        let (rules, mut keys) = (self.text("message.key.columns").unwrap_or_default(), Vec::new());
        for rule in rules.split(';').map(str::trim).filter(|rule| !rule.is_empty()) {
            let (table, columns) = rule.split_once(':').unwrap_or((rule, ""));
            for column in columns.split(',').map(str::trim) {
                match (whole_match(table.trim()), whole_match(column)) {
                    (Ok(table), Ok(pattern)) if !column.is_empty() => keys.push((table, pattern, column.to_owned())),
                    _ => {
                        _ = self.problems.error(
                            &self.path.key("message.key.columns"),
                            "expected schema.table:column,column, with ; between two tables",
                        )
                    }
                }
            }
        }
        keys
    }

    fn snapshot_queries(&mut self) -> BTreeMap<String, String> {
        const LIST: &str = "snapshot.select.statement.overrides";
        let (tables, mut queries) = (self.text(LIST).unwrap_or_default(), BTreeMap::new());
        for table in tables.split(',').map(str::trim).filter(|table| !table.is_empty()) {
            let (property, name) = (format!("{LIST}.{table}"), table.replace(['"', '`'], ""));
            let query = self.text(&property).or_else(|| self.text(&format!("{LIST}.{name}")));
            queries.extend(
                self.problems
                    .require(query, &self.path.key(&property), "for each table in the list")
                    .map(|query| (name.clone(), query)),
            );
            if !name.contains('.') {
                self.problems.error(
                    &self.path.key(LIST),
                    format!("write {name} with its schema, or on MySQL with its database"),
                );
            }
        }
        for unlisted in Vec::from_iter(self.left.keys().filter(|property| property.starts_with(LIST)).cloned()) {
            self.left.shift_remove(&unlisted);
            self.problems.error(&self.path.key(&unlisted), format!("this table is not listed in {LIST}"));
        }
        queries
    }

    fn boolean_converters(&mut self) -> Vec<(Regex, bool)> {
        let (names, mut converters) = (self.text("converters").unwrap_or_default(), Vec::new());
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let property = format!("{name}.type");
            if !self.text(&property).is_some_and(|class| class.ends_with(".TinyIntOneToBooleanConverter")) {
                self.problems
                    .error(&self.path.key(&property), "the only converter here is TinyIntOneToBooleanConverter")
                    .help(USE_DEBEZIUM);
            }
            let columns = self.patterns(&format!("{name}.selector")).or(whole_match(".*").ok());
            converters.extend(columns.zip(Some(self.flag(&format!("{name}.length.checker")).unwrap_or(true))));
        }
        converters
    }

    fn patterns(&mut self, property: &str) -> Option<Regex> {
        let list = whole_match(&any_of_list(&self.text(property)?));
        if list.is_err() {
            self.problems.error(&self.path.key(property), "expected regular expressions, with commas between them");
        }
        list.ok()
    }

    fn flag(&mut self, property: &str) -> Option<bool> {
        match self.left.get(property)?.as_bool() {
            Some(flag) => self.left.shift_remove(property).map(|_| flag),
            None => Some(self.choice(property, &[("true", true), ("false", false)])),
        }
    }

    fn text(&mut self, property: &str) -> Option<String> {
        match self.left.shift_remove(property)? {
            Json::Null => None,
            Json::String(text) => Some(text).filter(|text| !text.is_empty()),
            Json::Number(number) => Some(number.to_string()),
            _ => {
                self.problems.error(&self.path.key(property), "expected text");
                None
            }
        }
    }

    fn name(&mut self, property: &str, check: fn(&str) -> Result<(), &'static str>) -> Option<String> {
        let name = self.text(property)?;
        if let Err(rule) = check(&name) {
            self.problems.error(&self.path.key(property), rule);
        }
        Some(name)
    }

    /// The first choice is the default.
    fn choice<T: Copy>(&mut self, property: &str, choices: &[(&str, T)]) -> T {
        let given = self.text(property).unwrap_or_else(|| choices[0].0.to_owned());
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given));
        if chosen.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let problem = self.problems.error(&self.path.key(property), format!("{given:?} is not supported"));
            match property {
                "skipped.operations" => {
                    _ = problem.help(format!("have a job's filter leave out an `opcode`; or {USE_DEBEZIUM}"))
                }
                "time.precision.mode" => {
                    _ = problem.help(format!("use one of {}; or {USE_DEBEZIUM}", names.join(", ")))
                }
                _ => problem.choose_from(&given, &names),
            }
        }
        chosen.unwrap_or(&choices[0]).1
    }

    fn list(&mut self, kind: &str) -> NameList {
        let [include, exclude] = ["include", "exclude"].map(|sense| self.patterns(&format!("{kind}.{sense}.list")));
        NameList { include, exclude }
    }

    fn refuse_the_rest(self) {
        let page = if self.family == Family::Postgres { "postgresql" } else { "mysql" };
        for property in self.left.keys() {
            let path = self.path.key(property);
            // No lock is taken and no schema history is kept, whatever these say.
            let is_moot = ["snapshot.locking.mode", "include.schema.changes", "database.allowPublicKeyRetrieval"]
                .contains(&property.as_str())
                || property.starts_with("schema.history.");
            if property == "unavailable.value.placeholder" {
                self.problems.note(&path, "no placeholder is ever written to Redis, so this has no effect");
            } else if only_tunes_debezium(property) || self.family == Family::MySql && is_moot {
                self.problems.note(&path, "this setting only tunes Debezium, and has no effect here");
            } else {
                self.problems
                    .error(&path, "this property is not supported")
                    .help(format!("docs/{page}.md lists those that are; {USE_DEBEZIUM}"));
            }
        }
    }
}
