//! Parses expressions that SQLite has accepted, as far as is needed to find their operators and calls.

use std::sync::LazyLock;

use regex::Regex;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let comment = r"--[^\n]*|(?s:/\*.*?(?:\*/|\z))";
    let quoted = r#"[xX]?'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]]*\]"#;
    let number = r"0[xX][[:word:]]+|(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9_]+)?";
    let sign = r"\|\||->>|->|<<|>>|<=|>=|<>|==|!=";
    Regex::new(&format!(r"{comment}|({quoted}|{number}|\??[[:word:]$[:^ascii:]]+|{sign}|\S)")).expect("a valid pattern")
});
/// Words of a subquery or a cast that an expression can follow.
const CLAUSES: &str = "select distinct all from where by having limit offset as on using join values union except \
                       intersect with recursive materialized rows range groups";

/// How tightly operators bind.
const NOT: u8 = 3;
const EQUALITY: u8 = 4;
const PREFIX: u8 = 12;

pub(super) enum Expr<'t> {
    /// A parameter's number, from 1.
    Column(usize),
    /// A literal, a keyword, or a name of a subquery's own.
    Word(&'t str),
    /// What stands between commas in parentheses.
    Group(Vec<Expr<'t>>),
    Call(&'t str, Vec<Expr<'t>>),
    /// Clauses and expressions in a row, as in a subquery or a cast.
    Clauses(Vec<Expr<'t>>),
    Prefix(&'t str, Box<Expr<'t>>),
    /// With the operator in lower case, such as `not in`. The forms of `ISNULL` become `(a IS NULL)`.
    Infix(String, Box<[Expr<'t>; 2]>),
    Between {
        is_negated: bool,
        operands: Box<[Expr<'t>; 3]>,
    },
    Case {
        subject: Option<Box<Expr<'t>>>,
        arms: Vec<[Expr<'t>; 2]>,
        otherwise: Option<Box<Expr<'t>>>,
    },
}

/// The results of `SELECT a, b, ...`.
pub(super) fn results(sql: &str) -> Option<Vec<Expr<'_>>> {
    let tokens: Vec<_> = TOKEN.captures_iter(sql).filter_map(|found| Some(found.get(1)?.as_str())).collect();
    let mut parser = Parser { rest: tokens.get(1..)? };
    parser.list().filter(|_| parser.rest.is_empty())
}

pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|other| other.eq_ignore_ascii_case(word))
}

fn binding_of(operator: &str) -> Option<u8> {
    const LEVELS: [&str; 13] = [
        "or",
        "and",
        "",
        "= == <> != is between in like glob match regexp isnull notnull not",
        "< <= > >=",
        "escape",
        "& | << >>",
        "+ -",
        "* / %",
        "|| -> ->>",
        "collate",
        "",
        ". over filter",
    ];
    (1..).zip(LEVELS).find(|(_, operators)| is_among(operator, operators)).map(|(binding, _)| binding)
}

/// In parentheses, since `a ISNULL * 2` doubles the test, and `a IS NULL * 2` doubles the null.
fn null_test<'t>(operator: &str, operand: Expr<'t>) -> Expr<'t> {
    Expr::Group(vec![Expr::Infix(operator.to_owned(), Box::new([operand, Expr::Word("NULL")]))])
}

struct Parser<'p, 't> {
    rest: &'p [&'t str],
}

impl<'t> Parser<'_, 't> {
    fn next(&mut self) -> Option<&'t str> {
        self.rest.split_off_first().copied()
    }

    fn take(&mut self, word: &str) -> bool {
        self.rest.first().is_some_and(|next| next.eq_ignore_ascii_case(word)) && self.next().is_some()
    }

    fn expect(&mut self, word: &str) -> Option<()> {
        self.take(word).then_some(())
    }

    fn list(&mut self) -> Option<Vec<Expr<'t>>> {
        let mut items = Vec::new();
        while self.rest.first().is_some_and(|next| *next != ")") {
            let mut parts = Vec::new();
            while let Some(next) = self.rest.first().filter(|next| !matches!(**next, "," | ")")) {
                parts.push(if is_among(next, CLAUSES) { Expr::Word(self.next()?) } else { self.expression(0)? });
            }
            items.push(if parts.len() == 1 { parts.pop()? } else { Expr::Clauses(parts) });
            self.take(",");
        }
        Some(items)
    }

    fn enclosed(&mut self) -> Option<Vec<Expr<'t>>> {
        self.list().filter(|_| self.take(")"))
    }

    /// Takes the operators that bind more tightly than `floor`.
    fn expression(&mut self, floor: u8) -> Option<Expr<'t>> {
        let mut left = self.operand()?;
        while let Some(binding) = self.rest.first().and_then(|next| binding_of(next)).filter(|next| *next > floor) {
            let mut operator = self.next()?.to_ascii_lowercase();
            if operator == "not" {
                operator = format!("not {}", self.next()?.to_ascii_lowercase());
            } else if operator == "is" {
                let is_negated = self.take("not") != (self.take("distinct") && self.take("from"));
                operator += if is_negated { " not" } else { "" };
            }
            left = match operator.as_str() {
                "isnull" => null_test("is", left),
                "notnull" | "not null" => null_test("is not", left),
                // After `IS NOT DISTINCT FROM`. Without parentheses, the two would be written out as `IS NOT`.
                "is" if self.rest.first()?.eq_ignore_ascii_case("not") => {
                    Expr::Infix(operator, Box::new([left, Expr::Group(vec![self.expression(binding)?])]))
                }
                "between" | "not between" => {
                    let low = self.expression(NOT).filter(|_| self.take("and"))?;
                    let operands = Box::new([left, low, self.expression(EQUALITY)?]);
                    Expr::Between { is_negated: operator != "between", operands }
                }
                "in" | "not in" => Expr::Infix(operator, Box::new([left, self.expression(PREFIX)?])),
                _ => Expr::Infix(operator, Box::new([left, self.expression(binding)?])),
            };
        }
        Some(left)
    }

    fn operand(&mut self) -> Option<Expr<'t>> {
        let token = self.next()?;
        Some(match token {
            "(" => Expr::Group(self.enclosed()?),
            "-" | "+" | "~" => Expr::Prefix(token, self.expression(PREFIX)?.into()),
            _ if token.eq_ignore_ascii_case("not") => Expr::Prefix(token, self.expression(NOT)?.into()),
            _ if token.eq_ignore_ascii_case("case") => self.case()?,
            _ if let Some(number) = token.strip_prefix('?') => Expr::Column(number.parse().ok()?),
            _ if self.take("(") => Expr::Call(token, self.enclosed()?),
            _ => Expr::Word(token),
        })
    }

    fn case(&mut self) -> Option<Expr<'t>> {
        let has_subject = !self.rest.first()?.eq_ignore_ascii_case("when");
        let subject = if has_subject { Some(self.expression(0)?.into()) } else { None };
        let mut arms = Vec::new();
        while self.take("when") {
            arms.push([self.expression(0).filter(|_| self.take("then"))?, self.expression(0)?]);
        }
        let otherwise = if self.take("else") { Some(self.expression(0)?.into()) } else { None };
        self.expect("end").map(|()| Expr::Case { subject, arms, otherwise })
    }
}

impl<'t> Expr<'t> {
    pub fn children(&self) -> Vec<&Expr<'t>> {
        match self {
            Expr::Column(_) | Expr::Word(_) => Vec::new(),
            Expr::Group(items) | Expr::Call(_, items) | Expr::Clauses(items) => items.iter().collect(),
            Expr::Prefix(_, operand) => vec![operand],
            Expr::Infix(_, pair) => pair.iter().collect(),
            Expr::Between { operands, .. } => operands.iter().collect(),
            Expr::Case { subject, arms, otherwise } => {
                subject.as_deref().into_iter().chain(arms.iter().flatten()).chain(otherwise.as_deref()).collect()
            }
        }
    }

    /// If it only picks one of its parts, those that it picks from.
    pub fn choices(&self) -> Option<Vec<&Expr<'t>>> {
        match self {
            Expr::Group(only) if only.len() == 1 => Some(only.iter().collect()),
            Expr::Prefix("+", operand) => Some(vec![operand]),
            Expr::Case { arms, otherwise, .. } => {
                Some(arms.iter().map(|[_, result]| result).chain(otherwise.as_deref()).collect())
            }
            Expr::Call(name, arguments) => {
                let choices =
                    arguments.iter().enumerate().filter(|(place, _)| is_choice(name, *place, arguments.len()));
                Some(choices.map(|(_, argument)| argument).collect::<Vec<_>>()).filter(|choices| !choices.is_empty())
            }
            _ => None,
        }
    }
}

/// Whether a function can give this argument as its result.
pub(super) fn is_choice(function: &str, place: usize, count: usize) -> bool {
    match function.to_ascii_lowercase().as_str() {
        "coalesce" | "ifnull" => true,
        "min" | "max" => count > 1,
        "iif" | "if" => place % 2 == 1 || place + 1 == count,
        "nullif" | "likely" | "unlikely" | "likelihood" => place == 0,
        _ => false,
    }
}
