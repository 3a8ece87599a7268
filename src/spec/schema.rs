//! JSON Schemas made from the types. Checking, the CRDs and editors all start from these.

use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::json;

use super::{JobSpec, Json, JsonMap, PipelineSpec};

/// Marks a field that is accepted and ignored.
pub(super) const NO_EFFECT: &str = "x-no-effect";

pub static JOB: LazyLock<Json> = LazyLock::new(of::<JobSpec>);
pub static PIPELINE: LazyLock<Json> = LazyLock::new(of::<PipelineSpec>);

/// A schema with no references, and no word of null: an empty field counts as one that is left out.
pub(super) fn of<T: JsonSchema>() -> Json {
    let generator = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut schema = generator.into_root_schema_for::<T>().to_value();
    rewrite(&mut schema, &mut simplify);
    schema
}

/// Calls `change` on a schema and then on each schema inside it.
pub(super) fn rewrite(schema: &mut Json, change: &mut impl FnMut(&mut JsonMap)) {
    let Json::Object(keywords) = schema else { return };
    change(keywords);
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("properties", Json::Object(fields)) => fields.values_mut().for_each(|field| rewrite(field, change)),
            ("anyOf", Json::Array(choices)) => choices.iter_mut().for_each(|choice| rewrite(choice, change)),
            ("items" | "additionalProperties", inner) => rewrite(inner, change),
            _ => {}
        }
    }
}

fn simplify(keywords: &mut JsonMap) {
    if let Some(Json::Array(choices)) = keywords.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
        if let [Json::Object(only)] = choices.as_slice() {
            let only = only.clone();
            keywords.shift_remove("anyOf");
            for (keyword, value) in only {
                keywords.entry(keyword).or_insert(value);
            }
        }
    }
    if let Some(Json::Array(types)) = keywords.get("type") {
        keywords["type"] = types.iter().find(|name| *name != "null").cloned().unwrap_or_default();
    }
    if let Some(Json::Array(values)) = keywords.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if keywords.get("format").is_some_and(|format| format == "uint32") {
        keywords.entry("maximum").or_insert(u32::MAX.into());
    }
    keywords.retain(|keyword, value| match keyword.as_str() {
        "format" => value == "date-time",
        other => !matches!(other, "default" | "title" | "$schema"),
    });
}

/// The schema of a file, which flags unknown fields and allows empty ones.
pub fn for_editors(schema: &Json, title: &str) -> Json {
    let mut schema = schema.clone();
    rewrite(&mut schema, &mut |keywords| {
        keywords.shift_remove(NO_EFFECT);
        if keywords.contains_key("properties") {
            keywords.insert("additionalProperties".to_owned(), false.into());
        }
        if let Some(container) = keywords.get("type").filter(|name| *name == "object" || *name == "array") {
            keywords["type"] = json!([container, "null"]);
        }
    });
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema
}
