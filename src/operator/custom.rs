//! A pipeline or a job as the API server has it. Any object can be read, because one that could not would fail the
//! whole list that it is in.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::spec::{Json, TOO_DEEP};

#[derive(Clone, Debug)]
pub(super) struct Custom {
    pub metadata: ObjectMeta,
    /// All other fields.
    pub data: Json,
}

/// Below the JSON library's limit, by as much as the configuration wraps around a field.
const MAX_DEPTH: usize = 115;

type RawFields = BTreeMap<String, Box<RawValue>>;

impl<'de> Deserialize<'de> for Custom {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = RawFields::deserialize(deserializer)?;
        let mut metadata = fields.remove("metadata").and_then(|raw| members(&raw)).unwrap_or_default();
        metadata.remove("managedFields");
        let metadata = metadata.iter().map(|(name, raw)| (name, shallow(raw))).collect();
        let field = |raw: &RawValue| match members(raw) {
            Some(members) => members.iter().map(|(name, raw)| (name, shallow(raw))).collect(),
            None => shallow(raw),
        };
        Ok(Custom {
            metadata: serde_json::from_value(metadata).map_err(serde::de::Error::custom)?,
            data: fields.iter().map(|(name, raw)| (name, field(raw))).collect(),
        })
    }
}

fn members(raw: &RawValue) -> Option<RawFields> {
    serde_json::from_str(raw.get()).ok()
}

fn shallow(raw: &RawValue) -> Json {
    serde_json::from_str(raw.get()).ok().filter(|value| depth(value) <= MAX_DEPTH).unwrap_or_else(|| TOO_DEEP.into())
}

fn depth(value: &Json) -> usize {
    let inner =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()));
    1 + inner.map(depth).max().unwrap_or(0)
}

impl Resource for Custom {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
