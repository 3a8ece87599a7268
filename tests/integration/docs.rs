//! The manual's examples are run, and its tables are complete.

use rdi_operator::error::Reason;
use rdi_operator::spec::schema;

use crate::support::pipeline::Folder;
use crate::support::process::{Run, program, rdi};
use crate::support::redis::Redis;
use crate::support::{Json, REDIS, assert_has, in_repo, read, suite};

suite!(REDIS; examples_give_the_commands_shown, every_reason_has_a_remedy, every_field_is_in_the_manual, links_lead_somewhere);

fn pages() -> Vec<String> {
    let docs =
        in_repo("docs").read_dir().unwrap().map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    docs.chain(["README.md".to_owned(), "CONTRIBUTING.md".to_owned()]).collect()
}

/// Every job or manifest must be valid. A job that `jsonl` and `redis` blocks follow is run on the first, and must
/// print the second, which a real server must accept. Words after `jsonl` are arguments for `dry-run`.
fn examples_give_the_commands_shown() {
    let (redis, folder, mut count) = (Redis::with_json(), Folder::empty(), 0);
    for page in pages() {
        let text = read(&page);
        let blocks: Vec<_> = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')).collect();
        let (mut job, mut printed) = (String::new(), None);
        for (info, body) in blocks {
            let mut words = info.split_whitespace();
            match words.next() {
                Some("yaml") if body.starts_with("source:") || body.starts_with("apiVersion: rdi-operator.dev") => {
                    job = folder.write("job.yaml", body);
                    rdi(&["validate", &job]).run().ok();
                }
                Some("jsonl") => printed = Some(rdi(&["dry-run", &job]).args(words).run_with(body).ok()),
                Some("redis") => {
                    assert_eq!(printed.take().as_deref(), Some(body), "in {page}");
                    redis.run(&["FLUSHALL"]);
                    let replies =
                        program("redis-cli", &["--no-raw", "-p", &redis.port.to_string()]).run_with(body).ok();
                    assert!(!replies.contains("(error)") && !replies.contains("Invalid"), "{body}{replies}");
                    count += 1;
                }
                _ => {}
            }
        }
    }
    assert!(count >= 15, "only {count} examples were found");
}

fn every_reason_has_a_remedy() {
    let page = read("docs/monitoring.md");
    Reason::ALL.iter().for_each(|reason| assert_has(&page, &format!("| `{}` |", reason.name())));
}

fn every_field_is_in_the_manual() {
    fn names(schema: &Json) -> Vec<String> {
        let fields = schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, field)| field.get("x-no-effect").is_none());
        // What lies under these is Kubernetes's own, or is for sources that are refused.
        let is_opaque = |name: &str, field: &Json| {
            matches!(name, "affinity" | "tolerations" | "topologySpreadConstraints" | "securityContext")
                || matches!(name, "initContainers" | "volumes" | "volumeMounts" | "env")
                || field["properties"].get("database").is_some()
                || name == "tables"
        };
        let own = fields.flat_map(|(name, field)| {
            [name.clone()].into_iter().chain(if is_opaque(name, field) { vec![] } else { names(field) })
        });
        own.chain(
            ["items", "additionalProperties"].into_iter().filter_map(|keyword| schema.get(keyword)).flat_map(names),
        )
        .collect()
    }
    let pipeline_pages =
        ["rdipipeline", "redis", "postgresql", "from-rdi"].map(|page| read(&format!("docs/{page}.md"))).concat();
    for (schema, text) in [
        (&*schema::JOB, read("docs/jobs.md") + &read("docs/rdijob.md") + &read("docs/include.md")),
        (&*schema::PIPELINE, pipeline_pages),
    ] {
        let words: Vec<_> = text.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter)).collect();
        let missing: Vec<_> = names(schema).into_iter().filter(|name| !words.contains(&&**name)).collect();
        assert_eq!(missing, [""; 0]);
    }
}

fn links_lead_somewhere() {
    for page in pages() {
        let text = read(&page);
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains(':'))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { in_repo(&page) } else { in_repo(&page).with_file_name(file) };
            assert!(path.exists(), "{page} links to {link}");
            let slug = |heading: &str| {
                heading
                    .trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', ',', '.', ':', '\'', '?'], "")
            };
            let has_heading =
                || read(path.to_str().unwrap()).lines().any(|line| line.starts_with('#') && slug(line) == anchor);
            assert!(anchor.is_empty() || has_heading(), "{page} links to {link}");
        }
    }
}
