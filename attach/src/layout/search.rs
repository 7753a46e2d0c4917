//! Tries places for the guest's RAM until the checks pass.

use std::cell::Cell;

use guest_walker::{PhysAddr, PhysicalMemory};

use super::checks::{has_idt, has_trampoline, has_tss};
use super::pieces::{FINEST_STEP, Layout, Piece, USUAL_STEP};
use crate::process::Area;
use crate::run_page::Snapshot;

/// The most reads that one check may cost, with each step.
const BUDGET: u32 = 200_000;
/// One walk of page tables can pass through several pieces that are new.
const MOST_NEW_PIECES: u32 = 4;

/// The VMM's memory.
pub trait HostMemory {
    /// `None` also for a page that was never used, which a read could make the VMM pay for.
    fn read(&self, at: u64, into: &mut [u8]) -> Option<()>;
}

/// The guest's memory as it would be under a layout.
struct Trial<'a> {
    search: &'a Search<'a>,
    layout: &'a Layout,
    /// The first address that was asked for and lies in no piece.
    unplaced: Cell<Option<u64>>,
}

impl PhysicalMemory for Trial<'_> {
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()> {
        let budget = &self.search.budget;
        budget.set(budget.get().checked_sub(1)?);
        let host = self.layout.host_address(at.0);
        (self.unplaced).set(self.unplaced.get().or(host.is_none().then_some(at.0)));
        self.search.host.read(host?, into)
    }

    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        let mut word = [0; 8];
        self.read(at, &mut word).map(|()| u64::from_le_bytes(word))
    }
}

type Check = fn(&dyn PhysicalMemory, &Snapshot) -> Option<()>;

struct Search<'a> {
    host: &'a dyn HostMemory,
    areas: &'a [Area],
    budget: Cell<u32>,
}

impl Search<'_> {
    /// Each piece that has `guest` a whole number of steps from where a mapping's edge would put it.
    /// For each area, the likeliest comes first: that it starts the guest's memory.
    fn candidates(&self, guest: u64, step: u64) -> impl Iterator<Item = Piece> {
        self.areas.iter().flat_map(move |area| {
            let mut firsts = vec![guest % step, (area.end - area.start + guest) % step];
            firsts.dedup();
            let others = firsts.into_iter().flat_map(move |first| {
                let hosts = (0..).map(move |steps| area.start + first + steps * step);
                hosts.take_while(|host| area.contains(host))
            });
            let likeliest = Some(area.start + guest).filter(|host| area.contains(host));
            (likeliest.into_iter().chain(others)).map(move |host| Piece::around(guest, host, area))
        })
    }

    /// Adds up to `room` pieces so that `check` passes, or adds none.
    fn extend(&self, layout: &mut Layout, check: (Check, &Snapshot), step: u64, room: u32) -> bool {
        let trial = Trial {
            search: self,
            layout,
            unplaced: Cell::new(None),
        };
        if check.0(&trial, check.1).is_some() {
            return true;
        }
        let Some(guest) = trial.unplaced.get().filter(|_| room > 0) else {
            return false;
        };
        for piece in self
            .candidates(guest, step)
            .take_while(|_| self.budget.get() > 0)
        {
            layout.0.push(piece);
            if self.extend(layout, check, step, room - 1) {
                return true;
            }
            layout.0.pop();
        }
        false
    }

    fn satisfy(&self, layout: &mut Layout, check: Check, vcpu: &Snapshot) -> bool {
        [USUAL_STEP, FINEST_STEP].into_iter().any(|step| {
            self.budget.set(BUDGET);
            (1..=MOST_NEW_PIECES).any(|room| self.extend(layout, (check, vcpu), step, room))
        })
    }
}

/// `None` unless the first of `vcpus`, which are in 64-bit mode, finds its own TSS.
pub fn find(host: &dyn HostMemory, areas: &[Area], vcpus: &[Snapshot]) -> Option<Layout> {
    let search = Search {
        host,
        areas,
        budget: Cell::new(0),
    };
    let (mut layout, (first, others)) = (Layout::default(), vcpus.split_first()?);
    search.satisfy(&mut layout, has_tss, first).then_some(())?;
    // Each of these may lie in a piece of its own. One that fails leaves its piece for later.
    search.satisfy(&mut layout, has_idt, first);
    search.satisfy(&mut layout, has_trampoline, first);
    for vcpu in others {
        search.satisfy(&mut layout, has_tss, vcpu);
    }
    Some(layout)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::ops::Range;

    use super::*;

    const MIB: u64 = 1 << 20;
    const GIB: u64 = 1 << 30;
    const BASE: u64 = 0x7f00_0020_3000;
    const ENTRY_AREA: u64 = 0xffff_fe00_0000_0000;

    /// Each stretch of the guest's RAM with where it is, and the words that are not zero.
    struct FakeVmm {
        ram: Vec<(Range<u64>, u64)>,
        words: HashMap<u64, u64>,
    }

    impl HostMemory for FakeVmm {
        fn read(&self, at: u64, into: &mut [u8]) -> Option<()> {
            into.copy_from_slice(&self.words.get(&at).unwrap_or(&0).to_le_bytes());
            Some(())
        }
    }

    impl FakeVmm {
        fn host(&self, guest: u64) -> Option<u64> {
            let (range, host) = self.ram.iter().find(|it| it.0.contains(&guest))?;
            Some(host + guest - range.start)
        }

        fn put(&mut self, guest: u64, word: u64) {
            self.words.insert(self.host(guest).unwrap(), word);
        }

        /// A vCPU whose top table is at `root`, and whose other tables and GDT are just below `top`.
        fn vcpu(&mut self, root: u64, top: u64) -> Snapshot {
            let [upper, middle, last, gdt] = [1, 2, 3, 4].map(|it| top - it * 0x1000);
            let (idt, kernel, tss) = (40 * MIB, 41 * MIB, ENTRY_AREA + top / MIB);
            for (at, word) in [
                (root + 508 * 8, upper | 1),
                (root + 511 * 8, kernel | 1),
                (0x9_c000 + 511 * 8, kernel | 1),
                (upper, middle | 1),
                (middle, last | 1),
                (last, idt | 1),
                (last + 8, gdt | 1),
                (gdt + 0x40, (tss & 0xff_ffff) << 16),
                (gdt + 0x48, tss >> 32),
                (idt + 14 * 16, 0x8e00_0010 << 16),
                (idt + 14 * 16 + 8, 0xffff_ffff),
            ] {
                self.put(at, word);
            }
            let mut vcpu = Snapshot {
                idt_base: ENTRY_AREA,
                task_register: (0x40, tss),
                ..Snapshot::default()
            };
            let registers = &mut vcpu.state.registers;
            (registers.cr3, registers.gdt_base) = (root, ENTRY_AREA + 0x1000);
            vcpu
        }
    }

    /// Each of `ram` is its start, its size and its distance from `BASE`. Returns how much goes unplaced.
    fn check(ram: &[(u64, u64, u64)], mappings: &[(u64, u64)], tops: &[u64]) -> u64 {
        let ram = ram
            .iter()
            .map(|&(at, size, host)| (at..at + size, BASE + host));
        let mut vmm = FakeVmm {
            ram: ram.collect(),
            words: HashMap::new(),
        };
        let areas = Vec::from_iter(
            mappings
                .iter()
                .map(|&(at, size)| BASE + at..BASE + at + size),
        );
        let vcpus = Vec::from_iter(tops.iter().map(|&top| vmm.vcpu(top - 9 * MIB, top)));
        let layout = find(&vmm, &areas, &vcpus).unwrap();
        let (layout, left) = layout.with_the_rest(&areas, |at| vmm.host(at).is_some());
        for at in vmm.ram.iter().flat_map(|it| [it.0.start, it.0.end - 1]) {
            let found = layout.host_address(at);
            assert!(
                found == vmm.host(at) || found.is_none() && left > 0,
                "{at:#x}"
            );
        }
        left
    }

    #[test]
    fn one_mapping_with_a_hole_anywhere() {
        for low in [2 * GIB, 3 * GIB, 3328 * MIB, 3001 * MIB] {
            let (high, all) = (5 * GIB - low, [(0, 5 * GIB)]);
            let ram = [(0, low, 0), (4 * GIB, high, low)];
            assert_eq!(check(&ram, &all, &[4 * GIB + high]), 0);
        }
    }

    #[test]
    fn two_mappings_apart_or_merged_with_the_higher_memory_first() {
        let (low, high) = (3328 * MIB, 777 * MIB);
        let ram = |gap| [(0, low, high + gap), (4 * GIB, high, 0)];
        let apart = [(high + 0x1000, low), (0, high)];
        assert_eq!(check(&ram(0x1000), &apart, &[4 * GIB + high]), 0);
        assert_eq!(check(&ram(0), &[(0, low + high)], &[4 * GIB + high]), 0);
    }

    #[test]
    fn a_node_that_the_hole_splits_and_a_dimm() {
        let (node, second, dimm) = (2560 * MIB, 8 * GIB, 16 * GIB);
        let mut ram = vec![
            (0, node, 0),
            (node, 512 * MIB, second),
            (4 * GIB, 2 * GIB, second + 512 * MIB),
            (7 * GIB, GIB, dimm),
        ];
        let mut mappings = vec![(second, node), (0, node), (dimm, GIB)];
        assert_eq!(check(&ram, &mappings, &[node, 6 * GIB]), 0);

        // With a heap of the VMM's merged into its end, the first node must still not hide the second.
        mappings[1].1 += 0x21000;
        assert_eq!(check(&ram, &mappings, &[node, 6 * GIB]), 0);

        ram.push((9 * GIB, GIB, 2 * dimm));
        mappings.push((2 * dimm, GIB));
        assert_eq!(check(&ram, &mappings, &[node, 6 * GIB]), 2 * GIB);
    }

    #[test]
    fn memory_that_reads_as_noise_is_given_up() {
        struct Noise;
        impl HostMemory for Noise {
            fn read(&self, at: u64, into: &mut [u8]) -> Option<()> {
                into.copy_from_slice(&(at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 31).to_le_bytes());
                Some(())
            }
        }
        let area = BASE..BASE + 5 * GIB;
        let mut vcpu = Snapshot::default();
        (vcpu.state.registers.cr3, vcpu.task_register) = (5 * GIB, (0x40, ENTRY_AREA));
        assert!(find(&Noise, &[area], &[vcpu]).is_none());
    }
}
