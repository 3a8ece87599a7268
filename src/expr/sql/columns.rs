//! Finds the columns of an expression. Only SQLite knows whether `date` is a column, a type or a function,
//! so each name that it cannot resolve is replaced by a parameter, until the statement compiles.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use rusqlite::Error;

use super::database;
use crate::expr::{CompileError, Read};
use crate::record::{MAX_DEPTH, Path, Value};
use crate::wording::nearest;

/// Each mention costs one more compilation.
const MAX_MENTIONS: usize = 2000;

const NAME: &str = r#""(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]]*\]|[[:word:]$[:^ascii:]]+"#;
const STRING_OR_COMMENT: &str = r"'[^']*'?|--[^\n]*|(?s:/\*.*?(?:\*/|\z))";
pub(super) static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| built_in(&format!(r"{STRING_OR_COMMENT}|[$#][[:word:]]|{NAME}|\S")));
static NAME_AND_DOT: LazyLock<Regex> = LazyLock::new(|| built_in(&format!(r"^({NAME})(\s*\.\s*)?")));

const BEFORE: &str = "SELECT (";
const AFTER: &str = "\n)";

#[derive(Clone)]
pub struct Column {
    /// Where to look, in order: `"a.b"` is a column of that name, or else `b` inside `a`.
    places: Vec<Read>,
    /// Its index among the members of the last record, which the next one mostly shares.
    last_index: Arc<AtomicUsize>,
}

impl Column {
    fn new(names: Vec<String>) -> Column {
        let nested: Path = names.iter().flat_map(|name| name.split('.')).map(str::to_owned).collect();
        let mut paths = vec![names.into_iter().collect(), nested];
        paths.dedup();
        let places = paths.into_iter().map(|path| Read { path, any_case: true }).collect();
        Column { places, last_index: Arc::default() }
    }

    #[inline]
    pub fn get<'v, 'a>(&self, record: &'v Value<'a>) -> &'v Value<'a> {
        if let ([name], Value::Object(object)) = (self.places[0].path.names(), record)
            && let Some(value) = object.find_with_hint(name, &self.last_index)
        {
            return value;
        }
        self.places.iter().find_map(|place| place.find(record)).unwrap_or(&Value::Null)
    }

    pub fn paths(&self) -> impl Iterator<Item = Path> {
        self.places.iter().map(|place| place.path.clone())
    }
}

pub struct Prepared {
    pub sql: String,
    pub columns: Vec<Column>,
    pub is_one_column: bool,
}

pub fn prepare(text: &str) -> Result<Prepared, CompileError> {
    check_tokens(text)?;
    let mut sql = format!("{BEFORE}{text}{AFTER}");
    let mut columns = Vec::new();
    // Where each parameter stands in `sql`, and by how much it is longer than the name that it replaced.
    let mut edits: Vec<(usize, isize)> = Vec::new();
    while edits.len() <= MAX_MENTIONS {
        let (message, offset) = match database::prepare(&sql) {
            Ok(_) => {
                let is_one_column = sql[BEFORE.len()..sql.len() - AFTER.len()].trim() == "?1";
                return Ok(Prepared { sql, columns, is_one_column });
            }
            Err(Error::SqlInputError { msg, offset, .. }) => (msg, usize::try_from(offset).unwrap_or(0)),
            Err(error) => return Err(CompileError::new(error.to_string())),
        };
        let mention = sql.get(offset..).filter(|_| message.starts_with("no such column")).and_then(read_mention);
        let Some((column, length)) = mention else {
            let growth: isize = edits.iter().filter(|(at, _)| *at < offset).map(|(_, growth)| growth).sum();
            let offset = offset.saturating_add_signed(-growth).saturating_sub(BEFORE.len());
            return Err(explain(&message, offset, text));
        };
        let index = columns.iter().position(|other: &Column| other.places == column.places).unwrap_or(columns.len());
        if index == columns.len() {
            columns.push(column);
        }
        let parameter = format!(" ?{} ", index + 1);
        let growth = parameter.len() as isize - length as isize;
        edits.iter_mut().filter(|(at, _)| *at > offset).for_each(|(at, _)| *at = at.saturating_add_signed(growth));
        edits.push((offset, growth));
        sql.replace_range(offset..offset + length, &parameter);
    }
    Err(CompileError::new(format!("the expression names columns more than {MAX_MENTIONS} times, which is the limit")))
}

/// Keeps the expression inside the parentheses that it is put in.
fn check_tokens(text: &str) -> Result<(), CompileError> {
    let mut depth = 0;
    for token in TOKEN.find_iter(text) {
        let refuse = |message: &str| Err(CompileError::at(token.start(), message));
        match token.as_str() {
            "(" if depth == MAX_DEPTH => {
                return refuse(&format!("the expression is nested more than {MAX_DEPTH} deep, which is the limit"));
            }
            "(" => depth += 1,
            ")" if depth == 0 => return refuse("syntax error: this ) closes nothing"),
            ")" => depth -= 1,
            ";" => return refuse("only one expression is allowed, with no semicolon"),
            name if name.trim_start_matches(['"', '`', '[']).to_lowercase().starts_with("rdi_")
                && text[token.end()..].trim_start().starts_with('(') =>
            {
                return refuse(&format!("no such function: {name}"));
            }
            sign if sign.starts_with(['?', ':', '@', '$', '#']) => {
                return refuse("parameters are not allowed; put a column's name in double quotes");
            }
            _ => {}
        }
    }
    text.find('\0').map_or(Ok(()), |offset| Err(CompileError::at(offset, "the expression holds a NUL character")))
}

/// The dotted name at the start of `sql`, and its length.
fn read_mention(sql: &str) -> Option<(Column, usize)> {
    let (mut names, mut length) = (Vec::new(), 0);
    loop {
        let found = NAME_AND_DOT.captures(&sql[length..])?;
        names.push(unquote(&found[1]));
        length += found[0].len();
        if found.get(2).is_none() {
            return Some((Column::new(names), length));
        }
    }
}

fn unquote(name: &str) -> String {
    let inside = || &name[1..name.len() - 1];
    match name.chars().next() {
        Some('"') => inside().replace("\"\"", "\""),
        Some('`') => inside().replace("``", "`"),
        Some('[') => inside().to_owned(),
        _ => name.to_owned(),
    }
}

fn explain(message: &str, offset: usize, text: &str) -> CompileError {
    if offset >= text.trim_end().len() {
        return CompileError::at(offset, "syntax error: the expression ends too early");
    }
    let message = message.trim_end_matches(&format!("{AFTER}\""));
    let help = match message.strip_prefix("no such function: ") {
        Some(name) => {
            let known = database::function_names();
            nearest(name, known.iter().map(String::as_str)).map(|known| format!("did you mean {known}()?"))
        }
        None => message.ends_with("syntax error").then(|| {
            "a column whose name is an SQL keyword goes in double quotes, and text in single quotes".to_owned()
        }),
    };
    CompileError::at(offset, message).help(help)
}

fn built_in(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Arena, parse_json};

    #[test]
    fn a_column_is_found_wherever_the_last_record_had_it() {
        let (column, arena) = (Column::new(vec!["a".to_owned()]), Arena::new());
        let records = [r#"{"b":0,"a":1}"#, r#"{"a":2,"A":0}"#, r#"{"A":0,"b":0,"a":3}"#, r#"{"A":4}"#, r#"{"b":0}"#];
        let found = records.map(|json| *column.get(&parse_json(json.as_bytes(), &arena).unwrap()));
        assert_eq!(found, [Value::Int(1), Value::Int(2), Value::Int(3), Value::Int(4), Value::Null]);
    }
}
