//! Takes a batch from its changes to its confirmation: transform, write, and only then remove from the streams.

use super::lot::{Fate, Lot};
use super::report::Counted;
use super::session::Session;
use super::tuning::OnRejection;
use crate::engine::JobId;
use crate::record::{Arena, Position};
use crate::server::{Trouble, keys};
use crate::source::streams::{Confirmation, DeadLetter};
use crate::target::{Fence, Record, look_up};

impl<'w> Session<'_, 'w> {
    pub fn settle<'a>(&mut self, mut lots: Vec<Lot<'a>>, arena: &'a Arena) -> Result<(), Trouble>
    where
        'w: 'a,
    {
        self.transform(&mut lots, arena)?;
        for lot in &mut lots {
            self.fit_rejections(lot)?;
        }
        let mut any_refused = false;
        for slot in 0..self.targets.len() {
            any_refused |= self.write(slot, &mut lots)?;
        }
        for lot in lots.iter_mut().filter(|_| any_refused) {
            if let Some(refused) = self.fit_rejections(lot)? {
                self.rewind(&lot.stream, refused)?;
            }
        }
        self.confirm(&lots)?;
        for Lot { stream, park, .. } in lots {
            park.into_iter().for_each(|(position, why)| self.park(&stream, position, why));
        }
        Ok(())
    }

    fn transform<'a>(&mut self, lots: &mut [Lot<'a>], arena: &'a Arena) -> Result<(), Trouble>
    where
        'w: 'a,
    {
        let engine = self.worker.post.engine;
        let changes: Vec<_> = lots.iter().flat_map(Lot::changes).collect();
        for run in changes.chunk_by(|(_, a), (_, b)| a.table.name == b.table.name) {
            engine
                .misspelt_parents(&run[0].1)
                .into_iter()
                .for_each(|(job, warning)| self.worker.post.warn(engine.name_of(job), warning));
        }
        let outcomes = engine.process(&changes, arena, |requests| {
            look_up(requests, self.targets.iter_mut().map(|target| (target.index, &mut target.server)), arena)
        });
        let mut outcomes = outcomes?.into_iter();
        for lot in lots {
            if !lot.take_outcomes(&mut outcomes) {
                self.worker.partitions.get(&lot.stream).narrow_to(lot.items.len());
            }
        }
        Ok(())
    }

    /// Gives the position of the first rejected entry that the dead-letter stream has no room for.
    fn fit_rejections(&mut self, lot: &mut Lot) -> Result<Option<Position>, Trouble> {
        if self.tuning.on_rejection != OnRejection::KeepOrPark || lot.rejected().next().is_none() {
            return Ok(None);
        }
        let room = self.tuning.max_dead_letters.saturating_sub(self.streams.dead_letter_count(&lot.stream)?);
        Ok(lot.fit_rejections(room as usize, &keys::dead_letters(&lot.stream)))
    }

    /// Gives true if the target refused a record.
    fn write(&mut self, slot: usize, lots: &mut [Lot]) -> Result<bool, Trouble> {
        let target = &mut self.targets[slot];
        let (mut records, mut items, mut fences) = (Vec::new(), Vec::new(), Vec::new());
        for lot in lots {
            let applied = self.worker.partitions.get(&lot.stream).claimed.as_ref().and_then(|applied| applied[slot]);
            let mut last = None;
            for item in
                lot.items.iter_mut().filter(|item| item.writes().iter().any(|write| write.target == target.index))
            {
                records.push(Record { writes: item.writes(), is_repeat: Some(item.position) <= applied });
                last = Some(item.position).max(applied);
                items.push(item);
            }
            fences.extend(last.map(|position| Fence { key: self.worker.post.fence(target, &lot.stream), position }));
        }
        if records.is_empty() {
            return Ok(false);
        }
        let refused = target.write(&records, &fences, &self.reader.token)?;
        for (record, rejection) in refused.iter().rev() {
            items[*record].fate = Fate::Processed(Err(rejection.clone()));
        }
        Ok(!refused.is_empty())
    }

    /// A refused record that stays in its stream must be written in full next time, so no target may count it as had.
    fn rewind(&mut self, stream: &str, refused: Position) -> Result<(), Trouble> {
        for target in &mut self.targets {
            let fence = Fence { key: self.worker.post.fence(target, stream), position: refused.previous() };
            target.write(&[], &[fence], &self.reader.token)?;
        }
        self.worker.partitions.get(stream).claimed = Some(vec![None; self.targets.len()]);
        Ok(())
    }

    fn confirm(&mut self, lots: &[Lot]) -> Result<(), Trouble> {
        let lots: Vec<(&Lot, Position)> =
            lots.iter().filter_map(|lot| Some((lot, lot.items.last()?.position))).collect();
        let evictions: Vec<u64> = lots.iter().map(|(lot, _)| self.evictions(lot)).collect::<Result<_, _>>()?;
        let worker = &*self.worker;
        let mut confirmations = Vec::new();
        for (&(lot, through), evicted) in lots.iter().zip(evictions) {
            let Some(partition) = worker.partitions.by_stream.get(&lot.stream) else { continue };
            let name_of =
                |job: Option<JobId>| job.map_or(partition.job.as_str(), |job| worker.post.engine.name_of(job));
            let tally = lot.tally().into_iter().map(|((job, _, counted), count)| (job, counted, count));
            let counts = tally.chain([(None, Counted::Evicted, evicted)]).filter(|(.., count)| *count > 0);
            let kept = lot.rejected().filter(|_| self.tuning.on_rejection != OnRejection::OnlyCount);
            confirmations.push(Confirmation {
                stream: &lot.stream,
                glob: &worker.sources[partition.source].0.glob,
                reader: partition.claimed.as_ref().map(|_| &self.reader),
                through,
                job: &partition.job,
                counts: counts
                    .map(|(job, counted, count)| (format!("{}:{}", counted.name(), name_of(job)), count))
                    .collect(),
                dead_letters: kept
                    .map(|(item, rejection)| DeadLetter { position: item.position, job: name_of(item.job), rejection })
                    .collect(),
                max_dead_letters: self.tuning.max_dead_letters,
            });
        }
        let results = self.streams.confirm(&confirmations)?;
        lots.into_iter()
            .zip(results)
            .try_for_each(|((lot, through), is_done)| self.after_confirming(lot, through, is_done))
    }

    /// How many dead letters this lot's will push out.
    fn evictions(&mut self, lot: &Lot) -> Result<u64, Trouble> {
        let added = lot.rejected().count() as u64;
        if self.tuning.on_rejection != OnRejection::KeepAndEvict || added == 0 {
            return Ok(0);
        }
        Ok((self.streams.dead_letter_count(&lot.stream)? + added).saturating_sub(self.tuning.max_dead_letters))
    }

    fn after_confirming(&mut self, lot: &Lot, through: Position, is_done: bool) -> Result<(), Trouble> {
        let partition = self.worker.partitions.get(&lot.stream);
        match (is_done, &mut partition.claimed) {
            (true, claimed) => {
                partition.head = Some(through);
                claimed.iter_mut().flatten().for_each(|applied| *applied = applied.filter(|last| *last > through));
                self.count(lot);
            }
            (false, Some(_)) => return Err(self.superseded(&lot.stream)),
            (false, None) => self.claim(lot)?,
        }
        Ok(())
    }
}
