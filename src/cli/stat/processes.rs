//! Adds each process's counts to those of its ancestors.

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
