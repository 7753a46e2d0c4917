//! The options that choose samples, shared by every command that reads a recording.

use std::ops::{Range, RangeInclusive};

use profile::{Mode, Selectors};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Selectors (each takes a comma list, or repeats)")]
pub struct SelectorArgs {
    /// Processes whose name contains this
    #[arg(short = 'P', long, value_name = "NAME", value_delimiter = ',', value_parser = name)]
    process: Vec<String>,
    /// Threads whose name contains this
    #[arg(short = 'T', long, value_name = "NAME", value_delimiter = ',', value_parser = name)]
    thread: Vec<String>,
    /// Process ids in the guest
    #[arg(short, long, value_delimiter = ',', value_parser = ids)]
    pid: Vec<RangeInclusive<u32>>,
    /// Thread ids in the guest
    #[arg(short, long, value_delimiter = ',', value_parser = ids)]
    tid: Vec<RangeInclusive<u32>>,
    /// Samples of this event
    #[arg(short, long, value_delimiter = ',', value_parser = name)]
    event: Vec<String>,
    /// vCPUs, as in 0,2-3
    #[arg(short = 'C', long, value_name = "LIST", value_delimiter = ',', value_parser = ids)]
    cpu: Vec<RangeInclusive<u32>>,
    /// user, kernel, idle or sleeping
    #[arg(long, value_delimiter = ',', value_parser = mode)]
    mode: Vec<Mode>,
    /// Time on the recording's clock since the command started, as in 1.5s..3s, 200ms.. or ..2s
    #[arg(long, value_name = "FROM..TO", value_delimiter = ',', value_parser = span)]
    time: Vec<Range<u64>>,
    /// Between `vmprof-mark begin NAME` and `vmprof-mark end NAME`
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = name)]
    region: Vec<String>,
    /// Keep a sample if any selector matches, instead of all
    #[arg(long)]
    any: bool,
    /// Keep exactly the samples that would otherwise be dropped
    #[arg(short = 'x', long)]
    invert: bool,
}

impl From<SelectorArgs> for Selectors {
    fn from(args: SelectorArgs) -> Self {
        Self {
            processes: args.process,
            threads: args.thread,
            pids: args.pid,
            tids: args.tid,
            events: args.event,
            cpus: args.cpu,
            modes: args.mode,
            times: args.time,
            regions: args.region,
            any: args.any,
            invert: args.invert,
        }
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("an empty name would match everything; remove it"),
        name => Ok(name.to_owned()),
    }
}

fn ids(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a number or a range, such as 3 or 0-2"),
    }
}

fn mode(text: &str) -> Result<Mode, &'static str> {
    let found = Mode::ALL
        .into_iter()
        .find(|mode| mode.name().eq_ignore_ascii_case(text.trim()));
    found.ok_or("expected user, kernel, idle or sleeping")
}

fn span(text: &str) -> Result<Range<u64>, String> {
    let (from, to) = text
        .split_once("..")
        .ok_or("expected FROM..TO, such as 1.5s..3s")?;
    let span = instant(from)?.unwrap_or(0)..instant(to)?.unwrap_or(u64::MAX);
    if span.is_empty() {
        return Err("the range must end after it starts".to_owned());
    }
    Ok(span)
}

/// Nanoseconds, or `None` for an open end. A bare number is seconds.
fn instant(text: &str) -> Result<Option<u64>, String> {
    let text = text.trim().to_lowercase();
    if text.is_empty() {
        return Ok(None);
    }
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "ns" | "nsec" => 1e-9,
        "us" | "µs" | "μs" | "usec" => 1e-6,
        "ms" | "msec" => 1e-3,
        "" | "s" | "sec" => 1.0,
        "m" | "min" => 60.0,
        "h" | "hour" => 3600.0,
        _ => f64::NAN,
    };
    let seconds = number.trim().parse().unwrap_or(f64::NAN) * unit;
    let time = std::time::Duration::try_from_secs_f64(seconds).ok();
    time.and_then(|time| u64::try_from(time.as_nanos()).ok())
        .map(Some)
        .ok_or_else(|| format!("{text:?} is not a time; write one like 1.5s, 200ms or 2m"))
}

/// `5`, `5%` and `0.5 %` are all percentages.
pub fn percentage(text: &str) -> Result<f64, String> {
    let number = text
        .trim()
        .trim_end_matches('%')
        .trim_end()
        .parse::<f64>()
        .ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or_else(|| format!("{text:?} is not a percentage; write one like 5 or 0.5%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_read_as_people_type_them() {
        assert_eq!(span("1.5s..3s"), Ok(1_500_000_000..3_000_000_000));
        assert_eq!(span(" 200 MS .. 1 "), Ok(200_000_000..1_000_000_000));
        assert_eq!(span("..2m"), Ok(0..120_000_000_000));
        assert_eq!(span("1200345ns.."), Ok(1_200_345..u64::MAX));
        for bad in ["3s", "3s..1s", "-1..2", "1x..2", "nan..", "1e30.."] {
            assert!(span(bad).is_err(), "{bad} was accepted");
        }
    }

    #[test]
    fn numbers_are_read_as_people_type_them() {
        assert_eq!(ids(" 2-3"), Ok(2..=3));
        assert!(ids("3-2").is_err());
        assert_eq!(mode("Kernel"), Ok(Mode::Kernel));
        assert_eq!(percentage("0.5 %"), Ok(0.5));
        for bad in ["nan", "inf", "-1", "", "1,5"] {
            assert!(percentage(bad).is_err(), "{bad} was accepted");
        }
    }
}
