//! Several expressions on one record as one statement, since running a statement costs more than most expressions.

use super::Query;
use super::columns::TOKEN;
use super::statement::Statement;
use crate::expr::{Context, EvalError};
use crate::record::Value;

pub struct Joint {
    statement: Statement,
    /// The place of each result among the expressions that were given.
    pub places: Vec<usize>,
}

impl Joint {
    /// `None` if it would spare no statement, or SQLite has no room for it.
    pub fn of<'q>(queries: impl Iterator<Item = Option<&'q Query>>) -> Option<Joint> {
        let (mut results, mut columns, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for (place, query) in queries.enumerate() {
            let Some(query) = query.filter(|query| !query.is_one_column) else { continue };
            results.push(renumbered(query.sql.strip_prefix("SELECT")?, columns.len())?);
            columns.extend(query.statement.columns.iter().cloned());
            places.push(place);
        }
        let sql = Some(format!("SELECT {}", results.join(","))).filter(|_| places.len() > 1)?;
        Some(Joint { statement: Statement::new(&sql, columns)?, places })
    }

    /// Gives each result to `take`, with its place. After an error, each expression must be run by itself: it may be
    /// excused, and has limits of its own.
    pub fn eval<'a>(
        &self,
        record: &Value<'a>,
        context: Context<'a>,
        mut take: impl FnMut(usize, Value<'a>),
    ) -> Result<(), EvalError> {
        let mut take = |index: usize, value| take(self.places[index], value);
        if self.statement.run_directly(record, context, &mut take).is_some() {
            return Ok(());
        }
        if self.statement.reads_any(record, |value| value.holds_unavailable()) {
            return Err(EvalError::Unavailable);
        }
        self.statement.run_in_sqlite(record, context, &mut take)
    }
}

/// With each parameter's number raised by `earlier`.
fn renumbered(sql: &str, earlier: usize) -> Option<String> {
    let (mut text, mut copied, mut tokens) = (String::new(), 0, TOKEN.find_iter(sql));
    while tokens.any(|token| token.as_str() == "?") {
        let number = tokens.next()?;
        text += &format!("{}{}", &sql[copied..number.start()], number.as_str().parse::<usize>().ok()? + earlier);
        copied = number.end();
    }
    Some(text + &sql[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Arena, parse_json};

    #[test]
    fn each_result_is_that_of_its_expression_alone() {
        let texts = ["a || '?1' || b", "b", "b * 2 + b -- ?1", "(SELECT max(c, \"?1\"))", "7"];
        let (queries, arena) = (texts.map(|text| Query::compile(text).unwrap()), Arena::new());
        let (record, context) = (parse_json(br#"{"a":"x","b":2,"c":3,"?1":4}"#, &arena).unwrap(), Context::new(&arena));
        let mut results = Vec::new();
        Joint::of(queries.iter().map(Some))
            .unwrap()
            .eval(&record, context, |place, value| results.push((place, value)))
            .unwrap();
        assert_eq!(results, [0, 2, 3, 4].map(|place| (place, queries[place].eval(record, context).unwrap())));
    }
}
