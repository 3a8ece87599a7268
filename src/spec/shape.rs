//! Holds a document against its schema. Serde would stop at the first problem; this reports them all,
//! and leaves a document that the types can read.

use super::schema::NO_EFFECT;
use super::{FieldPath, Json, JsonMap, Problem, Problems, TOO_DEEP, yaml};

/// Gives the value without its empty and wrong fields, and with its scalars in the types that the schema wants.
pub fn conform(value: &Json, schema: &Json, path: &FieldPath, problems: &mut Problems) -> Option<Json> {
    if value == TOO_DEEP {
        problems.error(path, format!("this field is {}", TOO_DEEP.trim_matches(['(', ')'])));
        return None;
    }
    if schema[NO_EFFECT] == true {
        problems.note(path, "this setting only tunes RDI's own runtime, and has no effect here");
    }
    let choices = schema["anyOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice);
    let as_it_is = choices.iter().find(|choice| fits(value, choice)).map(|choice| (value.clone(), choice));
    let converted = || choices.iter().find_map(|choice| Some((convert(value, choice["type"].as_str()?)?, choice)));
    let Some((value, schema)) = as_it_is.or_else(converted) else {
        let wanted: Vec<_> =
            choices.iter().map(|choice| describe(choice["type"].as_str().unwrap_or_default())).collect();
        let problem =
            problems.error(path, format!("expected {}, found {}", wanted.join(" or "), describe(type_of(value))));
        if let Some(help) = value.as_str().and_then(about_invisible) {
            problem.help(help);
        } else if wanted.contains(&describe("string")) && !value.is_null() {
            problem.help("put text in quotes");
        } else if wanted.contains(&describe("array")) {
            problem.help("start each item with a dash");
        }
        return None;
    };
    match &value {
        Json::Object(fields) => Some(conform_fields(fields, schema, path, problems).into()),
        Json::Array(items) if schema["items"].is_object() => {
            Some(conform_items(items, &schema["items"], path, problems))
        }
        scalar => is_allowed(scalar, schema, path, problems).then_some(value),
    }
}

fn conform_fields(fields: &JsonMap, schema: &Json, path: &FieldPath, problems: &mut Problems) -> JsonMap {
    let mut kept = JsonMap::new();
    let entry_schema = &schema["additionalProperties"];
    for (name, value) in fields {
        let here = path.key(name);
        let conformed = match schema["properties"].as_object() {
            Some(known) if !known.contains_key(name) => {
                let known: Vec<_> = known.keys().map(String::as_str).collect();
                suggest(problems.error(&here, "unknown field"), name, &known);
                None
            }
            Some(_) if value.is_null() => None,
            Some(known) => conform(value, &known[name], &here, problems),
            None if !entry_schema.is_object() => Some(value.clone()),
            // The name of an entry counts, even with nothing under it.
            None if value.is_null() && entry_schema["type"] == "object" => {
                conform(&JsonMap::new().into(), entry_schema, &here, problems)
            }
            None => conform(value, entry_schema, &here, problems),
        };
        kept.extend(conformed.map(|value| (name.clone(), value)));
    }
    for name in schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str) {
        problems.require(kept.get(name), &path.key(name), "");
    }
    kept
}

fn conform_items(items: &[Json], schema: &Json, path: &FieldPath, problems: &mut Problems) -> Json {
    // A wrong item leaves a blank, so that later problems are reported at the right index.
    let blank = if schema["type"] == "object" { Json::from(JsonMap::new()) } else { Json::from("?") };
    let item = |(index, item)| conform(item, schema, &path.index(index), problems).unwrap_or_else(|| blank.clone());
    items.iter().enumerate().map(item).collect()
}

fn is_allowed(value: &Json, schema: &Json, path: &FieldPath, problems: &mut Problems) -> bool {
    let (least, most) = (schema["minimum"].as_i64(), schema["maximum"].as_i64());
    match (value, schema["enum"].as_array()) {
        (Json::String(given), Some(allowed)) if !allowed.contains(value) => {
            let allowed: Vec<_> = allowed.iter().filter_map(Json::as_str).collect();
            suggest(problems.error(path, format!("unknown value {given:?}")), given, &allowed);
        }
        _ if let Some((number, least)) = value.as_i64().zip(least)
            && number < least =>
        {
            problems.error(path, format!("must be at least {least}"));
        }
        _ if let Some((number, most)) = value.as_i64().zip(most)
            && number > most =>
        {
            problems.error(path, format!("must be at most {most}"));
        }
        _ => return true,
    }
    false
}

fn suggest(problem: &mut Problem, given: &str, known: &[&str]) {
    match about_invisible(given) {
        Some(help) => _ = problem.help(help),
        None => problem.choose_from(given, known),
    }
}

fn about_invisible(text: &str) -> Option<String> {
    text.chars().find_map(yaml::invisible_name).map(|name| format!("it holds {name}; use plain spaces"))
}

fn fits(value: &Json, schema: &Json) -> bool {
    schema["type"].as_str().is_none_or(|wanted| wanted == type_of(value) || wanted == "number" && value.is_number())
}

/// Takes a quoted number for a number, an unquoted one for text, and YAML 1.1's words for true and false.
fn convert(value: &Json, wanted: &str) -> Option<Json> {
    match (value, wanted) {
        (Json::String(text), "integer") => text.trim().parse::<i64>().ok().map(Json::from),
        (Json::Number(number), "string") if !number.is_f64() => Some(number.to_string().into()),
        (Json::String(text), "boolean") => super::Switch::parse(text).map(Json::from),
        _ => None,
    }
}

fn type_of(value: &Json) -> &'static str {
    match value {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(number) if number.is_i64() => "integer",
        Json::Number(_) => "number",
        Json::String(_) => "string",
        Json::Array(_) => "array",
        Json::Object(_) => "object",
    }
}

fn describe(type_name: &str) -> &'static str {
    match type_name {
        "boolean" => "true or false",
        "integer" => "a whole number",
        "number" => "a number",
        "string" => "text",
        "array" => "a list",
        "object" => "a mapping",
        _ => "nothing",
    }
}
