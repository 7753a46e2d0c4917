//! A digest that is the same for two recordings with the same samples.

use sha2::{Digest, Sha256};

use crate::read::Recording;
use crate::text::hex;

impl Recording {
    /// Covers all that `export --format jsonl` shows, but for files and lines, and nothing of
    /// how the file happens to store it.
    pub(crate) fn samples_digest(&self) -> String {
        let texts: Vec<_> = self
            .texts
            .iter()
            .map(|text| Sha256::digest(text.as_bytes()))
            .collect();
        let frames: Vec<_> = (self.frames.iter())
            .map(|frame| {
                let mut hasher = Sha256::new_with_prefix(frame.address.to_le_bytes());
                for symbol in self
                    .calls_at(frame)
                    .iter()
                    .map(|call| self.symbol(call.symbol))
                {
                    hasher.update(texts[symbol.module as usize]);
                    hasher.update(Sha256::digest(self.label(symbol).as_bytes()));
                }
                hasher.finalize()
            })
            .collect();
        let mut stacks = vec![[0; 16]];
        for stack in &self.stacks[1..] {
            let hasher = Sha256::new_with_prefix(stacks[stack.parent as usize]);
            let digest = hasher.chain_update(frames[stack.frame as usize]).finalize();
            stacks.push(std::array::from_fn(|index| digest[index]));
        }
        let mut hasher = Sha256::new();
        for sample in &self.samples {
            let thread = self.thread_of(sample);
            hasher.update(stacks[sample.stack as usize]);
            for text in [thread.process_name, thread.name, sample.end] {
                hasher.update(&texts[text as usize][..16]);
            }
            for number in [sample.time_ns, sample.weight] {
                hasher.update(number.to_le_bytes());
            }
            for number in [
                thread.task.pid,
                thread.task.tid,
                sample.late_ns,
                sample.cpu.into(),
                sample.event.into(),
            ] {
                hasher.update(number.to_le_bytes());
            }
            hasher.update([sample.mode as u8, sample.irqs_off.into()]);
            if sample.activity != 0 {
                let activity = self.activity_of(sample);
                for text in [activity.system_call, activity.wait, activity.object] {
                    hasher.update(text.map_or(&[0; 16][..], |it| &texts[it as usize][..16]));
                }
                hasher.update(activity.address.unwrap_or(0).to_le_bytes());
            }
            if let Some(waker) = self.waker_of(sample) {
                hasher.update(stacks[waker.stack as usize]);
                hasher.update(self.thread_of(waker).task.tid.to_le_bytes());
            }
        }
        hex(&hasher.finalize())
    }
}
