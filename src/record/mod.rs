//! Values, rows and change events.

mod arena;
mod change;
mod decimal;
pub mod encode;
mod number;
mod object;
pub mod order;
mod owned;
mod parse;
mod path;
pub mod scan;
mod series;
mod temporal;
mod value;

pub use arena::Arena;
pub use change::{Change, OldRow, Op, Position, RowSchema, Table};
pub use decimal::{Decimal, Rounding, is_changed_by_float};
pub use number::Number;
pub use object::{Member, Object};
pub use owned::OwnedValue;
pub use parse::{ParseError, parse_json, parse_json_with_nan};
pub use path::Path;
pub use series::{PartlyRead, Series};
pub use temporal::{Moment, TimeUnit};
pub use value::Value;

/// How deep a value, an expression or a field path may nest.
pub const MAX_DEPTH: usize = 100;

/// The default of `processors.max_event_bytes`.
pub const DEFAULT_MAX_EVENT_BYTES: usize = 16 << 20;

pub fn same_but_for_case(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}
