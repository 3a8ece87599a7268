//! Debezium's regular expressions for tables, which it holds against `schema.table` or `database.table`. No I/O.
//!
//! They use only what Java, MongoDB and Rust read alike. A job's pattern may match too much, and never too little.

use crate::record::Table;
use crate::spec::{DatabaseType, JobSource, Names, Source, any_of_list};

/// Ignores case, also outside ASCII.
const FLAGS: &str = "(?iU)";
const NOTHING: &str = r"[^\s\S]";

/// Has no comma, colon or semicolon, which separate the items of Debezium's lists.
pub fn escape(name: &str) -> String {
    let escaped = |letter: char| match letter {
        '.' => r"\.".to_owned(),
        _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() && letter != '_' => {
            format!(r"\x{:02X}", u32::from(letter))
        }
        _ => letter.to_string(),
    };
    name.chars().map(escaped).collect()
}

pub fn any_of(patterns: impl IntoIterator<Item = String>) -> String {
    let patterns: Vec<_> = patterns.into_iter().collect();
    format!("({})", if patterns.is_empty() { NOTHING.to_owned() } else { patterns.join("|") })
}

/// As the value of a list with one item.
pub fn as_list(pattern: &str) -> String {
    format!("{FLAGS}{}", pattern.replace(',', r"\,"))
}

pub fn matcher(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let regex = fancy_regex::Regex::new(&format!("{FLAGS}^(?:{pattern})$")).ok();
    move |table| regex.as_ref().is_some_and(|regex| regex.is_match(table).unwrap_or(false))
}

/// What patterns are held against.
pub fn name_of(table: &Table) -> String {
    format!("{}.{}", table.schema.or(table.db).unwrap_or_default(), table.name)
}

#[derive(Clone, Copy)]
pub struct Patterns(pub DatabaseType);

impl Patterns {
    fn has_schemas(self) -> bool {
        matches!(self.0, DatabaseType::PostgreSQL | DatabaseType::Oracle | DatabaseType::SQLServer)
    }

    /// A collection's name may have dots, and its database's has none.
    fn any_parent(self) -> &'static str {
        if self.0 == DatabaseType::MongoDB { "[^.]+" } else { ".+" }
    }

    /// For `table`, `schema.table` or `database.schema.table`.
    pub fn of_name(self, name: &str) -> String {
        let bare = format!(r"{}\.{}", self.any_parent(), escape(name));
        let without_database =
            name.split_once('.').map(|(_, rest)| rest).filter(|rest| self.has_schemas() && rest.contains('.'));
        let qualified = name.contains('.').then_some(name).into_iter().chain(without_database);
        any_of(qualified.map(escape).chain([bare]))
    }

    pub fn of_job(self, job: &JobSource) -> String {
        let all = |names: &Option<Names>| names.iter().flat_map(Names::as_slice).cloned().collect::<Vec<_>>();
        let table = |name: &String| match name.strip_prefix("regex:") {
            None if name != "*" => Some(self.of_name(name)),
            None => None,
            Some(pattern) => portable(pattern)
                .filter(|_| !pattern.contains(r"\."))
                .map(|pattern| format!(r"{}\.({pattern})", self.any_parent())),
        };
        let parent = |name: &String| match name.strip_prefix("regex:") {
            None => (name != "*").then(|| escape(name)),
            Some(pattern) => portable(pattern).map(str::to_owned),
        };
        let or_any = |names: Vec<String>, pattern: &dyn Fn(&String) -> Option<String>| {
            names.iter().map(pattern).collect::<Option<Vec<_>>>().filter(|patterns| !patterns.is_empty()).map(any_of)
        };
        let parents = or_any(all(if self.has_schemas() { &job.schema } else { &job.db }), &parent);
        let mut pattern = parents.map(|parents| format!(r"(?={parents}\.)")).unwrap_or_default();
        // Only a plain name is known to exclude no more here than it does in the job.
        let is_plain =
            |name: &String| !name.starts_with("regex:") && !name.contains('.') && job.case_insensitive != Some(false);
        for name in all(&job.exclude).iter().filter(|name| is_plain(name)) {
            pattern += &format!(r"(?![^.]+\.{}$)", escape(name));
        }
        pattern + &or_any(all(&job.table), &table).unwrap_or_else(|| ".*".to_owned())
    }

    /// The source's own limits, as conditions to put ahead of a pattern. `databases` have their references filled in.
    pub fn limits_of(self, source: &Source, databases: &[String]) -> String {
        let parents = source.schemas.iter().chain(databases.iter().filter(|_| !self.has_schemas()));
        let (parents, mut limits) = (Vec::from_iter(parents.map(|name| escape(name))), String::new());
        if !parents.is_empty() {
            limits += &format!(r"(?={}\.)", any_of(parents));
        }
        if !source.tables.is_empty() {
            limits += &format!("(?={}$)", any_of(source.tables.keys().map(|name| self.of_name(name))));
        }
        for (property, end) in self.lists() {
            for (sense, sign) in [("include", '='), ("exclude", '!')] {
                let list = source.property(&format!("{property}.{sense}.list"));
                limits.extend(list.map(|list| format!("(?{sign}({}){end})", any_of_list(&list))));
            }
        }
        limits
    }

    /// The lists that [`Patterns::limits_of`] takes the place of, each with what follows a match.
    pub fn lists(self) -> [(&'static str, &'static str); 2] {
        let parent = if self.has_schemas() { "schema" } else { "database" };
        [(parent, r"\."), (if self.0 == DatabaseType::MongoDB { "collection" } else { "table" }, "$")]
    }
}

/// Returns a job's regular expression without its anchors, unless Debezium may read it differently.
fn portable(pattern: &str) -> Option<&str> {
    let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
    let pattern = pattern.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(pattern);
    let has_odd_escape = pattern
        .split('\\')
        .skip(1)
        .any(|rest| rest.starts_with(|next: char| next.is_alphanumeric() && !"dwsDWS".contains(next)));
    let is_odd = ["(?", "[[", "&&", "--", "~~", ",", "$", "^"]
        .iter()
        .any(|part| pattern.replace("[^", "").replace("(?:", "").contains(part));
    Some(pattern).filter(|_| !is_odd && !has_odd_escape)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(kind: DatabaseType, job: &str, tables: &[&str]) -> Vec<bool> {
        let matches = matcher(&Patterns(kind).of_job(&yaml_serde::from_str(job).unwrap()));
        tables.iter().map(|table| matches(table)).collect()
    }

    #[test]
    fn a_name_is_only_text() {
        let tables = ["dbo.a+b,c$ (É)", "dbo.aab,c$ (é)", "dbo.xa+b,c$ (é)"];
        assert_eq!(taken(DatabaseType::SQLServer, "table: 'a+b,c$ (é)'", &tables), [true, false, false]);
        assert!(!escape("a,b:c;d").contains([',', ':', ';']));
    }

    #[test]
    fn selectors_narrow_the_capture_where_they_safely_can() {
        let tables = ["hr.users", "sales.users", "hr.log_1", "hr.old.users"];
        for (kind, job, expected) in [
            (DatabaseType::Oracle, "{schema: HR, table: [USERS]}", [true, false, false, true]),
            (DatabaseType::SQLServer, "{table: shop.sales.users}", [false, true, false, false]),
            (DatabaseType::MongoDB, "{db: hr, table: users}", [true, false, false, false]),
            (DatabaseType::MongoDB, "{table: '*', exclude: [users, 'regex:log.*']}", [false, false, true, true]),
            (DatabaseType::MySQL, r"{table: 'regex:^log_\d$'}", [false, false, true, false]),
            (DatabaseType::MySQL, "{table: 'regex:^a$|^users$'}", [true; 4]),
        ] {
            assert_eq!(taken(kind, job, &tables), expected, "{job}");
        }
    }
}
