//! Puts a recording in order once all of it is loaded.

use super::Recording;

impl Recording {
    /// `start_ns` is when the run began, if the file says.
    pub(super) fn settle(&mut self, start_ns: Option<u64>) {
        // Each vCPU's samples are in order, so this only merges them.
        self.samples.sort_by_key(|sample| sample.time_ns);
        self.wakers.sort_by_key(|waker| waker.sleep);
        self.tasks.sort_by_key(|event| event.time_ns);
        self.switches.sort_by_key(|switch| switch.time_ns);
        self.marks.sort_by_key(|mark| mark.time_ns);

        let first_sample = self.samples.first().map(|sample| sample.time_ns);
        self.origin_ns = start_ns.or(first_sample).unwrap_or(0);
        let times = (self.samples.iter_mut().map(|sample| &mut sample.time_ns))
            .chain((self.wakers.iter_mut().chain(&mut self.seats)).map(|it| &mut it.time_ns))
            .chain(self.tasks.iter_mut().map(|event| &mut event.time_ns))
            .chain(self.switches.iter_mut().map(|switch| &mut switch.time_ns))
            .chain(self.marks.iter_mut().map(|mark| &mut mark.time_ns));
        for time_ns in times {
            *time_ns = time_ns.saturating_sub(self.origin_ns);
        }

        // Without its end, the file's last totals may be older or newer than its last sample.
        if self.outcome.is_none() {
            let totals = &mut self.accounting;
            let parts = [totals.idle, totals.filtered, totals.lost];
            totals.taken = parts
                .into_iter()
                .fold(self.samples.len() as u64, u64::saturating_add);
        }
    }
}
