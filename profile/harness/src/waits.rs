//! A recording with `--wall --wakeups` and page faults, whose threads' times are known.

use std::num::NonZeroU32;

use profile::{Event, Header, Host, Mode, NewActivity, NewSample, Unit};

use crate::builder::{Builder, MS, header};

pub const HOSTILE: &str = "<img src=x>\x1b[2J;\n";

impl Builder {
    fn doing(
        &mut self,
        call: &'static str,
        wait: Option<&'static str>,
        object: &'static str,
    ) -> &mut Self {
        self.next.mode = wait.map_or(Mode::User, |_| Mode::Sleeping);
        self.activity = NewActivity::default();
        self.activity.system_call = Some(call).filter(|it| !it.is_empty());
        self.activity.object = Some(object.as_bytes()).filter(|it| !it.is_empty());
        self.activity.wait = wait;
        self
    }

    /// `stack` goes from the outermost function to the leaf. Later samples are of this sleep.
    fn woken(&mut self, sleep: u32, thread: &'static [u8], stack: &[&str]) -> &mut Self {
        let frames: Vec<_> = stack.iter().rev().map(|it| self.frame(it, true)).collect();
        let mut waker = NewSample {
            frames: &frames,
            ..self.next
        };
        (waker.thread.name, waker.thread.task.tid) = (thread, 12);
        let mut activity = NewActivity::default();
        activity.sleep = NonZeroU32::new(sleep);
        self.activity.sleep = activity.sleep;
        self.recorder.waker(&waker, &activity);
        self
    }
}

/// `app` runs for 20 ms, 5 of them in `write`, and then waits: 40 ms for a lock, 30 for a file and 10
/// for a vCPU. `other` is on a vCPU for 30 ms, of which ticks see 10, and waits for 10. Then come 4 faults.
pub fn example() -> Builder {
    let mut header = Header {
        wall: true,
        ..header(Host::Kvm)
    };
    header.events[1] = Event {
        name: "page-faults".into(),
        unit: Unit::Count,
    };
    let mut builder = Builder::new(&header);
    builder.add(15, &["main", "work"]);
    (builder.doing("write", None, "")).add(5, &["main", "save", "write", "sys_write"]);
    builder
        .doing("futex", Some("futex"), "big_lock")
        .activity
        .address = Some(0x4060);
    let lock = [
        "main",
        "update",
        "std::sync::Mutex::lock",
        "syscall",
        "sys_futex",
    ];
    let unlock = ["start", "hold", "pthread_mutex_unlock", "sys_wake"];
    builder.woken(1, b"holder", &unlock).add(30, &lock);
    builder
        .woken(2, HOSTILE.as_bytes(), &["start", "steal"])
        .add(10, &lock);
    (builder.doing("fsync", Some("disk"), HOSTILE))
        .woken(3, b"[interrupt]", &["sys_irq", "sys_end_io"])
        .add(30, &["main", "save", "fsync", "sys_fsync"]);
    (builder.doing("", Some("run-queue"), "")).add(10, &["main", "work", "sys_preempt"]);

    builder
        .thread(10, 11, b"app", b"other")
        .add(10, &["start", "sys_preempt"]);
    builder.doing("", None, "").add(10, &["start", "hold"]);
    builder.recorder.seat(&NewSample {
        weight: 30 * MS,
        ..builder.next
    });
    (builder.next.event, builder.next.weight) = (1, 1);
    (builder.doing("", None, "[heap]")).add(3, &["start", "fill", "memset"]);
    (builder.doing("", None, "/data/file")).add(1, &["start", "scan"]);
    builder
}
