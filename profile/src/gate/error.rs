//! Why a gate has no verdict. None of these is a pass.

use crate::compare::CompareError;
use crate::text::counted;

#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error(
        "there is nothing to check; give --max-regression PERCENT, --limits FILE or --budget SYMBOL=PERCENT"
    )]
    NoThreshold,
    #[error("the {0} recording is unfinished or damaged; record it again")]
    Unfinished(&'static str),
    #[error("the {0} recording's command failed with status {1}; fix it and record again")]
    Failed(&'static str, i32),
    #[error("the {0} recording has no non-idle samples to check; record more, or select more")]
    Empty(&'static str),
    #[error(
        "too few samples to resolve {what}: {} leave an error of ±{error:.2}%; \
         run longer, raise -F, or loosen the limit", counted(*samples, "sample")
    )]
    TooFewSamples {
        what: String,
        samples: u64,
        error: f64,
    },
    #[error(
        "the budget's function {symbol:?} is not in the new recording's selected samples; the candidates are: {candidates}"
    )]
    UnknownSymbol { symbol: String, candidates: String },
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GateError {
    #[error(transparent)]
    Check(#[from] CheckError),
    #[error(transparent)]
    Compare(#[from] CompareError),
    #[error("each side needs a recording")]
    NoRecording,
    #[error(
        "two {side} recordings have the seed {seed}{}; record each with its own --seed, and give --baseline before each old one, or a folder for each side",
        region.as_ref().map_or_else(String::new, |it| format!(" and the region {it:?}"))
    )]
    SameSeed {
        side: &'static str,
        seed: u64,
        region: Option<String>,
    },
    #[error(
        "neither side has such a region; mark each benchmark with `vmprof-mark begin NAME` and `end NAME`, or a library for marks"
    )]
    NoRegions,
    #[error("the region {0:?} has iterations in only some recordings; end it with --count in all")]
    Iterations(String),
    #[error("a limit is for {event:?}, but the events on both sides are: {present}")]
    UnknownEvent { event: String, present: String },
    #[error(
        "no limit holds for any region; give --max-regression PERCENT, or mend the limits' names"
    )]
    NothingJudged,
}
