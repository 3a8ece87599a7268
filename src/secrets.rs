//! Fills in the `${NAME}` and `${SECRET/KEY}` references of a pipeline's settings.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::{PipelineError, Reason, bad_setting};
use crate::spec::{Declared, NAMED_SECRETS_MOUNT, NumberSetting, PipelineSpec, SECRETS_MOUNT, Setting, secrets};

const ESCAPED_IN_LOGIN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const ESCAPED_AFTER_LOGIN: &AsciiSet = &ESCAPED_IN_LOGIN.remove(b':').remove(b'[').remove(b']');

/// Where references are looked up each time: a folder with a file for each name, and then the environment.
#[derive(Clone)]
pub struct Secrets {
    folder: PathBuf,
    /// A Secret is often deleted together with its pipeline, whose slots and keys are then still to be removed.
    last_values: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    uses_last_values: bool,
    /// Values that come ahead of the folder's.
    given: HashMap<String, String>,
    /// Secrets that come ahead of the merged ones, with the first choice last.
    preferred: Vec<String>,
}

impl Secrets {
    pub fn new(folder: PathBuf) -> Secrets {
        Secrets {
            folder,
            last_values: Arc::default(),
            uses_last_values: false,
            given: HashMap::new(),
            preferred: Vec::new(),
        }
    }

    pub fn with_value(mut self, name: &str, value: String) -> Secrets {
        self.given.insert(name.to_owned(), value);
        self
    }

    /// Gives the last value of a name that is no longer set.
    pub fn for_release(&self) -> Secrets {
        Secrets { uses_last_values: true, ..self.clone() }
    }

    /// For a source that was declared when the pipeline listed these Secrets.
    pub fn preferring(&self, listed: &[String]) -> Secrets {
        Secrets { preferred: listed.to_vec(), ..self.clone() }
    }

    pub fn fill(&self, text: &str) -> Result<String, PipelineError> {
        secrets::fill(text, |name| self.text_of(name))
    }

    /// A value that is only a part of the URL is escaped, so that a password may hold any sign.
    pub fn fill_url(&self, url: &str) -> Result<String, PipelineError> {
        if !url.contains("://") {
            return self.fill(url);
        }
        let escaped = |part, signs| {
            secrets::fill(part, |name| self.text_of(name).map(|text| utf8_percent_encode(&text, signs).to_string()))
        };
        let (login, rest) = url.split_at(url.rfind('@').unwrap_or(0));
        Ok(escaped(login, ESCAPED_IN_LOGIN)? + &escaped(rest, ESCAPED_AFTER_LOGIN)?)
    }

    /// An empty value counts as none.
    pub fn text(&self, given: &Option<String>) -> Result<Option<String>, PipelineError> {
        Ok(given.as_deref().map(|text| self.fill(text)).transpose()?.filter(|text| !text.is_empty()))
    }

    pub fn number(&self, kind: &NumberSetting, given: Option<&Setting>) -> Result<u32, PipelineError> {
        let Some(given) = given else { return Ok(kind.default) };
        kind.parse(&self.fill(&given.to_string())?)
            .map_err(|rule| bad_setting(format!("{} ({given}) {rule}", kind.name)))
    }

    pub fn password(&self, given: &Option<String>, file: &Option<String>) -> Result<Option<String>, PipelineError> {
        let Some(path) = self.text(file)? else { return self.text(given) };
        let missing = |why: &dyn std::fmt::Display| {
            PipelineError::new(Reason::SecretMissing, format!("password_file cannot be read: {why}"))
        };
        let text = std::fs::read_to_string(path).map_err(|error| missing(&error))?;
        // A sidecar may be in the middle of writing it.
        Some(without_line_break(&text).to_owned())
            .filter(|text| !text.is_empty())
            .map(Some)
            .ok_or_else(|| missing(&"it is empty"))
    }

    /// A certificate or a key: PEM text, DER from one reference, or the path of a file with either.
    pub fn key_material(
        &self,
        field: &str,
        given: &Option<String>,
        otherwise: Option<String>,
    ) -> Result<Option<Vec<u8>>, PipelineError> {
        let whole = given.as_deref().and_then(secrets::only_reference).map(|name| self.bytes_of(name)).transpose()?;
        if let Some(der) = whole.filter(|bytes| str::from_utf8(bytes).is_err()) {
            return Ok(Some(der));
        }
        let Some(path_or_text) = self.text(given)?.or(otherwise) else { return Ok(None) };
        if path_or_text.contains("-----BEGIN") {
            return Ok(Some(path_or_text.into_bytes()));
        }
        // The error does not quote the path, which may be a key that lost its first line.
        let unreadable =
            |error| bad_setting(format!("{field} is neither PEM text nor a file that can be read: {error}"));
        std::fs::read(path_or_text).map(Some).map_err(unreadable)
    }

    /// Returns a warning for each `${NAME}` to which the listed Secrets give different values.
    pub fn conflicts(&self, pipeline: &Declared<PipelineSpec>) -> Vec<String> {
        let of_name = |name: &String| {
            let value_in = |secret| Some((secret, std::fs::read(self.path_of(&format!("{secret}/{name}"))).ok()?));
            let mut values: Vec<(&String, _)> = pipeline.spec.secrets.iter().filter_map(value_in).collect();
            let (last, used) = values.pop()?;
            let (other, _) = values.into_iter().rfind(|(_, value)| value.trim_ascii_end() != used.trim_ascii_end())?;
            Some(format!(
                "the Secrets {other} and {last} give ${{{name}}} different values, and that of {last} is used; write \
                 ${{{other}/{name}}} or ${{{last}/{name}}}"
            ))
        };
        secrets::names_in_pipeline(&pipeline.body)
            .iter()
            .filter(|name| !name.contains('/'))
            .filter_map(of_name)
            .collect()
    }

    fn text_of(&self, name: &str) -> Result<String, PipelineError> {
        let text = String::from_utf8(self.bytes_of(name)?)
            .map_err(|_| bad_setting(format!("${{{name}}} is not UTF-8 text")))?;
        Ok(without_line_break(&text).to_owned())
    }

    fn bytes_of(&self, name: &str) -> Result<Vec<u8>, PipelineError> {
        if let Some(value) = self.preferred.iter().rev().find_map(|secret| self.read(&format!("{secret}/{name}")).ok())
        {
            return Ok(value);
        }
        match self.read(name) {
            Ok(value) => Ok(self.last_values.lock().entry(name.to_owned()).insert_entry(value).get().clone()),
            Err(missing) => self.last_values.lock().get(name).filter(|_| self.uses_last_values).cloned().ok_or(missing),
        }
    }

    fn read(&self, name: &str) -> Result<Vec<u8>, PipelineError> {
        if let Some(value) = self.given.get(name) {
            return Ok(value.clone().into_bytes());
        }
        let missing = |why: &str| PipelineError::new(Reason::SecretMissing, format!("${{{name}}} {why}"));
        match (std::fs::read(self.path_of(name)), name.split_once('/')) {
            // An empty root or mode would turn TLS off. A bare name may be empty, as RDI's unused ones are.
            (Ok(bytes), Some(_)) if bytes.trim_ascii().is_empty() => Err(missing("is empty")),
            (Ok(bytes), _) => Ok(bytes),
            (Err(error), _) if error.kind() != ErrorKind::NotFound => Err(missing(&format!("cannot be read: {error}"))),
            (Err(_), Some((secret, key))) => {
                Err(missing(&format!("is not set: there is no Secret {secret} with the key {key}")))
            }
            (Err(_), None) => std::env::var(name).map(String::into_bytes).map_err(|_| {
                missing("is not set: no Secret under `secrets` has that key, nor is it in the environment")
            }),
        }
    }

    /// A pod cannot have the Secrets' own folders inside the read-only volume that merges them.
    fn path_of(&self, name: &str) -> PathBuf {
        let is_apart = name.contains('/') && self.folder == Path::new(SECRETS_MOUNT);
        if is_apart { Path::new(NAMED_SECRETS_MOUNT) } else { &self.folder }.join(name)
    }
}

/// A Secret that was made from a file, or with `echo`, ends in one.
fn without_line_break(text: &str) -> &str {
    text.trim_end_matches(['\r', '\n'])
}
