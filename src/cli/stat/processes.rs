//! Each process's counts, alone and with those of its descendants.

use std::collections::{BTreeMap, VecDeque};

use agent::protocol::{MAX_COUNTED_PROCESSES, ProcessCounts};
use sampler::SampleHeader;

use super::column::Column;

/// The kernel's events by process, which is a pid and the time of its start, and by column.
#[derive(Default)]
pub struct SampledCounts(BTreeMap<(u32, u64), BTreeMap<usize, u64>>);

impl SampledCounts {
    pub fn add(&mut self, sample: &SampleHeader) {
        let process = (sample.pid, sample.process_start_ns);
        if self.0.len() < 2 * MAX_COUNTED_PROCESSES || self.0.contains_key(&process) {
            let columns = self.0.entry(process).or_default();
            *columns.entry(sample.event.into()).or_default() += sample.weight;
        }
    }

    /// Fills the columns that the agent has not counted. Processes with one pid take its counts in turn.
    pub(super) fn add_to(
        self,
        mut born: Vec<ProcessCounts>,
        columns: &[Column],
    ) -> Vec<ProcessCounts> {
        let mut by_pid = BTreeMap::<u32, VecDeque<_>>::new();
        for ((pid, _), counts) in self.0 {
            by_pid.entry(pid).or_default().push_back(counts);
        }
        for process in &mut born {
            let ours = by_pid.get_mut(&process.pid).and_then(VecDeque::pop_front);
            let (ours, mut agents) = (ours.unwrap_or_default(), process.counts.iter());
            let count = |(at, column): (usize, &Column)| match column.in_guest {
                Some(_) => *agents.next()?,
                None => Some(ours.get(&at).copied().unwrap_or(0)),
            };
            process.counts = columns.iter().enumerate().map(count).collect();
        }
        born
    }
}

pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    pub name: String,
    /// By column, for its threads alone. `None` where the guest cannot count the event.
    pub own: Vec<Option<u64>>,
    /// With all its descendants.
    pub total: Vec<Option<u64>>,
}

/// `born` is in order of birth, and so is the result.
pub fn with_descendants(born: Vec<ProcessCounts>, columns: usize) -> Vec<Process> {
    let mut parents = Vec::new();
    let mut processes = Vec::new();
    for mut process in born {
        // The guest could name any parent, but a real one was born first.
        parents.push(process.parent.filter(|&parent| parent < processes.len()));
        process.counts.resize(columns, None);
        processes.push(Process {
            pid: process.pid,
            parent_pid: process.parent_pid,
            name: String::from_utf8_lossy(&process.name).into_owned(),
            total: process.counts.clone(),
            own: process.counts,
        });
    }
    for (child, parent) in parents.into_iter().enumerate().rev() {
        let Some(parent) = parent else { continue };
        for column in 0..columns {
            let more = processes[child].total[column].unwrap_or(0);
            let total = &mut processes[parent].total[column];
            *total = total.map(|total| total.saturating_add(more));
        }
    }
    processes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_add_up_and_survive_impossible_parents() {
        let births = [
            (None, 1),
            (Some(0), 2),
            (Some(1), 4),
            (Some(0), 8),
            (Some(3), 16),
            (Some(6), 1),
            (Some(5), 1),
            (Some(7), 1),
            (Some(99), 1),
        ];
        let born = births.map(|(parent, count)| ProcessCounts {
            pid: 10,
            parent_pid: 10,
            parent,
            name: Vec::new().into(),
            counts: vec![Some(count)],
        });
        let processes = with_descendants(born.into(), 1);
        let totals: Vec<_> = processes
            .iter()
            .flat_map(|process| process.total[0])
            .collect();
        assert_eq!(totals, [31, 6, 4, 24, 16, 2, 1, 1, 1]);
    }
}
