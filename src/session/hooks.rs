//! Finds the functions of the guest's kernel that a run's events and wakeups are calls of.

use anyhow::{Context, Result, bail, ensure};
use guest_walker::{KernelSymbols, Symbol};
use sampler::Sampling;

use crate::collect::KernelFiles;
use crate::config::Measurement;
use crate::events::Event;

/// Static functions may share a name.
const MAX_NAMESAKES: usize = 8;
const MOST_SUGGESTIONS: usize = 5;

/// A compiler's copies, such as `NAME.isra.0`, are called in its place. Its `.cold` and `.part` are not.
fn is_called(symbol: &Symbol, wanted: &str, same: impl Fn(&str, &str) -> bool) -> bool {
    let (name, suffix) = symbol.name.split_once('.').unwrap_or((&symbol.name, ""));
    same(&symbol.name, wanted)
        || same(name, wanted) && !suffix.contains("cold") && !suffix.contains("part")
}

/// Their link addresses.
fn functions(kernel: &KernelSymbols, wanted: &str) -> Result<Vec<u64>> {
    let named = |same: fn(&str, &str) -> bool| -> Vec<_> {
        let symbols = kernel.symbols.iter();
        (symbols
            .filter(|it| is_called(it, wanted, same))
            .map(|it| it.address))
        .collect()
    };
    let mut found = named(|a, b| a == b);
    if found.is_empty() {
        found = named(str::eq_ignore_ascii_case);
    }
    ensure!(
        found.len() <= MAX_NAMESAKES,
        "the kernel has {} functions called {wanted:?}; probe one of their callers",
        found.len()
    );
    if found.is_empty() {
        let names = kernel.symbols.iter().map(|it| it.name.as_str());
        let mut alike: Vec<_> = names.filter(|it| it.contains(wanted)).collect();
        alike.sort_by_key(|name| (name.len(), *name));
        alike.dedup();
        alike.truncate(MOST_SUGGESTIONS);
        let fix = match alike.is_empty() {
            true => "`vmprof run cat /proc/kallsyms` lists those that it has".to_owned(),
            false => format!("it has {}", alike.join(", ")),
        };
        bail!(
            "the kernel has no function {wanted:?}, unless that is inlined or in a module; {fix}"
        );
    }
    Ok(found)
}

pub fn add_to(plan: &mut Sampling, measurement: &Measurement, files: &KernelFiles) -> Result<()> {
    let kernel = files.functions()?;
    if measurement.wakeups {
        let found = functions(&kernel, "try_to_wake_up").context("cannot use --wakeups")?;
        plan.wakeups = found.first().copied();
    }
    for (index, event) in (0..).zip(&measurement.events) {
        if let Event::Kernel(event) = event {
            let (function, kind) = event.function();
            plan.kernel_events.push(sampler::KernelEvent {
                event: index,
                name: event.to_string(),
                kind,
                functions: (functions(&kernel, function))
                    .with_context(|| format!("cannot use {}", event.to_string().escape_debug()))?,
                period: measurement.kernel_period,
            });
        }
    }
    Ok(plan.check_hooks(&files.read_tables()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_finds_its_copies_and_a_slip_finds_its_neighbours() {
        let names = [
            "wake",
            "wake.cold",
            "wake.isra.0",
            "wake.part.0",
            "Wake",
            "ZSTD_x",
            "do_ZSTD",
        ];
        let symbol = |(address, name): (u64, &str)| Symbol {
            address,
            size: 1,
            name: name.into(),
        };
        let kernel = KernelSymbols {
            symbols: (0..).zip(names).map(symbol).collect(),
        };
        let found = |name| functions(&kernel, name).map_err(|it| it.to_string());
        assert_eq!(found("wake"), Ok(vec![0, 2]));
        assert_eq!(found("wake.part.0"), Ok(vec![3]));
        assert_eq!(found("zstd_x"), Ok(vec![5]));
        assert!(
            found("ZSTD")
                .unwrap_err()
                .ends_with("it has ZSTD_x, do_ZSTD")
        );
    }
}
