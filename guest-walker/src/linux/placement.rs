//! Finds where the kernel has put itself, from its first instruction on.

use std::sync::OnceLock;

use super::view::{KernelSpace, KernelView, Linear};
use crate::image::KERNEL_MAP;
use crate::paging::{PTI_USER_TABLE, PageTables};
use crate::{KernelTables, PhysAddr, PhysicalMemory, Registers, VirtAddr};

/// KASLR moves the image by a multiple of this, both virtually and physically.
const KERNEL_ALIGNMENT: u64 = 2 << 20;
const KERNEL_MAP_SIZE: u64 = 1 << 30;
/// The kernel reserves at least this much address space for its map of all memory.
const DIRECT_MAP_SIZE: u64 = 1 << 40;
/// Where that map is in kernels that cannot move it.
const FIXED_DIRECT_MAP: u64 = 0xffff_8880_0000_0000;
/// The GDT entry whose limit holds the CPU's number.
const GDT_ENTRY_CPUNODE: u64 = 15;
const DESCRIPTOR_PRESENT: u64 = 1 << 47;

/// One boot of one kernel: its tables, and its place in memory once a walker has found that.
pub struct GuestKernel {
    tables: KernelTables,
    image: OnceLock<Linear>,
    booted: OnceLock<KernelSpace>,
}

impl GuestKernel {
    pub fn new(tables: KernelTables) -> Self {
        Self {
            tables,
            image: OnceLock::new(),
            booted: OnceLock::new(),
        }
    }

    pub fn tables(&self) -> &KernelTables {
        &self.tables
    }

    /// The kernel's memory, if it has been seen past early boot.
    pub(crate) fn booted_view<'a, M: PhysicalMemory + ?Sized>(
        &'a self,
        memory: &'a M,
    ) -> Option<KernelView<'a, M>> {
        Some(KernelView::new(memory, &self.tables, *self.booted.get()?))
    }

    /// Whether the image has been found, and is still there.
    pub(crate) fn is_in_place<M: PhysicalMemory + ?Sized>(&self, memory: &M) -> bool {
        (self.image.get()).is_some_and(|image| self.is_loaded_at(memory, image.physical))
    }

    /// The kernel's memory as a stopped vCPU sees it.
    #[inline]
    pub(crate) fn view<'a, M: PhysicalMemory + ?Sized>(
        &'a self,
        memory: &'a M,
        registers: &Registers,
    ) -> Option<KernelView<'a, M>> {
        let is_virtual = VirtAddr(registers.rip).is_kernel() || registers.in_user_mode();
        let space = match self.booted.get() {
            Some(space) if is_virtual => *space,
            _ if !registers.in_long_mode() => return None,
            _ if is_virtual => self.early_space(memory, registers)?,
            _ => self.identity_space(memory, registers)?,
        };
        Some(KernelView::new(memory, &self.tables, space))
    }

    #[cold]
    fn early_space<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        registers: &Registers,
    ) -> Option<KernelSpace> {
        let [own, isolated] = [registers.cr3, registers.cr3 & !PTI_USER_TABLE]
            .map(|cr3| PageTables::from_cr3(cr3, registers.has_five_levels()));
        let image = match self.image.get() {
            Some(image) => *image,
            None => {
                let found = self
                    .find_image(memory, own)
                    .or_else(|| self.find_image(memory, isolated))?;
                *self.image.get_or_init(|| found)
            }
        };
        let slide = image.start.0.wrapping_sub(self.tables.facts.image.start);
        let sees_data = own
            .translate(memory, VirtAddr(self.tables.facts.data).plus(slide))
            .is_some();
        let page_tables = if sees_data { own } else { isolated };
        let space = KernelSpace {
            page_tables,
            slide,
            image,
            direct_map: Linear::default(),
        };

        // By the time that a CPU is given its number, the memory layout is final.
        let view = KernelView::new(memory, &self.tables, space);
        match cpu_number(&view, registers).and_then(|_| final_space(&view)) {
            Some(booted) => Some(*self.booted.get_or_init(|| booted)),
            None => Some(space),
        }
    }

    /// Tries each slide for the one that puts the version banner where it belongs.
    fn find_image<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        page_tables: PageTables,
    ) -> Option<Linear> {
        let facts = &self.tables.facts;
        let to_anchor = facts.anchor.0.wrapping_sub(facts.image.start);
        let first = KERNEL_MAP + facts.image.start % KERNEL_ALIGNMENT;
        (0..KERNEL_MAP_SIZE / KERNEL_ALIGNMENT).find_map(|step| {
            let start = VirtAddr(first + step * KERNEL_ALIGNMENT);
            let anchor = page_tables.translate(memory, start.plus(to_anchor))?;
            let physical = PhysAddr(anchor.0.checked_sub(to_anchor)?);
            let length = facts.image.end.wrapping_sub(facts.image.start);
            self.is_loaded_at(memory, physical).then_some(Linear {
                start,
                length,
                physical,
            })
        })
    }

    /// For the first instructions of each CPU, which run at their physical addresses.
    #[cold]
    fn identity_space<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        registers: &Registers,
    ) -> Option<KernelSpace> {
        let image = &self.tables.facts.image;
        let length = image.end.wrapping_sub(image.start).min(KERNEL_MAP_SIZE);
        let start = (0..=length / KERNEL_ALIGNMENT)
            .filter_map(|step| (registers.rip / KERNEL_ALIGNMENT).checked_sub(step))
            .map(|block| block * KERNEL_ALIGNMENT)
            // The decompressor still runs for a while once the image is in place.
            .filter(|start| {
                self.tables
                    .is_text(image.start.wrapping_add(registers.rip - start))
            })
            .find(|&start| self.is_loaded_at(memory, PhysAddr(start)))?;
        Some(KernelSpace {
            page_tables: PageTables::from_cr3(registers.cr3, registers.has_five_levels()),
            slide: start.wrapping_sub(image.start),
            image: Linear {
                start: VirtAddr(start),
                length,
                physical: PhysAddr(start),
            },
            direct_map: Linear::default(),
        })
    }

    fn is_loaded_at<M: PhysicalMemory + ?Sized>(&self, memory: &M, start: PhysAddr) -> bool {
        let (address, bytes) = &self.tables.facts.anchor;
        let anchor = start.plus(address.wrapping_sub(self.tables.facts.image.start));
        (0..)
            .step_by(8)
            .zip(bytes.as_chunks().0)
            .all(|(offset, word)| {
                memory.read_u64(anchor.plus(offset)) == Some(u64::from_le_bytes(*word))
            })
    }
}

/// A space that depends on no vCPU, and reaches most structures without a page walk.
fn final_space<M: PhysicalMemory + ?Sized>(view: &KernelView<M>) -> Option<KernelSpace> {
    let landmarks = &view.tables.facts.landmarks;
    let root = view.translate(view.slid(landmarks.init_top_pgt?))?;
    let page_tables = PageTables {
        root,
        ..view.space.page_tables
    };
    let start = VirtAddr(match landmarks.page_offset_base {
        Some(variable) => view.u64(view.slid(variable))?,
        None => FIXED_DIRECT_MAP,
    });
    let holds = page_tables.translate(view.memory, start.plus(root.0)) == Some(root);
    let direct_map = Linear {
        start,
        length: if holds { DIRECT_MAP_SIZE } else { 0 },
        physical: PhysAddr(0),
    };
    Some(KernelSpace {
        page_tables,
        direct_map,
        ..view.space
    })
}

fn cpu_number<M: PhysicalMemory + ?Sized>(
    view: &KernelView<M>,
    registers: &Registers,
) -> Option<u64> {
    let descriptor = view.u64(VirtAddr(registers.gdt_base).plus(GDT_ENTRY_CPUNODE * 8))?;
    (descriptor & DESCRIPTOR_PRESENT != 0).then_some(descriptor & 0xfff)
}

/// Remembers which CPU a walker last looked at.
#[derive(Default)]
pub(crate) struct Cpu {
    /// That CPU's GDT, and the base of its per-CPU variables.
    last: Option<(u64, u64)>,
}

impl Cpu {
    /// The base of the per-CPU variables. GS gives it only between two SWAPGS instructions.
    #[inline]
    pub fn base<M: PhysicalMemory + ?Sized>(
        &mut self,
        view: &KernelView<M>,
        registers: &Registers,
    ) -> Option<u64> {
        if let Some((gdt, base)) = self.last
            && gdt == registers.gdt_base
        {
            return Some(base);
        }
        // Without SMP they are ordinary variables.
        let Some(offsets) = view.tables.facts.landmarks.per_cpu_offsets else {
            return Some(0);
        };
        let Some(number) = cpu_number(view, registers) else {
            // This CPU is still starting, and has not yet run user code.
            return Some(registers.gs_base);
        };
        let base = view.u64(view.slid(offsets).plus(number * 8))?;
        self.last = Some((registers.gdt_base, base));
        Some(base)
    }

    /// The same, but not for a CPU that is still starting.
    pub fn numbered_base<M: PhysicalMemory + ?Sized>(
        &mut self,
        view: &KernelView<M>,
        registers: &Registers,
    ) -> Option<u64> {
        cpu_number(view, registers).filter(|_| registers.in_long_mode())?;
        self.base(view, registers)
    }
}
