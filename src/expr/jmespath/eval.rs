use bumpalo::collections::Vec as ArenaVec;

use super::compare::{compare, is_true};
use super::node::Node;
use crate::expr::EvalError;
use crate::expr::budget::Budget;
use crate::record::{Object, OwnedValue, Value};

type Evaluated<'a> = Result<Value<'a>, EvalError>;

impl Node {
    /// Most nodes are fields and literal texts, which cost no call this way.
    #[inline(always)]
    pub fn eval<'a>(&'a self, current: Value<'a>, budget: &mut Budget<'a>) -> Evaluated<'a> {
        budget.spend(1)?;
        match (self, current) {
            (Node::Field(name), Value::Object(object)) => {
                budget.spend(object.len() / 16)?;
                Ok(object.find(name, false).copied().unwrap_or(Value::Null))
            }
            (Node::Literal(OwnedValue::Text(text)), _) => Ok(Value::Text(text)),
            _ => self.eval_other(current, budget),
        }
    }

    fn eval_other<'a>(&'a self, current: Value<'a>, budget: &mut Budget<'a>) -> Evaluated<'a> {
        match self {
            Node::Current => Ok(current),
            Node::Literal(literal) => match literal.view(budget.arena()) {
                Value::Array(items) => budget.reserve::<Value>(items.len()).and(budget.checked(Value::Array(items))),
                Value::Object(object) => budget.object(object),
                plain => Ok(plain),
            },
            Node::Field(_) => known(current, budget).map(|_| Value::Null),
            Node::Index(index) => {
                Ok(known(current, budget)?.as_array().and_then(|items| item_at(items, *index)).into())
            }
            &Node::Slice { start, stop, step } => match known(current, budget)? {
                Value::Array(items) => budget.array(slice_indices(items.len(), start, stop, step).map(|at| items[at])),
                _ => Ok(Value::Null),
            },
            Node::Then(pair) => pair[1].eval(pair[0].eval(current, budget)?, budget),
            Node::Project(pair) => project(pair[0].operand(current, budget)?, &pair[1], budget),
            Node::When(pair) => match is_true(pair[0].operand(current, budget)?) {
                true => pair[1].eval(current, budget),
                false => Ok(Value::Null),
            },
            Node::And(pair) | Node::Or(pair) => {
                let first = pair[0].operand(current, budget)?;
                if is_true(first) == matches!(self, Node::Or(_)) { Ok(first) } else { pair[1].eval(current, budget) }
            }
            Node::Compare(comparator, pair) => {
                compare(comparator, pair[0].operand(current, budget)?, pair[1].operand(current, budget)?, budget)
            }
            Node::Not(inner) => Ok(Value::Bool(!is_true(inner.operand(current, budget)?))),
            Node::Flatten(inner) => flatten(inner.operand(current, budget)?, budget),
            Node::MemberValues(inner) => match inner.operand(current, budget)? {
                Value::Object(object) => budget.array(object.values()),
                _ => Ok(Value::Null),
            },
            Node::List(_) | Node::Object(_) if current.is_null() => Ok(Value::Null),
            Node::List(items) => list(items, current, budget),
            Node::Object(members) => object(members, current, budget),
            Node::Call(call) => call.eval(current, budget),
        }
    }

    /// Evaluates to a value that will be computed with, and not just copied.
    #[inline]
    pub fn operand<'a>(&'a self, current: Value<'a>, budget: &mut Budget<'a>) -> Evaluated<'a> {
        known(self.eval(current, budget)?, budget)
    }
}

pub fn known<'a>(value: Value<'a>, budget: &Budget) -> Evaluated<'a> {
    match value {
        Value::Unavailable if budget.context.lenient => Ok(Value::Null),
        Value::Unavailable => Err(EvalError::Unavailable),
        other => Ok(other),
    }
}

fn list<'a>(nodes: &'a [Node], current: Value<'a>, budget: &mut Budget<'a>) -> Evaluated<'a> {
    budget.reserve::<Value>(nodes.len())?;
    let items = budget.arena().alloc_slice_try_fill_iter(nodes.iter().map(|node| node.eval(current, budget)))?;
    budget.checked(Value::Array(items))
}

fn object<'a>(nodes: &'a [(String, Node)], current: Value<'a>, budget: &mut Budget<'a>) -> Evaluated<'a> {
    let arena = budget.arena();
    let members = nodes.iter().map(|(name, node)| node.eval(current, budget).map(|value| (name.as_str(), value)));
    let members = arena.alloc_slice_try_fill_iter(members)?;
    budget.object(Object::new(members))
}

fn project<'a>(items: Value<'a>, each: &'a Node, budget: &mut Budget<'a>) -> Evaluated<'a> {
    let Value::Array(items) = items else { return Ok(Value::Null) };
    budget.reserve::<Value>(items.len())?;
    let mut results = ArenaVec::with_capacity_in(items.len(), budget.arena());
    for &item in items {
        results.extend(Some(each.eval(item, budget)?).filter(|result| !result.is_null()));
    }
    budget.checked(Value::Array(results.into_bump_slice()))
}

fn flatten<'a>(items: Value<'a>, budget: &mut Budget<'a>) -> Evaluated<'a> {
    let Value::Array(items) = items else { return Ok(Value::Null) };
    let mut flat = Vec::new();
    for &item in items {
        match known(item, budget)? {
            Value::Array(inner) => flat.extend_from_slice(inner),
            other => flat.push(other),
        }
    }
    budget.spend(items.len())?;
    budget.array(flat.into_iter())
}

fn item_at<'a>(items: &[Value<'a>], index: i64) -> Option<Value<'a>> {
    let index = if index < 0 { index + items.len() as i64 } else { index };
    items.get(usize::try_from(index).ok()?).copied()
}

/// The indices that Python's `[start:stop:step]` picks out of `length` items.
pub fn slice_indices(
    length: usize,
    start: Option<i64>,
    stop: Option<i64>,
    step: i64,
) -> impl ExactSizeIterator<Item = usize> {
    let length = length as i64;
    let (lowest, highest) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let place = |index: i64| if index < 0 { index + length } else { index }.clamp(lowest, highest);
    let (first, last) = if step > 0 { (lowest, highest) } else { (highest, lowest) };
    let (start, stop) = (start.map_or(first, place), stop.map_or(last, place));
    let count = (((stop - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs());
    (0..count as usize).map(move |taken| (start + taken as i64 * step) as usize)
}
