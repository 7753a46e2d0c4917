//! Tells what a sleeping task waits for, by its state, its kernel stack and its system call.

use super::descriptors::OpenFile;
use super::{Files, GuestProcess, TaskRef, TaskState};
use crate::image::roles::Role;
use crate::{CallNumber, Frame, Modules, Object, PhysicalMemory, VirtAddr, Wait};

/// What a system call's arguments say of its wait.
enum Asked {
    Plain(Wait),
    Futex(VirtAddr),
    /// The one `struct pollfd`.
    PollOne(VirtAddr),
    /// It may wait for any of these descriptors.
    Files([Option<u64>; 2]),
    Nothing,
}

impl Asked {
    fn by(name: &str, [first, second, third]: [u64; 3]) -> Self {
        match name {
            "futex" | "futex_time64" | "futex_wait" => Self::Futex(VirtAddr(first)),
            "futex_waitv" => Self::Plain(Wait::Futex),
            // With no descriptor, these are ways to sleep.
            "poll" | "ppoll" if second == 0 => Self::Plain(Wait::Timer),
            "select" | "_newselect" | "pselect6" if first == 0 => Self::Plain(Wait::Timer),
            "poll" | "ppoll" if second == 1 => Self::PollOne(VirtAddr(first)),
            "poll" | "ppoll" | "ppoll_time64" | "select" | "_newselect" | "pselect6"
            | "pselect6_time64" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2"
            | "io_uring_enter" => Self::Plain(Wait::Poll),
            "nanosleep" | "clock_nanosleep" | "clock_nanosleep_time64" => Self::Plain(Wait::Timer),
            "wait4" | "waitid" | "waitpid" | "vfork" | "clone" | "clone3" => {
                Self::Plain(Wait::Child)
            }
            "sync" | "msync" | "io_getevents" | "io_pgetevents" => Self::Plain(Wait::Disk),
            "socketcall" => Self::Plain(Wait::Socket),
            "sendfile" | "sendfile64" | "tee" => Self::Files([Some(first), Some(second)]),
            "splice" | "copy_file_range" => Self::Files([Some(first), Some(third)]),
            "read" | "readv" | "pread64" | "preadv" | "preadv2" | "write" | "writev"
            | "pwrite64" | "pwritev" | "pwritev2" | "vmsplice" | "fsync" | "fdatasync"
            | "sync_file_range" | "syncfs" | "fallocate" | "ftruncate" | "readahead"
            | "getdents64" | "flock" | "fcntl" | "ioctl" | "accept" | "accept4" | "connect"
            | "recvfrom" | "recvmsg" | "recvmmsg" | "sendto" | "sendmsg" | "sendmmsg" => {
                Self::Files([Some(first), None])
            }
            _ => Self::Nothing,
        }
    }
}

pub(crate) struct Waiter<'a, M: ?Sized> {
    pub task: TaskRef<'a, M>,
    pub files: &'a mut Files,
    pub modules: &'a mut dyn Modules,
}

impl<'a, M: PhysicalMemory + ?Sized> Waiter<'a, M> {
    pub fn wait(
        self,
        state: TaskState,
        call: Option<CallNumber>,
        frames: &[Frame],
        object: &mut Object,
    ) -> Wait {
        match state {
            TaskState::Runnable => return Wait::RunQueue,
            TaskState::Stopped => return Wait::Stopped,
            TaskState::Sleeping | TaskState::Blocked | TaskState::Idle => {}
        }
        let task = self.task;
        let by_stack = self.by_stack(frames);
        let asked = call.and_then(|it| Some(Asked::by(it.name()?, task.call_arguments(it)?)));
        match (asked.unwrap_or(Asked::Nothing), by_stack) {
            // io_uring calls any of its waits one for I/O.
            (Asked::Plain(Wait::Poll), Some(Wait::Disk)) => Wait::Poll,
            (Asked::Files(descriptors), _) => {
                let open = |it: Option<u64>| OpenFile::of(task, it?.try_into().ok()?);
                let mut files: Vec<_> = descriptors.into_iter().filter_map(open).collect();
                files.sort_by_key(|file| file.wait() != by_stack);
                if by_stack != Some(Wait::PageFault) {
                    files.first().map(|it| it.write_name(&mut object.name));
                }
                (by_stack.or_else(|| files.first()?.wait())).unwrap_or(Wait::Other)
            }
            (_, Some(wait @ (Wait::KernelLock | Wait::PageFault | Wait::Disk))) => wait,
            (Asked::Plain(wait), _) => wait,
            (Asked::Futex(at), _) => {
                if let Some(mut process) = self.process() {
                    process.describe_variable(at, object);
                }
                Wait::Futex
            }
            (Asked::PollOne(at), _) => {
                self.write_polled_file(at, &mut object.name);
                Wait::Poll
            }
            (Asked::Nothing, _) => by_stack.unwrap_or(Wait::Other),
        }
    }

    /// The innermost sign counts, but any I/O for a page fault is that fault.
    fn by_stack(&self, frames: &[Frame]) -> Option<Wait> {
        let tables = self.task.view.tables;
        let kernel = frames.iter().take_while(|frame| frame.kernel);
        let mut signs = kernel.filter_map(|frame| match tables.role_of(frame)? {
            Role::Waits(wait) => Some(wait),
            Role::EntersInterrupt => None,
        });
        match signs.next() {
            Some(wait @ (Wait::KernelLock | Wait::PageFault)) => Some(wait),
            _ if signs.any(|wait| wait == Wait::PageFault) => Some(Wait::PageFault),
            _ if self.task.is_in_iowait() => Some(Wait::Disk),
            innermost => innermost,
        }
    }

    fn process(self) -> Option<GuestProcess<'a, M>> {
        let mm = self.task.address_space()?;
        GuestProcess::new(Some(self.task), mm, self.files, self.modules)
    }

    fn write_polled_file(self, poll_fd: VirtAddr, out: &mut Vec<u8>) -> Option<()> {
        let (task, mut descriptor) = (self.task, [0; 4]);
        self.process()?.read_resident(poll_fd, &mut descriptor)?;
        OpenFile::of(task, u32::from_le_bytes(descriptor))?.write_name(out)
    }
}
