//! Goes on receiving the log while a batch is being written, so that a slow target gets large batches.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use postgres_protocol::message::backend::Message;
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::event::{self, COPY_DATA, Event};
use super::failure::Failure;
use super::replication::{self, Replication, SENDER_TIMEOUT_SECONDS, length_of_first};
use crate::error::{PipelineError, Reason};

const ROOM_BYTES: usize = 2 << 20;
const READ_BYTES: usize = 128 << 10;
/// A read with less room than this gets a new buffer.
const LEAST_READ_BYTES: usize = 8 << 10;
/// The server is told of progress no more often than this.
pub(super) const FEEDBACK_INTERVAL: Duration = Duration::from_millis(200);
/// How often the server is asked for a sign of life, which gives it one too.
const PING_INTERVAL: Duration = Duration::from_secs(SENDER_TIMEOUT_SECONDS / 4);

/// Whole `CopyData` messages, back to back.
type Received = Result<Bytes, Failure>;

/// Dropping it ends the connection.
pub(super) struct PrefetchBuffer {
    received: mpsc::UnboundedReceiver<Received>,
    unread: Bytes,
    room: Arc<Semaphore>,
    /// The room of the messages that have been taken out.
    freed: usize,
    confirmed: watch::Sender<u64>,
}

impl PrefetchBuffer {
    pub fn fill_from(connection: Replication, from: u64, runtime: &Runtime) -> PrefetchBuffer {
        let ((output, received), (confirmed, to_confirm)) = (mpsc::unbounded_channel(), watch::channel(from));
        let room = Arc::new(Semaphore::new(ROOM_BYTES));
        let mut receiver = Receiver { connection, output, room: Arc::clone(&room), to_confirm };
        runtime.spawn(async move {
            if let Err(failure) = receiver.run().await {
                let _ = receiver.output.send(Err(failure));
            }
        });
        PrefetchBuffer { received, unread: Bytes::new(), room, freed: 0, confirmed }
    }

    /// `None` if nothing came within `wait`.
    pub fn next(&mut self, runtime: &Runtime, wait: Duration) -> Result<Option<Event>, Failure> {
        if self.unread.is_empty() {
            let received = match self.received.try_recv() {
                Err(_) if !wait.is_zero() => {
                    let next = runtime.block_on(async { tokio::time::timeout(wait, self.received.recv()).await });
                    next.ok().map(|received| received.unwrap_or_else(|| Err(ended())))
                }
                ready => ready.ok(),
            };
            let Some(messages) = received.transpose()? else { return Ok(None) };
            self.freed += messages.len().min(ROOM_BYTES);
            self.unread = messages;
        }
        let event = length_of_first(&self.unread).and_then(|length| Event::parse(self.unread.split_to(length)));
        let unreadable =
            || Failure::Broken(PipelineError::new(Reason::ServerRefuses, "its log has a message that cannot be read"));
        event.map(Some).ok_or_else(unreadable)
    }

    /// Once for each batch, since it wakes the other thread.
    pub fn make_room(&mut self) {
        self.room.add_permits(std::mem::take(&mut self.freed));
    }

    pub fn confirm(&self, lsn: u64) {
        self.confirmed.send_if_modified(|known| std::mem::replace(known, lsn.max(*known)) < lsn);
    }
}

fn ended() -> Failure {
    Failure::Broken(PipelineError::new(Reason::Unreachable, "it has ended its log's connection"))
}

struct Receiver {
    connection: Replication,
    output: mpsc::UnboundedSender<Received>,
    room: Arc<Semaphore>,
    to_confirm: watch::Receiver<u64>,
}

impl Receiver {
    async fn run(&mut self) -> Result<(), Failure> {
        let (mut owed, mut last_status, mut has_news) = (0, Instant::now(), true);
        let mut status_timer = std::pin::pin!(sleep_until(last_status));
        loop {
            let (bytes, is_asked) = self.pass_on()?;
            owed += bytes.min(ROOM_BYTES) as u32;
            if is_asked {
                self.send_status(false).await?;
            }
            let Replication { stream, input } = &mut self.connection;
            let receive = async {
                self.room.acquire_many(owed).await.into_iter().for_each(|permit| permit.forget());
                owed = 0;
                let lacking = length_of_first(input).unwrap_or(0).saturating_sub(input.len());
                if input.capacity() - input.len() < lacking.max(LEAST_READ_BYTES) {
                    input.reserve(lacking.max(READ_BYTES));
                }
                stream.read_buf(input).await
            };
            tokio::select! {
                biased;
                changed = self.to_confirm.changed() => {
                    let Ok(()) = changed else { return Ok(()) };
                    has_news = true;
                    status_timer.as_mut().reset(last_status + FEEDBACK_INTERVAL);
                }
                () = &mut status_timer => {
                    self.send_status(!has_news).await?;
                    (last_status, has_news) = (Instant::now(), false);
                    status_timer.as_mut().reset(last_status + PING_INTERVAL);
                }
                count = receive => if count? == 0 { return Err(ended()) },
            }
        }
    }

    /// Sends on the whole messages that have come. Returns their size, and whether one asks for our status.
    fn pass_on(&mut self) -> Result<(usize, bool), Failure> {
        let (input, mut sent, mut is_asked) = (&mut self.connection.input, 0, false);
        loop {
            let first_of = |rest: &[u8]| length_of_first(rest).filter(|length| *length <= rest.len());
            let mut end = 0;
            while let Some(length) = first_of(&input[end..]).filter(|_| input[end] == COPY_DATA) {
                is_asked |= event::asks_for_status(&input[end..end + length]);
                end += length;
            }
            if end > 0 {
                let _ = self.output.send(Ok(input.split_to(end).freeze()));
                sent += end;
            }
            if first_of(input).is_none() {
                return Ok((sent, is_asked));
            }
            match Message::parse(input)? {
                Some(Message::ErrorResponse(error)) => return Err(replication::refusal(&error)),
                Some(Message::NoticeResponse(_) | Message::ParameterStatus(_)) => {}
                _ => return Err(ended()),
            }
        }
    }

    async fn send_status(&mut self, wants_reply: bool) -> io::Result<()> {
        let status = event::status_update(*self.to_confirm.borrow(), wants_reply);
        self.connection
            .send(|out| {
                out.extend_from_slice(&status);
                Ok(())
            })
            .await
    }
}
