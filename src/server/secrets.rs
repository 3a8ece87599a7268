use std::io::ErrorKind;
use std::path::PathBuf;

use super::Trouble;
use crate::spec::status::Reason;
use crate::spec::{NumberSetting, Setting, secrets};

/// Where `${NAME}` is looked up: a folder with a file for each name, and then the environment. Nothing is cached.
#[derive(Clone, Debug)]
pub struct Secrets {
    pub folder: PathBuf,
}

impl Secrets {
    pub fn fill(&self, text: &str) -> Result<String, Trouble> {
        secrets::fill(text, |name| self.value_of(name))
    }

    pub fn number(&self, kind: &NumberSetting, given: Option<&Setting>) -> Result<u32, Trouble> {
        let Some(given) = given else { return Ok(kind.default) };
        let number = kind.parse(&self.fill(&given.to_string())?);
        number.map_err(|rule| Trouble::new(Reason::BadSetting, format!("{} ({given}) {rule}", kind.name)))
    }

    fn value_of(&self, name: &str) -> Result<String, Trouble> {
        let missing = |why| Trouble::new(Reason::SecretMissing, format!("${{{name}}} {why}"));
        match std::fs::read_to_string(self.folder.join(name)) {
            // A Secret that was made from a file, or with `echo`, ends in a line break.
            Ok(text) => Ok(text.trim_end_matches(['\r', '\n']).to_owned()),
            Err(error) if error.kind() == ErrorKind::NotFound => std::env::var(name).map_err(|_| {
                missing("is not set: no Secret under `secrets` has that key, nor is it in the environment".to_owned())
            }),
            Err(error) => Err(missing(format!("cannot be read: {error}"))),
        }
    }
}
