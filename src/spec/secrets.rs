//! `${NAME}` and `${SECRET/KEY}` references, and the credentials that must be given as one.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{FieldPath, Json, Problems};

/// A name is what a Secret's key may be, except that it starts with no dot. The Secret's name may come before it.
pub const REFERENCE_PATTERN: &str = r"\$\{([a-z0-9][-.a-z0-9]*/)?[-_a-zA-Z0-9][-._a-zA-Z0-9]*\}";

pub(super) const USE_A_REFERENCE: &str =
    "write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets";

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(REFERENCE_PATTERN).expect("a valid pattern"));

pub fn has_reference(text: &str) -> bool {
    REFERENCE.is_match(text)
}

/// Returns the name, if the text is one reference and no more.
pub fn only_reference(text: &str) -> Option<&str> {
    REFERENCE.find(text).filter(|reference| reference.len() == text.len()).map(name_of)
}

fn name_of(reference: regex::Match<'_>) -> &str {
    &reference.as_str()[2..reference.len() - 1]
}

/// Replaces each reference by what `value_of` gives for its name. A value is not searched for further references.
pub fn fill<E>(text: &str, mut value_of: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
    let (mut filled, mut copied) = (String::new(), 0);
    for reference in REFERENCE.find_iter(text) {
        filled.extend([&text[copied..reference.start()], &value_of(name_of(reference))?]);
        copied = reference.end();
    }
    Ok(filled + &text[copied..])
}

pub fn names_in(text: &str) -> impl Iterator<Item = &str> {
    REFERENCE.find_iter(text).map(name_of)
}

/// The names that a pipeline's settings refer to. `pod` is Kubernetes's to read.
pub fn names_in_pipeline(pipeline: &Json) -> BTreeSet<String> {
    let sections = pipeline.as_object().into_iter().flatten().filter(|(section, _)| *section != "pod");
    sections.flat_map(|(_, content)| names_in(&content.to_string()).map(str::to_owned).collect::<Vec<_>>()).collect()
}

/// Replaces each piece of text around the references by a reference, whose name `name_for` gives.
pub fn replace_literals(text: &str, mut name_for: impl FnMut(&str) -> String) -> String {
    let mut references = REFERENCE.find_iter(text).map(|reference| reference.as_str());
    let mut replace = |piece: &str| if piece.is_empty() { String::new() } else { format!("${{{}}}", name_for(piece)) };
    REFERENCE.split(text).map(|piece| replace(piece) + references.next().unwrap_or_default()).collect()
}

pub(super) fn is_password(field: &str) -> bool {
    field.to_lowercase().ends_with("password")
}

/// Calls `found` on each password or private key that a pipeline has in clear text.
pub fn visit_literals(pipeline: &mut Json, found: &mut impl FnMut(&FieldPath, &mut Json)) {
    static URL_WITH_PASSWORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)://[^/:]*:[^/@]+@|[?&]\w*password=[^&]").expect("a valid pattern"));
    visit_pipeline(pipeline, &mut |name, path, value| {
        let is_literal = match value.as_str().map(|text| REFERENCE.replace_all(text, "")) {
            Some(rest) if is_password(name) => !rest.is_empty(),
            Some(rest) => rest.contains("PRIVATE KEY-----") || URL_WITH_PASSWORD.is_match(&rest),
            None => is_password(name) && value.is_number(),
        };
        if is_literal {
            found(path, value);
        }
    });
}

/// Refuses the spellings of shells and of Kubernetes, which would otherwise be sent to a server as they are.
pub(super) fn check_spelling(pipeline: &mut Json, problems: &mut Problems) {
    static BRACED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$[{(]\s*([-\w./]*)[^})]*[})]").expect("a valid pattern"));
    static BARE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|[:/@=])\$([A-Za-z_]\w*)(?:$|[:/@&?.])").expect("a valid pattern"));
    visit_pipeline(pipeline, &mut |name, path, value| {
        let takes_references =
            path.to_string().contains(".connection.") || name.starts_with("database.ssl") || name == "slot.name";
        let Some(rest) = value.as_str().filter(|_| takes_references).map(|text| REFERENCE.replace_all(text, "x"))
        else {
            return;
        };
        let bare = BARE.captures(&rest).filter(|found| !is_password(name) || found[1].len() + 1 == rest.len());
        let Some(found) = BRACED.captures(&rest).or(bare) else { return };
        // Anything else may be a password.
        let is_a_name =
            |text: &&str| text.chars().all(|letter| matches!(letter, 'A'..='Z' | '0'..='9' | '_')) && !text.is_empty();
        let meant = Some(&found[1]).filter(is_a_name).unwrap_or("NAME");
        let problem = problems.error(path, "this looks like a reference, and is not spelled as one");
        problem.help(format!(
            "write ${{{meant}}} or ${{SECRET/KEY}}, with no default; put a value that has such text in a Secret"
        ));
    });
}

/// Calls `each` with every field outside `pod` that is not a mapping or a list.
fn visit_pipeline(pipeline: &mut Json, each: &mut impl FnMut(&str, &FieldPath, &mut Json)) {
    for (section, content) in pipeline.as_object_mut().into_iter().flatten().filter(|(section, _)| *section != "pod") {
        visit(section, content, &FieldPath::of(section), each);
    }
}

fn visit(name: &str, value: &mut Json, path: &FieldPath, each: &mut impl FnMut(&str, &FieldPath, &mut Json)) {
    match value {
        Json::Object(fields) => fields.iter_mut().for_each(|(name, value)| visit(name, value, &path.key(name), each)),
        Json::Array(items) => {
            items.iter_mut().enumerate().for_each(|(index, item)| visit("", item, &path.index(index), each))
        }
        scalar => each(name, path, scalar),
    }
}

/// How messages name a server. An address that comes from a Secret is left out, since no message may show it.
pub fn label(role: &str, address: &str) -> String {
    if has_reference(address) { role.to_owned() } else { format!("{role} ({address})") }
}
