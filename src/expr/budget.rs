use bumpalo::collections::String as ArenaString;

use super::{Context, EvalError};
use crate::record::{Arena, MAX_DEPTH, Object, Value};

const MAX_STEPS: usize = 10_000_000;
/// Going through this much text counts as one step.
const BYTES_PER_STEP: usize = 32;
/// With its intermediate results, an expression may take this many times the size of an event.
const WORKING_SPACE: usize = 4;
/// The working space is never less than this, because values take more room in memory than as text.
const MIN_WORKING_BYTES: usize = 1 << 20;

/// Counts the work and the memory of one evaluation. Every new value is made through it.
pub struct Budget<'a> {
    pub context: Context<'a>,
    steps_left: usize,
    bytes_left: usize,
}

impl<'a> Budget<'a> {
    pub fn new(context: Context<'a>) -> Self {
        let bytes_left = context.max_bytes.saturating_mul(WORKING_SPACE).max(MIN_WORKING_BYTES);
        Budget { context, steps_left: MAX_STEPS, bytes_left }
    }

    pub fn arena(&self) -> &'a Arena {
        self.context.arena
    }

    /// Runs `work` on this budget, for values that need not outlive it.
    pub fn briefly<'b, T>(&mut self, work: impl FnOnce(&mut Budget<'b>) -> T) -> T
    where
        'a: 'b,
    {
        let mut brief = Budget { context: self.context, steps_left: self.steps_left, bytes_left: self.bytes_left };
        let result = work(&mut brief);
        (self.steps_left, self.bytes_left) = (brief.steps_left, brief.bytes_left);
        result
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), EvalError> {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or(EvalError::TooManySteps)?;
        Ok(())
    }

    pub fn spend_on_text(&mut self, bytes: usize) -> Result<(), EvalError> {
        self.spend(1 + bytes / BYTES_PER_STEP)
    }

    /// Refuses a size that one value may not have, before the value is built.
    pub fn admit(&self, bytes: usize) -> Result<(), EvalError> {
        if bytes > self.context.max_bytes { Err(EvalError::TooLarge) } else { Ok(()) }
    }

    /// Counts memory for `count` things of type `T`.
    pub fn reserve<T>(&mut self, count: usize) -> Result<(), EvalError> {
        let bytes = count.saturating_mul(size_of::<T>());
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(EvalError::TooLarge)?;
        Ok(())
    }

    pub fn text(&mut self, text: &str) -> Result<Value<'a>, EvalError> {
        self.copy(text).map(|copy| Value::Text(copy))
    }

    pub fn copy(&mut self, text: &str) -> Result<&'a mut str, EvalError> {
        self.admit(text.len())?;
        self.reserve::<u8>(text.len())?;
        Ok(self.arena().alloc_str(text))
    }

    /// For text that `build` makes with no more than `most_bytes`.
    #[inline]
    pub fn built_text(
        &mut self,
        most_bytes: usize,
        build: impl FnOnce(&mut ArenaString),
    ) -> Result<Value<'a>, EvalError> {
        let mut text = ArenaString::with_capacity_in(most_bytes, self.arena());
        build(&mut text);
        self.admit(text.len())?;
        self.reserve::<u8>(text.len())?;
        Ok(Value::Text(text.into_bump_str()))
    }

    pub fn array(&mut self, items: impl ExactSizeIterator<Item = Value<'a>>) -> Result<Value<'a>, EvalError> {
        self.reserve::<Value>(items.len())?;
        self.checked(Value::Array(self.arena().alloc_slice_fill_iter(items)))
    }

    pub fn object(&mut self, object: Object<'a>) -> Result<Value<'a>, EvalError> {
        self.reserve::<(&str, Value)>(object.len())?;
        self.checked(object.into())
    }

    /// Values share their parts, so one that is small in memory can be huge once it is written out.
    #[inline]
    pub fn checked(&mut self, value: Value<'a>) -> Result<Value<'a>, EvalError> {
        self.weigh(value, 0).map(|_| value)
    }

    /// Spends what it takes to go through all of the value.
    #[inline]
    pub fn traverse(&mut self, value: Value) -> Result<(), EvalError> {
        let bytes = self.weigh(value, 0)?;
        self.spend_on_text(bytes)
    }

    #[inline(always)]
    fn weigh(&mut self, value: Value, depth: usize) -> Result<usize, EvalError> {
        match value {
            Value::Array(_) | Value::Object(_) => self.weigh_container(value, depth),
            Value::Text(text) | Value::BigNumber(text) | Value::Decimal(text) | Value::IsoTime(text) => {
                self.admit(text.len()).map(|()| 1 + text.len())
            }
            _ => Ok(1),
        }
    }

    fn weigh_container(&mut self, value: Value, depth: usize) -> Result<usize, EvalError> {
        let mut bytes = 1;
        match value {
            _ if depth >= MAX_DEPTH => return Err(EvalError::TooDeep),
            Value::Array(items) => {
                self.spend(items.len())?;
                for &item in items {
                    bytes += self.weigh(item, depth + 1)?;
                }
            }
            Value::Object(object) => {
                self.spend(object.len())?;
                for (name, member) in object.iter() {
                    bytes += name.len() + self.weigh(member, depth + 1)?;
                }
            }
            _ => {}
        }
        self.admit(bytes - 1).map(|()| bytes)
    }
}
