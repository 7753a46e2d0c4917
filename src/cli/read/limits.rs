//! The limits of `vmprof check`, from its flags and from a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use profile::{Budget, Limit, Rules};
use toml::{Table, Value};

use super::selectors::percentage;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_REGRESSION: &str = "max-regression";

#[derive(clap::Args, Debug)]
pub struct LimitArgs {
    /// How much the total may grow, or each region
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    max_regression: Option<f64>,
    /// The same for some regions, where * stands for anything; repeatable
    #[arg(long, value_name = "REGION=PERCENT[@EVENT]", value_parser = region_limit)]
    region_limit: Vec<Limit>,
    /// The same for one event; repeatable
    #[arg(long, value_name = "EVENT=PERCENT", value_parser = event_limit)]
    event_limit: Vec<Limit>,
    /// A TOML file of limits, which the flags add to
    #[arg(long = "limits", value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Let these regions be gone from the new recording, or with no name any
    #[arg(long, value_name = "REGION", num_args = 0..=1, require_equals = true, value_delimiter = ',', default_missing_value = "*")]
    allow_missing: Vec<String>,
    /// The most that a function and its callees may take of the total; repeatable
    #[arg(long, value_name = "SYMBOL=PERCENT", value_parser = budget)]
    budget: Vec<Budget>,
}

impl LimitArgs {
    pub fn rules(&self) -> Result<Rules> {
        let read =
            |path: &Path| read(path).with_context(|| format!("cannot use {}", path.display()));
        let mut rules = self
            .file
            .as_deref()
            .map(read)
            .transpose()?
            .unwrap_or_default();
        rules
            .limits
            .extend(self.max_regression.map(|it| limit(None, None, it)));
        rules
            .limits
            .extend(self.event_limit.iter().chain(&self.region_limit).cloned());
        rules.may_go.extend(self.allow_missing.iter().cloned());
        rules.budgets.clone_from(&self.budget);
        Ok(rules)
    }
}

fn limit(region: Option<&str>, event: Option<&str>, percent: f64) -> Limit {
    let [region, event] = [region, event].map(|name| name.map(|it| it.trim().to_owned()));
    Limit {
        region,
        event,
        percent,
    }
}

/// At the last `=`, since `operator=` is a name.
fn named<'a>(text: &'a str, form: &str) -> Result<(&'a str, &'a str), String> {
    let halves = text
        .rsplit_once('=')
        .filter(|(name, _)| !name.trim().is_empty());
    halves.ok_or_else(|| format!("expected {form}"))
}

fn region_limit(text: &str) -> Result<Limit, String> {
    let (region, value) = named(
        text,
        "REGION=PERCENT, such as parse=2 or 'sort/*=10@cache-misses'",
    )?;
    let (percent, event) = value.split_once('@').unzip();
    Ok(limit(
        Some(region),
        event,
        percentage(percent.unwrap_or(value))?,
    ))
}

fn event_limit(text: &str) -> Result<Limit, String> {
    let (event, percent) = named(text, "EVENT=PERCENT, such as cache-misses=10")?;
    Ok(limit(None, Some(event), percentage(percent)?))
}

fn budget(text: &str) -> Result<Budget, String> {
    let (symbol, percent) = named(text, "SYMBOL=PERCENT, such as parse=20")?;
    match percentage(percent)? {
        percent @ ..=100.0 => Ok(Budget {
            symbol: symbol.trim().to_owned(),
            percent,
        }),
        _ => Err("a share of the total cannot be over 100%".to_owned()),
    }
}

fn read(path: &Path) -> Result<Rules> {
    let text = std::io::read_to_string(std::io::Read::take(
        std::fs::File::open(path)?,
        MAX_FILE_BYTES + 1,
    ))
    .context("save it as UTF-8 text")?;
    ensure!(
        text.len() as u64 <= MAX_FILE_BYTES,
        "it is over 1 MiB; use * to give many regions one limit"
    );
    parse(&text)
}

/// vmprof's own words are taken in any case, and with `_` for `-`.
fn keyword(key: &str) -> String {
    key.trim().to_ascii_lowercase().replace('_', "-")
}

fn parse(text: &str) -> Result<Rules> {
    let describe = |error: toml::de::Error| {
        let before = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        anyhow!(
            "line {line}: {}; put quotes round a name with / or *, and round a number with %",
            error.message()
        )
    };
    let mut rules = Rules::default();
    for (key, value) in &text.parse::<Table>().map_err(describe)? {
        match (keyword(key).as_str(), value) {
            (MAX_REGRESSION, _) => rules.limits.push(limit(None, None, percent(key, value)?)),
            ("events", Value::Table(events)) => rules.limits.extend(by_event(None, events)?),
            ("regions", Value::Table(regions)) => {
                for (region, value) in regions {
                    match value {
                        Value::Table(events) => {
                            rules.limits.extend(by_event(Some(region), events)?)
                        }
                        _ => rules
                            .limits
                            .push(limit(Some(region), None, percent(region, value)?)),
                    }
                }
            }
            ("allow-missing", _) => rules.may_go.extend(patterns(value)?),
            _ => {
                bail!("{key:?} is none of {MAX_REGRESSION}, allow-missing, [events] and [regions]")
            }
        }
    }
    Ok(rules)
}

fn by_event(region: Option<&str>, events: &Table) -> Result<Vec<Limit>> {
    let one = |(key, value): (&String, &Value)| {
        let event = Some(keyword(key)).filter(|it| it != MAX_REGRESSION);
        Ok(limit(region, event.as_deref(), percent(key, value)?))
    };
    events.iter().map(one).collect()
}

fn percent(key: &str, value: &Value) -> Result<f64> {
    let text = match value {
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::String(text) => text.clone(),
        _ => bail!(
            "{key:?} must be a percentage, like 5 or \"0.5%\"; put quotes round a name with a dot"
        ),
    };
    percentage(&text).map_err(|fix| anyhow!("{key:?}: {fix}"))
}

fn patterns(value: &Value) -> Result<Vec<String>> {
    let patterns = match value {
        Value::Boolean(all) => Some(all.then(|| "*".to_owned()).into_iter().collect()),
        Value::String(one) => Some(vec![one.clone()]),
        Value::Array(items) => items
            .iter()
            .map(|it| it.as_str().map(str::to_owned))
            .collect(),
        _ => None,
    };
    patterns.context("allow-missing must be true, or a list of names such as [\"old/*\"]")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "max-regression = 1\nallow-missing = ['old/*']\n[events]\ncache-misses = 10\n\
        [regions]\nparse = 2.5\n'sort/*' = { max-regression = 3, branch-misses = 20 }\n";

    fn sorted(text: &str) -> (Vec<Limit>, Vec<String>) {
        let mut rules = parse(text).unwrap();
        rules.limits.sort_by(|a, b| a.percent.total_cmp(&b.percent));
        (rules.limits, rules.may_go)
    }

    #[test]
    fn a_file_says_what_flags_can() {
        let limits = vec![
            limit(None, None, 1.0),
            region_limit("parse=2.5").unwrap(),
            region_limit("sort/*=3%").unwrap(),
            event_limit("cache-misses=10").unwrap(),
            region_limit("sort/* = 20 @ branch-misses").unwrap(),
        ];
        assert_eq!(sorted(CLEAN), (limits, vec!["old/*".into()]));
    }

    #[test]
    fn a_file_as_people_type_it_says_the_same() {
        let typed = CLEAN
            .replace("max-regression = 1", "Max_Regression = '1 %'")
            .replace("[events]\ncache", "[Events]\nCache")
            .replace('\n', " \r\n\r\n");
        assert_eq!(sorted(&format!("\u{feff}{typed}")), sorted(CLEAN));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, complaint) in [
            ("max-regresion = 1", "\"max-regresion\" is none of"),
            ("max-regression = -1", "not a percentage"),
            ("[regions]\nsort/big = 1", "line 2"),
            ("[regions]\na.b.c = 1", "a name with a dot"),
            ("allow-missing = [1]", "list of names"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
