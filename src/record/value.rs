use super::{Decimal, Moment, Number, Object, TimeUnit};

/// A JSON-like value whose parts live in an [`Arena`](super::Arena), so that copying one is free.
///
/// An absent value is `None` wherever a lookup gives `Option<Value>`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    /// The column has a value, but the source did not send it.
    Unavailable,
    Bool(bool),
    Int(i64),
    /// The digits of a number that neither an `i64` nor a float holds exactly.
    BigNumber(&'a str),
    /// The digits of a declared decimal. It computes as a number, and is written as text.
    Decimal(&'a str),
    /// A declared date or time, which is written as its number.
    Time(i64, TimeUnit),
    /// A declared date or time, which is written as its ISO 8601 text.
    IsoTime(&'a str),
    /// Always finite.
    Float(f64),
    Text(&'a str),
    Array(&'a [Value<'a>]),
    Object(Object<'a>),
}

impl<'a> Value<'a> {
    pub fn is_null(self) -> bool {
        matches!(self, Value::Null)
    }

    pub fn as_text(self) -> Option<&'a str> {
        match self {
            Value::Text(text) | Value::Decimal(text) | Value::IsoTime(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_array(self) -> Option<&'a [Value<'a>]> {
        match self {
            Value::Array(items) => Some(items),
            _ => None,
        }
    }

    pub fn as_object(self) -> Option<Object<'a>> {
        match self {
            Value::Object(object) => Some(object),
            _ => None,
        }
    }

    pub fn as_number(self) -> Option<Number> {
        match self {
            Value::Int(int) | Value::Time(int, _) => Some(Number::Int(int)),
            Value::BigNumber(digits) | Value::Decimal(digits) => Number::parse(digits),
            Value::Float(float) => Some(Number::Float(float)),
            _ => None,
        }
    }

    /// What a declared date or time, or ISO 8601 text, stands for.
    pub fn as_moment(self) -> Option<Moment> {
        match self {
            Value::Time(count, unit) => Some(Moment::of(count, unit)),
            Value::IsoTime(text) | Value::Text(text) => Moment::parse(text),
            _ => None,
        }
    }

    /// Whether it means more than the text or the number that it is written as.
    pub fn is_typed(self) -> bool {
        matches!(self, Value::Decimal(_) | Value::BigNumber(_) | Value::Time(..) | Value::IsoTime(_))
    }

    /// Whether it is a number or text.
    pub fn is_scalar(self) -> bool {
        self.is_typed() || matches!(self, Value::Int(_) | Value::Float(_) | Value::Text(_))
    }

    /// A date or time becomes the number or the text that it is written as.
    pub fn untimed(self) -> Value<'a> {
        match self {
            Value::Time(count, _) => Value::Int(count),
            Value::IsoTime(text) => Value::Text(text),
            other => other,
        }
    }

    /// The named member, if this is an object that has it.
    #[inline]
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.as_object()?.get(name)
    }

    /// Whether this is null, false, 0 or empty.
    pub fn is_blank(self) -> bool {
        match self {
            Value::Null => true,
            Value::Unavailable | Value::BigNumber(_) => false,
            Value::Bool(flag) => !flag,
            Value::Int(int) | Value::Time(int, _) => int == 0,
            Value::Decimal(digits) => Decimal::parse(digits).is_some_and(Decimal::is_zero),
            Value::Float(float) => float == 0.0,
            Value::Text(text) | Value::IsoTime(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(object) => object.is_empty(),
        }
    }

    /// Whether this value, or any part of it, is unavailable.
    #[inline(always)]
    pub fn holds_unavailable(self) -> bool {
        // Apart, so that a scalar costs no call.
        fn in_items(items: &[Value]) -> bool {
            items.iter().any(|item| item.holds_unavailable())
        }
        fn in_members(members: &[super::Member]) -> bool {
            members.iter().any(|(_, value)| value.holds_unavailable())
        }
        match self {
            Value::Unavailable => true,
            Value::Array(items) => in_items(items),
            Value::Object(object) => in_members(object.members()),
            _ => false,
        }
    }

    /// How many arrays and objects lie within each other here.
    pub fn depth(self) -> usize {
        match self {
            Value::Array(items) => 1 + items.iter().map(|item| item.depth()).max().unwrap_or(0),
            Value::Object(object) => 1 + object.values().map(Value::depth).max().unwrap_or(0),
            _ => 0,
        }
    }

    /// The type's name in JMESPath.
    pub fn type_name(self) -> &'static str {
        match self {
            Value::Null => "null",
            Value::Unavailable => "unavailable",
            Value::Bool(_) => "boolean",
            Value::Int(_) | Value::BigNumber(_) | Value::Float(_) | Value::Time(..) => "number",
            Value::Text(_) | Value::Decimal(_) | Value::IsoTime(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        }
    }
}

impl<'a> From<Object<'a>> for Value<'a> {
    fn from(object: Object<'a>) -> Self {
        Value::Object(object)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Value::Text(text)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Null, Into::into)
    }
}
