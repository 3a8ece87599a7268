use super::{Args, Evaluated, Function, LastParam, PLAIN, THREE, TWO};
use crate::expr::jmespath::eval::slice_indices;
use crate::record::{Value, encode};

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "capitalize",
        usage: "capitalize(text)",
        about: "Starts each word with a capital and lowers the rest. White space between words becomes one space. \
                Null gives null.",
        examples: &[("capitalize('mary  ANN')", r#""Mary Ann""#)],
        body: |args| convert(args, capitalize),
        ..PLAIN
    },
    Function {
        name: "concat",
        usage: "concat([value, ...])",
        about: "Joins the items of one array. Null, true and false are written as `None`, `True` and `False`.",
        examples: &[("concat(['order:', `7`])", r#""order:7""#), ("concat([`2.0`, '/', `null`])", r#""2.0/None""#)],
        body: concat,
        ..PLAIN
    },
    Function {
        name: "ends_with",
        usage: "ends_with(text, suffix)",
        about: "Whether the text ends with the suffix.",
        examples: &[("ends_with('photo.png', '.png')", "true")],
        params: TWO,
        body: |args| Ok(Value::Bool(args.text(0)?.ends_with(args.text(1)?))),
        ..PLAIN
    },
    Function {
        name: "join",
        usage: "join(separator, [text, ...])",
        about: "Joins strings with a separator.",
        examples: &[("join('/', ['eu', 'fi'])", r#""eu/fi""#)],
        params: TWO,
        body: join,
        ..PLAIN
    },
    Function {
        name: "left",
        usage: "left(text, count)",
        about: "The first characters. A negative count drops that many from the end. Null gives null.",
        examples: &[("left('Zürich', `3`)", r#""Zür""#), ("left('Zürich', `-1`)", r#""Züric""#)],
        params: TWO,
        body: |args| characters(args, None, Some(args.integer(1)?)),
        ..PLAIN
    },
    Function {
        name: "lower",
        usage: "lower(text)",
        about: "In lower case. Null gives null.",
        examples: &[("lower('ÅLAND')", r#""åland""#)],
        body: |args| change_case(args, str::make_ascii_lowercase, str::to_lowercase),
        ..PLAIN
    },
    Function {
        name: "mid",
        usage: "mid(text, start, count)",
        about: "`count` characters from `start`, which counts from 0. Null gives null.",
        examples: &[("mid('2031-07-04', `5`, `2`)", r#""07""#)],
        params: THREE,
        body: |args| {
            let start = args.integer(1)?;
            characters(args, Some(start), Some(start.saturating_add(args.integer(2)?)))
        },
        ..PLAIN
    },
    Function {
        name: "replace",
        usage: "replace(text, old, new)",
        about: "Replaces every `old`. An empty `old` changes nothing. Null gives null.",
        examples: &[("replace('a-b-c', '-', '+')", r#""a+b+c""#)],
        params: THREE,
        body: replace,
        ..PLAIN
    },
    Function {
        name: "right",
        usage: "right(text, count)",
        about: "The last characters. A count of 0 gives the whole text. Null gives null.",
        examples: &[("right('4111-1234', `4`)", r#""1234""#), ("right('abc', `0`)", r#""abc""#)],
        params: TWO,
        body: |args| characters(args, Some(args.integer(1)?.saturating_neg()), None),
        ..PLAIN
    },
    Function {
        name: "split",
        usage: "split(text) or split(text, separator)",
        about: "Splits at each separator, by default a comma. Null gives null.",
        examples: &[("split('red,,blue')", r#"["red","","blue"]"#), ("split('a b', ' ')", r#"["a","b"]"#)],
        params: TWO,
        last_param: LastParam::Optional,
        body: split,
        ..PLAIN
    },
    Function {
        name: "starts_with",
        usage: "starts_with(text, prefix)",
        about: "Whether the text starts with the prefix.",
        examples: &[("starts_with('sku-9', 'sku-')", "true")],
        params: TWO,
        body: |args| Ok(Value::Bool(args.text(0)?.starts_with(args.text(1)?))),
        ..PLAIN
    },
    Function {
        name: "upper",
        usage: "upper(text)",
        about: "In upper case. Null gives null.",
        examples: &[("upper('groß')", r#""GROSS""#)],
        body: |args| change_case(args, str::make_ascii_uppercase, str::to_uppercase),
        ..PLAIN
    },
];

fn convert<'a>(args: &mut Args<'a, '_>, change: fn(&str) -> String) -> Evaluated<'a> {
    args.text_or_null(0)?.map_or(Ok(Value::Null), |text| args.budget.text(&change(text)))
}

fn change_case<'a>(args: &mut Args<'a, '_>, of_ascii: fn(&mut str), of_any: fn(&str) -> String) -> Evaluated<'a> {
    let Some(text) = args.text_or_null(0)?.filter(|text| text.is_ascii()) else { return convert(args, of_any) };
    let copy = args.budget.copy(text)?;
    of_ascii(copy);
    Ok(Value::Text(copy))
}

fn capitalize(text: &str) -> String {
    // Python also splits at the four ASCII separator characters.
    let words = text.split(|character: char| character.is_whitespace() || ('\x1c'..='\x1f').contains(&character));
    let capitalized = words.filter_map(|word| {
        let first = word.chars().next()?;
        // Lowering the whole word lets a final sigma see the letters before it.
        let lower = word.to_lowercase();
        let rest = lower.chars().skip(first.to_lowercase().len());
        let mut capital = first.to_uppercase();
        Some(capital.next().into_iter().chain(capital.flat_map(char::to_lowercase)).chain(rest).collect::<String>())
    });
    capitalized.collect::<Vec<_>>().join(" ")
}

fn concat<'a>(args: &mut Args<'a, '_>) -> Evaluated<'a> {
    let (items, arena) = (args.array(0)?, args.budget.arena());
    let spell = |item: &Value<'a>| match item {
        Value::Text(_) | Value::Int(_) => encode::field_in(*item, arena),
        _ => {
            let mut text = String::new();
            encode::push_python(*item, &mut text);
            arena.alloc_str(&text)
        }
    };
    let parts = arena.alloc_slice_fill_iter(items.iter().map(spell));
    args.budget
        .built_text(parts.iter().map(|part| part.len()).sum(), |text| parts.iter().for_each(|part| text.push_str(part)))
}

fn join<'a>(args: &mut Args<'a, '_>) -> Evaluated<'a> {
    let (separator, items) = (args.text(0)?, args.array(1)?);
    let texts = items.iter().map(|&item| args.typed(item, "an array of strings", Value::as_text));
    let texts = texts.collect::<Result<Vec<_>, _>>()?;
    args.budget.admit(separator.len().saturating_mul(texts.len().saturating_sub(1)))?;
    args.budget.text(&texts.join(separator))
}

fn characters<'a>(args: &Args<'a, '_>, start: Option<i64>, stop: Option<i64>) -> Evaluated<'a> {
    let Some(text) = args.text_or_null(0)? else { return Ok(Value::Null) };
    let mut picked = slice_indices(text.chars().count(), start, stop, 1);
    let (count, first) = (picked.len(), picked.next().unwrap_or(0));
    if text.is_ascii() {
        return Ok(Value::Text(&text[first..first + count]));
    }
    let byte = |index| text.char_indices().nth(index).map_or(text.len(), |(byte, _)| byte);
    Ok(Value::Text(&text[byte(first)..byte(first + count)]))
}

fn replace<'a>(args: &mut Args<'a, '_>) -> Evaluated<'a> {
    let (old, new) = (args.text(1)?, args.text(2)?);
    match args.text_or_null(0)? {
        // Searching for one character needs no preparation.
        Some(text)
            if let [only] = old.as_bytes()
                && text.len().saturating_mul(new.len()) < args.budget.context.max_bytes =>
        {
            let places = || text.bytes().enumerate().filter(|(_, byte)| byte == only).map(|(at, _)| at);
            args.budget.built_text(text.len() + places().count() * new.len().saturating_sub(1), |out| {
                let rest = places().fold(0, |start, at| {
                    out.push_str(&text[start..at]);
                    out.push_str(new);
                    at + 1
                });
                out.push_str(&text[rest..]);
            })
        }
        Some(text) if !old.is_empty() => {
            if new.len() > old.len() {
                args.budget.admit(text.matches(old).count().saturating_mul(new.len()))?;
            }
            args.budget.text(&text.replace(old, new))
        }
        unchanged => Ok(unchanged.into()),
    }
}

fn split<'a>(args: &mut Args<'a, '_>) -> Evaluated<'a> {
    let Some(text) = args.text_or_null(0)? else { return Ok(Value::Null) };
    let separator = if args.values.len() > 1 { args.text_or_null(1)? } else { Some(",") };
    let parts: Box<dyn Iterator<Item = &str>> = match separator {
        Some("") => return Err(args.failure("the separator is empty")),
        Some(separator) => Box::new(text.split(separator)),
        None => Box::new(text.split_whitespace()),
    };
    let parts = parts.map(|part| args.budget.reserve::<&str>(1).map(|()| part)).collect::<Result<Vec<_>, _>>()?;
    args.budget.array(parts.into_iter().map(Value::Text))
}
