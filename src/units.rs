//! Sizes, durations and lists, as people type them.

use std::time::Duration;

/// A number, and the unit after it in lower case.
fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number
        .trim()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_sign_positive())?;
    Some((number, unit.to_lowercase()))
}

/// Bytes. Every unit is binary, and a bare number is MiB, as in QEMU.
pub fn size(text: &str) -> Result<u64, String> {
    const MAX_BYTES: f64 = (1u64 << 40) as f64;
    let bytes = split(text).and_then(|(number, unit)| {
        let shift = match unit.as_str() {
            "b" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "" | "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            "t" | "tb" | "ti" | "tib" => 40,
            _ => return None,
        };
        Some(number * (1u64 << shift) as f64)
    });
    match bytes {
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "in range"
        )]
        Some(bytes @ ..=MAX_BYTES) => Ok(bytes as u64),
        Some(_) => Err("the limit is 1T; a bare number means MiB".into()),
        None => Err("write a size such as 512M or 2G".into()),
    }
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    const MAX_SECONDS: f64 = 365.0 * 86_400.0;
    let seconds = split(text).and_then(|(number, unit)| {
        let unit_seconds = match unit.as_str() {
            "ns" | "nsec" => 1e-9,
            "us" | "usec" | "µs" | "μs" => 1e-6,
            "ms" | "msec" => 1e-3,
            "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3_600.0,
            "d" | "day" | "days" => 86_400.0,
            _ => return None,
        };
        Some(number * unit_seconds)
    });
    match seconds {
        Some(seconds @ ..=MAX_SECONDS) => Ok(Duration::from_secs_f64(seconds)),
        Some(_) => Err("the limit is 365d".into()),
        None => Err("write a time such as 500ms, 30s or 1.5m".into()),
    }
}

/// A whole number, with an optional `k`, `m` or `g` for a power of a thousand.
pub fn count(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase().replace('_', "");
    let digits = text.trim_end_matches(char::is_alphabetic);
    let scale = match &text[digits.len()..] {
        "" | "hz" => Some(1),
        "k" | "khz" => Some(1_000),
        "m" => Some(1_000_000),
        "g" => Some(1_000_000_000),
        _ => None,
    };
    (digits.trim().parse::<u64>().ok().zip(scale))
        .and_then(|(number, scale)| number.checked_mul(scale).filter(|&count| count > 0))
        .ok_or_else(|| "write a whole number above zero, such as 997 or 2k".into())
}

/// One vCPU or a range of them.
pub fn cpu_range(text: &str) -> Result<std::ops::RangeInclusive<u8>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write vCPUs as in 0,2-3".into()),
    }
}

pub fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for text in ["2GiB", "2g", "2 GB", "2048", "2048M", "2Gi", " 2097152k\r"] {
            assert_eq!(size(text), Ok(2 << 30), "{text}");
        }
        assert_eq!(size("1.5G"), Ok(3 << 29));
        for text in ["", "G", "-1G", "2X", "nan", "inf", "1e3", "1073741824"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for text in ["90", "90s", "1.5M", "1.5 min", "90000MS", "0.025h"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "s", "-1", "-0", "1y", "999999d"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn counts_and_ranges() {
        for text in ["2000", "2k", "2 kHz", "2000Hz", "2_000"] {
            assert_eq!(count(text), Ok(2000), "{text}");
        }
        assert!(
            ["0", "", "max", "-1", "99999999999g"]
                .iter()
                .all(|text| count(text).is_err())
        );
        assert_eq!((cpu_range("3"), cpu_range("0 - 2")), (Ok(3..=3), Ok(0..=2)));
        assert!(cpu_range("2-1").is_err());
    }
}
