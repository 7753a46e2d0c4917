//! Known names read as they should, and hostile ones cost little.

use demangle::demangle;

const MAX_TEXT: usize = 64 << 10;
/// Half of what Rust gives a new thread.
const SMALL_STACK: usize = 1 << 20;

fn known_names() -> Vec<(&'static str, &'static str)> {
    include_str!("names.tsv")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.split_once('\t').unwrap_or((line, line)))
        .collect()
}

#[test]
fn names_read_as_in_the_source() {
    let wrong: Vec<_> = known_names()
        .into_iter()
        .map(|(raw, expected)| (demangle(raw.as_bytes()), expected))
        .filter(|(got, expected)| got != expected)
        .collect();
    assert!(wrong.is_empty(), "got and expected: {wrong:#?}");
}

#[test]
fn a_long_name_is_cut_between_characters() {
    let name = "€".repeat(MAX_TEXT);
    assert_eq!(demangle(name.as_bytes()), "€".repeat(MAX_TEXT / 3));
}

#[test]
fn bytes_that_are_not_text_are_replaced() {
    assert_eq!(demangle(b"_Z1\xff"), "_Z1\u{fffd}");
}

#[test]
fn deep_nesting_stays_whole_on_a_small_stack() {
    let shapes = [
        ("_Z1fI", "P", "iEvv"),
        ("_Z1fI", "1aI", "i"),
        ("_Z1fI", "PF", "i"),
        ("_Z1fI", "J", ""),
        ("_Z1fIX", "ng", "Li1EEEvv"),
        ("_Z1fIX", "cl", ""),
        ("_Z1fIX", "rqX", ""),
        ("_Z1fI", "L_Z1fI", ""),
        ("_Z1fI", "Tt", ""),
        ("_Z", "Z", "1f"),
        ("_Z", "NUl", ""),
        ("_Z", "Th0_", "1fv"),
        ("_ZN", "1a", "Ev"),
        ("_ZN1a", "IiE", "Ev"),
        ("_D1a", "P", "i"),
        ("_D1a", "FS1a", ""),
        ("_D", "__T1aS", ""),
        ("_D__T1aVi", "A1", ""),
        ("$sSi", "Sg", "N"),
    ];
    let check = move || {
        for (start, repeated, end) in shapes {
            let name = format!("{start}{}{end}", repeated.repeat(10_000));
            assert!(
                demangle(name.as_bytes()) == name,
                "{start} {repeated} {end}"
            );
        }
    };
    let thread = std::thread::Builder::new()
        .stack_size(SMALL_STACK)
        .spawn(check);
    thread.unwrap().join().unwrap();
}

#[test]
fn exponential_names_stay_whole() {
    // In each, a type is a pair of the type before it.
    let cpp = |levels: usize| {
        let pairs: String = ('1'..='9')
            .chain('A'..='Z')
            .take(levels)
            .map(|last| format!("S0_IS{last}_S{last}_E"))
            .collect();
        format!("_Z1fI1pIiiE{pairs}Evv")
    };
    let d = |levels| format!("_D1m__T1fTB2iiTB2QhQj{}Z1fFZv", "TB2QjQl".repeat(levels));
    let swift = |levels| {
        let pairs: String = ('A'..='Z')
            .take(levels)
            .map(|last| format!("SDyA2{last}G"))
            .collect();
        format!("$sSDyS2iG_{pairs}tN")
    };
    for (short, long) in [(cpp(1), cpp(35)), (d(1), d(60)), (swift(1), swift(26))] {
        assert_ne!(demangle(short.as_bytes()), short);
        assert_eq!(demangle(long.as_bytes()), long);
    }
}

#[test]
fn a_back_reference_to_itself_stays_whole() {
    for name in ["_D1aPQb", "_D1aQa", "_D__TQd"] {
        assert_eq!(demangle(name.as_bytes()), name);
    }
}

#[test]
fn mutated_names_give_bounded_text() {
    let known = known_names();
    let mut random = fastrand::Rng::with_seed(1);
    let mut demangled = 0;
    for _ in 0..50_000 {
        let mut name = known[random.usize(..known.len())].0.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let donor = known[random.usize(..known.len())].0.as_bytes();
            let piece = donor[random.usize(..donor.len())..]
                .iter()
                .take(random.usize(..8));
            let start = random.usize(..=name.len());
            let end = name.len().min(start + random.usize(..4));
            name.splice(start..end, piece.copied());
        }
        let plain = demangle(&name);
        assert!(
            plain.len() <= MAX_TEXT && plain.is_empty() == name.is_empty(),
            "{}",
            name.escape_ascii()
        );
        demangled += usize::from(plain.as_bytes() != name);
    }
    assert!(
        demangled > 1000,
        "only {demangled} mutations got through a parser"
    );
}
