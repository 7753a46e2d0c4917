//! Which of a report's rows are shown, in what order and with what columns.

use std::cmp::Reverse;

use super::rows::Row;

/// One of the things that tell a table's rows apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SortKey {
    /// Threads of one name count as one.
    ThreadName,
    Thread,
    Process,
    Cpu,
    Module,
    Symbol,
    Line,
    File,
    Cgroup,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Layout {
    /// If there are any, a table has a row for each combination of them, whatever its grouping.
    pub keys: Vec<SortKey>,
    /// Orders a table by total cost, not by self cost.
    pub by_total: bool,
    /// A table's text has no totals, and `min_percent` is of its self costs.
    pub hides_totals: bool,
    /// A tree's text has a column of samples, as a table's always does.
    pub counts_samples: bool,
    /// Rows with a smaller total share are left out.
    pub min_percent: f64,
    pub most_rows: Option<usize>,
    /// In a [`CauseReport`](crate::CauseReport), about the most small rows of one sort beneath another.
    pub most_branches: Option<usize>,
}

impl Layout {
    /// `rows` are in order of self cost, and `percents` gives one's self and total share. Returns
    /// how many it left out.
    pub(super) fn arrange<R>(&self, rows: &mut Vec<R>, percents: impl Fn(&R) -> [f64; 2]) -> usize {
        let before = rows.len();
        rows.retain(|row| percents(row)[usize::from(!self.hides_totals)] >= self.min_percent);
        if self.by_total {
            rows.sort_by(|a, b| percents(b)[1].total_cmp(&percents(a)[1]));
        }
        rows.truncate(self.most_rows.unwrap_or(usize::MAX));
        before - rows.len()
    }

    /// Keeps the costliest rows, which include their parents. Returns how many it left out.
    pub(super) fn prune_tree(&self, rows: &mut Vec<Row>) -> usize {
        let mut costliest: Vec<_> = (0..rows.len()).collect();
        costliest.sort_by_key(|&index| Reverse(rows[index].total_weight));
        costliest.truncate(self.most_rows.unwrap_or(usize::MAX));
        costliest.sort_unstable();
        let hidden = rows.len() - costliest.len();
        *rows = costliest.into_iter().map(|it| rows[it].clone()).collect();
        hidden
    }
}
