//! Field types that YAML can spell in more than one way.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use super::schema::NO_EFFECT;

/// A number, or text that is one once each `${NAME}` is filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Setting {
    Number(i64),
    Text(String),
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Setting::Number(number) => number.fmt(out),
            Setting::Text(text) => text.fmt(out),
        }
    }
}

/// True or false, or text that is one once each `${NAME}` is filled in.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Switch {
    Flag(bool),
    Text(String),
}

impl Switch {
    /// Takes YAML 1.1's words too.
    pub fn parse(text: &str) -> Option<bool> {
        match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    pub fn text(&self) -> String {
        match self {
            Switch::Flag(flag) => flag.to_string(),
            Switch::Text(text) => text.clone(),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Names {
    One(String),
    Several(Vec<String>),
}

impl Names {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Names::One(name) => std::slice::from_ref(name),
            Names::Several(names) => names,
        }
    }
}

/// A setting of type `T` that only tunes RDI's own runtime. It is checked, noted and not kept.
#[derive(Clone, Debug)]
pub struct NoEffect<T>(PhantomData<T>);

impl<'de, T> Deserialize<'de> for NoEffect<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|_| NoEffect(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for NoEffect<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("NoEffect<{}>", T::schema_id()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = T::json_schema(generator);
        schema.insert(NO_EFFECT.to_owned(), true.into());
        schema.insert("description".to_owned(), "Tunes RDI's own runtime. Accepted, with no effect.".into());
        schema
    }
}
