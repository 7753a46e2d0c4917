//! Adds each process's counts to those of its ancestors.

use std::collections::HashMap;

use agent::protocol::ProcessCounts;

pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    pub name: String,
    /// By column, for its threads alone. `None` where the guest cannot count the event.
    pub own: Vec<Option<u64>>,
    /// With all its descendants.
    pub total: Vec<Option<u64>>,
}

/// `exited` is in the order of exit, and so is the result.
pub fn with_descendants(exited: Vec<ProcessCounts>, columns: usize) -> Vec<Process> {
    let parents = parents(&exited);
    let convert = |mut process: ProcessCounts| {
        process.counts.resize(columns, None);
        Process {
            pid: process.pid,
            parent_pid: process.parent_pid,
            name: String::from_utf8_lossy(&process.name).into_owned(),
            total: process.counts.clone(),
            own: process.counts,
        }
    };
    let mut processes: Vec<_> = exited.into_iter().map(convert).collect();

    // A process is added to its parent once its children have been added to it. Those on a cycle,
    // which only a lying guest reports, never are.
    let mut children = vec![0usize; processes.len()];
    parents
        .iter()
        .flatten()
        .for_each(|&parent| children[parent] += 1);
    let mut ready: Vec<_> = (0..processes.len())
        .filter(|&index| children[index] == 0)
        .collect();
    while let Some(child) = ready.pop() {
        let Some(parent) = parents[child] else {
            continue;
        };
        for column in 0..columns {
            let more = processes[child].total[column].unwrap_or(0);
            let total = &mut processes[parent].total[column];
            *total = total.map(|total| total.saturating_add(more));
        }
        children[parent] -= 1;
        if children[parent] == 0 {
            ready.push(parent);
        }
    }
    processes
}

/// Pids are reused. A parent is the next process to exit with that pid or, for an orphan, the last.
fn parents(exited: &[ProcessCounts]) -> Vec<Option<usize>> {
    let mut by_pid: HashMap<u32, Vec<usize>> = HashMap::new();
    for (index, process) in exited.iter().enumerate() {
        by_pid.entry(process.pid).or_default().push(index);
    }
    let parent_of = |(index, process): (usize, &ProcessCounts)| {
        let holders = by_pid.get(&process.parent_pid)?;
        holders
            .get(holders.partition_point(|&holder| holder <= index))
            .or(holders.last())
            .copied()
    };
    exited.iter().enumerate().map(parent_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_include_orphans_and_survive_reused_pids_and_cycles() {
        let exits = [
            (12, 11, 1),
            (11, 10, 2),
            (13, 11, 4),
            (11, 10, 8),
            (10, 1, 16),
            (14, 10, 32),
        ];
        let exited =
            exits
                .into_iter()
                .chain([(20, 21, 1), (21, 20, 1)])
                .map(|(pid, parent_pid, count)| ProcessCounts {
                    pid,
                    parent_pid,
                    name: Vec::new().into(),
                    counts: vec![Some(count)],
                });
        let processes = with_descendants(exited.collect(), 1);
        let totals: Vec<_> = processes
            .iter()
            .flat_map(|process| process.total[0])
            .collect();
        assert_eq!(totals, [1, 3, 4, 12, 63, 32, 1, 1]);
    }
}
