//! The types of both resources and of RDI's files, their schemas, and loading.

mod capture;
mod collector;
mod columns;
mod connection;
pub mod crd;
mod declared;
pub mod import;
mod include;
mod job;
mod load;
mod number_setting;
mod pipeline;
mod pod;
mod problem;
mod processors;
mod properties;
mod removed;
mod retired;
mod scalar;
pub mod schema;
pub mod secrets;
mod shape;
mod source;
pub mod status;
mod typed_text;
mod url;
mod verify;
pub mod yaml;

pub use capture::{Binary, Capture, Family, Pace, Publishing, Snapshots, Times, ValueFormat, check_slot_name};
pub use collector::{check_collected, is_ignored_by_collector};
pub use columns::Mask;
pub use connection::RedisConnection;
pub use declared::{Declared, Definition, Resource};
pub use include::{IncludeSpec, MAX_INCLUDE_LEVELS};
pub use job::*;
pub use load::{LoadError, Loaded, documents_of, files_in, files_of, folder_around, load};
pub use number_setting::NumberSetting;
pub use pipeline::*;
pub use pod::{OWN_VOLUME_PREFIX, PodSettings};
pub use problem::{FieldPath, Problem, Problems, Severity};
pub use processors::*;
pub use properties::{any_of_list, only_tunes_debezium, read_capture};
pub use removed::RemovedSource;
pub use scalar::{Names, NoEffect, Setting, Switch};
pub use source::*;
pub use url::{DatabaseUrl, RedisUrl, ServerUrl, check_address, plain_host, without_login};
pub use verify::{VerifySettings, parse_duration};

pub const GROUP: &str = "rdi-operator.dev";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "rdi-operator.dev/v1alpha1";
pub const PIPELINE_KIND: &str = "RdiPipeline";
pub const JOB_KIND: &str = "RdiJob";

/// On the pipeline that a processor is given: the sources of jobs that cannot run, as a JSON list.
pub const RESERVED_ANNOTATION: &str = "rdi-operator.dev/reserved";
/// Likewise the sources that jobs once had.
pub const FORMER_ANNOTATION: &str = "rdi-operator.dev/former-sources";

/// Likewise each [`RemovedSource`].
pub const REMOVED_ANNOTATION: &str = "rdi-operator.dev/removed-sources";

/// On a pipeline or a job: each new value asks for one backfill.
pub const BACKFILL_ANNOTATION: &str = "rdi-operator.dev/backfill";

/// On a pipeline or a job: each new value asks for one pass of the background check.
pub const VERIFY_ANNOTATION: &str = "rdi-operator.dev/verify";
/// Stands in for a field that is nested too deep to be read.
pub const TOO_DEEP: &str = "(nested more than 100 deep, which is the limit)";

/// Where a processor pod has its configuration and its Secrets.
pub const CONFIG_MOUNT: &str = "/etc/rdi/config";
/// A file that is not empty once the operator wants the pipeline released.
pub const RELEASE_FILE: &str = "/etc/rdi/pod/release";
pub const SECRETS_MOUNT: &str = "/etc/rdi/secrets";
/// Has a folder for each Secret.
pub const NAMED_SECRETS_MOUNT: &str = "/etc/rdi/named-secrets";

/// Jobs may not write under this prefix, which the pipelines keep their own state under.
pub const OWN_KEY_PREFIX: &str = "rdi:v1:";

/// A stream's dead letters are in a stream of its name with this prefix.
pub const DEAD_LETTER_PREFIX: &str = "dlq:";

pub type Json = serde_json::Value;
pub type JsonMap = serde_json::Map<String, Json>;

/// Tells two texts apart in a label or an annotation.
pub fn short_hash(text: impl AsRef<[u8]>) -> String {
    use sha2::Digest;
    hex::encode(&sha2::Sha256::digest(text)[..8])
}

/// Stores a struct as the list of its fields.
macro_rules! stored_as_tuple {
    ($(#[$doc:meta])* pub struct $name:ident { $($(#[$field_doc:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, serde::Deserialize)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type),* }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                ($(&self.$field),*).serialize(serializer)
            }
        }
    };
}
pub(crate) use stored_as_tuple;
