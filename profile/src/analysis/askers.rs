//! Finds who asked the kernel for something: the innermost functions of a stack that are the user's own.

use rustc_hash::FxHashMap;

use crate::format::language::Language;
use crate::format::record::TextId;
use crate::read::{EMPTY_STACK, Kind, NO_STACK, Recording, Sample, Symbol, file_name};
use crate::text::fit;

/// So many are named, since the innermost is often the program's own wrapper of a lock.
const CHAIN: usize = 3;
/// How far a chain looks for its next function.
const MAX_CALLS: usize = 256;
const MOST_NAME_COLUMNS: usize = 60;

/// How much a function says of why its stack is in the kernel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The kernel's own means of sleeping and waking.
    Scheduler,
    Kernel,
    Library,
    LibraryScript,
    Own,
    OwnScript,
}

#[rustfmt::skip]
const SCHEDULER: &[&str] = &[
    "schedule", "io_schedule", "preempt_schedule", "cond_resched", "context_switch", "switch_to",
    "try_to_wake_up", "wake_up", "swake_up", "default_wake", "autoremove_wake", "woken_wake",
    "wake_bit", "wake_page", "folio_wake", "pollwake", "complete", "bit_wait", "wait_on_bit", "out_of_line_wait_on_bit",
    "wait_for_common", "wait_for_completion", "ep_poll_callback", "ep_autoremove",
];
/// What is linked into programs: Rust's, C++'s and Go's standard libraries, and a static libc.
#[rustfmt::skip]
const LINKED_IN: &[&str] = &[
    "_", "std::", "core::", "alloc::", "hashbrown::", "parking_lot", "lock_api::", "mio::", "operator new",
    "runtime.", "runtime/", "internal/", "syscall.", "os.", "io.", "bufio.", "fmt.", "net.", "sync.", "time.",
    "pthread_", "lll_", "futex_", "sem_", "do_futex_wait",
];
#[rustfmt::skip]
const LIBC: &[&str] = &[
    "syscall", "read", "write", "readv", "writev", "pread", "pwrite", "pread64", "pwrite64", "open", "open64",
    "close", "fsync", "fdatasync", "poll", "ppoll", "select", "pselect", "epoll_wait", "epoll_pwait", "accept",
    "accept4", "connect", "recv", "recvfrom", "recvmsg", "send", "sendto", "sendmsg", "sleep", "usleep",
    "nanosleep", "clock_nanosleep", "wait", "wait4", "waitpid", "pause", "sched_yield", "mmap", "munmap",
    "memset", "memcpy", "memmove", "malloc", "calloc", "realloc", "sysmalloc",
];

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

fn is_installed_library(path: &str) -> bool {
    let name = file_name(path);
    let is_libc = starts_with_any(name, &["libc.so", "libpthread", "libstdc++", "ld-"]);
    let is_installed = starts_with_any(path, &["/lib", "/usr/lib"]) || path.contains("-packages/");
    path == "[vdso]" || name.contains(".so") && (is_libc || is_installed)
}

fn is_library_script(language: Language, path: &str, name: &str) -> bool {
    match language {
        Language::Python => path.contains("/lib/python3") || path.starts_with("<frozen"),
        Language::Java => starts_with_any(name, &["java.", "javax.", "jdk.", "sun."]),
        Language::JavaScript => path.starts_with("node:") || path.contains("/node_modules/"),
        Language::Ruby => path.contains("/lib/ruby/") || path.starts_with("<internal:"),
    }
}

fn rank(recording: &Recording, symbol: &Symbol) -> Rank {
    let path = recording.text(symbol.module);
    let name = recording.known_name(symbol).unwrap_or_default();
    let is_runtimes = || {
        (recording.runtimes.iter()).any(|it| it.module == symbol.module)
            || symbol.kind == Kind::Stub
    };
    match symbol.language() {
        Some(language) if is_library_script(language, path, name) => Rank::LibraryScript,
        Some(_) => Rank::OwnScript,
        None if symbol.kernel => match starts_with_any(name.trim_start_matches('_'), SCHEDULER) {
            true => Rank::Scheduler,
            false => Rank::Kernel,
        },
        None if is_installed_library(path)
            || is_runtimes()
            || starts_with_any(name.trim_start_matches(['<', '&']), LINKED_IN)
            || LIBC.contains(&name) =>
        {
            Rank::Library
        }
        None => Rank::Own,
    }
}

/// A call in a stack.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Asker {
    /// The stack whose leaf has it.
    pub stack: u32,
    pub call: u32,
}

/// Symbols, innermost first. [`NO_STACK`] fills what is left.
pub(crate) type Chain = [u32; CHAIN];

/// What tells wakers apart in reports and exports.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NamedWaker {
    pub thread_name: TextId,
    pub chain: Chain,
}

pub(crate) struct Askers {
    /// By symbol.
    ranks: Vec<Rank>,
    /// By stack.
    askers: Vec<Asker>,
    chains: FxHashMap<Asker, Chain>,
}

impl Askers {
    pub fn new(recording: &Recording) -> Self {
        let symbols = recording.symbols.iter();
        let mut ranks: Vec<_> = symbols.map(|it| rank(recording, it)).collect();
        ranks[NO_STACK as usize] = Rank::Scheduler;
        let rank_of = |call: u32| ranks[recording.calls[call as usize].symbol as usize];
        let mut askers = vec![Asker::default()];
        for (stack, node) in (EMPTY_STACK + 1..).zip(&recording.stacks[1..]) {
            let mut best = askers[node.parent as usize];
            for call in recording.leaf_calls(stack).map(crate::id_of) {
                // Native code outside a script only started it, and a script's own native code is as good as it.
                let wins = match (rank_of(best.call), rank_of(call)) {
                    (Rank::Own, Rank::LibraryScript) | (Rank::OwnScript, Rank::Own) => true,
                    (outer, inner) => inner >= outer,
                };
                best = if wins { Asker { stack, call } } else { best };
            }
            askers.push(best);
        }
        let chains = FxHashMap::default();
        Self {
            ranks,
            askers,
            chains,
        }
    }

    /// Only for naming wakers, which most recordings lack.
    pub fn for_wakers(recording: &Recording) -> Option<Self> {
        (!recording.wakers.is_empty()).then(|| Self::new(recording))
    }

    pub fn of(&self, stack: u32) -> Asker {
        self.askers[stack as usize]
    }

    /// The asker, and its nearest callers that say as much.
    pub fn chain(&mut self, recording: &Recording, stack: u32) -> Chain {
        let (asker, ranks) = (self.of(stack), &self.ranks);
        *self.chains.entry(asker).or_insert_with(|| {
            let symbol = |call: u32| recording.calls[call as usize].symbol;
            let mut calls = (recording.frames_of(asker.stack))
                .flat_map(|frame| recording.location_of(frame).calls.clone().rev())
                .skip_while(|&call| call != asker.call)
                .take(MAX_CALLS)
                .map(symbol)
                .filter(|&it| {
                    ranks[it as usize] >= ranks[symbol(asker.call) as usize].min(Rank::Own)
                });
            [(); CHAIN].map(|()| calls.next().unwrap_or(NO_STACK))
        })
    }

    /// What ended a sample's sleep.
    pub fn waker(&mut self, recording: &Recording, sample: &Sample) -> Option<NamedWaker> {
        let waker = recording.waker_of(sample)?;
        Some(NamedWaker {
            thread_name: recording.thread_of(waker).name,
            chain: self.chain(recording, waker.stack),
        })
    }
}

impl Recording {
    /// `THREAD: CHAIN`.
    pub(crate) fn describe_waker(&self, waker: NamedWaker) -> String {
        let chain = self.describe_chain(waker.chain);
        format!("{}: {chain}", self.text(waker.thread_name))
    }

    pub(crate) fn names_in(&self, chain: Chain) -> Vec<String> {
        let named = chain.into_iter().filter(|&it| it != NO_STACK);
        named.map(|it| self.label(self.symbol(it)).into()).collect()
    }

    /// `unlock ← flush ← commit`.
    pub(crate) fn describe_chain(&self, chain: Chain) -> String {
        let names = self.names_in(chain);
        let names: Vec<_> = names.iter().map(|it| fit(it, MOST_NAME_COLUMNS)).collect();
        match self.symbol(chain[0]) {
            _ if names.is_empty() => "[no stack]".to_owned(),
            first if first.kernel => names.join(" ← ") + " [k]",
            _ => names.join(" ← "),
        }
    }
}
