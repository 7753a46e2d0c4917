//! What to say to someone who types one of perf's options or commands that vmprof lacks.

use std::ffi::OsStr;

use clap::error::{ContextKind, ContextValue, ErrorKind};

const SAMPLERS: &str = "record top";
const RUNNERS: &str = "record top stat";
const ALL: &str = "record top stat report script annotate diff";
const READERS: &str = "report script annotate diff";

/// vmprof's commands, perf's options, and our way. The first row that fits is used.
#[rustfmt::skip]
const OPTIONS: &[(&str, &str, &str)] = &[
    ("attach", "-p --pid", "give the VMM's process as an argument: `vmprof attach PID`"),
    ("attach", "--switch-output --timestamp-filename", "write --rotate T"),
    ("attach", "--guestvmlinux --guestkallsyms --guestmodules --guestmount -k --vmlinux", "leave it out: the guest's symbols are read from its memory, and --kernel and --symfs add to them"),
    (RUNNERS, "-p --pid -t --tid", "put the command at the end of this line, and vmprof starts a guest for it. \
        For a VM that is already running, use `vmprof attach PID` or `vmprof top --attach PID`"),
    (RUNNERS, "-u --uid", "--user NAME runs the command as that user, and --workload samples only what it starts"),
    (RUNNERS, "-G --cgroup --for-each-cgroup --all-cgroups --namespaces", "the guest is the command's own; `vmprof record --workload` samples only what it starts"),
    (RUNNERS, "--all-user --all-kernel", "end the event in :u or :k, as in -e cycles:u"),
    (RUNNERS, "--control", "use `vmprof record --paused`, and `vmprof-mark resume` and `vmprof-mark pause` in the guest"),
    (RUNNERS, "-k --vmlinux --kallsyms --clockid", "--kernel chooses the guest's kernel, whose names are read from it, and --clock the clock"),
    (RUNNERS, "-q --quiet", "vmprof's own lines go to stderr, so redirect that"),
    (RUNNERS, "--group", "list the events in one -e"),
    (RUNNERS, "--filter --exclude-perf", "choose samples afterwards, with the selectors of `vmprof report`"),
    (SAMPLERS, "-i", "write --no-inherit"),
    (SAMPLERS, "--off-cpu", "--wall samples sleeping threads, and --wakeups adds what wakes them"),
    (SAMPLERS, "--max-stack", "write --depth"),
    (SAMPLERS, "--user-callchains --kernel-callchains", "-g joins both; `vmprof report --mode` then chooses user or kernel samples"),
    (SAMPLERS, "-b --branch-any -j --branch-filter --stitch-lbr", "there are no branch records; -g gives whole stacks, and -e branch-misses the branches that miss"),
    ("record", "-d --data -W --weight --phys-data --data-page-size --code-page-size", "only -e page-faults has data addresses; -e cache-misses shows the instructions that miss"),
    ("record", "-I --intr-regs --user-regs -R --raw-samples --transaction --aux-sample", "samples keep no registers or raw data; `vmprof export --format jsonl` shows all that they have"),
    ("record", "-T --timestamp -P --sample-cpu --sample-identifier --running-time --timestamp-boundary", "leave it out: every sample has its time, period, vCPU and event"),
    ("record", "-s --stat --per-thread -n --no-samples", "`vmprof report --by thread` has each thread's share, and `vmprof stat --per-process` counts"),
    ("record", "-z --compression-level", "leave it out: recordings are always compressed"),
    ("record", "-B --no-buildid -N --no-buildid-cache --buildid-all --buildid-mmap --kcore --synth --tail-synthesize --no-bpf-event --proc-map-timeout --num-thread-synthesize", "leave it out: a recording holds its own names and build ids"),
    ("record", "--debuginfod", "set DEBUGINFOD_URLS"),
    ("record", "-S --snapshot --overwrite --max-size --switch-output --switch-output-event --switch-max-files --timestamp-filename", "a run makes one file, which -o names; --delay, --duration and --paused bound it"),
    (SAMPLERS, "-m --mmap-pages --mmap-flush --aio --affinity --threads -r --realtime --no-buffering --strict-freq", "leave it out: there are no buffers to tune, and `vmprof info` accounts for every sample"),
    ("top", "-s --sort -E --entries -d -K -z -n --children --no-children --stdio --percent-limit --comms --dsos --symbols \
        --dump-symtab -f --count-filter --hide_kernel_symbols --hide_user_symbols --show-nr-samples -w --column-widths --zero --fields --force \
        --group-sort-idx --hierarchy --ignore-callees --overwrite --percentage --show-total-period --source --sym-annotate --tui --demangle-kernel \
        --no-bpf-event --num-thread-synthesize --proc-map-timeout", "in `top`, s sorts and e changes the event; for more, use `vmprof record` and `vmprof report`"),
    ("stat", "-a --all-cpus", "leave it out: the whole guest is counted"),
    ("stat", "-A --no-aggr -C --cpu --per-core --per-die --per-node --per-socket --percore-show-thread --cputype --hybrid-merge --no-merge", "write --per-cpu"),
    ("stat", "--per-thread -i --no-inherit", "--per-process counts each process apart"),
    ("stat", "-j --json-output -x --field-separator", "write --json"),
    ("stat", "-r --repeat --table", "--deterministic gives the same counts on every run, and --seed N other ones"),
    ("stat", "-d --detailed -M --metrics --topdown --td-level --metric-only --metric-no-group --metric-no-merge -T --transaction --smi-cost --iostat", "name the events with -e; `vmprof list` has them, and with --simulate misses are counted by default"),
    ("stat", "-D --delay --pre --post", "mark the part that matters with `vmprof-mark`, and see `vmprof report --by region`"),
    ("stat", "--append --log-fd", "-o FILE takes the counts"),
    ("stat", "-B --big-num -g -n --null -S --sync --scale --summary --no-csv-summary --interval-clear --interval-count", "leave it out: -e chooses the events, -I the interval and --json the form"),
    ("report", "-g --call-graph -G --inverted --hierarchy --parent --exclude-other --ignore-callees --show-ref-call-graph", "a table has no call graphs; --tree, --callers SYMBOL and --callees SYMBOL show them"),
    ("report", "-F --fields --field-separator -w --column-widths --pretty --show-total-period --percent-type --samples -U --hide-unresolved --skip-empty", "--sort chooses the columns, and --json has every figure"),
    ("report", "--source", "use `vmprof annotate SYMBOL`, or --by line"),
    ("report", "--time-quantum", "--time FROM..TO selects a span, and `vmprof view` has a timeline"),
    ("report", "--socket-filter", "-C selects vCPUs"),
    ("report", "--mem-mode", "samples have no data addresses; `vmprof record -e cache-misses` shows the instructions that miss"),
    ("report", "--threads", "write --by thread"),
    ("report", "--show-cpu-utilization", "the heading has the shares of user and kernel, and --by process has each one's"),
    ("report", "--group --group-sort-idx", "leave it out: events stand side by side, and -e chooses one"),
    ("annotate", "-s --symbol", "give the function as an argument: `vmprof annotate SYMBOL`"),
    ("annotate", "-l --print-line --source --percent-limit --percent-type -n --show-nr-samples --show-total-period --group --skip-missing", "lines are always shown, and a long function only near its samples, unless --full is given"),
    ("script", "-s --script -g --gen-script -l --list --dlfilter --dlarg --list-dlfilters --deltatime --reltime -L --Latency --per-event-dump --addr-range --stop-bt --max-blocks --graph-function --guest-code --show-kernel-path", "`vmprof export --format jsonl` gives your own program one JSON object for each sample"),
    ("script", "--show-task-events --show-switch-events --show-mmap-events --show-lost-events --show-bpf-events --show-cgroup-events --show-namespace-events --show-round-events --show-text-poke-events", "use `vmprof export --format timeline`"),
    ("script", "-G --hide-call-graph --max-stack", "record with --depth N"),
    ("diff", "-c --compute -s --sort -b --baseline-only --order --period -F --formula --field-separator", "`vmprof diff OLD NEW` gives each function's change and its error; --format json has every figure"),
    (READERS, "-c --comms", "-T NAME selects threads by name, and -P NAME processes"),
    (READERS, "-d --dsos", "`vmprof report --sort dso,symbol` has each module's functions"),
    (READERS, "-S --symbols --symbol-filter", "`vmprof report --callers SYMBOL` and `--callees SYMBOL` show one function, and `vmprof view` searches"),
    (READERS, "--header --header-only -I --show-info --stats", "use `vmprof info`"),
    (READERS, "--tasks --mmaps -D --dump-raw-trace --dump-unsorted-raw-trace --disable-order --debug-mode", "use `vmprof export --format timeline`, or `--format jsonl`"),
    (READERS, "--tui --gtk", "use `vmprof view`"),
    (READERS, "-k --vmlinux --kallsyms -m --modules --guestkallsyms --guestvmlinux --guestmodules --guestmount", "a recording holds the kernel's names; --symfs DIR adds debug files"),
    (READERS, "--inline --demangle --demangle-kernel --ns", "leave it out: that is the default"),
    (READERS, "-f --force -q --quiet -a --all-cpus", "leave it out: vmprof reads any recording that you can, and warns on stderr"),
    (READERS, "--percentage", "leave it out: shares are of the selected samples"),
    (READERS, "--stdio-color", "there is colour on a terminal, unless NO_COLOR is set"),
    (ALL, "-M --disassembler-style --objdump --asm-raw", "`vmprof annotate` needs no objdump, and writes Intel's syntax"),
    (READERS, "--full-source-path --full-paths", "`vmprof report --by line --json` has whole paths"),
    (ALL, "--prefix --prefix-strip --ignore-vmlinux", "--symfs DIR is where sources and debug files are looked for"),
    (ALL, "--switch-on --switch-off --show-on-off-events", "mark a region with `vmprof-mark`, and select it with `vmprof report --region NAME`"),
    (ALL, "-b --branch-stack --branch-history --total-cycles --stitch-lbr --cycles-hist --stream --itrace --call-trace --call-ret-trace --insn-trace --xed --raw-trace",
        "there are no branch records or traces; `vmprof record -g` gives whole stacks, and `vmprof annotate` instructions"),
    ("record", "--clang-opt --clang-path --dry-run", "vmprof loads no BPF; `vmprof list` has the events, and `vmprof doctor` checks this machine"),
    (READERS, "--max-stack", "record with --depth N"),
];

/// perf's commands, and our way.
#[rustfmt::skip]
const COMMANDS: &[(&str, &str)] = &[
    ("kvm", "vmprof is on the hypervisor's side already: `vmprof attach -g PID` profiles a running VM, and `vmprof record -g COMMAND` a new one"),
    ("sched lock timechart", "`vmprof record --wall --wakeups` and `vmprof report --by wait` show what threads wait for and who holds it, and `vmprof view` their timeline"),
    ("mem c2c", "`vmprof record -e cache-misses` shows the instructions that miss"),
    ("archive buildid-cache inject", "a recording stands alone; `vmprof symbolize` adds names that are found later"),
    ("evlist buildid-list", "use `vmprof info`"),
    ("data", "use `vmprof export`"),
    ("trace", "`vmprof record -e syscalls` samples each system call, and `vmprof report --by syscall` adds them up"),
    ("probe", "no probe needs adding: `vmprof record -e probe:FUNCTION` samples each call of one of the kernel's functions"),
    ("ftrace", "run perf itself in the guest: `vmprof run perf ...`"),
];

fn lists(words: &str, word: &str) -> bool {
    words.split(' ').any(|it| it == word)
}

fn our_way(error: &clap::Error, command: &str) -> Option<String> {
    let typed = |kind| match error.get(kind)? {
        ContextValue::String(typed) => typed.split('=').next(),
        _ => None,
    };
    let (typed, advice) = match error.kind() {
        ErrorKind::UnknownArgument => {
            let option = typed(ContextKind::InvalidArg)?;
            let fits = |row: &&(_, _, _)| lists(row.0, command) && lists(row.1, option);
            (option, OPTIONS.iter().find(fits)?.2)
        }
        ErrorKind::InvalidSubcommand => (
            command,
            COMMANDS.iter().find(|row| lists(row.0, command))?.1,
        ),
        _ => return None,
    };
    Some(format!("vmprof does not have perf's `{typed}`: {advice}\n"))
}

/// `error`, or a better one if what it complains of is perf's. `command` is the first word.
pub fn explained(error: clap::Error, command: Option<&OsStr>) -> clap::Error {
    let message = (command.and_then(OsStr::to_str)).and_then(|command| our_way(&error, command));
    message.map_or(error, |message| {
        clap::Error::raw(ErrorKind::UnknownArgument, message)
    })
}
