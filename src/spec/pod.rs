//! `spec.pod`: what a pipeline may set of its processor pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, Container, EnvVar, PodSecurityContext, Toleration, TopologySpreadConstraint, Volume, VolumeMount,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FieldPath, Json, Problems, Setting};

/// The operator's own volumes start with this.
pub const OWN_VOLUME_PREFIX: &str = "rdi-";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// Replaces the default CPU and memory settings.
    pub resources: Option<Resources>,
    /// As in a pod.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod.
    pub tolerations: Option<Vec<Toleration>>,
    /// As in a pod.
    pub affinity: Option<Affinity>,
    /// As in a pod.
    pub priority_class_name: Option<String>,
    /// As in a pod.
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    /// As in a pod.
    pub service_account_name: Option<String>,
    /// As in a pod. It is laid over the default, which sets runAsNonRoot and the RuntimeDefault seccomp profile.
    pub security_context: Option<PodSecurityContext>,
    /// As in a pod. One with `restartPolicy: Always` is a sidecar.
    #[serde(default)]
    pub init_containers: Vec<Container>,
    /// As in a pod, but for hostPath.
    #[serde(default)]
    pub volumes: Vec<Volume>,
    /// For the processor's container.
    #[serde(default)]
    pub volume_mounts: Vec<VolumeMount>,
    /// For the processor's container.
    #[serde(default)]
    pub env: Vec<EnvVar>,
    /// More labels for the pods.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// More annotations for the pods.
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// As in a container.
    #[serde(default)]
    pub requests: BTreeMap<String, Setting>,
    /// As in a container.
    #[serde(default)]
    pub limits: BTreeMap<String, Setting>,
}

impl PodSettings {
    /// The operator creates the pods, so it must not give anyone a way onto the node.
    pub fn check(&self, problems: &mut Problems) {
        let path = FieldPath::of("pod");
        for (index, volume) in self.volumes.iter().enumerate() {
            let path = path.key("volumes").index(index);
            if volume.host_path.is_some() {
                problems.error(&path.key("hostPath"), "a processor pod may not mount its node's files");
            }
            if volume.name.starts_with(OWN_VOLUME_PREFIX) {
                problems
                    .error(&path.key("name"), format!("names that start with {OWN_VOLUME_PREFIX} are the operator's"));
            }
        }
        self.security_context
            .iter()
            .for_each(|context| check_confinement(&serde_json::json!(context), &path, problems));
        for (index, container) in self.init_containers.iter().enumerate() {
            check_container(container, &path.key("initContainers").index(index), problems);
        }
        for (index, variable) in self.env.iter().enumerate() {
            if ["RDI_REPLICA", "RDI_POD_UID"].contains(&variable.name.as_str()) {
                problems.error(&path.key("env").index(index).key("name"), "the operator sets this variable");
            }
        }
        self.resources.iter().for_each(|resources| resources.check(&path.key("resources"), problems));
    }
}

/// For the security context of a pod or of a container, which spell these alike.
fn check_confinement(context: &Json, owner: &FieldPath, problems: &mut Problems) {
    let refused = [
        ("windowsOptions", context["windowsOptions"]["hostProcess"] == true),
        (
            "seLinuxOptions",
            context["seLinuxOptions"]["type"].as_str().is_some_and(|name| !name.starts_with("container_")),
        ),
        ("seccompProfile", context["seccompProfile"]["type"] == "Unconfined"),
        ("appArmorProfile", context["appArmorProfile"]["type"] == "Unconfined"),
    ];
    for (field, _) in refused.into_iter().filter(|(_, is_asked)| *is_asked) {
        problems.error(&owner.key("securityContext").key(field), "a processor pod may not be unconfined");
    }
}

fn check_container(container: &Container, path: &FieldPath, problems: &mut Problems) {
    let context = container.security_context.clone().unwrap_or_default();
    check_confinement(&serde_json::json!(context), path, problems);
    let mut added = context.capabilities.iter().flat_map(|capabilities| capabilities.add.iter().flatten());
    let refused = [
        ("privileged", context.privileged == Some(true)),
        ("capabilities", added.any(|name| name != "NET_BIND_SERVICE")),
        ("procMount", context.proc_mount.is_some_and(|kind| kind != "Default")),
    ];
    for (field, _) in refused.into_iter().filter(|(_, is_asked)| *is_asked) {
        problems.error(&path.key("securityContext").key(field), "a processor pod may have no privileged container");
    }
    if container.ports.iter().flatten().any(|port| port.host_port.is_some_and(|number| number != 0)) {
        problems.error(&path.key("ports"), "a processor pod may not use its node's ports");
    }
}

impl Resources {
    /// The API server answers a bad quantity as if the fault were its own.
    fn check(&self, path: &FieldPath, problems: &mut Problems) {
        const UNITS: &str = "n u m k M G T P E Ki Mi Gi Ti Pi Ei";
        for (section, quantities) in [("requests", &self.requests), ("limits", &self.limits)] {
            for (name, text) in quantities.iter().map(|(name, quantity)| (name, quantity.to_string())) {
                let number = UNITS.split(' ').find_map(|unit| text.strip_suffix(unit)).unwrap_or(&text);
                if !number.parse().is_ok_and(f64::is_finite) {
                    let problem = problems.error(&path.key(section).key(name), format!("{text} is not a quantity"));
                    problem.help("write it as in 500m, 2G or 2Gi");
                }
            }
        }
    }
}
