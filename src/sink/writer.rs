//! Commits a batch to one target: in one transaction, or on a sharded server in one for each write.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use super::coalesce::{RecordWrite, coalesce};
use super::encode::Encoder;
use super::fence::{self, Fence};
use super::takeover::TargetDataLoss;
use crate::connect;
use crate::engine::{Action, Engine, Rejection};
use crate::error::{PipelineError, Reason};
use crate::failpoint;
use crate::record::Arena;
use crate::redis::{Client, Eviction, Requests, is_about_content};
use crate::secrets::Secrets;
use crate::spec::{PipelineSpec, RedisConnection};

/// A buffer that one huge batch made larger than this is not kept.
const KEPT_BUFFER_BYTES: usize = 8 << 20;
/// A transaction is sent in parts of this size, so that the server reads one while the next is being encoded.
const PART_BYTES: usize = 64 << 10;

/// On a Cluster, a step of a batch is sent only so soon after a check of the fences. No takeover is that quick.
const CHECK_LIFETIME: Duration = Duration::from_millis(20);

pub struct FencedWriter {
    pub name: String,
    /// The target's index among those of the pipeline.
    pub index: usize,
    /// As measured when it connected.
    pub round_trip: Duration,
    client: Client,
    spec: RedisConnection,
    replica_wait: Option<ReplicaWait>,
    encoder: Encoder,
    requests: Requests,
}

#[derive(Clone, Copy)]
pub struct ReplicaWait {
    pub timeout_ms: u32,
    /// Whether a batch that no replica confirmed counts as failed.
    pub is_required: bool,
}

/// A write that was not made because of its content, or of its key's type.
pub struct Refusal {
    pub record: usize,
    pub rejection: Rejection,
}

/// Commands that go with a batch's writes. Where there is a transaction, they are part of it.
#[derive(Default)]
pub struct Extras<'e> {
    /// Each step is complete before the next begins.
    pub before: Vec<Vec<Cmd>>,
    pub after: Vec<Vec<Cmd>>,
    /// Keys whose existence is checked just before the writes.
    pub probes: &'e [&'e str],
    pub precondition: Option<Precondition<'e>>,
}

/// It is called as late as it can be, and nothing is written if it fails.
pub type Precondition<'p> = &'p dyn Fn() -> Result<(), PipelineError>;

impl Extras<'_> {
    fn check_precondition(&self) -> Result<(), PipelineError> {
        self.precondition.map_or(Ok(()), |check| check())
    }
}

pub struct Committed {
    pub refusals: Vec<Refusal>,
    /// The indexes of the probes that found no key.
    pub missing: Vec<usize>,
}

/// What became of one attempt to send writes.
struct Attempt {
    /// False if the server dropped the whole transaction.
    is_committed: bool,
    /// The index of each write that the server refused, with the server's words.
    refused: Vec<(usize, String)>,
    missing: Vec<usize>,
}

impl FencedWriter {
    pub fn connect(
        pipeline: &PipelineSpec,
        index: usize,
        secrets: &Secrets,
        replica_wait: Option<ReplicaWait>,
    ) -> Result<FencedWriter, PipelineError> {
        let target = pipeline.targets.iter().nth(index);
        let (name, spec) = target
            .map(|(name, target)| (name.clone(), target.connection.clone().unwrap_or_default()))
            .unwrap_or_default();
        let extra_timeout = Duration::from_millis(replica_wait.map_or(0, |wait| wait.timeout_ms.into()));
        let mut client = connect::redis(&format!("the target named {name}"), &spec, secrets, extra_timeout)?;
        let encoder = Encoder::with_limit(client.max_argument_bytes()?);
        let (round_trip, requests) = (client.measure_round_trip()?, Requests::default());
        Ok(FencedWriter { name, index, round_trip, client, spec, replica_wait, encoder, requests })
    }

    /// For reading. Writes go through [`FencedWriter::commit`].
    pub fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    pub fn is_outdated(&mut self, secrets: &Secrets) -> bool {
        connect::is_outdated(&mut self.client, &self.spec, secrets)
    }

    /// Fails if the server lacks the JSON command that the engine's jobs need of it.
    pub fn require_commands(&mut self, engine: &Engine) -> Result<(), PipelineError> {
        let Some((name, users)) = engine.json_command_for(self.index) else { return Ok(()) };
        // A user who may not ask learns the answer from the first write.
        match self.client.ask(redis::cmd("COMMAND").arg("INFO").arg(name))? {
            Value::Array(commands) if commands.iter().all(|command| *command == Value::Nil) => {
                let message = format!("it has no {name} command, which {users} need");
                Err(PipelineError::new(Reason::NoJsonCommands, message).context(self.client.label()))
            }
            _ => Ok(()),
        }
    }

    /// Shuts out every earlier writer. `recorded` is the serial that `state` has. The caller records a loss in `state`
    /// before it writes, since the next batch wipes out its trace.
    pub fn take_fence(
        &mut self,
        key: String,
        token: &str,
        recorded: u64,
    ) -> Result<(Fence, Option<TargetDataLoss>), PipelineError> {
        // A batch's writes follow its `MULTI` at once. Were that refused, they would run with no fence.
        if !self.client.is_sharded() {
            self.client.query_all::<()>(["MULTI", "DISCARD"].map(redis::cmd))?;
        }
        let (fence, loss) = Fence::take(&mut self.client, key, token, recorded)?;
        let was_evicted =
            loss == Some(TargetDataLoss::Emptied) && Eviction::of(&mut self.client)? == Eviction::IsEvicting;
        Ok((fence, loss.filter(|_| !was_evicted)))
    }

    pub fn check_fences(&mut self, fences: &[&mut Fence]) -> Result<(), PipelineError> {
        fence::check(&mut self.client, fences)
    }

    /// Writes an empty batch, which raises the fence's serial and stores its position and note.
    pub fn commit_fence(&mut self, fence: &mut Fence) -> Result<(), PipelineError> {
        self.commit(&[], &mut [fence], &Extras::default()).map(drop)
    }

    /// Makes all writes, unless another session has taken a fence.
    pub fn commit(
        &mut self,
        writes: &[RecordWrite],
        fences: &mut [&mut Fence],
        extras: &Extras,
    ) -> Result<Committed, PipelineError> {
        let arena = Arena::new();
        let Some(coalesced) = coalesce(writes, &arena) else { return self.commit_each(writes, fences, extras) };
        let attempt = self.send(&coalesced.writes, fences, extras)?;
        if !attempt.is_committed {
            return self.commit_each(writes, fences, extras);
        }
        // A refused write may stand for several records. Its key's writes are made again one by one, to find out whose it is.
        let coalesced_keys: HashSet<_> = coalesced.keys.iter().copied().collect();
        let (shared, own): (Vec<_>, Vec<_>) = attempt
            .refused
            .into_iter()
            .partition(|(index, _)| coalesced_keys.contains(coalesced.writes[*index].write.key));
        let mut refusals: Vec<_> = own.iter().map(|(index, words)| refusal(&coalesced.writes[*index], words)).collect();
        if !shared.is_empty() {
            let keys: HashSet<_> = shared.iter().map(|(index, _)| coalesced.writes[*index].write.key).collect();
            let again: Vec<_> = writes.iter().copied().filter(|one| keys.contains(one.write.key)).collect();
            refusals.extend(self.commit_each(&again, fences, &Extras::default())?.refusals);
        }
        Ok(Committed { refusals, missing: attempt.missing })
    }

    fn commit_each(
        &mut self,
        writes: &[RecordWrite],
        fences: &mut [&mut Fence],
        extras: &Extras,
    ) -> Result<Committed, PipelineError> {
        let (mut refusals, mut writes) = (Vec::new(), std::borrow::Cow::Borrowed(writes));
        loop {
            let Attempt { is_committed, refused, missing } = self.send(&writes, fences, extras)?;
            refusals.extend(refused.iter().map(|(index, words)| refusal(&writes[*index], words)));
            if is_committed {
                return Ok(Committed { refusals, missing });
            }
            // The refused records are left out of the next attempt, also their appends that were not at fault.
            let mut rest = writes.to_vec();
            for (index, words) in &refused {
                let left_out = rest.extract_if(.., |one| one.record == writes[*index].record);
                let appends = left_out.filter(|one| matches!(one.write.action, Action::Append { .. }));
                refusals.extend(appends.map(|one| refusal(&one, words)));
            }
            writes = rest.into();
        }
    }

    fn send(
        &mut self,
        writes: &[RecordWrite],
        fences: &mut [&mut Fence],
        extras: &Extras,
    ) -> Result<Attempt, PipelineError> {
        let attempt = match self.client.is_sharded() {
            true => self.send_to_cluster(writes, fences, extras)?,
            false => self.send_in_transaction(writes, fences, extras)?,
        };
        if attempt.is_committed {
            self.wait_for_replicas()?;
            fences.iter_mut().for_each(|fence| fence.note_advanced());
        }
        Ok(attempt)
    }

    fn send_in_transaction(
        &mut self,
        writes: &[RecordWrite],
        fences: &[&mut Fence],
        extras: &Extras,
    ) -> Result<Attempt, PipelineError> {
        // The writes are only queued, so they need not wait for the check of the fences. `EXEC` does.
        let checks = fence::watch_commands(fences);
        let (packed, mut origins) = (&mut self.requests.packed, Vec::with_capacity(writes.len()));
        checks.iter().chain([&redis::cmd("MULTI")]).for_each(|command| command.write_packed_command(packed));
        extras.probes.iter().for_each(|key| Cmd::exists(key).write_packed_command(packed));
        for (index, one) in writes.iter().enumerate() {
            self.encoder.encode(one.write, one.is_repeat, &mut |command| {
                command.push_to(packed);
                origins.push(index);
            });
            if packed.len() >= PART_BYTES {
                self.client.send_raw(None, packed, |_| Ok(()))?;
                packed.clear();
            }
        }
        let closing: Vec<_> = fences.iter().map(|fence| fence.advance_command()).collect();
        let (closing, probes) =
            (extras.before.iter().chain(&extras.after).flatten().chain(&closing), extras.probes.len());
        closing.clone().for_each(|command| command.write_packed_command(packed));
        let checked = self.client.send_raw(None, packed, |input| Ok(input.values(checks.len())?));
        packed.clear();
        let allowed = fence::check_replies(&self.client, fences, checked?).and_then(|()| extras.check_precondition());
        redis::cmd(if allowed.is_ok() { "EXEC" } else { "DISCARD" }).write_packed_command(packed);
        self.requests.close_unit(None, 2 + probes + origins.len() + closing.count());
        let mut queued = allowed.and(self.exchange())?;
        match (queued.pop(), queued.split_first()) {
            (Some(Value::Array(replies)), Some((Value::Okay, _))) => {
                let (probed, replies) = replies.split_at(probes.min(replies.len()));
                Ok(Attempt {
                    is_committed: true,
                    refused: self.refused(replies, &origins)?,
                    missing: missing_among(probed),
                })
            }
            // Kvrocks checks arguments as it queues them, and then drops the whole transaction.
            (Some(Value::ServerError(abort)), Some((Value::Okay, queued))) => {
                match self.refused(queued.get(probes..).unwrap_or_default(), &origins)? {
                    refused if refused.is_empty() => Err(self.client.refused(&abort).into()),
                    refused => Ok(Attempt { is_committed: false, refused, missing: Vec::new() }),
                }
            }
            (_, Some((Value::ServerError(refusal), _))) => Err(self.client.refused(refusal).into()),
            _ => Err(fence::superseded(&self.client)),
        }
    }

    fn send_to_cluster(
        &mut self,
        writes: &[RecordWrite],
        fences: &mut [&mut Fence],
        extras: &Extras,
    ) -> Result<Attempt, PipelineError> {
        fences.iter_mut().try_for_each(|fence| fence.copy_to_primaries(&mut self.client))?;
        extras.check_precondition()?;
        let mut checked = Instant::now();
        fence::check(&mut self.client, fences)?;
        self.send_steps(&extras.before, fences, &mut checked)?;
        failpoint::reach("between-cluster-steps");
        extras.probes.iter().for_each(|key| self.requests.add(&Cmd::exists(key)));
        let mut origins = Vec::with_capacity(writes.len());
        let [multi, exec] = ["MULTI", "EXEC"].map(|name| redis::cmd(name).get_packed_command());
        for (index, one) in writes.iter().enumerate() {
            let (start, packed, mut count) = (self.requests.packed.len(), &mut self.requests.packed, 0);
            self.encoder.encode(one.write, one.is_repeat, &mut |command| {
                command.push_to(packed);
                count += 1;
            });
            if count > 1 {
                packed.splice(start..start, multi.iter().copied());
                packed.extend_from_slice(&exec);
                count += 2;
            }
            self.requests.close_unit(Some(one.write.key.as_bytes()), count);
            origins.extend(std::iter::repeat_n(index, count));
        }
        let replies = self.exchange_if_owner(fences, &mut checked)?;
        let (probed, replies) = replies.split_at(extras.probes.len());
        let (refused, missing) = (self.refused(replies, &origins)?, missing_among(probed));
        self.send_steps(&extras.after, fences, &mut checked)?;
        // A redirect may have led to a new primary.
        fences.iter_mut().try_for_each(|fence| fence.copy_to_primaries(&mut self.client))?;
        fence::advance(&mut self.client, fences).map(|()| Attempt { is_committed: true, refused, missing })
    }

    fn send_steps(
        &mut self,
        steps: &[Vec<Cmd>],
        fences: &[&mut Fence],
        checked: &mut Instant,
    ) -> Result<(), PipelineError> {
        for step in steps {
            step.iter().for_each(|command| self.requests.add(command));
            self.exchange_if_owner(fences, checked).and_then(|replies| self.refused(&replies, &[]))?;
        }
        Ok(())
    }

    /// A processor that wakes up after a takeover must not go on with its batch.
    fn exchange_if_owner(&mut self, fences: &[&mut Fence], checked: &mut Instant) -> Result<Vec<Value>, PipelineError> {
        if checked.elapsed() > CHECK_LIFETIME {
            *checked = Instant::now();
            if let Err(error) = fence::check(&mut self.client, fences) {
                self.requests.clear(KEPT_BUFFER_BYTES);
                // The step before may have come too late already.
                fence::report_late_write(&mut self.client, fences)?;
                return Err(error);
            }
        }
        self.exchange()
    }

    fn exchange(&mut self) -> Result<Vec<Value>, PipelineError> {
        let replies = self.client.exchange(&self.requests);
        self.requests.clear(KEPT_BUFFER_BYTES);
        Ok(replies?)
    }

    /// `origins` has the index of the write that each reply is to. An error that is no write's fault fails the batch.
    fn refused(&self, replies: &[Value], origins: &[usize]) -> Result<Vec<(usize, String)>, PipelineError> {
        let mut refused = Vec::new();
        for (at, reply) in replies.iter().enumerate() {
            for part in reply.as_sequence().unwrap_or(std::slice::from_ref(reply)) {
                let Value::ServerError(error) = part else { continue };
                refused.push(
                    origins.get(at).copied().zip(is_about_content(error)).ok_or_else(|| self.client.refused(error))?,
                );
            }
        }
        Ok(refused)
    }

    fn wait_for_replicas(&mut self) -> Result<(), PipelineError> {
        let Some(wait) = self.replica_wait else { return Ok(()) };
        for reply in self.client.ask_primaries(redis::cmd("WAIT").arg(1).arg(wait.timeout_ms))? {
            if self.client.convert::<u32>(reply)? == 0 && wait.is_required {
                return Err(PipelineError::new(Reason::ReplicaBehind, "no replica confirmed a batch in time")
                    .context(self.client.label()));
            }
        }
        Ok(())
    }
}

fn missing_among(probed: &[Value]) -> Vec<usize> {
    probed.iter().enumerate().filter(|(_, reply)| **reply == Value::Int(0)).map(|(index, _)| index).collect()
}

fn refusal(refused: &RecordWrite, words: &str) -> Refusal {
    Refusal {
        record: refused.record,
        rejection: Rejection::new(refused.write.step, format!("Redis refused the write: {words}")),
    }
}
