//! Carries events from the engine's calls to the listener's thread, in bounded memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use protocol::Progress;
use sampler::Samples;

use super::Event;

/// A minute of polls.
const MAX_EVENTS: usize = 16 << 10;
/// Half a minute of deep stacks at the default rate.
const MAX_BYTES: usize = 24 << 20;

pub struct EventSender {
    events: SyncSender<(Event, usize)>,
    queued_bytes: Arc<AtomicUsize>,
    /// Wait for room instead of losing samples.
    patient: bool,
    lost_samples: AtomicU64,
}

pub struct EventReceiver {
    events: Receiver<(Event, usize)>,
    queued_bytes: Arc<AtomicUsize>,
}

pub fn queue(patient: bool) -> (EventSender, EventReceiver) {
    let (sender, receiver) = sync_channel(MAX_EVENTS);
    let queued_bytes = Arc::<AtomicUsize>::default();
    let receiver = EventReceiver {
        events: receiver,
        queued_bytes: queued_bytes.clone(),
    };
    (
        EventSender {
            events: sender,
            queued_bytes,
            patient,
            lost_samples: 0.into(),
        },
        receiver,
    )
}

impl EventSender {
    /// Waits while the queue is full. `bytes` is about what the event takes in memory.
    pub fn send(&self, event: Event, bytes: usize) {
        // Samples leave this much free, so only a guest that floods us with messages waits here.
        while self.queued_bytes.load(Relaxed) > 2 * MAX_BYTES {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.queued_bytes.fetch_add(bytes, Relaxed);
        if self.events.send((event, bytes)).is_err() {
            self.queued_bytes.store(0, Relaxed);
        }
    }

    pub fn send_samples(&self, samples: &[u8]) {
        if self.patient || self.queued_bytes.load(Relaxed) < MAX_BYTES {
            self.send(Event::Samples(samples.to_vec()), samples.len());
        } else {
            let lost = Samples(samples).filter(|(it, _)| it.mode.is_of_a_sample());
            self.lost_samples.fetch_add(lost.count() as u64, Relaxed);
        }
    }

    pub fn send_progress(&self, mut progress: Progress) {
        progress.tally.lost += self.lost_samples.swap(0, Relaxed);
        self.send(Event::Progress(progress), 0);
    }
}

impl EventReceiver {
    pub fn next(&self, timeout: Duration) -> Option<Event> {
        let (event, bytes) = self.events.recv_timeout(timeout).ok()?;
        self.queued_bytes.fetch_sub(bytes, Relaxed);
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use sampler::SampleHeader;

    use super::*;

    #[test]
    fn samples_that_find_no_room_are_counted_as_lost() {
        let (sender, receiver) = queue(false);
        let batch = vec![0; 1000 * size_of::<SampleHeader>()];
        for _ in 0..500 {
            sender.send_samples(&batch);
        }
        sender.send_progress(Progress::default());

        let (mut heard, mut lost) = (0, 0);
        while let Some(event) = receiver.next(Duration::ZERO) {
            match event {
                Event::Samples(bytes) => heard += Samples(&bytes).count() as u64,
                Event::Progress(progress) => lost += progress.tally.lost,
                _ => unreachable!(),
            }
        }
        assert!(lost > 0);
        assert_eq!(heard + lost, 500 * 1000);
    }
}
