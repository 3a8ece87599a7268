//! Evaluates the common operators without SQLite, for which running a statement costs more than the work.
//!
//! It gives `None` wherever SQLite would convert a value, or fail. SQLite then runs the statement, and a test holds the
//! two against each other.

use std::cmp::Ordering;
use std::fmt::Write;

use bumpalo::collections::String as ArenaString;

use super::syntax::{self, Expr, is_among};
use crate::expr::Context;
use crate::record::Value;
use crate::record::order::order;

/// The first second of the year 10000.
const END_OF_TIME: i64 = 253_402_300_800;
/// Up to here SQLite and Rust read digits as the same float.
const EXACT_DIGITS: usize = 15;

pub(super) enum Node {
    /// From 0.
    Column(usize),
    Constant(Value<'static>),
    Text(String),
    /// `||` gives null for a null, and `concat` leaves it out.
    Concat {
        parts: Vec<Node>,
        skips_nulls: bool,
    },
    Arithmetic(u8, Box<[Node; 2]>),
    Compare(fn(Ordering) -> bool, Box<[Node; 2]>),
    /// `AND` is decided by a false operand, and `OR` by a true one.
    Logic {
        decided_by: bool,
        operands: Vec<Node>,
    },
    Case {
        arms: Vec<[Node; 2]>,
        otherwise: Box<Node>,
    },
    Coalesce(Vec<Node>),
    Unary(Unary, Box<Node>),
    /// A format of `strftime`, and seconds since 1970.
    Time(String, Box<Node>),
}

#[derive(Clone, Copy)]
pub(super) enum Unary {
    Not,
    IsNull,
    Negate,
    Abs,
    Floor,
    Ceil,
    Upper,
    Lower,
    Length,
    ToReal,
    ToInteger,
    ToText,
}

/// One for each result of a `SELECT`. `None` if any has a part that only SQLite knows.
pub(super) fn compile(sql: &str) -> Option<Vec<Node>> {
    syntax::results(sql)?.iter().map(Node::of).collect()
}

/// Returns a column's value, if SQLite would be given it as it is.
pub(super) fn operand<'a>(value: &Value<'a>, max_bytes: usize) -> Option<Value<'a>> {
    match *value {
        Value::Null | Value::Int(_) | Value::Float(_) => Some(*value),
        Value::Text(text) if text.len() < max_bytes => Some(*value),
        Value::Bool(flag) => Some(Value::Int(flag.into())),
        _ => None,
    }
}

fn short_decimal(text: &str) -> Option<f64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_short = digits.len() <= EXACT_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|_| is_short)
}

fn text_literal(expr: &Expr) -> Option<String> {
    let Expr::Word(word) = expr else { return None };
    Some(word.strip_prefix('\'')?.strip_suffix('\'')?.replace("''", "'"))
}

fn comparison(operator: &str) -> Option<fn(Ordering) -> bool> {
    Some(match operator {
        "=" | "==" => Ordering::is_eq,
        "!=" | "<>" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return None,
    })
}

impl Node {
    fn of(expr: &Expr) -> Option<Node> {
        Some(match expr {
            Expr::Column(number) => Node::Column(number - 1),
            Expr::Word(_) if let Some(text) = text_literal(expr) => Node::Text(text),
            Expr::Word(word) if is_among(word, "null") => Node::Constant(Value::Null),
            Expr::Word(word) if word.contains('.') => Node::Constant(Value::Float(short_decimal(word)?)),
            Expr::Word(word) => Node::Constant(Value::Int(word.parse().ok()?)),
            Expr::Group(only) if only.len() == 1 => Node::of(&only[0])?,
            Expr::Prefix("-", operand) => Node::unary(Unary::Negate, operand)?,
            Expr::Prefix(word, operand) if is_among(word, "not") => Node::unary(Unary::Not, operand)?,
            Expr::Infix(operator, pair) => Node::of_infix(operator, pair)?,
            Expr::Call(name, arguments) => Node::of_call(&name.to_ascii_lowercase(), arguments)?,
            // Only a column is repeated, so that nesting cannot multiply the work.
            Expr::Between { is_negated, operands } if let [subject @ Expr::Column(_), low, high] = &**operands => {
                let operands = vec![Node::compare(">=", subject, low)?, Node::compare("<=", subject, high)?];
                Node::Logic { decided_by: false, operands }.negated_if(*is_negated)
            }
            Expr::Case { subject, arms, otherwise } => {
                let test = |test| match subject.as_deref() {
                    Some(subject @ Expr::Column(_)) => Node::compare("=", subject, test),
                    Some(_) => None,
                    None => Node::of(test),
                };
                Node::Case {
                    arms: arms
                        .iter()
                        .map(|[when, then]| Some([test(when)?, Node::of(then)?]))
                        .collect::<Option<_>>()?,
                    otherwise: otherwise.as_deref().map_or(Some(Node::Constant(Value::Null)), Node::of)?.into(),
                }
            }
            _ => return None,
        })
    }

    fn of_infix(operator: &str, pair @ [left, right]: &[Expr; 2]) -> Option<Node> {
        Some(match (operator, right) {
            ("||", _) => {
                let mut parts = match Node::of(left)? {
                    Node::Concat { parts, skips_nulls: false } => parts,
                    first => vec![first],
                };
                parts.push(Node::of(right)?);
                Node::Concat { parts, skips_nulls: false }
            }
            ("+" | "-" | "*" | "/" | "%", _) => {
                Node::Arithmetic(operator.as_bytes()[0], [Node::of(left)?, Node::of(right)?].into())
            }
            ("and" | "or", _) => Node::Logic { decided_by: operator == "or", operands: Node::all(pair)? },
            ("is" | "is not", Expr::Word(word)) if is_among(word, "null") => {
                Node::unary(Unary::IsNull, left)?.negated_if(operator != "is")
            }
            ("in" | "not in", Expr::Group(items)) if matches!(left, Expr::Column(_)) => {
                let operands = items.iter().map(|item| Node::compare("=", left, item)).collect::<Option<_>>()?;
                Node::Logic { decided_by: true, operands }.negated_if(operator != "in")
            }
            _ => Node::compare(operator, left, right)?,
        })
    }

    fn of_call(name: &str, arguments: &[Expr]) -> Option<Node> {
        let time = |format: &str, seconds, modifier| {
            let is_known = format.split('%').skip(1).all(|rest| rest.starts_with(['Y', 'm', 'd', 'H', 'M', 'S']));
            (is_known && text_literal(modifier)? == "unixepoch")
                .then_some(Node::Time(format.to_owned(), Node::of(seconds)?.into()))
        };
        match (name, arguments) {
            ("concat", _) => Some(Node::Concat { parts: Node::all(arguments)?, skips_nulls: true }),
            ("coalesce" | "ifnull", _) => Some(Node::Coalesce(Node::all(arguments)?)),
            ("iif", [test, then, otherwise]) => Some(Node::Case {
                arms: vec![[Node::of(test)?, Node::of(then)?]],
                otherwise: Node::of(otherwise)?.into(),
            }),
            ("strftime", [format, seconds, modifier]) => time(&text_literal(format)?, seconds, modifier),
            ("date", [seconds, modifier]) => time("%Y-%m-%d", seconds, modifier),
            ("datetime", [seconds, modifier]) => time("%Y-%m-%d %H:%M:%S", seconds, modifier),
            ("cast", [Expr::Clauses(parts)]) if let [operand, _, Expr::Word(to)] = parts.as_slice() => {
                match to.to_ascii_lowercase().as_str() {
                    "real" => Node::unary(Unary::ToReal, operand),
                    "int" | "integer" => Node::unary(Unary::ToInteger, operand),
                    "text" => Node::unary(Unary::ToText, operand),
                    _ => None,
                }
            }
            ("abs", [only]) => Node::unary(Unary::Abs, only),
            ("floor", [only]) => Node::unary(Unary::Floor, only),
            ("ceil" | "ceiling", [only]) => Node::unary(Unary::Ceil, only),
            ("upper", [only]) => Node::unary(Unary::Upper, only),
            ("lower", [only]) => Node::unary(Unary::Lower, only),
            ("length", [only]) => Node::unary(Unary::Length, only),
            _ => None,
        }
    }

    fn all(exprs: &[Expr]) -> Option<Vec<Node>> {
        exprs.iter().map(Node::of).collect()
    }

    fn unary(operator: Unary, operand: &Expr) -> Option<Node> {
        Some(Node::Unary(operator, Node::of(operand)?.into()))
    }

    fn compare(operator: &str, left: &Expr, right: &Expr) -> Option<Node> {
        Some(Node::Compare(comparison(operator)?, [Node::of(left)?, Node::of(right)?].into()))
    }

    fn negated_if(self, is_negated: bool) -> Node {
        if is_negated { Node::Unary(Unary::Not, self.into()) } else { self }
    }

    /// `columns` come from [`operand`].
    #[inline(always)]
    pub fn eval<'a>(&self, columns: &[Value<'a>], context: &Context<'a>) -> Option<Value<'a>> {
        // Most nodes are leaves, which cost no call this way.
        match self {
            Node::Column(index) => Some(columns[*index]),
            Node::Constant(value) => Some(*value),
            _ => self.eval_other(columns, context),
        }
    }

    fn eval_other<'a>(&self, columns: &[Value<'a>], context: &Context<'a>) -> Option<Value<'a>> {
        let eval = |node: &Node| node.eval(columns, context);
        Some(match self {
            Node::Column(_) | Node::Constant(_) => eval(self)?,
            Node::Text(text) => Value::Text(context.arena.alloc_str(text)),
            Node::Concat { parts, skips_nulls } => {
                let values = context.arena.alloc_slice_fill_copy(parts.len(), Value::Null);
                parts
                    .iter()
                    .zip(&mut *values)
                    .try_for_each(|(part, value)| eval(part).map(|result| *value = result))?;
                // SQLite fails on parts that are too long together, also if a later one is null.
                let text = join(values, context)?;
                if !skips_nulls && values.iter().any(|value| value.is_null()) { Value::Null } else { text }
            }
            Node::Arithmetic(operator, pair) => compute(*operator, eval(&pair[0])?, eval(&pair[1])?)?,
            Node::Compare(holds, pair) => match (eval(&pair[0])?, eval(&pair[1])?) {
                (Value::Null, _) | (_, Value::Null) => Value::Null,
                (a, b) if matches!(a, Value::Text(_)) == matches!(b, Value::Text(_)) => {
                    Value::Int(holds(order(a, b).ok()?).into())
                }
                _ => return None,
            },
            // SQLite may evaluate any operand, and so fail on any.
            Node::Logic { decided_by, operands } => {
                let mut result = Some(!decided_by);
                for operand in operands {
                    let next = truth(eval(operand)?)?;
                    result =
                        if [result, next].contains(&Some(*decided_by)) { Some(*decided_by) } else { result.and(next) };
                }
                result.map_or(Value::Null, |holds| Value::Int(holds.into()))
            }
            Node::Case { arms, otherwise } => {
                for [test, result] in arms {
                    if truth(eval(test)?)? == Some(true) {
                        return eval(result);
                    }
                }
                eval(otherwise)?
            }
            Node::Coalesce(choices) => {
                choices.iter().map(eval).find(|value| *value != Some(Value::Null)).unwrap_or(Some(Value::Null))?
            }
            Node::Unary(operator, operand) => operator.apply(eval(operand)?, context)?,
            Node::Time(format, seconds) => match eval(seconds)? {
                Value::Null => Value::Null,
                Value::Int(seconds @ 0..END_OF_TIME) if 2 * format.len() < context.max_bytes => {
                    format_time(format, seconds, context)?
                }
                _ => return None,
            },
        })
    }
}

impl Unary {
    fn apply<'a>(self, value: Value<'a>, context: &Context<'a>) -> Option<Value<'a>> {
        Some(match (self, value) {
            (Unary::IsNull, _) => Value::Int(value.is_null().into()),
            (_, Value::Null) => Value::Null,
            (Unary::Not, _) => Value::Int((!truth(value)??).into()),
            (Unary::Negate, Value::Int(int)) => Value::Int(int.checked_neg()?),
            (Unary::Negate, Value::Float(float)) if float != 0.0 => Value::Float(-float),
            (Unary::Abs, Value::Int(int)) => Value::Int(int.checked_abs()?),
            (Unary::Abs, Value::Float(float)) if float != 0.0 => Value::Float(float.abs()),
            (Unary::Floor | Unary::Ceil | Unary::ToInteger, Value::Int(_))
            | (Unary::ToReal, Value::Float(_))
            | (Unary::ToText, Value::Text(_)) => value,
            (Unary::Floor, Value::Float(float)) => Value::Float(float.floor()),
            (Unary::Ceil, Value::Float(float)) => Value::Float(float.ceil()),
            (Unary::Upper | Unary::Lower, Value::Text(text)) => {
                let copy = context.arena.alloc_str(text);
                if matches!(self, Unary::Upper) {
                    copy.make_ascii_uppercase()
                } else {
                    copy.make_ascii_lowercase()
                }
                Value::Text(copy)
            }
            (Unary::Length, Value::Text(text)) if !text.contains('\0') => Value::Int(text.chars().count() as i64),
            (Unary::ToReal, Value::Int(int)) => Value::Float(int as f64),
            (Unary::ToReal, Value::Text(text)) => Value::Float(short_decimal(text)?),
            (Unary::ToInteger, Value::Float(float)) => Value::Int(float as i64),
            (Unary::ToInteger, Value::Text(text)) => Value::Int(text.parse().ok()?),
            (Unary::ToText, Value::Int(_)) => join(&[value], context)?,
            _ => return None,
        })
    }
}

/// The inner `None` is SQL's unknown.
fn truth(value: Value) -> Option<Option<bool>> {
    match value {
        Value::Null => Some(None),
        Value::Int(int) => Some(Some(int != 0)),
        Value::Float(float) => Some(Some(float != 0.0)),
        _ => None,
    }
}

fn join<'a>(values: &[Value], context: &Context<'a>) -> Option<Value<'a>> {
    const LONGEST_INTEGER: usize = 20;
    let length: usize = values.iter().map(|value| value.as_text().map_or(LONGEST_INTEGER, str::len)).sum();
    let mut text =
        ArenaString::with_capacity_in(Some(length).filter(|length| *length < context.max_bytes)?, context.arena);
    for value in values {
        match value {
            Value::Text(part) => text.push_str(part),
            Value::Int(int) => text.push_str(itoa::Buffer::new().format(*int)),
            Value::Null => {}
            _ => return None,
        }
    }
    Some(Value::Text(text.into_bump_str()))
}

fn compute(operator: u8, a: Value, b: Value) -> Option<Value<'static>> {
    let float = |value| match value {
        Value::Int(int) => Some(int as f64),
        Value::Float(float) => Some(float),
        _ => None,
    };
    match (a, b) {
        (Value::Null, _) | (_, Value::Null) => Some(Value::Null),
        (Value::Int(a), Value::Int(b)) => match operator {
            b'+' => a.checked_add(b),
            b'-' => a.checked_sub(b),
            b'*' => a.checked_mul(b),
            b'/' => a.checked_div(b),
            _ => a.checked_rem(b),
        }
        .map(Value::Int),
        _ => match (operator, float(a)?, float(b)?) {
            (b'+', a, b) => Some(a + b),
            (b'-', a, b) => Some(a - b),
            (b'*', a, b) => Some(a * b),
            (b'/', a, b) => Some(a / b),
            _ => None,
        }
        .filter(|result| result.is_finite())
        .map(Value::Float),
    }
}

fn format_time<'a>(format: &str, seconds: i64, context: &Context<'a>) -> Option<Value<'a>> {
    let time = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds).ok()?);
    let (mut text, mut letters) = (ArenaString::with_capacity_in(2 * format.len(), context.arena), format.chars());
    while let Some(letter) = letters.next() {
        let number = match letter {
            '%' => match letters.next()? {
                'Y' => {
                    text.write_str(itoa::Buffer::new().format(time.year())).ok()?;
                    continue;
                }
                'm' => time.month(),
                'd' => time.day(),
                'H' => time.hour(),
                'M' => time.minute(),
                _ => time.second(),
            },
            _ => {
                text.push(letter);
                continue;
            }
        };
        text.extend([number / 10, number % 10].map(|digit| char::from(b'0' + digit as u8)));
    }
    Some(Value::Text(text.into_bump_str()))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::super::Query;
    use crate::expr::Context;
    use crate::record::{Arena, Object, Value};

    const FORMS: &str = "@ + @; @ - @; @ * @; @ / @; @ % @; @ < @; @ >= @; @ = @; @ <> @; @ || @; @ AND @; @ OR @; (NOT @); (- @); (@);
        @ ISNULL; @ NOTNULL; @ NOT NULL; @ IS NOT DISTINCT FROM NOT @;
        (@ IS NULL); (@ IS NOT NULL); (a BETWEEN (@) AND (@)); (b NOT BETWEEN (@) AND (@)); (a IN (@, @)); (b NOT IN (@));
        CASE a WHEN @ THEN @ ELSE @ END; CASE WHEN @ THEN @ END; coalesce(@, @); ifnull(@, @); iif(@, @, @); concat(@, @, @);
        abs(@); floor(@); ceil(@); upper(@); lower(@); length(@); CAST(@ AS REAL); CAST(@ AS INTEGER); CAST(@ AS text);
        strftime('%Y/%m/%d é %H%M%S', @, 'unixepoch'); date(@, 'unixepoch'); datetime(@, 'unixepoch')";

    fn expression(random: &mut Rng, depth: usize) -> String {
        if depth == 0 || random.u8(..4) == 0 {
            return random
                .choice(["a", "b", "c", "a", "b", "0", "3", "2.5", ".1", "NULL", "'it''s'", "''"])
                .unwrap()
                .to_owned();
        }
        let mut parts = random.choice(Vec::from_iter(FORMS.split(';'))).unwrap().split('@');
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |text, part| text + &expression(random, depth - 1) + part)
    }

    fn value<'a>(random: &mut Rng, arena: &'a Arena) -> Value<'a> {
        let digits = format!("{}.{}", random.i64(-99_999_999..99_999_999), random.u32(..999_999));
        match random.u8(..8) {
            0 => random.choice([Value::Null, Value::Bool(true)]).unwrap(),
            1 => Value::Int(random.choice([0, -1, i64::MIN, i64::MAX, 1 << 53 | 1, super::END_OF_TIME - 1]).unwrap()),
            2 | 3 => Value::Int(random.i64(-9..9)),
            4 => Value::Int(random.i64(0..super::END_OF_TIME)),
            5 => Value::Float(random.choice([0.0, -0.0, -0.5, 3.0, 1e300, 9.3e18, digits.parse().unwrap()]).unwrap()),
            6 => Value::Text(arena.alloc_str(&digits)),
            _ => Value::Text(random.choice(["", "Zoë", "a\0b", "12", "+7", "-0", " 3", "1e2", "1.", "1.2.3"]).unwrap()),
        }
    }

    #[test]
    fn sqlite_gives_the_same() {
        let (mut random, mut compared) = (Rng::with_seed(1), 0);
        for _ in 0..2500 {
            let (text, arena) = (expression(&mut random, 3), Arena::new());
            let (statement, context) = (Query::compile(&text).expect(&text).statement, Context::new(&arena));
            for _ in 0..30 {
                let record =
                    Object::collect(["a", "b", "c"].map(|name| (name, value(&mut random, &arena))), &arena).into();
                let (mut own, mut expected) = (None, None);
                if statement.run_directly(&record, context, &mut |_, value| own = Some(value)).is_some() {
                    let result = statement.run_in_sqlite(&record, context, &mut |_, value| expected = Some(value));
                    // As text, since 0.0 equals -0.0.
                    assert_eq!(
                        format!("{:?}", Ok::<_, ()>(own)),
                        format!("{:?}", result.map(|()| expected)),
                        "{text} of {record:?}"
                    );
                    compared += 1;
                }
            }
        }
        assert!(compared > 30_000, "only {compared} results were our own");
    }
}
