//! Frames that wait for the guest, and the bell that says so.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;

use crate::frames::Frame;
use crate::parcel::{Budget, Parcel};

const BUDGET_BYTES: usize = 1 << 20;

pub struct Outbox {
    queue: Mutex<Queue>,
    bell: UnixStream,
    /// Apart, so that a busy connection leaves room for all that cannot wait.
    of_connections: Budget,
    of_the_rest: Budget,
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<Parcel>,
    /// By the bell, or by the last answer of [`Outbox::take`].
    is_announced: bool,
}

impl Outbox {
    /// Also returns the bell's other end.
    pub fn new() -> io::Result<(Self, UnixStream)> {
        let (bell, other_end) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let outbox = Self {
            queue: Mutex::default(),
            bell,
            of_connections: Budget::new(BUDGET_BYTES),
            of_the_rest: Budget::new(BUDGET_BYTES),
        };
        Ok((outbox, other_end))
    }

    /// Waits for room.
    pub async fn send(&self, frame: Frame) {
        self.push(self.of_connections.wrap(frame).await);
    }

    /// Drops the frame if there is no room, as a switch would.
    pub fn offer(&self, frame: Option<Frame>) {
        self.push(frame.and_then(|frame| self.of_the_rest.try_wrap(frame)));
    }

    fn push(&self, frame: Option<Parcel>) {
        let Some(frame) = frame else {
            return;
        };
        let mut queue = self.queue.lock();
        queue.frames.push_back(frame);
        if !std::mem::replace(&mut queue.is_announced, true) {
            // If that fails, earlier rings are still unanswered, or the guest has gone.
            let _ = (&self.bell).write(b"!");
        }
    }

    /// Gives `take` frames until they have `limit` bytes, and says whether more wait.
    pub fn take(&self, limit: usize, mut take: impl FnMut(&[u8])) -> bool {
        let (mut queue, mut taken) = (self.queue.lock(), 0);
        while taken < limit
            && let Some(frame) = queue.frames.pop_front()
        {
            taken += frame.len();
            take(&frame);
        }
        queue.is_announced = !queue.frames.is_empty();
        queue.is_announced
    }

    /// The guest has gone, so no connection is to wait for it.
    pub fn close(&self) {
        self.of_connections.close();
    }
}
