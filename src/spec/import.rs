//! Turns an RDI folder into manifests that write the same keys.

use std::collections::BTreeSet;

use serde_json::json;

use super::crd::MAX_PIPELINE_NAME;
use super::{API_VERSION, Declared, Definition, JOB_KIND, JobSource, Json, JsonMap, PIPELINE_KIND, secrets};

/// Any name may be used as a label's value, which is at most 63 long. This leaves room for a number.
const MAX_JOB_NAME: usize = 58;

#[derive(Default)]
pub struct Imported {
    /// In the order in which they are to be applied.
    pub manifests: Vec<Json>,
    /// What is left for a person to do or to check.
    pub notes: Vec<String>,
}

pub fn import(folder: &Definition, name: &str, namespace: Option<&str>) -> Imported {
    let name = resource_name(name, MAX_PIPELINE_NAME, "pipeline");
    let mut imported = Imported::default();
    imported.add_pipeline(&name, folder.pipeline.body.clone());
    let mut jobs = folder.all_jobs();
    jobs.sort_by_key(Declared::takes_the_rest);
    let own_sources: Vec<_> =
        jobs.iter().filter(|job| !job.takes_the_rest()).filter_map(|job| job.spec.source.clone()).collect();
    let mut taken = BTreeSet::new();
    for job in &jobs {
        let mut spec = JsonMap::from_iter([("pipeline".to_owned(), name.as_str().into())]);
        spec.extend(
            job.body
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(field, _)| *field != "pipeline")
                .map(|(field, value)| (field.clone(), value.clone())),
        );
        let mut spec = Json::from(spec);
        spec.get_mut("transform").and_then(Json::as_array_mut).into_iter().flatten().for_each(keep_order);
        if let Some(source) = job.spec.source.as_ref().filter(|source| source.selects_the_rest()) {
            imported.exclude(&own_sources, source, &mut spec["source"]);
        }
        let unique = job_name(&format!("{name}-{}", job.name), &mut taken);
        imported.manifests.push(manifest(JOB_KIND, &unique, spec));
    }
    if let Some(namespace) = namespace {
        imported.manifests.iter_mut().for_each(|manifest| manifest["metadata"]["namespace"] = namespace.into());
    }
    imported
}

impl Imported {
    fn add_pipeline(&mut self, name: &str, mut spec: Json) {
        let mut referenced = secrets::names_in_pipeline(&spec);
        referenced.retain(|name| !name.contains('/'));
        let mut listed = spec["secrets"].as_array().cloned().unwrap_or_default();
        if !referenced.is_empty() && listed.is_empty() {
            let keys = referenced.iter().cloned().collect::<Vec<_>>().join(", ");
            self.notes.push(format!("create the Secret {name}-credentials, with the keys {keys}"));
            listed.push(format!("{name}-credentials").into());
        }
        let sources = spec.get_mut("sources").and_then(Json::as_object_mut).into_iter().flat_map(JsonMap::values_mut);
        for source in sources.filter_map(Json::as_object_mut) {
            source.retain(|field, value| field != "tables" || *value != json!({}));
        }
        let mut literals = JsonMap::new();
        secrets::visit_literals(&mut spec, &mut |path, value| {
            let base = resource_name(&path.to_string(), 200, "").replace('-', "_").to_uppercase();
            let text = value.as_str().map_or(value.to_string(), str::to_owned);
            *value = secrets::replace_literals(&text, |literal| {
                let keys = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}_{number}")));
                let key = keys
                    .into_iter()
                    .find(|key| !literals.contains_key(key) && !referenced.contains(key))
                    .unwrap_or_default();
                literals.insert(key.clone(), literal.into());
                key
            })
            .into();
        });
        if !literals.is_empty() {
            let secret = format!("{name}-passwords");
            self.notes.push(format!("the Secret {secret} holds the folder's passwords; keep it out of Git"));
            self.manifests.push(
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret}, "stringData": literals}),
            );
            listed.push(secret.into());
        }
        if !listed.is_empty() {
            spec["secrets"] = listed.into();
        }
        self.manifests.push(manifest(PIPELINE_KIND, name, spec));
    }

    /// Keeps the `*` job from taking a table in the moment before that table's own job is applied.
    fn exclude(&mut self, others: &[JobSource], own: &JobSource, source: &mut Json) {
        let mut excluded = own.exclude.as_ref().map_or(Vec::new(), |names| names.as_slice().to_vec());
        let ignores_case = |source: &JobSource| source.case_insensitive.unwrap_or(true);
        for other in others {
            let tables = other.table.as_ref().map_or(&[][..], |names| names.as_slice());
            for table in tables {
                let pattern = table.strip_prefix("regex:").map_or_else(|| regex::escape(table), str::to_owned);
                let name = match (ignores_case(other), ignores_case(own)) {
                    (true, false) => format!("regex:(?i:{pattern})"),
                    (false, true) => format!("regex:(?-i:{pattern})"),
                    _ => table.clone(),
                };
                if !excluded.contains(&name) {
                    excluded.push(name);
                }
            }
            if tables.is_empty() {
                self.notes.push(
                    "a job names no table, so the * job cannot exclude its tables; apply the * job last".to_owned(),
                );
            } else if other.server_name.is_some() || other.db.is_some() || other.schema.is_some() {
                let tables = tables.join(", ");
                self.notes.push(format!(
                    "the * job excludes {tables} everywhere; if another schema has such a table, give it a job"
                ));
            }
        }
        if !excluded.is_empty() {
            source["exclude"] = excluded.into();
        }
    }
}

/// Returns a valid name like `wanted` that is not yet among those taken, and adds it to them.
pub fn job_name(wanted: &str, taken: &mut BTreeSet<String>) -> String {
    let base = resource_name(wanted, MAX_JOB_NAME, "job");
    let mut names = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}-{number}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

pub fn manifest(kind: &str, name: &str, spec: Json) -> Json {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn resource_name(wanted: &str, longest: usize, otherwise: &str) -> String {
    let words = wanted.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-").to_lowercase();
    name.truncate(longest);
    if name.is_empty() { otherwise.to_owned() } else { name.trim_end_matches('-').to_owned() }
}

/// The API server sorts the names of a mapping, and leaves text alone.
fn keep_order(step: &mut Json) {
    let (is_map, language) = (step["uses"] == "map", step["with"]["language"].clone());
    let rewrite = |args: &mut Json| {
        if let Some(mapping) = args.get("expression").filter(|expression| expression.is_object()) {
            match args.get("language").unwrap_or(&language).as_str() {
                Some("jmespath") => args["expression"] = as_jmespath(mapping, "").into(),
                _ if is_map => args["expression"] = format!("{mapping:#}").into(),
                _ => {}
            }
        }
    };
    if let Some(args) = step.get_mut("with") {
        rewrite(args);
        args.get_mut("fields").and_then(Json::as_array_mut).into_iter().flatten().for_each(rewrite);
    }
}

fn as_jmespath(formula: &Json, indent: &str) -> String {
    match formula {
        Json::String(expression) => expression.trim().to_owned(),
        Json::Object(members) if !members.is_empty() => {
            let inner = format!("{indent}  ");
            let member =
                |(name, value): (&String, &Json)| format!("{inner}{}: {}", json!(name), as_jmespath(value, &inner));
            format!("{{\n{}\n{indent}}}", members.iter().map(member).collect::<Vec<_>>().join(",\n"))
        }
        literal => format!("`{literal}`"),
    }
}
