//! Records the agent's news: the lives of threads, context switches and JIT symbols.

use std::io::Write;

use agent::protocol::{self as wire, ByteBuf, FromAgent};
use profile::{Recorder, Switch, TaskChange, TaskEvent, TaskId};

use super::jit_dumps::JitDumps;

pub fn record(message: FromAgent, dumps: &mut JitDumps, recorder: &mut Recorder<impl Write>) {
    match message {
        FromAgent::Tasks(events) => {
            for event in events {
                if event.pid == event.tid && matches!(event.change, wire::TaskChange::Exit { .. }) {
                    dumps.end(event.pid);
                }
                task_event(event, recorder);
            }
        }
        FromAgent::Switches {
            cpu,
            switches,
            lost,
        } => {
            if let Some(first) = switches.first().filter(|_| lost > 0) {
                let change = TaskChange::Lost { count: lost };
                recorder.task_event(TaskEvent {
                    time_ns: first.time_ns,
                    task: TaskId::default(),
                    change,
                });
            }
            for switch in switches {
                recorder.switch(Switch {
                    time_ns: switch.time_ns,
                    cpu: u16::try_from(cpu).unwrap_or(u16::MAX),
                    from: TaskId {
                        pid: switch.from_pid,
                        tid: switch.from_tid,
                    },
                    to: TaskId {
                        pid: switch.to_pid,
                        tid: switch.to_tid,
                    },
                    preempted: switch.preempted,
                });
            }
        }
        FromAgent::JitSymbols { pid, symbols, .. } => {
            for symbol in symbols {
                recorder.jit_symbol(pid, symbol.start, symbol.size, &symbol.name);
            }
        }
        FromAgent::JitDump {
            time_ns,
            monotonic_ns,
            pid,
            is_start,
            bytes,
        } => {
            if is_start {
                dumps.start(pid);
            }
            dumps.read(
                pid,
                &bytes,
                time_ns.wrapping_sub(monotonic_ns).cast_signed(),
                recorder,
            );
        }
        _ => {}
    }
}

fn task_event(event: wire::TaskEvent, recorder: &mut Recorder<impl Write>) {
    let wire::TaskEvent {
        time_ns,
        pid,
        tid,
        change,
    } = event;
    let mut record = |change| {
        recorder.task_event(TaskEvent {
            time_ns,
            task: TaskId { pid, tid },
            change,
        })
    };
    let words = |argv: Vec<ByteBuf>| argv.into_iter().map(ByteBuf::into_vec).collect();
    match change {
        wire::TaskChange::Existing {
            parent_pid,
            name,
            argv,
            ..
        } => {
            record(TaskChange::Existing {
                parent_pid,
                name: name.into_vec(),
                argv: words(argv),
            });
        }
        wire::TaskChange::Fork { parent_pid, name } => {
            // The agent knows the parent process, but not which of its threads forked.
            record(TaskChange::Fork {
                parent: TaskId {
                    pid: parent_pid,
                    tid: parent_pid,
                },
                name: name.into_vec(),
            });
        }
        wire::TaskChange::Exec { name, argv } => {
            record(TaskChange::Exec {
                name: name.into_vec(),
                argv: words(argv),
            });
        }
        wire::TaskChange::Rename { name } => record(TaskChange::Rename {
            name: name.into_vec(),
        }),
        wire::TaskChange::Exit { status } => record(TaskChange::Exit {
            status: Some(status.into()),
        }),
        wire::TaskChange::Lost { count } => record(TaskChange::Lost { count }),
    }
}
