//! The value of `--cache`.

use simulator::{Geometry, Shape};

use crate::units;

const EXAMPLE: &str = "as in L1I=32K/8,L1D=48K/12,LL=8M/16";

/// A cache that is not named keeps its default, as do ways that are not given.
pub fn geometry(text: &str) -> Result<Geometry, String> {
    let (mut geometry, mut named) = (Geometry::default(), Vec::new());
    for part in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        let (name, value) = part.split_once('=').unwrap_or((part, ""));
        let (name, cache) = match name.trim().to_ascii_uppercase().as_str() {
            "L1I" | "I1" => ("L1I", &mut geometry.instructions),
            "L1D" | "D1" => ("L1D", &mut geometry.data),
            "LL" | "LLC" => ("LL", &mut geometry.last_level),
            _ => return Err(format!("the caches are L1I, L1D and LL, {EXAMPLE}")),
        };
        if named.contains(&name) {
            return Err(format!("{name} is given twice"));
        }
        named.push(name);
        let (size, ways) = match value.split_once('/') {
            Some((size, ways)) => (size, ways.trim().parse().ok()),
            None => (value, Some(cache.ways())),
        };
        // A bare number is bytes here, as for cachegrind.
        let bytes = size.trim().parse().ok().or_else(|| units::size(size).ok());
        let Some((bytes, ways)) = bytes.zip(ways) else {
            return Err(format!("give {name} a size and its ways, {EXAMPLE}"));
        };
        let shape = match name {
            "LL" => Shape::last_level(bytes, ways),
            _ => Shape::first_level(bytes, ways),
        };
        *cache = shape.map_err(|why| format!("for {name}, {why}"))?;
    }
    match named[..] {
        [] => Err(format!("name a cache, {EXAMPLE}")),
        _ => Ok(geometry),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_as_people_type_it_and_prints_back() {
        let expected = "L1I=32K/8,L1D=48K/12,LL=2M/16";
        for typed in [
            expected,
            "ll=2MiB, l1d = 48 kb / 12,\r\n",
            "D1=49152/12,LLC=2048K/16",
        ] {
            assert_eq!(geometry(typed).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn each_mistake_is_named_with_its_fix() {
        for (typed, expected) in [
            ("", "name a cache"),
            ("L2=1M/8", "the caches are L1I, L1D and LL"),
            ("L1D", "give L1D a size and its ways"),
            ("L1D=32K/eight", "give L1D a size and its ways"),
            ("L1D=32K/0", "1 to 64 ways"),
            ("L1D=0/8", "the nearest is 512B/8"),
            ("LL=30M/12", "the nearest is 24M/12"),
            ("LL=15M/16", "the nearest is 16M/16"),
            ("L1I=8M/8", "the limit is 1M"),
            ("LL=64G/16", "the limit is 1G"),
            ("LL=1M,llc=2M", "LL is given twice"),
        ] {
            let error = geometry(typed).unwrap_err();
            assert!(error.contains(expected), "{typed}: {error}");
        }
    }
}
