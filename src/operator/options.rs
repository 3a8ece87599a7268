use std::net::SocketAddr;

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The image of processor pods
    #[arg(long, env = "RDI_IMAGE")]
    pub(super) image: String,
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub(super) image_pull_policy: String,
    /// A pull secret for processor pods, which must be in each pipeline's namespace
    #[arg(long = "image-pull-secret", value_name = "NAME")]
    pub(super) image_pull_secrets: Vec<String>,
    /// The image of processor pods whose pipeline has a collector, which must have Debezium Server in /debezium
    #[arg(long, env = "RDI_COLLECTOR_IMAGE")]
    pub(super) collector_image: Option<String>,
    /// The user of those pods, unless `spec.pod` names one. The upstream image has only a name for its own
    #[arg(long, value_name = "UID")]
    pub(super) collector_user: Option<i64>,
    /// The only namespace to watch [default: all]
    #[arg(long)]
    pub(super) namespace: Option<String>,
    /// Works only while it holds this Lease, in its own namespace
    #[arg(long, value_name = "NAME")]
    pub(super) lease: Option<String>,
    /// The name under which it holds the Lease
    #[arg(long, value_name = "NAME", env = "HOSTNAME", default_value = "rdi")]
    pub(super) lease_holder: String,
    /// How long the deletion of a pipeline waits for its keys to be removed
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    pub(super) release_timeout: u32,
    /// Serves /metrics and /healthz here
    #[arg(long, value_name = "ADDRESS")]
    pub(super) listen: Option<SocketAddr>,
    /// The log settings that processor pods are given.
    #[arg(skip)]
    pub processor_env: Vec<(&'static str, String)>,
}
