//! The limits that a gate holds, and which of them holds for a region and an event.

use wildmatch::WildMatch;

/// The most that a function and its callees may take of the total.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub symbol: String,
    pub percent: f64,
}

/// How much a cost may grow.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    /// A name, in which `*` stands for anything and `?` for one character. `None` is every region.
    pub region: Option<String>,
    /// `None` is the first event, and any other that counts instructions or cycles.
    pub event: Option<String>,
    pub percent: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rules {
    /// The most particular one holds, and of two alike the later.
    pub limits: Vec<Limit>,
    pub budgets: Vec<Budget>,
    /// Patterns of the regions that may have gone.
    pub may_go: Vec<String>,
}

pub(super) fn matches(pattern: &str, name: &str) -> bool {
    WildMatch::new(pattern).matches(name)
}

impl Limit {
    pub(super) fn names_event(&self, event: &str) -> bool {
        (self.event.as_ref()).is_some_and(|it| it.eq_ignore_ascii_case(event))
    }
}

impl Rules {
    /// `is_main` says whether the event is one that a limit without an event is for.
    pub(super) fn limit(&self, region: Option<&str>, event: &str, is_main: bool) -> Option<f64> {
        let holds = |limit: &&Limit| {
            let in_region = |pattern: &String| region.is_some_and(|name| matches(pattern, name));
            limit.region.as_ref().is_none_or(in_region)
                && (limit.names_event(event) || limit.event.is_none() && is_main)
        };
        let particularity = |limit: &&Limit| {
            let spelled_out = |it: &String| it.chars().filter(|c| !"*?".contains(*c)).count();
            let is_name = limit.region.as_deref() == region;
            let pattern = limit.region.as_ref().map(spelled_out);
            (pattern, is_name, limit.event.is_some())
        };
        let holding = self.limits.iter().filter(holds);
        holding.max_by_key(particularity).map(|it| it.percent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_particular_limit_holds() {
        let limits = [
            (Some("sort/big"), None, 4.0),
            (Some("sort/*"), Some("Cache-Misses"), 5.0),
            (Some("sort/*"), None, 3.0),
            (None, Some("cache-misses"), 2.0),
            (None, None, 9.0),
            (None, None, 1.0),
        ];
        let limit = |(region, event, percent): (Option<&str>, Option<&str>, f64)| Limit {
            region: region.map(Into::into),
            event: event.map(Into::into),
            percent,
        };
        let rules = Rules {
            limits: limits.map(limit).into(),
            ..Rules::default()
        };
        for (region, main, misses) in [
            (None, 1.0, 2.0),
            (Some("parse"), 1.0, 2.0),
            (Some("sort/small"), 3.0, 5.0),
            (Some("sort/big"), 4.0, 5.0),
        ] {
            assert_eq!(rules.limit(region, "instructions", true), Some(main));
            assert_eq!(rules.limit(region, "cache-misses", false), Some(misses));
            assert_eq!(rules.limit(region, "branch-misses", false), None);
        }
    }
}
