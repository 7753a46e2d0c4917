//! The usual ratios between counts.

/// What a count is divided by, the factor, and the words after the result.
fn divisors(event: &str) -> impl Iterator<Item = (&'static str, f64, &'static str)> {
    let own: &[_] = match event {
        "instructions" => &[
            ("cycles", 1.0, " per cycle"),
            ("estimated-cycles", 1.0, " per estimated cycle"),
        ],
        "branches" => &[("instructions", 100.0, "% of instructions")],
        "branch-misses" => &[("branches", 100.0, "% of branches")],
        "cache-misses" => &[("cache-references", 100.0, "% of cache references")],
        "L1-dcache-load-misses" => &[("L1-dcache-loads", 100.0, "% of L1 loads")],
        "L1-dcache-store-misses" => &[("L1-dcache-stores", 100.0, "% of L1 stores")],
        "LLC-load-misses" => &[("LLC-loads", 100.0, "% of LLC loads")],
        _ => &[],
    };
    let of_misses = ("instructions", 1000.0, " per 1000 instructions");
    own.iter()
        .copied()
        .chain(event.ends_with("-misses").then_some(of_misses))
}

/// Those of the event called `name`, each to another that was counted in the same modes.
pub fn describe(name: &str, count_of: impl Fn(&str) -> Option<u64>) -> Vec<String> {
    let (event, modes) = name.split_at(name.find(':').unwrap_or(name.len()));
    let ratio = |(divisor, factor, words): (&str, f64, &str)| {
        let divisor = count_of(&format!("{divisor}{modes}")).filter(|&count| count > 0)?;
        Some(format!(
            "{:.2}{words}",
            count_of(name)? as f64 * factor / divisor as f64
        ))
    };
    divisors(event).filter_map(ratio).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_needs_both_counts_in_the_same_modes() {
        let count_of = |name: &str| match name {
            "instructions" | "branches:u" => Some(4000),
            "branch-misses" | "branch-misses:u" | "branch-misses:k" => Some(10),
            "estimated-cycles" => Some(5000),
            "branches:k" => Some(0),
            _ => None,
        };
        let ratios = |name| describe(name, count_of).join("; ");
        assert_eq!(ratios("instructions"), "0.80 per estimated cycle");
        assert_eq!(ratios("branch-misses"), "2.50 per 1000 instructions");
        assert_eq!(ratios("branch-misses:u"), "0.25% of branches");
        assert_eq!(ratios("branch-misses:k"), "");
    }
}
