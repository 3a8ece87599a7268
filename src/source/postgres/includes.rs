//! Reads included rows, and finds the rows that include them.

use postgres_protocol::escape::escape_identifier;

use super::failure::Failure;
use super::handle::Postgres;
use super::reader::{Frame, IMPATIENCE, SAVEPOINT, cells, list, literals};
use crate::engine::ColumnPair;
use crate::error::PipelineError;
use crate::redis::SILENCE_TIMEOUT;
use crate::source::database::include_query::{ORDINAL, aliased, value_column};
use crate::source::database::{Cell, Form, Include, IncludeQuery, IncludeRequest, QueryFailure, Read, Tracked};

pub(super) struct Includes<'a>(pub &'a Postgres);

impl Includes<'_> {
    /// Adds the includes to rows that were just read, and ends their transaction.
    pub fn complete(&self, tracked: &Tracked, read: Read) -> Read {
        let chunk = match read? {
            Ok(chunk) if !tracked.includes.is_empty() => chunk.with_includes(tracked, self)?,
            ended => return Ok(ended),
        };
        let connection = &self.0.connection;
        connection.execute("ROLLBACK", SILENCE_TIMEOUT).map(|()| chunk).map_err(|failure| connection.error_of(failure))
    }

    pub fn check(&self, including: &Tracked, include: &Include) -> Result<Option<String>, PipelineError> {
        Ok(match self.run(IMPATIENCE, &IncludeRequest { including, include, values: &[], limit: 0 }, &mut |_| ())? {
            Ok(()) | Err(QueryFailure::Busy) => None,
            Err(QueryFailure::BadValue(_)) => Some("a literal is not of the type that its place needs".to_owned()),
            Err(QueryFailure::Refused(why)) => Some(why),
        })
    }

    /// Values are compared as they are when the included rows are read.
    pub fn including_condition(
        &self,
        including: &Tracked,
        include: &Include,
        values: &[Vec<String>],
    ) -> Result<String, PipelineError> {
        let (own, theirs) = (self.0.table_of(&include.tracked)?, self.0.table_of(including)?);
        let typed = |text: &String, pair: &ColumnPair| {
            let collation = own.loose_collation_of(&pair.own).map(|name| format!(" COLLATE {name}"));
            format!("CAST({} AS {}){}", literals([text]), own.sql_type_of(&pair.own), collation.unwrap_or_default())
        };
        let row = |values: &Vec<String>| {
            let values: Vec<_> = values.iter().zip(&include.join).map(|(text, pair)| typed(text, pair)).collect();
            format!("({})", values.join(", "))
        };
        let (columns, rows) = (list(include.join.iter().map(|pair| &pair.including)), values.iter().map(row));
        // IN is quicker to plan, but converts unlike types in another way than `=` does.
        Ok(match include.join.iter().all(|pair| own.sql_type_of(&pair.own) == theirs.sql_type_of(&pair.including)) {
            true => format!("({columns}) IN ({})", rows.collect::<Vec<_>>().join(", ")),
            false => format!("({})", rows.map(|row| format!("{row} = ({columns})")).collect::<Vec<_>>().join(" OR ")),
        })
    }

    fn sql(&self, request: &IncludeRequest) -> Result<String, PipelineError> {
        let &IncludeRequest { including, include, values, limit } = request;
        let (including, origin) = (self.0.table_of(including)?, self.0.table_of(&include.tracked)?.alone());
        let (mut arrays, mut names, mut tests) = (Vec::new(), Vec::new(), Vec::new());
        for (index, pair) in include.join.iter().enumerate() {
            let (name, sql_type) = (value_column(index), including.sql_type_of(&pair.including));
            arrays.push(format!("ARRAY[{}]::text[]", literals(values.iter().flat_map(|row| &row[index]))));
            tests.push(format!("{} = CAST({name} AS {sql_type})", escape_identifier(&pair.own)));
            names.push(name);
        }
        let values =
            format!("unnest({}) WITH ORDINALITY AS rdi__values ({}, {ORDINAL})", arrays.join(", "), names.join(", "));
        let (test, selected): (_, Vec<_>) =
            (tests.join(" AND "), include.values.iter().map(|value| value.sql.clone()).collect());
        if !include.is_indexed {
            return Ok(request.sql(&format!("{values} JOIN {origin} ON {test}"), &selected));
        }
        // The planner would often scan the whole table for each batch. This form makes it use the index, and keeps the order.
        let each = include.limit.filter(|_| include.form == Form::List).map_or(limit, |each| limit.min(each as usize));
        Ok(format!(
            "SELECT rdi__rows.* FROM {values}, LATERAL (SELECT {ORDINAL}{} FROM {origin} WHERE {test}{} {} LIMIT {each}) AS rdi__rows LIMIT {limit}",
            aliased(&selected),
            request.and_condition(),
            request.order_by(),
        ))
    }

    fn run(
        &self,
        start: &str,
        request: &IncludeRequest,
        take: &mut dyn FnMut(&[Cell]),
    ) -> Result<Result<(), QueryFailure>, PipelineError> {
        let (connection, table) = (&self.0.connection, self.0.table_of(&request.include.tracked)?);
        let sql =
            format!("{start}; SELECT {}; {}; {}", table.path_setting(), self.sql(request)?, table.unchanged_query());
        let mut frame = Frame::default();
        Ok(match connection.each_row(&sql, |row| frame.pass(row).iter().for_each(|row| take(&cells(row)))) {
            Ok(()) => frame.checked().map(drop).ok_or(QueryFailure::Busy),
            Err(failure) if failure.is_lock_timeout() => Err(QueryFailure::Busy),
            Err(Failure::Refused { code, message }) if code.starts_with("22") => Err(QueryFailure::BadValue(message)),
            Err(Failure::Refused { code, message }) if !code.starts_with("57P") => Err(QueryFailure::Refused(message)),
            Err(failure) => return Err(connection.error_of(failure)),
        })
    }
}

impl IncludeQuery for Includes<'_> {
    fn select(
        &self,
        request: &IncludeRequest,
        take: &mut dyn FnMut(&[Cell]),
    ) -> Result<Result<(), QueryFailure>, PipelineError> {
        // An earlier query may have failed. The transaction keeps its snapshot.
        self.run(&format!("ROLLBACK TO {SAVEPOINT}"), request, take)
    }
}
