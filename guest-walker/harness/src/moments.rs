//! Captures moments of a real guest, and walks damaged copies of them. It fails by panicking.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use guest_walker::{
    GuestKernel, ModuleId, Modules, NewCode, Object, PAGE_SIZE, PhysAddr, PhysicalMemory,
    Registers, UnwindTable, VirtAddr, Walker,
};

use super::hostile::{DEPTH, OPTIONS, edits};
use super::qemu::{Guest, kernel};
use super::register::Register;

/// Gives each file init's table, after reading a little of it.
struct AllInit(Arc<UnwindTable>);

impl Modules for AllInit {
    fn identify(&mut self, code: NewCode<'_>) -> (ModuleId, Option<Arc<UnwindTable>>) {
        if let NewCode::File { contents, size, .. } = code {
            for index in [0, 70, size >> 12] {
                contents.read_page(index, &mut [0; PAGE_SIZE]);
            }
        }
        (ModuleId::FIRST_FREE, Some(self.0.clone()))
    }
}

/// Notes what is read.
struct Watched<'a, M> {
    memory: &'a M,
    words: RefCell<BTreeSet<u64>>,
}

impl<M: PhysicalMemory> PhysicalMemory for Watched<'_, M> {
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()> {
        self.memory.read(at, into)?;
        self.words
            .borrow_mut()
            .extend((at.0 & !7..at.0 + into.len().min(168) as u64).step_by(8));
        Some(())
    }

    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(at, &mut bytes)
            .map(|()| u64::from_le_bytes(bytes))
    }
}

/// The pages of a guest that walks read at one moment.
#[derive(Clone)]
struct Pages {
    pages: HashMap<u64, Arc<[u8; PAGE_SIZE]>>,
    reads: Cell<u32>,
}

impl Pages {
    fn write(&mut self, at: u64, word: u64) {
        let page = Arc::make_mut(self.pages.get_mut(&(at >> 12)).unwrap());
        page[(at & 0xfff) as usize..][..8].copy_from_slice(&word.to_le_bytes());
    }
}

impl PhysicalMemory for Pages {
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()> {
        self.reads.set(self.reads.get() + 1);
        assert!(self.reads.get() < 20_000_000, "a walk does not end");
        let start = (at.0 & 0xfff) as usize;
        assert!(start + into.len() <= PAGE_SIZE, "a read crosses a page");
        into.copy_from_slice(&self.pages.get(&(at.0 >> 12))?[start..start + into.len()]);
        Some(())
    }

    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(at, &mut bytes[..8.min(PAGE_SIZE - (at.0 & 0xfff) as usize)])
            .map(|()| u64::from_le_bytes(bytes))
    }
}

struct Moment {
    registers: Registers,
    memory: Pages,
    /// The words that were read: those of the vCPU's own walk, and those of all the work.
    words: [Vec<u64>; 2],
}

/// Moments in the life of a real guest.
pub struct Moments {
    kernel: Arc<GuestKernel>,
    table: Arc<UnwindTable>,
    init_size: u64,
    moments: Vec<Moment>,
}

impl Moments {
    /// Boots a guest, and takes random moments until some have been in a module or BPF program.
    pub fn of_new_guest() -> Self {
        let mut guest = Guest::start(&kernel("6.12"), "max", "", &["overlay"]);
        guest.run_to(guest.function("mark_steps_begin"));
        let table = Arc::new(UnwindTable::build(&guest.init, None).unwrap());
        let mut all = Self {
            kernel: guest.kernel.clone(),
            table,
            init_size: guest.init.len() as u64,
            moments: Vec::new(),
        };
        let (mut walker, mut register) = (
            Walker::new(guest.kernel.clone()),
            Register::new(guest.symbols.clone()),
        );
        let (mut frames, mut in_modules) = (Vec::new(), 0);
        for _ in 0..20_000 {
            guest.run_for(Duration::from_micros(300));
            let registers = guest.registers();
            walker.walk(&guest.ram, &registers, OPTIONS, &mut register, &mut frames);
            let in_module = frames
                .iter()
                .any(|frame| frame.kernel && frame.module >= ModuleId::FIRST_FREE);
            if in_module || all.moments.len() < 24 {
                in_modules += u32::from(in_module);
                all.add(&guest.ram, registers);
            }
            if in_modules >= 3 && all.moments.len() >= 24 {
                return all;
            }
        }
        panic!("the guest never runs module code");
    }

    fn add(&mut self, ram: &impl PhysicalMemory, registers: Registers) {
        let watched = Watched {
            memory: ram,
            words: RefCell::default(),
        };
        let words: [Vec<u64>; 2] = [false, true].map(|everything| {
            self.work(&watched, &registers, everything);
            watched.words.borrow().iter().copied().collect()
        });
        let pages = words[1]
            .iter()
            .map(|word| word >> 12)
            .collect::<BTreeSet<u64>>()
            .into_iter()
            .map(|number| {
                let mut page = [0; PAGE_SIZE];
                ram.read(PhysAddr(number << 12), &mut page).unwrap();
                (number, Arc::new(page))
            });
        self.moments.push(Moment {
            registers,
            memory: Pages {
                pages: pages.collect(),
                reads: Cell::new(0),
            },
            words,
        });
    }

    /// With `everything`, also looks for the kernel anew and walks the sleeping tasks.
    fn work(&self, memory: &impl PhysicalMemory, registers: &Registers, everything: bool) {
        let fresh = || Arc::new(GuestKernel::new(self.kernel.tables().clone()));
        let mut walker = Walker::new(if everything {
            fresh()
        } else {
            self.kernel.clone()
        });
        let (mut modules, mut frames, mut sleepers) =
            (AllInit(self.table.clone()), Vec::new(), Vec::new());
        let mut object = Object::default();
        if let Some(task) = walker.task(memory, registers) {
            walker.descends_from_init(memory, &task);
            walker.call_number(memory, registers, &task);
            walker.describe_memory(
                memory,
                &task,
                VirtAddr(registers.rsp),
                &mut modules,
                &mut object,
            );
        }
        walker.walk(memory, registers, OPTIONS, &mut modules, &mut frames);
        assert!((1..=DEPTH).contains(&frames.len()));
        if let Some(function) =
            walker.kernel_function(memory, VirtAddr(registers.rip), &mut modules)
        {
            walker.kernel_code(memory, &function);
        }
        if everything {
            walker.sleeping_tasks(memory, &mut sleepers);
            for sleeper in sleepers.iter().rev().take(4) {
                walker.walk_sleeping(memory, sleeper, OPTIONS, &mut modules, &mut frames);
                walker.wait(memory, sleeper, &frames, &mut modules, &mut object);
                walker.is_waking(memory, registers, sleeper);
            }
        }
    }

    /// Walks one moment `count` times with one walker, making init's file a new one each time.
    /// Gives the most tables that the walker held.
    pub fn most_tables_held(&self, count: u64) -> usize {
        let holds_size = |moment: &Moment| {
            moment.words[0]
                .iter()
                .copied()
                .find(|&at| moment.memory.read_u64(PhysAddr(at)) == Some(self.init_size))
        };
        let (moment, at) = self
            .moments
            .iter()
            .find_map(|moment| Some((moment, holds_size(moment)?)))
            .unwrap();
        let most_held = |changes_at: u64, count: u64| {
            let (mut walker, mut frames) = (Walker::new(self.kernel.clone()), Vec::new());
            let mut modules = AllInit(Arc::new(UnwindTable::clone(&self.table)));
            let mut memory = moment.memory.clone();
            let changes = memory.read_u64(PhysAddr(changes_at))?;
            let held = (0..count).map(|number| {
                memory.write(changes_at, changes.wrapping_add(number));
                memory.write(at, self.init_size + number);
                walker.walk(
                    &memory,
                    &moment.registers,
                    OPTIONS,
                    &mut modules,
                    &mut frames,
                );
                Arc::strong_count(&modules.0) - 1
            });
            held.max()
        };
        // To map a file, the kernel also counts a change. That word is the one with which each file is noticed.
        let mut words = moment.words[0].iter().copied();
        let changes_at = words.find(|&word| most_held(word, 4) == Some(4)).unwrap();
        most_held(changes_at, count).unwrap()
    }

    /// The allocations of a walk of each moment, by a walker that has seen them all before.
    pub fn allocations_when_warm(&self) -> u64 {
        let (mut walker, mut modules, mut frames) = (
            Walker::new(self.kernel.clone()),
            AllInit(self.table.clone()),
            Vec::new(),
        );
        let mut walk_all = || {
            for Moment {
                memory, registers, ..
            } in &self.moments
            {
                walker.task(memory, registers).unwrap();
                walker.walk(memory, registers, OPTIONS, &mut modules, &mut frames);
            }
        };
        walk_all();
        super::allocations::during(walk_all)
    }

    /// Changes words that the walker reads, and walks again.
    ///
    /// Copying one such word over another makes cycles in lists, trees, page tables and stacks.
    pub fn damage(&self, script: &[u8]) {
        let Some((&[moment, scope], script)) = script.split_first_chunk() else {
            return;
        };
        let Moment {
            registers,
            memory,
            words,
        } = &self.moments[usize::from(moment) % self.moments.len()];
        let (mut registers, mut memory, everything) = (*registers, memory.clone(), scope < 16);
        let words = &words[usize::from(everything)];
        for (place, kind, value) in edits(script) {
            let at = words[place % words.len()];
            let old = memory.read_u64(PhysAddr(at)).unwrap();
            let other = memory
                .read_u64(PhysAddr(words[(value & 0xff_ffff) as usize % words.len()]))
                .unwrap();
            let new = [
                value,
                other,
                other,
                other,
                old ^ 1 << (value % 64),
                old.wrapping_add(value % 64 * 8),
                0,
                u64::MAX,
            ][usize::from(kind & 7)];
            match kind >> 3 {
                0 => registers.rip = new,
                1 => registers.rsp = new,
                2 => [
                    &mut registers.rbp,
                    &mut registers.cr3,
                    &mut registers.gs_base,
                    &mut registers.gdt_base,
                ][place % 4]
                    .clone_from(&new),
                _ => memory.write(at, new),
            }
        }
        self.work(&memory, &registers, everything);
    }
}
