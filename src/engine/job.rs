//! A compiled job.

use super::Settings;
use super::lineage::Lineage;
use super::output::{self, Output};
use super::step::{self, Step, StepKind};
use crate::expr::Read;
use crate::record::Path;
use crate::spec::{JobSpec, Problems, RowFormat};

pub(super) struct Job {
    pub name: String,
    pub format: RowFormat,
    pub steps: Vec<Step>,
    pub outputs: Vec<Output>,
    /// For each output: what decides where it puts a row.
    pub places: Vec<Lineage>,
    /// For each step: what it depends on, if it is a filter.
    pub conditions: Vec<Lineage>,
    pub has_map: bool,
}

impl Job {
    pub fn compile(name: &str, spec: &JobSpec, settings: &Settings, problems: &mut Problems) -> Option<Job> {
        let format = spec.source.as_ref().and_then(|source| source.row_format).unwrap_or_default();
        let steps = step::compile(&spec.transform, format, settings, problems);
        let outputs = output::compile(&spec.output, settings, problems);
        let (steps, outputs) = (steps?, outputs?);
        let has_map = steps.iter().any(|step| matches!(step.kind, StepKind::Map(_)));
        let mut job =
            Job { name: name.to_owned(), format, steps, outputs, places: Vec::new(), conditions: Vec::new(), has_map };
        job.places = job.outputs.iter().map(|output| job.place_of(output)).collect();
        job.conditions = (0..job.steps.len()).map(|index| job.condition_of(index)).collect();
        Some(job)
    }

    pub fn trace(&self, reads: Vec<Read>) -> Lineage {
        Lineage::trace(reads, &self.steps, self.format)
    }

    fn place_of(&self, output: &Output) -> Lineage {
        let row_paths: &[&[&str]] = match self.format {
            RowFormat::Partial => &[&[]],
            RowFormat::Full if self.has_map => &[&[], &["after"]],
            RowFormat::Full => &[&["before"], &["after"]],
        };
        let mut reads = output.key.as_ref().map(|key| key.reads.clone()).unwrap_or_default();
        for column in output.placing_columns() {
            let names = |row: &&[&str]| row.iter().map(|&name| name.to_owned()).chain([column.name.clone()]).collect();
            reads.extend(row_paths.iter().map(names).map(|path: Path| Read::exact(path)));
        }
        let mut place = self.trace(reads);
        place.volatile |= output.key.as_ref().is_some_and(|key| key.formula.is_volatile());
        place
    }

    fn condition_of(&self, index: usize) -> Lineage {
        match &self.steps[index].kind {
            StepKind::Filter { condition, .. } => Lineage::trace(condition.reads(), &self.steps[..index], self.format),
            _ => Lineage::default(),
        }
    }

    /// The outputs that take a row away from its old place, by index.
    pub fn movable(&self) -> impl Iterator<Item = usize> {
        (0..self.outputs.len()).filter(|&index| !self.outputs[index].is_stream() && !self.places[index].volatile)
    }
}
