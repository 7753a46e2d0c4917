//! Splits samples by one thing after another: their system call, wait, caller, object or waker.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::analysis::Cost;
use crate::analysis::askers::{Askers, Chain, NamedWaker};
use crate::format::record::TextId;
use crate::read::{Recording, Sample};
use crate::report::Layout;
use crate::text::{counted, percent};

/// A branch with such a share is shown however many there are. A server's idle threads outweigh it.
const NOTABLE_PERCENT: f64 = 1.0;

#[derive(Clone, Copy)]
pub(super) enum Facet {
    SystemCall,
    Wait,
    Caller,
    /// A futex's address tells it from others in one mapping.
    Object,
    Mapping,
    Waker,
}

/// A facet, and those by which each of its rows is split.
pub(super) struct Level(pub Facet, pub &'static [Level]);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    SystemCall(TextId),
    Wait(TextId),
    Caller(Chain),
    Object(TextId, Option<u64>),
    Waker(NamedWaker),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Subject<'a> {
    SystemCall {
        syscall: &'a str,
    },
    Wait {
        wait: &'a str,
    },
    Caller {
        functions: Vec<String>,
    },
    Object {
        object: &'a str,
        address: Option<String>,
    },
    Waker {
        waker: &'a str,
        functions: Vec<String>,
    },
    Rest {
        smaller_rows: usize,
    },
}

/// Rows come in depth-first order.
#[derive(Serialize)]
pub(super) struct CauseRow<'a> {
    #[serde(flatten)]
    subject: Subject<'a>,
    #[serde(skip)]
    pub label: String,
    pub depth: usize,
    pub percent: f64,
    pub samples: u64,
    pub weight: u64,
    pub cpu_weight: u64,
    pub waiting_weight: u64,
}

pub(super) struct Splitter<'a, 'l> {
    recording: &'a Recording,
    askers: Askers,
    layout: &'l Layout,
    whole: u64,
    rows: Vec<CauseRow<'a>>,
}

impl<'a, 'l> Splitter<'a, 'l> {
    /// Shares are of all of the event's weight.
    pub fn rows(
        recording: &'a Recording,
        event: u16,
        level: &Level,
        layout: &'l Layout,
    ) -> Vec<CauseRow<'a>> {
        let samples: Vec<_> = recording.samples_of(event).collect();
        let mut splitter = Self {
            recording,
            askers: Askers::new(recording),
            layout,
            whole: Cost::of(samples.iter().copied()).weight,
            rows: Vec::new(),
        };
        splitter.split(&samples, level, 0);
        splitter.rows
    }

    fn split(&mut self, samples: &[&Sample], Level(facet, inner): &Level, depth: usize) {
        let mut groups = FxHashMap::<Key, (u64, Vec<&Sample>)>::default();
        for &sample in samples {
            if let Some(key) = self.key(*facet, sample) {
                let (weight, members) = groups.entry(key).or_default();
                *weight += sample.weight;
                members.push(sample);
            }
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(key, (weight, _))| (Reverse(*weight), *key));
        let layout = self.layout;
        let reaching = |least| groups.partition_point(|it| percent(it.1.0, self.whole) >= least);
        let notable = reaching(NOTABLE_PERCENT);
        let most = match (depth, layout.most_branches) {
            (0, _) => layout.most_rows,
            (_, most) => most.map(|most| most.max(notable)),
        };
        // A line for one more is no shorter than that one.
        let most = most.filter(|most| depth == 0 || groups.len() > most + 1);
        let large = reaching(layout.min_percent);
        let (shown, rest) = groups.split_at(large.min(most.unwrap_or(usize::MAX)));
        for (key, (_, members)) in shown {
            self.push(self.describe(*key, depth), members.iter().copied(), depth);
            inner
                .iter()
                .for_each(|it| self.split(members, it, depth + 1));
        }
        if !rest.is_empty() {
            let noun = match facet {
                Facet::SystemCall => "smaller system call",
                Facet::Wait => "smaller wait",
                Facet::Caller => "smaller caller",
                Facet::Object => "smaller object",
                Facet::Mapping => "smaller mapping",
                Facet::Waker => "smaller waker",
            };
            let smaller_rows = rest.len();
            let label = format!("({})", counted(smaller_rows as u64, noun));
            let members = rest.iter().flat_map(|it| &it.1.1).copied();
            self.push((Subject::Rest { smaller_rows }, label), members, depth);
        }
    }

    fn key(&mut self, facet: Facet, sample: &Sample) -> Option<Key> {
        let (recording, activity) = (self.recording, self.recording.activity_of(sample));
        Some(match facet {
            Facet::SystemCall => Key::SystemCall(activity.system_call?),
            Facet::Wait => Key::Wait(activity.wait?),
            Facet::Caller => Key::Caller(self.askers.chain(recording, sample.stack)),
            Facet::Object => Key::Object(activity.object?, activity.address),
            Facet::Mapping => {
                Key::Object(activity.object.filter(|_| activity.wait.is_none())?, None)
            }
            Facet::Waker => Key::Waker(self.askers.waker(recording, sample)?),
        })
    }

    fn describe(&self, key: Key, depth: usize) -> (Subject<'a>, String) {
        let recording = self.recording;
        let inner = |word: &'static str| if depth > 0 { word } else { "" };
        match key {
            Key::SystemCall(name) => {
                let syscall = recording.text(name);
                (Subject::SystemCall { syscall }, syscall.into())
            }
            Key::Wait(name) => {
                let wait = recording.text(name);
                (Subject::Wait { wait }, format!("{}{wait}", inner("ends ")))
            }
            Key::Caller(chain) => {
                let functions = recording.names_in(chain);
                let label = format!("in {}", recording.describe_chain(chain));
                (Subject::Caller { functions }, label)
            }
            Key::Object(name, address) => {
                let (object, address) =
                    (recording.text(name), address.map(|it| format!("{it:#x}")));
                let at = (address.as_ref()).map_or(String::new(), |it| format!(" at {it}"));
                let label = format!("{}{object}{at}", inner("on "));
                (Subject::Object { object, address }, label)
            }
            Key::Waker(named) => {
                let waker = recording.text(named.thread_name);
                let functions = recording.names_in(named.chain);
                let label = format!("{}{}", inner("woken by "), recording.describe_waker(named));
                (Subject::Waker { waker, functions }, label)
            }
        }
    }

    fn push<'s>(
        &mut self,
        (subject, label): (Subject<'a>, String),
        samples: impl Iterator<Item = &'s Sample> + Clone,
        depth: usize,
    ) {
        let all = Cost::of(samples.clone());
        let cpu_weight = Cost::of(samples.filter(|it| it.mode.is_running())).weight;
        self.rows.push(CauseRow {
            subject,
            label,
            depth,
            percent: percent(all.weight, self.whole),
            samples: all.samples,
            weight: all.weight,
            cpu_weight,
            waiting_weight: all.weight - cpu_weight,
        });
    }
}
