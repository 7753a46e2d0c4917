//! The walker: joins the current task, its kernel stack and its user stack.

mod activity;
mod facts;
mod hooks;

use std::sync::Arc;

use crate::guide::Unguided;
use crate::linux::{Cpu, Files, GuestProcess, KernelView, LoadedCode, TaskRef};
use crate::memory::index;
use crate::registers::Context;
use crate::unwind::{Arrival, KernelRules, KernelWalk, SavedRegisters, UserEntry, code, push};
use crate::{
    Detours, End, Frame, GuestKernel, Guide, KernelFunction, Modules, PhysAddr, PhysicalMemory,
    Registers, Sleeper, SystemCall, Task, UserUnwinder, VirtAddr,
};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const USER32_CS: u16 = 0x23;

/// How far to walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// The most frames to give.
    pub depth: usize,
    /// Go on from a kernel stack into the user stack that entered the kernel.
    pub guest_user: bool,
}

/// Reads tasks and stacks. Each thread that looks at the guest has its own.
///
/// Its caches are bounded, and once they are warm a walk allocates nothing.
pub struct Walker {
    kernel: Arc<GuestKernel>,
    cpu: Cpu,
    caches: Caches,
}

#[derive(Default)]
struct Caches {
    kernel_rules: KernelRules,
    loaded: LoadedCode,
    user: UserUnwinder,
    files: Files,
    detours: Option<Arc<Detours>>,
}

impl Walker {
    pub fn new(kernel: Arc<GuestKernel>) -> Self {
        code::prepare();
        Self {
            kernel,
            cpu: Cpu::default(),
            caches: Caches::default(),
        }
    }

    /// Looks for the kernel from a stopped vCPU, as every method that takes registers does.
    ///
    /// The methods that take none work once this has succeeded, in any walker of the same
    /// [`GuestKernel`], at a time when the kernel was past early boot.
    pub fn locate<M: PhysicalMemory + ?Sized>(&self, memory: &M, registers: &Registers) -> bool {
        self.kernel.view(memory, registers).is_some()
    }

    /// Makes a frame's offset in anonymous memory its distance from the start of its mapping.
    #[must_use]
    pub fn with_mapping_offsets(mut self) -> Self {
        self.caches.files.has_mapping_offsets = true;
        self
    }

    /// The task that a stopped vCPU is running. `None` in the first moments of a CPU's life, and
    /// for a kernel that does not describe its tasks.
    pub fn task<M: PhysicalMemory + ?Sized>(
        &mut self,
        memory: &M,
        registers: &Registers,
    ) -> Option<Task> {
        let view = self.kernel.view(memory, registers)?;
        TaskRef::current(&view, self.cpu.base(&view, registers)?, registers)?.describe()
    }

    /// The task whose `task_struct` is at `address`.
    pub fn task_at<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        address: VirtAddr,
    ) -> Option<Task> {
        TaskRef::at(&self.kernel.booted_view(memory)?, address)?.describe()
    }

    /// The system call by which `task` last entered the kernel, unless it did so in another way.
    pub fn system_call<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        task: &Task,
    ) -> Option<SystemCall> {
        TaskRef::at(&self.kernel.booted_view(memory)?, task.address)?.system_call()
    }

    /// The addresses of `__switch_to`, whose arguments are the outgoing and the incoming task, and of the
    /// code with which a new task starts.
    pub fn scheduler_entries<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
    ) -> Option<(VirtAddr, VirtAddr)> {
        let view = self.kernel.booted_view(memory)?;
        let landmarks = &view.tables.facts.landmarks;
        let birth = landmarks.ret_from_fork.clone().next()?;
        Some((view.slid(landmarks.switch_to?), view.slid(birth)))
    }

    /// Whether `task` belongs to a descendant of process 1, and not to that process itself.
    pub fn descends_from_init<M: PhysicalMemory + ?Sized>(&self, memory: &M, task: &Task) -> bool {
        let view = self.kernel.booted_view(memory);
        view.is_some_and(|view| {
            TaskRef::at(&view, task.address).is_some_and(TaskRef::descends_from_init)
        })
    }

    /// Replaces `frames` with the stack of a stopped vCPU, leaf first.
    pub fn walk<M: PhysicalMemory + ?Sized>(
        &mut self,
        memory: &M,
        registers: &Registers,
        options: Options,
        modules: &mut dyn Modules,
        frames: &mut Vec<Frame>,
    ) -> End {
        self.walk_guided(memory, registers, options, modules, &mut Unguided, frames)
    }

    /// The same, with `guide` taking part in the user stack.
    pub fn walk_guided<M: PhysicalMemory + ?Sized>(
        &mut self,
        memory: &M,
        registers: &Registers,
        options: Options,
        modules: &mut dyn Modules,
        guide: &mut impl Guide,
        frames: &mut Vec<Frame>,
    ) -> End {
        frames.clear();
        let in_user_mode = registers.in_user_mode();
        let leaf = Frame::unknown(VirtAddr(registers.rip), !in_user_mode);
        let Some(view) = self.kernel.view(memory, registers) else {
            let end = if registers.in_long_mode() {
                End::NoUnwindInfo
            } else {
                End::Not64Bit
            };
            return push(frames, options.depth, leaf).err().unwrap_or(end);
        };
        let per_cpu = self.cpu.base(&view, registers);
        let task = per_cpu.and_then(|base| TaskRef::current(&view, base, registers));
        let mut walk = Walk::start(&view, &mut self.caches, task, options, modules, frames);
        let mut context = Context::from(registers);
        if !in_user_mode {
            return walk.kernel(&mut context, Arrival::Interrupted, per_cpu, guide);
        }
        let end = match task.and_then(TaskRef::address_space) {
            Some(mm) => {
                let start = (&context, Arrival::Interrupted);
                walk.user(mm, start, registers.cs != USER32_CS, guide)
            }
            None => End::NoTaskInfo,
        };
        if frames.is_empty() && options.depth > 0 {
            frames.push(leaf);
        }
        end
    }

    /// Replaces `sleepers` with the threads that are not on a CPU. The guest may be running.
    pub fn sleeping_tasks<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        sleepers: &mut Vec<Sleeper>,
    ) {
        sleepers.clear();
        if let Some(view) = self.kernel.booted_view(memory)
            && let Some(first) = TaskRef::first(&view)
        {
            sleepers.extend(first.all_threads().filter_map(TaskRef::as_sleeper));
        }
    }

    /// Replaces `frames` with a sleeper's stack. The guest may be running.
    ///
    /// Gives `None`, and no frames, if the task has run or ended since it was listed.
    pub fn walk_sleeping<M: PhysicalMemory + ?Sized>(
        &mut self,
        memory: &M,
        sleeper: &Sleeper,
        options: Options,
        modules: &mut dyn Modules,
        frames: &mut Vec<Frame>,
    ) -> Option<End> {
        self.walk_sleeping_guided(memory, sleeper, options, modules, &mut Unguided, frames)
    }

    /// The same, with `guide` taking part in the user stack.
    pub fn walk_sleeping_guided<M: PhysicalMemory + ?Sized>(
        &mut self,
        memory: &M,
        sleeper: &Sleeper,
        options: Options,
        modules: &mut dyn Modules,
        guide: &mut impl Guide,
        frames: &mut Vec<Frame>,
    ) -> Option<End> {
        frames.clear();
        let view = self.kernel.booted_view(memory)?;
        let task =
            TaskRef::at(&view, sleeper.task.address).filter(|task| task.is_still(sleeper))?;
        let mut context = task.resume_point()?;
        let end = Walk::start(
            &view,
            &mut self.caches,
            Some(task),
            options,
            modules,
            frames,
        )
        .kernel(&mut context, Arrival::Call, None, guide);
        memory.refresh();
        if !task.is_still(sleeper) {
            frames.clear();
            return None;
        }
        Some(end)
    }

    /// The kernel function around `address`. It allocates only for code that is new.
    pub fn kernel_function<M: PhysicalMemory + ?Sized>(
        &mut self,
        memory: &M,
        address: VirtAddr,
        modules: &mut dyn Modules,
    ) -> Option<KernelFunction> {
        self.caches.loaded.start_walk();
        self.caches
            .loaded
            .function(&self.kernel.booted_view(memory)?, address, modules)
    }

    /// A function's code as it is now, with the kernel's patches.
    pub fn kernel_code<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        function: &KernelFunction,
    ) -> Option<Vec<u8>> {
        let mut code = vec![0; index(function.size)];
        self.kernel
            .booted_view(memory)?
            .read(function.address, &mut code)?;
        (self.caches.detours.iter()).for_each(|it| it.undo_in(function.address, &mut code));
        Some(code)
    }

    /// Where an address that the kernel uses is in memory.
    pub fn translate<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        registers: &Registers,
        at: VirtAddr,
    ) -> Option<PhysAddr> {
        self.kernel.view(memory, registers)?.translate(at)
    }

    /// Where a link address in the kernel's image is in memory.
    pub fn translate_kernel<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        registers: &Registers,
        link_address: u64,
    ) -> Option<PhysAddr> {
        let view = self.kernel.view(memory, registers)?;
        view.translate(view.slid(link_address))
    }
}

/// One walk of one task.
struct Walk<'a, M: ?Sized> {
    view: &'a KernelView<'a, M>,
    caches: &'a mut Caches,
    task: Option<TaskRef<'a, M>>,
    options: Options,
    modules: &'a mut dyn Modules,
    frames: &'a mut Vec<Frame>,
}

impl<'a, M: PhysicalMemory + ?Sized> Walk<'a, M> {
    fn start(
        view: &'a KernelView<'a, M>,
        caches: &'a mut Caches,
        task: Option<TaskRef<'a, M>>,
        options: Options,
        modules: &'a mut dyn Modules,
        frames: &'a mut Vec<Frame>,
    ) -> Self {
        caches.loaded.start_walk();
        caches.files.trim();
        Self {
            view,
            caches,
            task,
            options,
            modules,
            frames,
        }
    }

    fn kernel(
        &mut self,
        context: &mut Context,
        arrival: Arrival,
        per_cpu: Option<u64>,
        guide: &mut impl Guide,
    ) -> End {
        let (rules, loaded) = (&mut self.caches.kernel_rules, &mut self.caches.loaded);
        let mut walk = KernelWalk {
            view: self.view,
            rules,
            loaded,
            modules: self.modules,
            per_cpu,
            detours: self.caches.detours.as_deref(),
        };
        let entry = match walk.run(context, arrival, self.options.depth, self.frames) {
            Err(end) => return end,
            Ok(_) if !self.options.guest_user => return End::Complete,
            Ok(entry) => entry,
        };
        let Some(task) = self.task else {
            return if matches!(entry, UserEntry::Found(_)) {
                End::NoTaskInfo
            } else {
                End::Complete
            };
        };
        let in_task;
        let saved = match &entry {
            UserEntry::Found(saved) => Some(saved),
            UserEntry::InTask => {
                let end = task.saved_registers_end();
                in_task = end.and_then(|end| SavedRegisters::ending_at(self.view, end));
                in_task.as_ref()
            }
        };
        // The kernel's own threads in a process, such as io_uring's, have zeros for registers.
        let Some(saved) = saved.filter(|saved| saved.is_user() && saved.context.sp().0 != 0) else {
            return End::Complete;
        };
        if per_cpu.is_some_and(|base| task.successor_owning(base, saved.found_at).is_some()) {
            return End::ContextSwitch;
        }
        match task.address_space() {
            Some(mm) if !(task.is_in_execve() && self.has_new_program(mm, saved)) => self.user(
                mm,
                (&saved.context, saved.arrival),
                saved.is_64_bit(),
                guide,
            ),
            _ => End::Complete,
        }
    }

    /// During an exec, the saved registers outlive the program that they belong to.
    fn has_new_program(&mut self, mm: VirtAddr, saved: &SavedRegisters) -> bool {
        let mut code = [0; 2];
        let process = GuestProcess::new(self.task, mm, &mut self.caches.files, self.modules);
        process
            .and_then(|process| process.read_resident(saved.context.ip().minus(2u32), &mut code));
        code != SYSCALL
    }

    fn user(
        &mut self,
        mm: VirtAddr,
        start: (&Context, Arrival),
        is_64_bit: bool,
        guide: &mut impl Guide,
    ) -> End {
        let Some(mut process) =
            GuestProcess::new(self.task, mm, &mut self.caches.files, self.modules)
        else {
            return End::NoTaskInfo;
        };
        let depth = if is_64_bit {
            self.options.depth
        } else {
            self.options.depth.min(self.frames.len() + 1)
        };
        let end = self
            .caches
            .user
            .unwind_from(&mut process, start, guide, depth, self.frames);
        if is_64_bit { end } else { End::Not64Bit }
    }
}
