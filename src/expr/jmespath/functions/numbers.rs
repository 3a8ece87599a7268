use super::{Args, Evaluated, Function, PLAIN};
use crate::expr::EvalError;
use crate::record::{Number, Value};

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "abs",
        usage: "abs(number)",
        about: "The number without its sign.",
        examples: &[("abs(`-4`)", "4")],
        body: |args| args.number_value(args.number(0)?.abs()),
        ..PLAIN
    },
    Function {
        name: "avg",
        usage: "avg([number, ...])",
        about: "The mean, as a float. An empty array gives null.",
        examples: &[("avg(`[1, 3]`)", "2.0")],
        body: |args| match args.array(0)?.len() {
            0 => Ok(Value::Null),
            count => args.number_value(Number::Float(sum(args)?.to_float() / count as f64)),
        },
        ..PLAIN
    },
    Function {
        name: "ceil",
        usage: "ceil(number)",
        about: "Rounds up to an integer.",
        examples: &[("ceil(`1.2`)", "2")],
        body: |args| round(args, f64::ceil),
        ..PLAIN
    },
    Function {
        name: "floor",
        usage: "floor(number)",
        about: "Rounds down to an integer.",
        examples: &[("floor(`-1.2`)", "-2")],
        body: |args| round(args, f64::floor),
        ..PLAIN
    },
    Function {
        name: "sum",
        usage: "sum([number, ...])",
        about: "The sum, which is exact for integers.",
        examples: &[("sum(`[9007199254740992, 1]`)", "9007199254740993")],
        body: |args| args.number_value(sum(args)?),
        ..PLAIN
    },
    Function {
        name: "to_number",
        usage: "to_number(value)",
        about: "A number, or numeric text as a number. Anything else gives null.",
        examples: &[("to_number('19.90')", "19.9"), ("to_number('n/a')", "null")],
        body: |args| {
            let number = args.any(0).as_text().map_or_else(|| args.any(0).as_number(), Number::parse);
            number.map_or(Ok(Value::Null), |number| args.number_value(number))
        },
        ..PLAIN
    },
];

fn sum(args: &Args) -> Result<Number, EvalError> {
    let add = |total, &item| Ok(total + args.typed(item, "an array of numbers", Value::as_number)?);
    args.array(0)?.iter().try_fold(Number::Int(0), add)
}

fn round<'a>(args: &Args<'a, '_>, to_whole: fn(f64) -> f64) -> Evaluated<'a> {
    match args.number(0)? {
        Number::Float(float) if let Some(whole) = Number::from_whole_float(to_whole(float)) => args.number_value(whole),
        _ => Ok(args.any(0)),
    }
}
