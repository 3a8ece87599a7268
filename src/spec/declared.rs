//! A pipeline or a job as someone wrote it, from a file or from the API server.

use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{
    DEFAULT_TARGET, FieldPath, JobSource, JobSpec, Json, JsonMap, PipelineSpec, Problem, Problems, retired, schema,
    secrets, shape, yaml,
};

/// A pipeline with its jobs.
#[derive(Clone, Debug)]
pub struct Definition {
    pub pipeline: Declared<PipelineSpec>,
    /// In a cluster, oldest first.
    pub jobs: Vec<Declared<JobSpec>>,
    /// An RDI folder behaves as if it had a `*` job.
    pub is_folder: bool,
    /// The sources of jobs that cannot run. Their tables do not fall through to a `*` job.
    pub reserved: Vec<JobSource>,
    /// In a cluster, the sources that jobs once had. Their tables pass to a `*` job only on request.
    pub former: Vec<JobSource>,
}

#[derive(Clone, Debug)]
pub struct Declared<T> {
    /// The resource's name, or else the file's.
    pub name: String,
    pub spec: T,
    /// The spec without its empty and wrong fields.
    pub body: Json,
    /// What is wrong with its shape. Compiling finds the rest.
    pub problems: Problems,
    pub resource: Option<Resource>,
    pub origin: Option<Origin>,
}

/// The metadata that matters of a Kubernetes object.
#[derive(Clone, Debug)]
pub struct Resource {
    pub namespace: Option<String>,
    pub uid: Option<String>,
    pub generation: i64,
    /// Only an object from a cluster has this.
    pub created: Option<String>,
    pub backfill_request: Option<String>,
    pub verify_request: Option<String>,
    pub removed_sources: Vec<super::RemovedSource>,
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub file: PathBuf,
    pub(super) text: Arc<str>,
    pub(super) document: usize,
    /// Where in the document the object is, if that is a list of objects.
    pub(super) within: FieldPath,
}

pub trait Spec: DeserializeOwned + Default {
    fn schema() -> &'static Json;

    /// Reports what only an older RDI took. Gives true if the rest is not worth checking.
    fn check_retired(content: &mut Json, problems: &mut Problems) -> bool;

    fn check_references(_body: &mut Json, _problems: &mut Problems) {}

    /// What only a resource must satisfy. `written` is its spec with the empty fields.
    fn check_resource(declared: &mut Declared<Self>, written: &Json);
}

impl Spec for JobSpec {
    fn schema() -> &'static Json {
        &schema::JOB
    }

    fn check_retired(content: &mut Json, problems: &mut Problems) -> bool {
        retired::check_job(content, problems)
    }

    fn check_resource(declared: &mut Declared<Self>, _: &Json) {
        declared.problems.require(declared.spec.pipeline.as_ref(), &FieldPath::of("pipeline"), "in an RdiJob");
    }
}

impl Spec for PipelineSpec {
    fn schema() -> &'static Json {
        &schema::PIPELINE
    }

    fn check_retired(content: &mut Json, problems: &mut Problems) -> bool {
        retired::check_pipeline(content, problems)
    }

    fn check_references(body: &mut Json, problems: &mut Problems) {
        secrets::check_spelling(body, problems);
    }

    fn check_resource(declared: &mut Declared<Self>, written: &Json) {
        secrets::visit_literals(&mut declared.body, &mut |path, _| {
            if declared.problems.any_at(super::Severity::Error, path) {
                return;
            }
            let problem = declared.problems.error(path, "a resource must not hold a password or a private key");
            problem.help(secrets::USE_A_REFERENCE);
        });
        // `kubectl apply` drops nulls, which would turn a list of tables into no limit at all.
        for (name, source) in written["sources"].as_object().into_iter().flatten() {
            if source["type"] == "external" {
                continue;
            }
            let (path, tables) = (FieldPath::of("sources").key(name).key("tables"), source["tables"].as_object());
            if tables.is_some_and(JsonMap::is_empty) {
                let problem = declared.problems.error(&path, "this lists no table");
                problem.help(
                    "write `name: {}` for each, since kubectl drops a bare `name:`; or remove it, to capture all",
                );
            }
            for (table, _) in tables.into_iter().flatten().filter(|(_, settings)| settings.is_null()) {
                let problem =
                    declared.problems.warning(&path.key(table), "kubectl drops an entry with nothing under it");
                problem.help(format!("write `{table}: {{}}`"));
            }
        }
    }
}

impl<T: Spec> Declared<T> {
    /// From the content of an RDI file.
    pub fn from_file(name: String, content: &Json) -> Self {
        Declared::read(name, content, Problems::default())
    }

    pub fn from_manifest(manifest: &Json) -> Self {
        const KNOWN: &[&str] = &["apiVersion", "kind", "metadata", "spec", "status"];
        let metadata = &manifest["metadata"];
        let text = |field: &str| metadata[field].as_str().map(str::to_owned);
        let mut problems = Problems::default();
        for name in
            manifest.as_object().into_iter().flat_map(JsonMap::keys).filter(|name| !KNOWN.contains(&name.as_str()))
        {
            problems.error(&FieldPath::of(name), "unknown field").help("indent it, so that it is under spec");
        }
        let name = problems.require(text("name"), &FieldPath::of("metadata").key("name"), "").unwrap_or_default();
        let mut declared = Declared::read(name, &manifest["spec"], problems.within(FieldPath::of("spec")));
        declared.resource = Some(Resource {
            namespace: text("namespace"),
            uid: text("uid"),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: text("creationTimestamp"),
            backfill_request: metadata["annotations"][super::BACKFILL_ANNOTATION].as_str().map(str::to_owned),
            verify_request: metadata["annotations"][super::VERIFY_ANNOTATION].as_str().map(str::to_owned),
            removed_sources: (metadata["annotations"][super::REMOVED_ANNOTATION].as_str())
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_default(),
        });
        if declared.is_readable() {
            T::check_resource(&mut declared, &manifest["spec"]);
        }
        declared
    }

    /// Stands in for a document that could not be read at all.
    pub(super) fn unreadable(name: String, path: &FieldPath, message: String) -> Self {
        let mut problems = Problems::default();
        problems.error(path, message);
        Declared { name, spec: T::default(), body: Json::Null, problems, resource: None, origin: None }
    }

    fn read(name: String, content: &Json, mut problems: Problems) -> Self {
        let root = FieldPath::default();
        let content = &mut if content.is_null() { Json::from(JsonMap::new()) } else { content.clone() };
        if T::check_retired(content, &mut problems) {
            return Declared { name, spec: T::default(), body: Json::Null, problems, resource: None, origin: None };
        }
        let mut body = shape::conform(content, T::schema(), &root, &mut problems).unwrap_or_default();
        T::check_references(&mut body, &mut problems);
        let spec = T::deserialize(&body).unwrap_or_else(|error| {
            if !problems.has_errors() {
                problems.error(&root, error.to_string());
            }
            T::default()
        });
        Declared { name, spec, body, problems, resource: None, origin: None }
    }
}

impl<T> Declared<T> {
    /// False if there was nothing to look into, as with broken YAML.
    pub fn is_readable(&self) -> bool {
        self.body.is_object()
    }

    /// How a message about another document refers to this one.
    pub fn label(&self) -> String {
        match (&self.resource, &self.origin) {
            (None, Some(origin)) => origin.file.display().to_string(),
            _ => self.name.clone(),
        }
    }

    pub fn generation(&self) -> i64 {
        self.resource.as_ref().map_or(0, |resource| resource.generation)
    }

    pub fn backfill_request(&self) -> Option<String> {
        self.resource.as_ref()?.backfill_request.clone()
    }

    pub fn verify_request(&self) -> Option<String> {
        self.resource.as_ref()?.verify_request.clone()
    }

    pub fn line_of(&self, problem: &Problem) -> Option<usize> {
        let origin = self.origin.as_ref()?;
        yaml::line_of(&origin.text, origin.document, &origin.within.join(&problem.path))
    }
}

impl Declared<PipelineSpec> {
    pub fn removed_sources(&self) -> &[super::RemovedSource] {
        self.resource.as_ref().map_or(&[], |resource| &resource.removed_sources)
    }

    pub fn is_from_cluster(&self) -> bool {
        self.resource.as_ref().is_some_and(|resource| resource.uid.is_some())
    }

    /// The name under which the pipeline keeps its state in Redis.
    pub fn identity(&self) -> String {
        match (&self.spec.id, &self.resource) {
            (Some(id), _) => id.clone(),
            (None, Some(resource)) => format!("{}.{}", resource.namespace.as_deref().unwrap_or("default"), self.name),
            (None, None) => "rdi".to_owned(),
        }
    }
}

impl Declared<JobSpec> {
    pub fn takes_the_rest(&self) -> bool {
        self.spec.source.as_ref().is_some_and(JobSource::selects_the_rest)
    }
}

impl Definition {
    /// Ends with the `*` job that an RDI folder has without saying so.
    pub fn all_jobs(&self) -> Vec<Declared<JobSpec>> {
        let is_implied = self.is_folder
            && !self.jobs.iter().any(Declared::takes_the_rest)
            && self.pipeline.spec.targets.contains_key(DEFAULT_TARGET);
        let implied = || Declared::from_file("default".to_owned(), &serde_json::json!({"source": {"table": "*"}}));
        self.jobs.iter().cloned().chain(is_implied.then(implied)).collect()
    }
}
