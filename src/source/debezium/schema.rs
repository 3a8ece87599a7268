//! Gives values the meaning that an event's Kafka Connect schema declares.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::BigInt;

use super::logical;
use crate::record::{Arena, Decimal, Object, ParseError, Value, parse_json};

/// PostgreSQL's largest numbers have 131,072 digits before the point and 16,383 after it.
const MAX_DECIMAL_BYTES: usize = 64 << 10;
const MAX_SCALE: u64 = 131_072;
/// Zeros beyond those of an everyday scale cost an event no bytes, so a row may have only [`MAX_SCALE`] of them.
const FREE_ZEROS: usize = 40;

/// The schema of a struct's field, or null.
#[inline]
pub(super) fn of_field<'a>(schema: Value<'a>, name: &str) -> Value<'a> {
    fields(schema).iter().copied().find(|field| field.get("field") == Some(name.into())).into()
}

#[inline]
pub(super) fn convert_row<'a>(row: Object<'a>, schema: Value<'a>, arena: &'a Arena) -> Result<Object<'a>, String> {
    if schema.is_null() { Ok(row) } else { convert_struct(row, schema, arena, &mut 0) }
}

fn convert_struct<'a>(
    row: Object<'a>,
    schema: Value<'a>,
    arena: &'a Arena,
    zeros: &mut usize,
) -> Result<Object<'a>, String> {
    if fields(schema).is_empty() {
        return Ok(row);
    }
    let mut members = Vec::with_capacity(row.len());
    for (index, (name, value)) in row.iter().enumerate() {
        let in_order = fields(schema).get(index).filter(|field| field.get("field") == Some(name.into()));
        let field = in_order.copied().unwrap_or_else(|| of_field(schema, name));
        let converted = convert(value, field, arena, zeros).map_err(|cause| format!("the column {name}: {cause}"))?;
        members.push((name, converted));
    }
    Ok(Object::collect(members, arena))
}

fn convert<'a>(value: Value<'a>, schema: Value<'a>, arena: &'a Arena, zeros: &mut usize) -> Result<Value<'a>, String> {
    let parameter = |name| Value::from(schema.get("parameters").and_then(|parameters| parameters.get(name)));
    let text = |text: String| Value::Text(arena.alloc_str(&text));
    match (type_name(schema), value) {
        ("org.apache.kafka.connect.data.Decimal", Value::Text(_)) => decimal(value, parameter("scale"), arena, zeros),
        ("", Value::Text(digits))
            if parameter("__debezium.source.column.type").as_text().is_some_and(logical::is_decimal) =>
        {
            Ok(Value::Decimal(digits))
        }
        (name, Value::Int(count)) if let Some(unit) = logical::time_unit(name) => Ok(Value::Time(count, unit)),
        (name, Value::Text(time)) if logical::is_iso_time(name) => Ok(Value::IsoTime(time)),
        ("io.debezium.time.MicroDuration", Value::Int(count)) => Ok(text(logical::duration(i128::from(count) * 1000))),
        ("io.debezium.time.MicroDuration", Value::Float(count)) => {
            Ok(text(logical::duration((count * 1000.0) as i128)))
        }
        ("io.debezium.time.NanoDuration", Value::Int(count)) => Ok(text(logical::duration(count.into()))),
        ("io.debezium.data.Bits", Value::Text(bytes)) => {
            let length = parameter("length").as_text().and_then(|length| length.parse().ok());
            logical::bits(bytes, length).map(text).ok_or_else(|| "its bits are not in base64".to_owned())
        }
        // Java writes some floats with more digits than they need.
        (_, Value::BigNumber(digits)) if matches!(schema.get("type"), Some(Value::Text("float" | "double"))) => {
            Ok(digits.parse().ok().filter(|float: &f64| float.is_finite()).map_or(value, Value::Float))
        }
        ("io.debezium.data.VariableScaleDecimal", Value::Object(parts)) => {
            decimal(parts.get("value").into(), parts.get("scale").into(), arena, zeros)
        }
        ("io.debezium.data.Json", Value::Text(text)) => match parse_json(text.as_bytes(), arena) {
            Ok(Value::Object(document)) => Ok(document.into_whole().into()),
            Ok(other) => Ok(other),
            // Debezium invents an empty text for a column that it was not sent.
            Err(ParseError::Syntax(_)) => Ok(value),
            Err(error) => Err(error.to_string()),
        },
        (_, Value::Array(items)) => {
            let converted = items.iter().map(|&item| convert(item, schema.get("items").into(), arena, zeros));
            Ok(Value::Array(arena.alloc_slice_try_fill_iter(converted)?))
        }
        (_, Value::Object(map)) if schema.get("type") == Some("map".into()) => Ok(map.into_whole().into()),
        (_, Value::Object(inner)) => convert_struct(inner, schema, arena, zeros).map(Value::from),
        _ => Ok(value),
    }
}

/// From base64 of a big-endian two's complement integer, to plain digits with `scale` of them after the point.
fn decimal<'a>(unscaled: Value, scale: Value, arena: &'a Arena, zeros: &mut usize) -> Result<Value<'a>, String> {
    let bytes = unscaled.as_text().and_then(|text| BASE64_STANDARD.decode(text).ok());
    let bytes = bytes.filter(|bytes| bytes.len() <= MAX_DECIMAL_BYTES).ok_or("it is not a decimal in base64")?;
    let scale =
        if let Value::Int(scale) = scale { Some(scale) } else { scale.as_text().and_then(|text| text.parse().ok()) };
    let scale = scale.filter(|scale| scale.unsigned_abs() <= MAX_SCALE).ok_or("its decimal has no valid scale")?;
    let unscaled = BigInt::from_signed_bytes_be(&bytes);
    // A byte holds up to three digits.
    *zeros += (scale.unsigned_abs() as usize).saturating_sub(FREE_ZEROS + 3 * bytes.len());
    if *zeros as u64 > MAX_SCALE {
        return Err(format!("the row's decimals have more than {MAX_SCALE} zeros to fill in, which is the limit"));
    }
    Ok(Value::Decimal(arena.alloc_str(&Decimal::text_of(unscaled, scale))))
}

fn fields(schema: Value<'_>) -> &[Value<'_>] {
    schema.get("fields").and_then(Value::as_array).unwrap_or_default()
}

fn type_name(schema: Value<'_>) -> &str {
    schema.get("name").and_then(Value::as_text).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_keep_every_digit() {
        let arena = Arena::new();
        let cases = [("ALxeqA==", 4, "1234.5000"), ("/w==", 3, "-0.001"), ("AA==", 2, "0.00"), ("DA==", -2, "1200")];
        for (unscaled, scale, text) in
            cases.into_iter().chain([("AA==", -2, "0"), ("AP//////////", 0, "18446744073709551615")])
        {
            assert_eq!(decimal(unscaled.into(), Value::Int(scale), &arena, &mut 0), Ok(Value::Decimal(text)));
        }
        assert!(decimal("AQ==".into(), Value::Int(i64::MIN), &arena, &mut 0).is_err());
    }

    #[test]
    fn a_small_row_cannot_become_a_huge_one() {
        let arena = Arena::new();
        let json = |text: &'static str| parse_json(text.as_bytes(), &arena).unwrap();
        let schema = json(
            r#"{"fields": [{"field": "a", "items":
            {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "131072"}}}]}"#,
        );
        let is_read = |row| convert_row(json(row).as_object().unwrap(), schema, &arena).is_ok();
        assert_eq!([r#"{"a": ["AQ=="]}"#, r#"{"a": ["AQ==", "AQ=="]}"#].map(is_read), [true, false]);
    }
}
