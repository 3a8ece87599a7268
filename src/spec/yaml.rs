//! Reading and writing YAML.

use serde::Deserialize;
use serde_saphyr::granit_parser::{Event, Parser};
use yaml_serde::Value as Yaml;

use super::problem::Segment;
use super::{FieldPath, Json};

/// The documents of a file, up to and with the first that cannot be read. Anchors and merge keys are resolved.
pub fn documents(text: &str) -> Vec<Result<Json, String>> {
    let mut documents = Vec::new();
    for (document, again) in yaml_serde::Deserializer::from_str(text).zip(yaml_serde::Deserializer::from_str(text)) {
        let yaml = Yaml::deserialize(document).map_err(|error| explain(&error, text));
        let Ok(read) = documents.push_mut(yaml.and_then(to_json)) else { break };
        super::typed_text::restore(read, again);
    }
    documents
}

/// The parser does not say that what looks like a space is none.
fn explain(error: &yaml_serde::Error, text: &str) -> String {
    let line = error.location().map_or(usize::MAX, |at| at.line());
    // It can notice a line or two after the cause.
    let lines = text.lines().zip(1..).filter(|(_, number)| *number <= line && line <= number + 2);
    let in_syntax = |line: &str| {
        let after_name =
            line.split_once(':').and_then(|(_, value)| value.chars().next()).filter(|letter| *letter != '\t');
        let indent = line.chars().take_while(|letter| letter.is_whitespace() || *letter == '-');
        indent.chain(after_name).find_map(invisible_name)
    };
    match lines.filter_map(|(line, number)| Some((in_syntax(line)?, number))).last() {
        Some((name, number)) => format!("line {number} has {name} where YAML needs a plain space; {error}"),
        None => error.to_string(),
    }
}

/// What to call a character that looks like a plain space, or like nothing.
pub(super) fn invisible_name(letter: char) -> Option<String> {
    match letter {
        ' ' | '\n' | '\r' => None,
        '\t' => Some("a tab".to_owned()),
        '\u{a0}' | '\u{202f}' => Some(format!("a no-break space (U+{:04X})", u32::from(letter))),
        '\u{200b}'..='\u{200d}' | '\u{feff}' => Some(format!("an invisible character (U+{:04X})", u32::from(letter))),
        _ => letter.is_whitespace().then(|| format!("an unusual space (U+{:04X})", u32::from(letter))),
    }
}

fn to_json(yaml: Yaml) -> Result<Json, String> {
    match yaml {
        Yaml::Sequence(items) => items.into_iter().map(to_json).collect(),
        Yaml::Mapping(entries) => {
            let mut fields = super::JsonMap::new();
            for (key, value) in entries {
                match (to_json(key)?, to_json(value)?) {
                    // Merged here and not by the library, which skips merges inside merged mappings.
                    (Json::String(name), merged) if name == "<<" => {
                        for source in merged.as_array().map_or(std::slice::from_ref(&merged), Vec::as_slice) {
                            for (name, value) in source.as_object().ok_or("<< needs a mapping")? {
                                fields.entry(name).or_insert(value.clone());
                            }
                        }
                    }
                    (Json::String(name), value) => drop(fields.insert(name, value)),
                    (Json::Array(_) | Json::Object(_), _) => {
                        return Err("a list or mapping is used as a name; put text with braces in quotes".to_owned());
                    }
                    (scalar, value) => drop(fields.insert(scalar.to_string(), value)),
                }
            }
            Ok(fields.into())
        }
        Yaml::Tagged(tagged) => Err(format!("unknown tag {}; put text that starts with ! in quotes", tagged.tag)),
        scalar => serde_json::to_value(scalar).map_err(|error| error.to_string()),
    }
}

/// The line of the field at `path`, or of the nearest field around it that the document has.
pub fn line_of(text: &str, document: usize, path: &FieldPath) -> Option<usize> {
    let mut events = Parser::new_from_str(text).map_while(Result::ok).map(|(event, span)| (event, span.start.line()));
    events.by_ref().filter(|(event, _)| matches!(event, Event::DocumentStart(..))).nth(document)?;
    let mut nodes = events.filter(|(event, _)| !matches!(event, Event::Comment(..) | Event::Anchor(..)));
    let (mut node, mut line) = (nodes.next()?.0, None);
    for segment in &path.0 {
        let Some((child, child_line)) = find_child(&node, segment, &mut nodes) else { break };
        (node, line) = (child, Some(child_line));
    }
    line
}

/// Returns the start of a mapping's value with the line of its name, or the start of a list's item with its line.
fn find_child<'t>(
    parent: &Event,
    segment: &Segment,
    events: &mut impl Iterator<Item = (Event<'t>, usize)>,
) -> Option<(Event<'t>, usize)> {
    for index in 0.. {
        let (first, line) = events.next().filter(|(event, _)| depth_change(event) >= 0)?;
        match (parent, segment) {
            (Event::SequenceStart(..), Segment::Index(wanted)) if index == *wanted => return Some((first, line)),
            (Event::SequenceStart(..), Segment::Index(_)) => skip_node(&first, events)?,
            (Event::MappingStart(..), Segment::Key(wanted)) => {
                skip_node(&first, events)?;
                let value = events.next()?.0;
                if matches!(&first, Event::Scalar(name, ..) if name == wanted) {
                    return Some((value, line));
                }
                skip_node(&value, events)?;
            }
            _ => break,
        }
    }
    None
}

fn skip_node<'t>(start: &Event, events: &mut impl Iterator<Item = (Event<'t>, usize)>) -> Option<()> {
    let mut depth = depth_change(start);
    while depth > 0 {
        depth += depth_change(&events.next()?.0);
    }
    Some(())
}

fn depth_change(event: &Event) -> i32 {
    match event {
        Event::SequenceStart(..) | Event::MappingStart(..) => 1,
        Event::SequenceEnd | Event::MappingEnd => -1,
        _ => 0,
    }
}

/// Writes documents that mean the same to kubectl, whose YAML 1.1 takes a bare `no` or `1_000` for something else.
pub fn to_text(documents: &[Json]) -> Result<String, serde_saphyr::SerializeError> {
    // Long text stays on one line, so that an expression can be searched for.
    let options = serde_saphyr::ser_options! { min_fold_chars: usize::MAX, folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_multiple_with_options(documents, options)
}
