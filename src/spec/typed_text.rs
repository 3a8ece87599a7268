//! Restores the text of a pipeline's passwords, where YAML has read `0x1F` or `1.50` as a number.

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{Json, secrets};

/// `document` is the YAML that `read` came from.
pub(super) fn restore<'de>(read: &mut Json, document: impl Deserializer<'de>) {
    if read.get("targets").is_none() {
        return;
    }
    let mut found = Vec::new();
    // It has been read once, so it has no error.
    let _ = Mapping { read, pointer: String::new(), found: &mut found }.deserialize(document);
    for (pointer, text) in found {
        read.pointer_mut(&pointer).into_iter().for_each(|value| *value = text.as_str().into());
    }
}

struct Mapping<'a> {
    read: &'a Json,
    pointer: String,
    /// Each a JSON pointer, with the text for it.
    found: &'a mut Vec<(String, String)>,
}

impl<'de> DeserializeSeed<'de> for Mapping<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Mapping<'_> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(name) = entries.next_key::<String>()? {
            let pointer = format!("{}/{}", self.pointer, name.replace('~', "~0").replace('/', "~1"));
            let is_text = secrets::is_password(&name) || name == "user" || name == "database";
            match &self.read[&name] {
                _ if name == "<<" => {
                    entries.next_value_seed(Mapping { pointer: self.pointer.clone(), found: self.found, ..self })?
                }
                read @ Json::Object(_) => entries.next_value_seed(Mapping { read, pointer, found: self.found })?,
                // JSON has null for `.inf`.
                read @ (Json::Number(_) | Json::Bool(_) | Json::Null) if is_text => {
                    let Some(text) = entries.next_value::<Option<String>>()? else { continue };
                    // A merged value may have been overridden.
                    if Json::deserialize(yaml_serde::Deserializer::from_str(&text)).is_ok_and(|value| value == *read) {
                        self.found.push((pointer, text));
                    }
                }
                _ => entries.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        Ok(())
    }

    /// The mappings of a merge.
    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Mapping { pointer: self.pointer.clone(), found: self.found, ..self })?.is_some() {
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
