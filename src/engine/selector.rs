//! Which tables a job takes.

use fancy_regex::{Regex, RegexBuilder};

use crate::record::Table;
use crate::spec::{FieldPath, JobSource, Names, Problems};

pub(super) struct Selector {
    server: Option<NameSet>,
    db: Option<NameSet>,
    schema: Option<NameSet>,
    table: Option<NameSet>,
    exclude: Option<NameSet>,
    /// Takes only the tables that no other job selects.
    pub is_default: bool,
}

struct NameSet {
    names: Vec<String>,
    patterns: Vec<Regex>,
    any_case: bool,
}

impl Selector {
    /// A selector that is wrong matches anything, so that a broken job still keeps its table from the `*` job.
    pub fn compile(source: &JobSource, problems: &mut Problems) -> Selector {
        let any_case = source.case_insensitive.unwrap_or(true);
        let mut set = |field: &str, names: &Option<Names>| {
            NameSet::compile(names.as_ref()?.as_slice(), any_case, &FieldPath::of("source").key(field), problems)
        };
        let excluded = source.exclude.clone().filter(|names| !names.as_slice().is_empty());
        Selector {
            server: set("server_name", &source.server_name),
            db: set("db", &source.db),
            schema: set("schema", &source.schema),
            table: set("table", &source.table),
            exclude: set("exclude", &excluded),
            is_default: source.selects_the_rest(),
        }
    }

    pub fn matches(&self, table: &Table) -> bool {
        let allows = |set: &Option<NameSet>, name: Option<&str>| {
            set.as_ref().is_none_or(|set| name.is_some_and(|name| set.contains(name)))
        };
        allows(&self.table, Some(table.name))
            && allows(&self.schema, table.schema)
            && allows(&self.db, table.db)
            && allows(&self.server, table.server)
            && !self.excludes(table.name)
    }

    fn excludes(&self, table: &str) -> bool {
        self.exclude.as_ref().is_some_and(|set| set.contains(table))
    }

    /// The tables that are given by name, and not by pattern.
    pub fn table_names(&self) -> &[String] {
        self.table.as_ref().map_or(&[], |set| &set.names)
    }

    /// Describes a table that both select. Two patterns count only if they are spelled alike.
    pub fn overlap(&self, other: &Selector) -> Option<String> {
        let places = [(&self.server, &other.server), (&self.db, &other.db), (&self.schema, &other.schema)];
        if self.is_default != other.is_default || places.iter().any(|(a, b)| shared(a, b, |_| true).is_none()) {
            return None;
        }
        shared(&self.table, &other.table, |name| !self.excludes(name) && !other.excludes(name))
    }
}

fn shared(a: &Option<NameSet>, b: &Option<NameSet>, counts: impl Fn(&str) -> bool) -> Option<String> {
    let sets: Vec<&NameSet> = a.iter().chain(b).collect();
    let in_all = |name: &&String| counts(name) && sets.iter().all(|set| set.contains(name));
    let spelled_in_all =
        |pattern: &&Regex| sets.iter().all(|set| set.patterns.iter().any(|other| other.as_str() == pattern.as_str()));
    let by_name = sets.iter().flat_map(|set| &set.names).find(in_all).map(|name| format!("the table {name}"));
    let by_pattern = || sets.iter().flat_map(|set| &set.patterns).find(spelled_in_all).map(|_| "these tables".into());
    by_name.or_else(by_pattern).or_else(|| sets.is_empty().then(|| "every table".to_owned()))
}

impl NameSet {
    fn compile(given: &[String], any_case: bool, path: &FieldPath, problems: &mut Problems) -> Option<NameSet> {
        let mut set = NameSet { names: Vec::new(), patterns: Vec::new(), any_case };
        if given.is_empty() || given.iter().any(String::is_empty) {
            problems.error(path, "an empty selector matches nothing").help("give a name, or leave the field out");
            return None;
        }
        for name in given {
            let Some(pattern) = name.strip_prefix("regex:") else {
                set.names.push(name.clone());
                continue;
            };
            let whole = || RegexBuilder::new(&format!("^(?:{pattern})$")).case_insensitive(any_case).build();
            match Regex::new(pattern).and_then(|_| whole()) {
                Ok(pattern) => set.patterns.push(pattern),
                Err(error) => {
                    problems.error(path, format!("{pattern} is not a valid regular expression: {error}"));
                    return None;
                }
            }
        }
        (!set.names.iter().any(|name| name == "*")).then_some(set)
    }

    fn contains(&self, name: &str) -> bool {
        let is_name = |own: &String| own == name || self.any_case && crate::record::same_but_for_case(own, name);
        self.names.iter().any(is_name) || self.patterns.iter().any(|pattern| pattern.is_match(name).unwrap_or(false))
    }
}
