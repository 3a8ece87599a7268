//! Rewrites a statement so that it computes exactly with decimals, and compares by the rules of [`order`](crate::record::order).
//!
//! SQLite has no decimals or dates, and ranks any text above any number. So each comparison that could go wrong
//! becomes a call to one of the functions in [`typed`](super::typed).

use std::collections::BTreeSet;

use super::syntax::{self, Expr, is_among, is_choice};
use super::typed;
use crate::record::{Value, is_changed_by_float};

/// SQLite limits the arguments of a call.
const MAX_ARGUMENTS: usize = 100;
/// A few rewrites repeat an operand, which nesting could multiply without end.
const MAX_BYTES: usize = 1 << 20;

/// What these make of a decimal counts as a decimal.
const KEEPS_DECIMALS: &str = "abs ceil ceiling floor round trunc sign";

/// With `typed_from`, the parameter `typed_from + n` is column `n` with its type.
pub(super) fn statement(sql: &str, typed_from: Option<usize>) -> Option<String> {
    let writer = Writer { typed_from, sorts: false };
    Some(format!("SELECT {}", join(&syntax::results(sql)?, |result| writer.typed(result))?))
}

struct Writer {
    typed_from: Option<usize>,
    /// Within a subquery that orders its own columns, which hold no types.
    sorts: bool,
}

fn join<'e, 't: 'e>(
    items: impl IntoIterator<Item = &'e Expr<'t>>,
    write: impl FnMut(&'e Expr<'t>) -> Option<String>,
) -> Option<String> {
    items.into_iter().map(write).collect::<Option<Vec<_>>>().map(|texts| texts.join(", "))
}

fn negated(text: String, is_negated: bool) -> String {
    if is_negated { format!("(NOT {text})") } else { text }
}

fn has_collation(expr: &Expr) -> bool {
    matches!(expr, Expr::Infix(operator, _) if operator == "collate") || expr.children().into_iter().any(has_collation)
}

fn is_cast(expr: &Expr) -> bool {
    match expr {
        Expr::Group(only) if only.len() == 1 => is_cast(&only[0]),
        _ => matches!(expr, Expr::Call(name, _) if is_among(name, "cast")) && typed_cast(expr).is_none(),
    }
}

/// The operand and the type of a cast to a type that SQLite lacks.
fn typed_cast<'e, 't>(expr: &'e Expr<'t>) -> Option<(&'e Expr<'t>, String)> {
    let Expr::Call(name, arguments) = expr else { return None };
    let [Expr::Clauses(parts)] = arguments.as_slice() else { return None };
    let [operand, _, Expr::Word(type_name) | Expr::Call(type_name, _), ..] = parts.as_slice() else { return None };
    let is_lacking = is_among(type_name, "decimal numeric dec date time datetime timestamp timestamptz");
    (is_among(name, "cast") && is_lacking).then(|| (operand, type_name.to_ascii_lowercase()))
}

fn is_number(expr: &Expr) -> bool {
    match expr {
        Expr::Prefix("-", operand) => is_number(operand),
        _ => matches!(expr, Expr::Word(word) if word.starts_with(|first: char| first.is_ascii_digit() || first == '.')),
    }
}

fn sorts(expr: &Expr) -> bool {
    match expr {
        Expr::Word(word) => is_among(word, "order"),
        Expr::Call(name, arguments) if is_among(name, "min max") && arguments.len() == 1 => true,
        _ => expr.children().into_iter().any(sorts),
    }
}

/// SQLite drops such an expression unread, so the names in it have not been made parameters.
fn constant_truth(expr: &Expr) -> Option<bool> {
    match expr {
        Expr::Word(word) if is_among(word, "0 false") => Some(false),
        Expr::Group(only) if only.len() == 1 => constant_truth(&only[0]),
        Expr::Infix(operator, pair) => match (operator.as_str(), &pair[1]) {
            ("and", _) => pair.iter().find_map(|one| constant_truth(one).filter(|holds| !holds)),
            ("in" | "not in", Expr::Group(items)) if items.is_empty() => Some(operator != "in"),
            _ => None,
        },
        _ => None,
    }
}

fn is_subquery(items: &[Expr]) -> bool {
    matches!(items.first(), Some(Expr::Clauses(_)))
}

/// The items of a row value such as `(a, b)`, or else the expression alone. `None` if a subquery may give a row.
fn items_of<'e, 't>(expr: &'e Expr<'t>) -> Option<Vec<&'e Expr<'t>>> {
    match expr {
        Expr::Group(items) if items.len() > 1 => (!is_subquery(items)).then(|| items.iter().collect()),
        _ => Some(vec![expr]),
    }
}

/// The digits of a numeric literal that SQLite would round.
fn long_literal(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Prefix("-", operand) if let Expr::Word(_) = **operand => Some(format!("-{}", long_literal(operand)?)),
        Expr::Word(digits) if digits.starts_with(|first: char| first.is_ascii_digit()) => {
            let is_rounded = digits.parse::<i64>().is_err() && is_changed_by_float(digits, digits.parse().ok()?);
            is_rounded.then(|| (*digits).to_owned())
        }
        _ => None,
    }
}

/// The columns whose numbers become a part of the result.
fn add_terms(expr: &Expr, columns: &mut BTreeSet<usize>) {
    let terms = match expr {
        Expr::Column(number) => return columns.extend([*number]),
        Expr::Infix(operator, _) if is_among(operator, "+ - * / %") => expr.children(),
        Expr::Prefix("-", _) => expr.children(),
        Expr::Call(name, _) if is_among(name, KEEPS_DECIMALS) => expr.children(),
        _ => expr.choices().unwrap_or_default(),
    };
    terms.into_iter().for_each(|term| add_terms(term, columns));
}

impl Writer {
    fn has_type(&self, expr: &Expr) -> bool {
        let parts = match expr {
            Expr::Column(_) => return self.typed_from.is_some(),
            Expr::Call(..) if typed_cast(expr).is_some() => return true,
            Expr::Call(name, _) if is_among(name, KEEPS_DECIMALS) => expr.children(),
            Expr::Infix(operator, _) if is_among(operator, "+ - * / %") => expr.children(),
            Expr::Prefix("-", _) => expr.children(),
            _ => expr.choices().unwrap_or_default(),
        };
        parts.into_iter().any(|part| self.has_type(part))
    }

    /// As the text or the number that it is stored as.
    fn plain(&self, expr: &Expr) -> Option<String> {
        match expr {
            _ if self.sorts => self.converted("rdi_number", expr),
            Expr::Column(number) => Some(format!("?{number}")),
            _ => self.converted("rdi_plain", expr),
        }
    }

    fn converted(&self, function: &str, expr: &Expr) -> Option<String> {
        let text = self.typed(expr)?;
        Some(if self.has_type(expr) { format!("{function}({text})") } else { text })
    }

    /// As an argument of a comparison.
    fn compared(&self, expr: &Expr) -> Option<String> {
        match long_literal(expr).filter(|_| self.typed_from.is_some()) {
            Some(digits) => Some(format!("x'{}'", hex::encode(typed::encode(Value::BigNumber(&digits))?))),
            None => self.typed(expr),
        }
    }

    /// With its type, if it has one.
    fn typed(&self, expr: &Expr) -> Option<String> {
        let text = match expr {
            Expr::Column(number) => format!("?{}", number + self.typed_from.unwrap_or(0)),
            Expr::Word(word) => (*word).to_owned(),
            Expr::Group(only) if only.len() == 1 => format!("({})", self.typed(&only[0])?),
            Expr::Group(items) => format!("({})", join(items, |item| self.plain(item))?),
            Expr::Clauses(parts) => {
                let inner = Writer { sorts: self.sorts || sorts(expr), ..*self };
                parts.iter().map(|part| inner.plain(part)).collect::<Option<Vec<_>>>()?.join(" ")
            }
            Expr::Prefix("-", operand) if self.has_type(operand) => {
                format!("rdi_compute('-', 0, {})", self.typed(operand)?)
            }
            Expr::Prefix("+", operand) => format!("+ {}", self.typed(operand)?),
            Expr::Prefix(operator, operand) => format!("{operator} {}", self.converted("rdi_term", operand)?),
            Expr::Call(..) if let Some((operand, type_name)) = typed_cast(expr) => match type_name.as_str() {
                "decimal" | "numeric" | "dec" => format!("rdi_decimal({})", self.typed(operand)?),
                _ => format!("rdi_time({}, '{type_name}')", self.typed(operand)?),
            },
            Expr::Call(name, arguments) if is_among(name, KEEPS_DECIMALS) && self.has_type(expr) => {
                self.decimal_if_of_decimals(self.call(name, arguments)?, expr)
            }
            Expr::Call(name, arguments) => self.call(name, arguments)?,
            Expr::Infix(..) if let Some(holds) = constant_truth(expr) => u8::from(holds).to_string(),
            Expr::Infix(operator, pair) => self.infix(operator, expr, pair)?,
            Expr::Between { is_negated, operands } => self.between(*is_negated, expr, operands)?,
            Expr::Case { subject, arms, otherwise } => self.case(subject.as_deref(), arms, otherwise.as_deref())?,
        };
        Some(text).filter(|text| text.len() <= MAX_BYTES)
    }

    fn decimal_if_of_decimals(&self, text: String, expr: &Expr) -> String {
        let mut terms = BTreeSet::new();
        add_terms(expr, &mut terms);
        let terms: Vec<_> = terms.iter().filter_map(|term| Some(format!("?{}", term + self.typed_from?))).collect();
        terms
            .chunks(MAX_ARGUMENTS)
            .fold(text, |text, some| format!("rdi_compute('*', {text}, rdi_one({}))", some.join(", ")))
    }

    fn call(&self, name: &str, arguments: &[Expr]) -> Option<String> {
        let is_ours = is_among(name, "min max nullif") && arguments.len() > 1 && !arguments.iter().any(has_collation);
        if is_ours && (!is_among(name, "nullif") || arguments.iter().any(|argument| self.has_type(argument))) {
            return Some(format!("rdi_{name}({})", join(arguments, |argument| self.compared(argument))?));
        }
        // With one of these modifiers, the job has said what the number counts.
        let is_read_as_number =
            |argument: &Expr| matches!(argument, Expr::Word(word) if is_among(word, "'unixepoch' 'julianday' 'auto'"));
        let takes_times = is_among(name, "date time datetime julianday unixepoch strftime timediff")
            && !arguments.iter().any(is_read_as_number);
        let argument = |(place, argument)| match () {
            () if is_choice(name, place, arguments.len()) && !is_among(name, "min max nullif") => self.typed(argument),
            () if takes_times => self.converted("rdi_iso", argument),
            () if is_among(name, "round") && place == 0 && self.has_type(argument) => {
                let places = arguments.get(1).map_or(Some("0".to_owned()), |places| self.plain(places))?;
                Some(format!("rdi_rounded({}, {places})", self.typed(argument)?))
            }
            () if is_among(name, "abs") => self.converted("rdi_term", argument),
            () => self.plain(argument),
        };
        Some(format!("{name}({})", arguments.iter().enumerate().map(argument).collect::<Option<Vec<_>>>()?.join(", ")))
    }

    fn infix(&self, operator: &str, whole: &Expr, [left, right]: &[Expr; 2]) -> Option<String> {
        let is_negated = operator.contains("not") || matches!(operator, "!=" | "<>");
        // A collation is for text against text.
        let pairs = || self.pairs(left, right).filter(|_| !has_collation(whole) || is_number(left) || is_number(right));
        let is_keyword = matches!(right, Expr::Word(word) if is_among(word, "null true false"));
        match operator {
            "<" | "<=" | ">" | ">=" if let Some(pairs) = pairs() => Some(format!(
                "(rdi_order({}) {operator} 0)",
                join(pairs.into_iter().flatten(), |one| self.compared(one))?
            )),
            "=" | "==" | "!=" | "<>" if let Some(pairs) = pairs().filter(|pairs| self.needs_types(pairs)) => {
                Some(negated(self.all_equal("rdi_find", &pairs)?, is_negated))
            }
            "is" | "is not" if let Some(pairs) = pairs().filter(|pairs| !is_keyword && self.needs_types(pairs)) => {
                Some(negated(self.all_equal("rdi_is", &pairs)?, is_negated))
            }
            "in" | "not in"
                if !has_collation(whole)
                    && let Some(test) = self.member(left, right) =>
            {
                Some(negated(test?, is_negated))
            }
            "+" | "-" | "*" | "/" | "%" if self.has_type(whole) => {
                Some(format!("rdi_compute('{operator}', {}, {})", self.compared(left)?, self.compared(right)?))
            }
            _ => Some(format!("{} {operator} {}", self.plain(left)?, self.plain(right)?)),
        }
    }

    /// The items of two row values, side by side.
    fn pairs<'e, 't>(&self, left: &'e Expr<'t>, right: &'e Expr<'t>) -> Option<Vec<[&'e Expr<'t>; 2]>> {
        let (left, right) = (items_of(left)?, items_of(right)?);
        (left.len() == right.len()).then(|| left.into_iter().zip(right).map(<[_; 2]>::from).collect())
    }

    /// A cast converts the other side too, which SQLite does best.
    fn needs_types(&self, pairs: &[[&Expr; 2]]) -> bool {
        pairs.iter().flatten().any(|one| self.has_type(one)) && !pairs.iter().flatten().any(|one| is_cast(one))
    }

    fn all_equal(&self, function: &str, pairs: &[[&Expr; 2]]) -> Option<String> {
        let test = |pair: &[&Expr; 2]| Some(format!("{function}({}) > 0", join(*pair, |one| self.compared(one))?));
        Some(format!("({})", pairs.iter().map(test).collect::<Option<Vec<_>>>()?.join(" AND ")))
    }

    /// `None` where SQLite's own `IN` is right.
    fn member(&self, subject: &Expr, list: &Expr) -> Option<Option<String>> {
        let any = |tests: Option<Vec<String>>| Some(tests.map(|tests| format!("({})", tests.join(" OR "))));
        match list {
            Expr::Group(items) if !is_subquery(items) => {
                let rows = items.iter().map(|item| self.pairs(subject, item)).collect::<Option<Vec<_>>>()?;
                match rows.iter().find(|pairs| self.needs_types(pairs))?.len() {
                    1 => {
                        any(items.chunks(MAX_ARGUMENTS).map(|some| Some(self.find(subject, some)? + " > 0")).collect())
                    }
                    _ => any(rows.iter().map(|pairs| self.all_equal("rdi_find", pairs)).collect()),
                }
            }
            _ if self.has_type(subject) => {
                let test = |form| Some(format!("{} IN {}", self.converted(form, subject)?, self.plain(list)?));
                any(["rdi_plain", "rdi_number"].into_iter().map(test).collect())
            }
            _ => None,
        }
    }

    fn find<'e, 't: 'e>(&self, subject: &Expr, items: impl IntoIterator<Item = &'e Expr<'t>>) -> Option<String> {
        Some(format!("rdi_find({}, {})", self.compared(subject)?, join(items, |item| self.compared(item))?))
    }

    fn between(&self, is_negated: bool, whole: &Expr, operands: &[Expr; 3]) -> Option<String> {
        let are_scalars = operands.iter().all(|one| items_of(one).is_some_and(|items| items.len() == 1));
        if are_scalars && !has_collation(whole) {
            return Some(negated(format!("rdi_between({})", join(operands, |one| self.compared(one))?), is_negated));
        }
        let order = |bound| {
            Some(format!(
                "rdi_order({})",
                join(self.pairs(&operands[0], bound)?.into_iter().flatten(), |one| self.compared(one))?
            ))
        };
        if let Some((low, high)) = order(&operands[1]).zip(order(&operands[2])).filter(|_| !has_collation(whole)) {
            return Some(negated(format!("({low} >= 0 AND {high} <= 0)"), is_negated));
        }
        let [subject, low, high] = operands.each_ref().map(|one| self.plain(one));
        Some(format!("{} {} BETWEEN {} AND {}", subject?, if is_negated { "NOT" } else { "" }, low?, high?))
    }

    fn case<'t>(&self, subject: Option<&Expr<'t>>, arms: &[[Expr<'t>; 2]], otherwise: Option<&Expr>) -> Option<String> {
        let tests = || arms.iter().map(|[test, _]| test);
        let needs_types = |subject: &Expr<'t>| {
            let pairs: Option<Vec<_>> = tests().map(|test| self.pairs(subject, test)?.try_into().ok()).collect();
            pairs.is_some_and(|pairs: Vec<[_; 1]>| self.needs_types(pairs.as_flattened()))
                && !tests().any(has_collation)
                && !has_collation(subject)
        };
        // The arms are then chosen by their number.
        let (mut text, typed_subject) = ("CASE ".to_owned(), subject.filter(|subject| needs_types(subject)));
        if let Some(subject) = typed_subject {
            text += "coalesce(";
            for (index, some) in arms.chunks(MAX_ARGUMENTS).enumerate() {
                let found = self.find(subject, some.iter().map(|[test, _]| test))?;
                text += &format!("nullif({found}, 0) + {}, ", index * MAX_ARGUMENTS);
            }
            text += "0)";
        } else if let Some(subject) = subject {
            text += &self.plain(subject)?;
        }
        for (number, [test, result]) in (1..).zip(arms) {
            let test = if typed_subject.is_some() { format!("{number}") } else { self.plain(test)? };
            text += &format!(" WHEN {test} THEN {}", self.typed(result)?);
        }
        if let Some(otherwise) = otherwise {
            text += &format!(" ELSE {}", self.typed(otherwise)?);
        }
        Some(text + " END")
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use rusqlite::Connection;

    use super::super::Query;
    use super::super::statement::from_sql;
    use crate::expr::Context;
    use crate::record::{Arena, Object, Value};

    fn expression(random: &mut Rng, depth: usize) -> String {
        const LEAVES: [&str; 8] = ["a", "b", "c", "n", "0", "2", "2.5", "NULL"];
        const FORMS: [&str; 40] = [
            "@ + @",
            "@ - @",
            "@ * @",
            "@ / @",
            "@ % @",
            "@ < @",
            "@ >= @",
            "@ = @",
            "@ <> @",
            "@ IS @",
            "@ IS NOT @",
            "@ IS DISTINCT FROM @",
            "@ IS NOT DISTINCT FROM @",
            "@ IS NOT DISTINCT FROM NOT @",
            "@ ISNULL",
            "@ NOTNULL",
            "@ NOT NULL",
            "@ & @",
            "NOT @",
            "- @",
            "@ IN (@)",
            "@ NOT IN (@, @)",
            "@ BETWEEN (@) AND @",
            "@ AND @",
            "@ OR @",
            "(NOT @)",
            "(- @)",
            "(@)",
            "(@ BETWEEN (@) AND (@))",
            "(@ NOT BETWEEN (@) AND (@))",
            "(@ IN (@, @))",
            "(@ NOT IN (@))",
            "((@) IN ())",
            "CASE @ WHEN @ THEN @ ELSE @ END",
            "CASE WHEN @ THEN @ END",
            "min(@, @)",
            "coalesce(@, @)",
            "nullif(@, @)",
            "((@, @) < (@, @))",
            "iif(@, @, abs(@))",
        ];
        if depth == 0 || random.u8(..5) == 0 {
            return LEAVES[random.usize(..LEAVES.len())].to_owned();
        }
        let mut parts = FORMS[random.usize(..FORMS.len())].split('@');
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |text, part| text + &expression(random, depth - 1) + part)
    }

    #[test]
    fn on_plain_numbers_a_rewritten_expression_gives_what_sqlite_does() {
        let (judge, mut random) = (Connection::open_in_memory().unwrap(), Rng::with_seed(1));
        let columns = [
            ("a", Value::Int(7)),
            ("b", Value::Int(-2)),
            ("c", Value::Float(2.5)),
            ("n", Value::Null),
            ("d", Value::Decimal("1.0")),
        ];
        for _ in 0..3000 {
            let (text, arena) = (expression(&mut random, 3), Arena::new());
            let sql = format!("SELECT {text} FROM (SELECT +7 a, -2 b, +2.5 c, NULL n)");
            let expected = judge.query_row(&sql, (), |row| Ok(from_sql(row, 0, &arena).unwrap())).unwrap();
            // Reading a decimal picks the statement that knows types.
            for text in [text.clone(), format!("CASE WHEN d IS NOT NULL THEN {text} END")] {
                let result =
                    Query::compile(&text).expect(&text).eval(Object::new(&columns).into(), Context::new(&arena));
                assert_eq!(result, Ok(expected), "{text}");
            }
        }
    }
}
