//! The source keeps to the layers that docs/architecture.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

use crate::support::{NOTHING, in_repo, suite};

suite!(NOTHING; no_files_import_each_other_in_a_circle, the_redis_client_knows_nothing_of_pipelines);

/// The job language is recursive, and so are its types.
const EXEMPT: [&str; 4] = ["spec", "record", "expr", "engine"];

type Module = Vec<String>;

fn read_modules(folder: &Path, prefix: &[String], into: &mut BTreeMap<Module, String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = [prefix, &[name.to_owned()][..usize::from(name != "mod")]].concat();
        if path.is_dir() {
            read_modules(&path, &module, into);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            into.insert(
                module,
                std::fs::read_to_string(&path).unwrap().split("#[cfg(test)]").next().unwrap().to_owned(),
            );
        }
    }
}

/// Each path that `pattern` finds in a module's text, with groups in braces taken apart.
fn paths(module: &Module, text: &str, pattern: &Regex) -> Vec<Module> {
    let of_match = |found: regex::Captures| {
        let mut base = module.clone();
        for segment in found[1].split("::").filter(|segment| !segment.is_empty()) {
            match segment {
                "crate" => base.clear(),
                "super" => drop(base.pop()),
                name => base.push(name.to_owned()),
            }
        }
        let items = found[2].split([',', '{', '}']).filter_map(|item| item.split_whitespace().next());
        items.map(|item| base.iter().cloned().chain(item.split("::").map(str::to_owned)).collect()).collect::<Vec<_>>()
    };
    pattern.captures_iter(text).flat_map(of_match).collect()
}

/// For each file, the files that define what it uses. Re-exports are followed.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut modules = BTreeMap::new();
    read_modules(&in_repo("src"), &[], &mut modules);
    let export = Regex::new(r"pub(?:\(\w+\))? use ((?:\w+::)+)(\{[^;]*\}|\w+)").unwrap();
    let usage = Regex::new(r"\b((?:crate|super)::(?:\w+::)*)(\{[^;]*\}|\w+)").unwrap();
    let file_of = |path: &Module| {
        (1..=path.len()).rev().map(|end| path[..end].to_vec()).find(|start| modules.contains_key(start))
    };
    let exports: BTreeMap<_, _> = modules.iter().map(|(module, text)| (module, paths(module, text, &export))).collect();
    let definer = |path: Module| {
        let file = file_of(&path)?;
        exports[&file].iter().find(|exported| exported.last() == path.get(file.len())).and_then(file_of).or(Some(file))
    };
    let used_by = |module: &Module, text: &str| {
        // A `mod.rs` names its children with no prefix.
        let is_named = |child: &&Module| {
            child.split_last().is_some_and(|(name, parent)| {
                parent == module && export.replace_all(text, "").contains(&format!("{name}::"))
            })
        };
        let children = modules.keys().filter(is_named).cloned();
        paths(module, &text.replace("pub(in crate::", ""), &usage)
            .into_iter()
            .filter_map(definer)
            .chain(children)
            .filter(|file| file != module)
            .collect()
    };
    modules.iter().map(|(module, text)| (module.clone(), used_by(module, text))).collect()
}

fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    assert!(left.values().map(BTreeSet::len).sum::<usize>() > 500, "the imports were not found");
    left.retain(|module, _| !EXEMPT.contains(&module[0].as_str()));
    // A file that uses none of the rest, or that none of the rest uses, is in no circle.
    while let Some(outside) = left.iter().find(|(module, used)| {
        !used.iter().any(|other| left.contains_key(other)) || !left.values().any(|used| used.contains(*module))
    }) {
        left.remove(&outside.0.clone());
    }
    let edges = left.iter().flat_map(|(module, used)| {
        used.iter()
            .filter(|other| left.contains_key(*other))
            .map(move |other| format!("{} uses {}\n", module.join("/"), other.join("/")))
    });
    let edges: String = edges.collect();
    assert!(edges.is_empty(), "{edges}");
}

fn the_redis_client_knows_nothing_of_pipelines() {
    let of_client = imports().into_iter().filter(|(module, _)| module[0] == "redis");
    let folders: BTreeSet<_> = of_client.flat_map(|(_, used)| used).map(|module| module[0].clone()).collect();
    assert_eq!(Vec::from_iter(folders), ["redis", "tls"]);
}
