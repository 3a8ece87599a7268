//! The CustomResourceDefinitions. They type and describe every known field, and keep unknown ones for the operator to
//! refuse by name: pruning would turn `transfrom:` into a job that publishes the whole row.

use serde_json::json;

use super::status::{JobStatus, PipelineStatus};
use super::{GROUP, JOB_KIND, Json, JsonMap, PIPELINE_KIND, VERSION, schema, secrets};

/// A pod's `controller-revision-hash` label must hold the name, `-processor` and a hash in 63 characters.
pub const MAX_PIPELINE_NAME: usize = 42;

// The API server admits a rule only if it can bound the rule's cost.
const MAX_ITEMS: usize = 256;
const MAX_PASSWORD: usize = 256;
const MAX_URL: usize = 1024;
const MAX_PRIVATE_KEY: usize = 4096;

const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

pub fn all() -> Vec<Json> {
    vec![pipeline(), job()]
}

fn pipeline() -> Json {
    let mut spec = schema::PIPELINE.clone();
    let fields = &mut spec["properties"];
    // Kubernetes's own descriptions of these are many times as long as all the rest.
    for name in
        ["affinity", "securityContext", "topologySpreadConstraints", "initContainers", "volumes", "volumeMounts", "env"]
    {
        let field = &mut fields["pod"]["properties"][name];
        *field = match field["type"].as_str() {
            Some("array") => json!({"type": "array", "items": {"type": "object"}, "description": field["description"]}),
            _ => json!({"type": "object", "description": field["description"]}),
        };
    }
    fields["replicas"]["default"] = 1.into();
    for section in ["sources", "targets"] {
        fields[section]["maxProperties"] = MAX_ITEMS.into();
        refuse_literals(&mut fields[section]["additionalProperties"]);
    }
    refuse_literals(&mut fields["state"]);
    fields["sources"]["additionalProperties"]["properties"]["tables"]["additionalProperties"]["nullable"] = true.into();
    let keeps_id = "has(self.id) == has(oldSelf.id) && (!has(self.id) || self.id == oldSelf.id)";
    add_rule(&mut spec, keeps_id, "id cannot be changed, since the pipeline's streams are owned in that name");
    spec["required"] = json!(["sources", "targets"]);

    let columns = [
        ready_column(),
        column("Phase", "string", ".status.displayPhase"),
        column("Jobs", "string", ".status.jobs"),
        column("Lag", "string", ".status.lag"),
    ];
    let mut crd = definition(PIPELINE_KIND, "rdip", spec, schema::of::<PipelineStatus>(), &columns);
    let version = &mut crd["spec"]["versions"][0];
    version["subresources"]["scale"] = json!({
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    });
    add_rule(
        &mut version["schema"]["openAPIV3Schema"],
        &format!("size(self.metadata.name) <= {MAX_PIPELINE_NAME} && !self.metadata.name.contains('.')"),
        &format!(
            "the name goes into the names of pods, so it may have at most {MAX_PIPELINE_NAME} characters and no dot"
        ),
    );
    crd
}

fn refuse_literals(holder: &mut Json) {
    let is_reference = format!("self.matches(r'^({})*$')", secrets::REFERENCE_PATTERN);
    for (name, field) in holder["properties"]["connection"]["properties"].as_object_mut().into_iter().flatten() {
        let (longest, rule, what) = match name.as_str() {
            "password" | "key_password" | "sentinel_password" => (MAX_PASSWORD, is_reference.as_str(), "password"),
            "key" => (MAX_PRIVATE_KEY, "!self.contains('PRIVATE KEY')", "private key"),
            "url" => (MAX_URL, r"!self.matches(r'://[^/:]*:[^$@][^/@]*@|password=[^$&]')", "password"),
            _ => continue,
        };
        field["maxLength"] = longest.into();
        add_rule(field, rule, &format!("a resource must not hold a {what}; {}", secrets::USE_A_REFERENCE));
    }
}

fn job() -> Json {
    let mut spec = schema::JOB.clone();
    spec["required"] = json!(["pipeline", "source"]);
    let output = &mut spec["properties"]["output"];
    output["maxItems"] = MAX_ITEMS.into();
    let with = &mut output["items"]["properties"]["with"];
    for (data_type, column) in
        [("string", "value"), ("set", "member"), ("sorted_set", "member"), ("sorted_set", "score")]
    {
        let rule = format!(
            "!has(self.data_type) || self.data_type != '{data_type}' || has(self.args) && has(self.args.{column})"
        );
        add_rule(with, &rule, &format!("data_type {data_type} needs args.{column}"));
    }
    add_rule(with, "!has(self.nest) || !has(self.key) && !has(self.args)", "nest cannot be used with key or args");
    add_rule(with, "!has(self.nest) || !has(self.data_type) || self.data_type == 'json'", "nest needs data_type json");

    let columns = [
        column("Pipeline", "string", ".spec.pipeline"),
        column("Table", "string", ".status.table"),
        ready_column(),
        column("Phase", "string", ".status.displayPhase"),
        column("Written", "integer", ".status.written"),
        column("Rejected", "integer", ".status.rejected"),
        column("Lag", "string", ".status.lag"),
        column("Verified", "date", ".status.verify.lastPass"),
        column("Drift", "integer", ".status.verify.driftFound"),
        column("Mended", "integer", ".status.verify.driftMended"),
        column("Degraded", "string", r#".status.conditions[?(@.type=="Degraded")].status"#),
    ];
    let mut crd = definition(JOB_KIND, "rdij", spec, schema::of::<JobStatus>(), &columns);
    crd["spec"]["versions"][0]["selectableFields"] = json!([{"jsonPath": ".spec.pipeline"}]);
    crd
}

fn definition(kind: &str, short_name: &str, mut spec: Json, mut status: Json, columns: &[Json]) -> Json {
    schema::rewrite(&mut spec, &mut make_structural);
    status["description"] = "What the operator has observed.".into();
    // Without this, Flux takes an object that the operator has not yet seen for one that is ready.
    status["default"] = json!({"observedGeneration": -1});
    let conditions = &mut status["properties"]["conditions"];
    conditions["x-kubernetes-list-type"] = "map".into();
    conditions["x-kubernetes-list-map-keys"] = json!(["type"]);

    let mut message = column("Message", "string", ".status.message");
    message["priority"] = 1.into();
    let columns = [columns, &[column("Age", "date", ".metadata.creationTimestamp"), message]].concat();
    let (singular, plural) = (kind.to_lowercase(), plural(kind));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "names": {"kind": kind, "singular": singular, "plural": plural, "shortNames": [short_name], "categories": ["rdi"]},
            "scope": "Namespaced",
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {
                    "description": spec["description"],
                    "type": "object",
                    KEEP_UNKNOWN: true,
                    "required": ["spec"],
                    "properties": {"spec": spec, "status": status},
                }},
            }],
        },
    })
}

pub fn plural(kind: &str) -> String {
    kind.to_lowercase() + "s"
}

/// A structural schema gives a field one type or none.
fn make_structural(keywords: &mut JsonMap) {
    keywords.shift_remove(schema::NO_EFFECT);
    if let Some(Json::Array(choices)) = keywords.shift_remove("anyOf") {
        let is_int_or_string = choices.iter().map(|choice| &choice["type"]).eq(["integer", "string"]);
        keywords
            .insert(if is_int_or_string { "x-kubernetes-int-or-string" } else { KEEP_UNKNOWN }.to_owned(), true.into());
    }
    if keywords.get("additionalProperties").is_some_and(Json::is_boolean) {
        keywords.shift_remove("additionalProperties");
    }
    if keywords.get("type").is_some_and(|name| name == "object") && !keywords.contains_key("additionalProperties") {
        keywords.insert(KEEP_UNKNOWN.to_owned(), true.into());
    }
}

fn add_rule(schema: &mut Json, rule: &str, message: &str) {
    let mut rules = schema["x-kubernetes-validations"].as_array().cloned().unwrap_or_default();
    rules.push(json!({"rule": rule, "message": message}));
    schema["x-kubernetes-validations"] = rules.into();
}

fn column(name: &str, kind: &str, path: &str) -> Json {
    json!({"name": name, "type": kind, "jsonPath": path})
}

fn ready_column() -> Json {
    column("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#)
}
