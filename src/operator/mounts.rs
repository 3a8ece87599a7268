//! Which Secrets a pipeline's pods need. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{KeyToPath, ProjectedVolumeSource, SecretProjection, VolumeProjection};

use crate::spec::{Declared, PipelineSpec, secrets};

#[derive(Default)]
pub(super) struct SecretMounts {
    /// Those whose keys fill in `${NAME}`. A later one wins.
    listed: Vec<String>,
    /// The keys that are used of each other Secret. The rest, such as a CA's private key, stay out of the pod.
    keys: BTreeMap<String, BTreeSet<String>>,
}

impl SecretMounts {
    /// Those of a removed source stay until its slot has been dropped.
    pub fn of(pipeline: &Declared<PipelineSpec>) -> SecretMounts {
        let (mut mounts, mut names) = (SecretMounts::default(), secrets::names_in_pipeline(&pipeline.body));
        for removed in pipeline.removed_sources() {
            names.extend(secrets::names_in_pipeline(&removed.source));
            mounts.listed.extend(removed.secrets.iter().cloned());
        }
        for name in std::mem::take(&mut mounts.listed).iter().chain(&pipeline.spec.secrets) {
            mounts.listed.retain(|other| other != name);
            mounts.listed.push(name.clone());
        }
        for (secret, key) in names.iter().filter_map(|name| name.split_once('/')) {
            if !mounts.listed.iter().any(|listed| listed == secret) {
                mounts.keys.entry(secret.to_owned()).or_default().insert(key.to_owned());
            }
        }
        mounts
    }

    pub fn merged(&self) -> ProjectedVolumeSource {
        volume(self.listed.iter().map(|name| (name, None)))
    }

    /// A volume for each Secret, by its name.
    pub fn each(&self) -> impl Iterator<Item = (&String, ProjectedVolumeSource)> {
        let all =
            self.listed.iter().map(|name| (name, None)).chain(self.keys.iter().map(|(name, keys)| (name, Some(keys))));
        all.map(|secret| (secret.0, volume([secret])))
    }
}

/// Each is optional, so that a pod starts without it and can say which key it lacks.
fn volume<'s>(secrets: impl IntoIterator<Item = (&'s String, Option<&'s BTreeSet<String>>)>) -> ProjectedVolumeSource {
    let item = |key: &String| KeyToPath { key: key.clone(), path: key.clone(), mode: None };
    let sources = secrets.into_iter().map(|(name, keys)| VolumeProjection {
        secret: Some(SecretProjection {
            name: name.clone(),
            optional: Some(true),
            items: keys.map(|keys| keys.iter().map(item).collect()),
        }),
        ..VolumeProjection::default()
    });
    ProjectedVolumeSource { sources: Some(sources.collect()), ..ProjectedVolumeSource::default() }
}
