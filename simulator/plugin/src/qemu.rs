//! The part of QEMU's interface for plugins that this one uses.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

/// That of QEMU 9.2 and 10.0.
pub const API_VERSION: c_int = 4;

const READS_NO_REGISTERS: c_int = 0;
const READS_REGISTERS: c_int = 1;
const LOADS: c_int = 1;
const LOADS_AND_STORES: c_int = 3;
const INLINE_STORE: c_int = 1;
const MAX_INSTRUCTION_BYTES: usize = 15;

pub type PluginId = u64;
pub type Hook = extern "C" fn(cpu: c_uint, data: *const c_void);
pub type MemoryHook = extern "C" fn(cpu: c_uint, access: MemoryInfo, address: u64, data: usize);

/// These two are valid while QEMU translates them.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Translation(*mut c_void);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Instruction(*mut c_void);

/// Valid during the hook that it is passed to.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct MemoryInfo(u32);

/// A word that translated code can set without a call.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Score {
    board: *mut c_void,
    offset: usize,
}

/// The public part of GLib's arrays.
#[repr(C)]
struct Array<T> {
    items: *mut T,
    length: c_uint,
}

#[repr(C)]
struct RegisterDescriptor {
    handle: *mut c_void,
    name: *const c_char,
    feature: *const c_char,
}

// SAFETY: these are the signatures of version 4. A function is `safe` if every value of its arguments'
// types that this file hands out is valid for it.
unsafe extern "C" {
    #[link_name = "qemu_plugin_register_vcpu_tb_trans_cb"]
    pub safe fn on_translation(id: PluginId, hook: extern "C" fn(PluginId, Translation));
    #[link_name = "qemu_plugin_register_flush_cb"]
    pub safe fn on_flush(id: PluginId, hook: extern "C" fn(PluginId));
    /// Drops all hooks and translations before the next block, and then calls `hook`.
    #[link_name = "qemu_plugin_reset"]
    pub safe fn reset(id: PluginId, hook: extern "C" fn(PluginId));

    safe fn qemu_plugin_tb_vaddr(block: Translation) -> u64;
    safe fn qemu_plugin_tb_n_insns(block: Translation) -> usize;
    safe fn qemu_plugin_tb_get_insn(block: Translation, index: usize) -> Instruction;
    safe fn qemu_plugin_register_vcpu_tb_exec_cb(
        block: Translation,
        hook: Hook,
        flags: c_int,
        data: *const c_void,
    );

    fn qemu_plugin_insn_data(instruction: Instruction, into: *mut u8, room: usize) -> usize;
    safe fn qemu_plugin_insn_haddr(instruction: Instruction) -> usize;
    safe fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Instruction,
        hook: Hook,
        flags: c_int,
        data: *const c_void,
    );
    safe fn qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
        instruction: Instruction,
        operation: c_int,
        score: Score,
        value: u64,
    );
    safe fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Instruction,
        hook: MemoryHook,
        flags: c_int,
        directions: c_int,
        data: usize,
    );

    safe fn qemu_plugin_mem_size_shift(access: MemoryInfo) -> c_uint;
    safe fn qemu_plugin_mem_is_store(access: MemoryInfo) -> bool;
    safe fn qemu_plugin_get_hwaddr(access: MemoryInfo, address: u64) -> *const c_void;
    fn qemu_plugin_hwaddr_phys_addr(place: *const c_void) -> u64;

    safe fn qemu_plugin_scoreboard_new(bytes: usize) -> *mut c_void;
    fn qemu_plugin_scoreboard_find(board: *mut c_void, cpu: c_uint) -> *mut usize;

    fn qemu_plugin_get_registers() -> *const Array<RegisterDescriptor>;
    fn qemu_plugin_read_register(handle: *mut c_void, into: *mut Array<u8>) -> c_int;
    safe fn g_byte_array_new() -> *mut Array<u8>;
    fn g_byte_array_set_size(array: *mut Array<u8>, length: c_uint) -> *mut Array<u8>;
}

impl Translation {
    pub fn instructions(self) -> impl Iterator<Item = Instruction> {
        (0..qemu_plugin_tb_n_insns(self)).map(move |index| qemu_plugin_tb_get_insn(self, index))
    }

    /// The virtual address at which it is about to run. Later it may run at others.
    pub fn address(self) -> u64 {
        qemu_plugin_tb_vaddr(self)
    }

    pub fn on_entry(self, hook: Hook, data: *const c_void) {
        qemu_plugin_register_vcpu_tb_exec_cb(self, hook, READS_REGISTERS, data);
    }
}

impl Instruction {
    pub fn with_bytes<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let mut bytes = [0; MAX_INSTRUCTION_BYTES];
        // SAFETY: QEMU writes no more than it is given room for.
        let length = unsafe { qemu_plugin_insn_data(self, bytes.as_mut_ptr(), bytes.len()) };
        read(&bytes[..length])
    }

    /// Where its first byte is in QEMU's own address space; 0 unless that is in RAM.
    pub fn host_address(self) -> usize {
        qemu_plugin_insn_haddr(self)
    }

    pub fn before(self, hook: Hook) {
        qemu_plugin_register_vcpu_insn_exec_cb(self, hook, READS_REGISTERS, std::ptr::null());
    }

    pub fn set_before(self, score: Score, value: usize) {
        qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
            self,
            INLINE_STORE,
            score,
            value as u64,
        );
    }

    pub fn after_accesses(self, hook: MemoryHook, with_stores: bool, data: usize) {
        let directions = if with_stores { LOADS_AND_STORES } else { LOADS };
        qemu_plugin_register_vcpu_mem_cb(self, hook, READS_NO_REGISTERS, directions, data);
    }
}

impl MemoryInfo {
    pub fn bytes(self) -> u64 {
        1 << qemu_plugin_mem_size_shift(self)
    }

    pub fn is_store(self) -> bool {
        qemu_plugin_mem_is_store(self)
    }

    pub fn physical(self, address: u64) -> Option<u64> {
        let place = qemu_plugin_get_hwaddr(self, address);
        // SAFETY: QEMU has just returned it.
        (!place.is_null()).then(|| unsafe { qemu_plugin_hwaddr_phys_addr(place) })
    }
}

impl Score {
    /// Also returns where the first CPU's word is, which stays so while no CPU is added.
    pub fn new() -> (Self, *mut usize) {
        let board = qemu_plugin_scoreboard_new(size_of::<usize>());
        // SAFETY: the board is new, and code is translated only once there is a CPU.
        let word = unsafe { qemu_plugin_scoreboard_find(board, 0) };
        (Self { board, offset: 0 }, word)
    }
}

/// A register of the CPU whose thread this is.
pub struct Register {
    handle: *mut c_void,
    buffer: *mut Array<u8>,
}

impl Register {
    pub fn named(name: &CStr) -> Option<Self> {
        // SAFETY: on a CPU's thread QEMU returns an array that is ours, and its names are C strings.
        let descriptor = unsafe {
            let all = &*qemu_plugin_get_registers();
            let all = std::slice::from_raw_parts(all.items, all.length as usize);
            all.iter().find(|it| CStr::from_ptr(it.name) == name)
        };
        Some(Self {
            handle: descriptor?.handle,
            buffer: g_byte_array_new(),
        })
    }

    pub fn read(&self) -> Option<u64> {
        // SAFETY: the handle is QEMU's and the array is GLib's, which no one else uses.
        let bytes = unsafe {
            g_byte_array_set_size(self.buffer, 0);
            let length = usize::try_from(qemu_plugin_read_register(self.handle, self.buffer));
            std::slice::from_raw_parts((*self.buffer).items, length.ok().filter(|&it| it > 0)?)
        };
        Some((bytes.iter().rev()).fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}
