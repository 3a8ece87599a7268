//! What every pod of a pipeline has: its container, its volumes, and the user's `spec.pod`. No I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Capabilities, Container, DownwardAPIVolumeFile, DownwardAPIVolumeSource, EmptyDirVolumeSource, EnvVar,
    EnvVarSource, LocalObjectReference, ObjectFieldSelector, PodSpec, ResourceRequirements, SeccompProfile,
    SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::mounts::SecretMounts;
use super::options::Options;
use crate::spec::{
    CONFIG_MOUNT, Declared, NAMED_SECRETS_MOUNT, OWN_VOLUME_PREFIX, PipelineSpec, RELEASE_FILE, SECRETS_MOUNT,
    short_hash,
};

/// On a processor pod: tells it to stop, and to remove what its pipeline has made.
pub(super) const RELEASE_ANNOTATION: &str = "rdi-operator.dev/release";
pub(super) const CONFIG_VOLUME: &str = "rdi-config";
/// Where SQLite looks first for a place for temporary files, which `rdi verify` and some backfills fill.
const SCRATCH_MOUNT: &str = "/var/tmp";

/// Where a container of another image has `rdi`.
const PROGRAM_MOUNT: &str = "/usr/local/bin";

pub(super) struct PodBuilder<'b> {
    pub pipeline: &'b Declared<PipelineSpec>,
    pub options: &'b Options,
}

impl PodBuilder<'_> {
    /// `own_labels` win over the user's.
    pub fn metadata(&self, own_labels: BTreeMap<String, String>) -> ObjectMeta {
        let settings = self.pipeline.spec.pod.clone().unwrap_or_default();
        ObjectMeta {
            labels: Some(settings.labels.into_iter().chain(own_labels).collect()),
            annotations: Some(settings.annotations),
            ..ObjectMeta::default()
        }
    }

    pub fn spec(&self, container: &str, args: &[&str], config: Volume) -> PodSpec {
        let settings = self.pipeline.spec.pod.clone().unwrap_or_default();
        let (mut volumes, mut mounts): (Vec<_>, Vec<_>) = self.volumes(config).unzip();
        volumes.extend(settings.volumes);
        mounts.extend(settings.volume_mounts);
        // No user is named, so that OpenShift can assign one. Elsewhere the image's applies.
        let mut security_context = settings.security_context.unwrap_or_default();
        security_context.run_as_non_root.get_or_insert(true);
        security_context
            .seccomp_profile
            .get_or_insert(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None });
        let mut init_containers = settings.init_containers;
        init_containers.iter_mut().for_each(|container| restrict(container.security_context.get_or_insert_default()));
        PodSpec {
            // An account that is named decides for itself, since a sidecar may need its token.
            automount_service_account_token: settings.service_account_name.is_none().then_some(false),
            service_account_name: settings.service_account_name,
            topology_spread_constraints: settings.topology_spread_constraints,
            init_containers: Some(init_containers).filter(|containers| !containers.is_empty()),
            enable_service_links: Some(false),
            security_context: Some(security_context),
            image_pull_secrets: Some(
                self.options
                    .image_pull_secrets
                    .iter()
                    .map(|name| LocalObjectReference { name: name.clone() })
                    .collect(),
            ),
            node_selector: settings.node_selector,
            tolerations: settings.tolerations,
            affinity: settings.affinity,
            priority_class_name: settings.priority_class_name,
            containers: vec![Container { volume_mounts: Some(mounts), ..self.container(container, args) }],
            volumes: Some(volumes),
            ..PodSpec::default()
        }
    }

    /// Moves the first container into Debezium Server's image, if a source needs that. The processor starts the server.
    pub fn add_collectors(&self, spec: &mut PodSpec) {
        let count = self.pipeline.spec.managed_sources().count();
        let Some(image) = self.options.collector_image.clone().filter(|_| count > 0) else { return };
        let (name, program) = (format!("{OWN_VOLUME_PREFIX}program"), format!("{PROGRAM_MOUNT}/rdi"));
        let mount =
            |path: &str| VolumeMount { name: name.clone(), mount_path: path.to_owned(), ..VolumeMount::default() };
        let copier = Container {
            env: None,
            volume_mounts: Some(vec![mount("/program")]),
            ..self.container(&name, &["copy-to", "/program/rdi"])
        };
        spec.init_containers.get_or_insert_default().insert(0, copier);
        spec.volumes.get_or_insert_default().push(Volume {
            name: name.clone(),
            empty_dir: Some(EmptyDirVolumeSource::default()),
            ..Volume::default()
        });
        let has_user = spec.security_context.as_ref().is_some_and(|context| context.run_as_user.is_some());
        let processor = &mut spec.containers[0];
        (processor.image, processor.command) = (Some(image), Some(vec![program]));
        processor.args.get_or_insert_default().push("--debezium-server=/debezium".to_owned());
        processor
            .volume_mounts
            .get_or_insert_default()
            .push(VolumeMount { read_only: Some(true), ..mount(PROGRAM_MOUNT) });
        processor.security_context.get_or_insert_default().run_as_user =
            self.options.collector_user.filter(|_| !has_user);
        processor.resources = Some(self.resources(count));
    }

    fn container(&self, name: &str, args: &[&str]) -> Container {
        let log_settings = self.options.processor_env.iter().map(|(name, value)| EnvVar {
            name: (*name).to_owned(),
            value: Some(value.clone()),
            value_from: None,
        });
        let of_pod =
            [("RDI_REPLICA", "metadata.labels['apps.kubernetes.io/pod-index']"), ("RDI_POD_UID", "metadata.uid")].map(
                |(name, path)| {
                    let source = EnvVarSource { field_ref: field(path), ..EnvVarSource::default() };
                    EnvVar { name: name.to_owned(), value: None, value_from: Some(source) }
                },
            );
        let given = self.pipeline.spec.pod.iter().flat_map(|pod| &pod.env);
        let own = log_settings.chain(of_pod).filter(|own| given.clone().all(|variable| variable.name != own.name));
        let mut security_context =
            SecurityContext { read_only_root_filesystem: Some(true), ..SecurityContext::default() };
        restrict(&mut security_context);
        Container {
            name: name.to_owned(),
            image: Some(self.options.image.clone()),
            image_pull_policy: Some(self.options.image_pull_policy.clone()),
            args: Some(args.iter().map(ToString::to_string).collect()),
            env: Some(own.chain(given.clone().cloned()).collect()),
            resources: Some(self.resources(0)),
            security_context: Some(security_context),
            termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
            ..Container::default()
        }
    }

    fn resources(&self, collectors: usize) -> ResourceRequirements {
        let (requests, limits) = match self.pipeline.spec.pod.as_ref().and_then(|pod| pod.resources.as_ref()) {
            Some(given) => (quantities(&given.requests), quantities(&given.limits)),
            // The limit has room for the largest event, in its costliest shape.
            None => (
                quantities([
                    ("cpu", format!("{}m", 50 + 200 * collectors)),
                    ("memory", format!("{}Mi", 64 + 512 * collectors)),
                ]),
                quantities([("memory", format!("{}Gi", 1 + collectors))]),
            ),
        };
        ResourceRequirements { requests, limits, claims: None }
    }

    fn volumes(&self, config: Volume) -> impl Iterator<Item = (Volume, VolumeMount)> {
        let secrets = SecretMounts::of(self.pipeline);
        let in_memory =
            EmptyDirVolumeSource { medium: Some("Memory".to_owned()), size_limit: Some(Quantity("16Mi".to_owned())) };
        let named = |name: &str| Volume { name: format!("{OWN_VOLUME_PREFIX}{name}"), ..Volume::default() };
        let (release_folder, release_file) = RELEASE_FILE.rsplit_once('/').unwrap_or_default();
        let volumes = [
            (config, CONFIG_MOUNT),
            (Volume { projected: Some(secrets.merged()), ..named("secrets") }, SECRETS_MOUNT),
            (annotation_volume(&named("pod").name, release_file, RELEASE_ANNOTATION), release_folder),
            (Volume { empty_dir: Some(in_memory), ..named("certificates") }, "/tmp"),
            (Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..named("scratch") }, SCRATCH_MOUNT),
        ];
        let mut volumes = Vec::from(volumes.map(|(volume, path)| (volume, path.to_owned())));
        for (secret, source) in secrets.each() {
            let volume = Volume { projected: Some(source), ..named(&format!("secret-{}", short_hash(secret))) };
            volumes.push((volume, format!("{NAMED_SECRETS_MOUNT}/{secret}")));
        }
        volumes.into_iter().map(|(volume, path)| {
            let read_only = volume.empty_dir.is_none().then_some(true);
            let mount =
                VolumeMount { name: volume.name.clone(), mount_path: path, read_only, ..VolumeMount::default() };
            (volume, mount)
        })
    }
}

/// Fills in what the `restricted` Pod Security level asks of each container.
fn restrict(context: &mut SecurityContext) {
    context.allow_privilege_escalation.get_or_insert(false);
    context.capabilities.get_or_insert_with(Capabilities::default).drop.get_or_insert(vec!["ALL".to_owned()]);
}

/// A volume with one file, which holds the value of one of the pod's annotations.
pub(super) fn annotation_volume(name: &str, file: &str, annotation: &str) -> Volume {
    let item = DownwardAPIVolumeFile {
        path: file.to_owned(),
        field_ref: field(&format!("metadata.annotations['{annotation}']")),
        ..DownwardAPIVolumeFile::default()
    };
    let source = DownwardAPIVolumeSource { items: Some(vec![item]), ..DownwardAPIVolumeSource::default() };
    Volume { name: name.to_owned(), downward_api: Some(source), ..Volume::default() }
}

fn field(path: &str) -> Option<ObjectFieldSelector> {
    Some(ObjectFieldSelector { field_path: path.to_owned(), api_version: None })
}

fn quantities(amounts: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Option<BTreeMap<String, Quantity>> {
    Some(amounts.into_iter().map(|(name, amount)| (name.to_string(), Quantity(amount.to_string()))).collect())
}
