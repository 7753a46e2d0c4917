//! The memory and mappings of a process on the host, for the unwinder to look at.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use guest_walker::{Mapping, ModuleId, Process, Registers, UnwindTable, VirtAddr};
use nix::libc::user_regs_struct;
use nix::unistd::Pid;

pub struct HostProcess {
    pid: Pid,
    memory: File,
    pub mappings: Vec<Mapping>,
    pub tables: Vec<UnwindTable>,
    /// The number of each file's table.
    pub files: HashMap<String, u32>,
    /// Of the thread that is walked.
    pub thread_pointer: Option<VirtAddr>,
}

pub fn registers(r: &user_regs_struct) -> Registers {
    Registers {
        rax: r.rax,
        rbx: r.rbx,
        rcx: r.rcx,
        rdx: r.rdx,
        rsi: r.rsi,
        rdi: r.rdi,
        rsp: r.rsp,
        rbp: r.rbp,
        r8: r.r8,
        r9: r.r9,
        r10: r.r10,
        r11: r.r11,
        r12: r.r12,
        r13: r.r13,
        r14: r.r14,
        r15: r.r15,
        rip: r.rip,
        ..Registers::default()
    }
}

impl HostProcess {
    pub fn open(pid: Pid) -> Self {
        let mut process = Self {
            pid,
            memory: File::open(format!("/proc/{pid}/mem")).unwrap(),
            mappings: Vec::new(),
            tables: Vec::new(),
            files: HashMap::new(),
            thread_pointer: None,
        };
        process.read_mappings();
        process
    }

    pub fn read_mappings(&mut self) {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap();
        self.mappings = maps.lines().map(|line| self.parse_mapping(line)).collect();
    }

    fn parse_mapping(&mut self, line: &str) -> Mapping {
        let fields: Vec<&str> = line.splitn(6, ' ').collect();
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        let (start, end) = fields[0]
            .split_once('-')
            .map(|(start, end)| (hex(start), hex(end)))
            .unwrap();
        let (executable, name) = (fields[1].contains('x'), fields[5].trim());
        let table = (executable && (name.starts_with('/') || name == "[vdso]")).then(|| {
            *self.files.entry(name.to_owned()).or_insert_with(|| {
                let elf = fs::read(name).unwrap_or_else(|_| {
                    let mut image = vec![0; usize::try_from(end - start).unwrap()];
                    self.memory.read_exact_at(&mut image, start).unwrap();
                    image
                });
                let debug = fs::read(Path::new(name).with_extension("debug")).ok();
                self.tables
                    .push(UnwindTable::build(&elf, debug.as_deref()).unwrap());
                u32::try_from(self.tables.len() - 1).unwrap()
            })
        });
        let module = table.map_or(ModuleId::ANONYMOUS, |table| {
            ModuleId(ModuleId::FIRST_FREE.0 + table)
        });
        Mapping {
            start: VirtAddr(start),
            end: VirtAddr(end),
            executable,
            file_offset: if table.is_some() {
                hex(fields[2])
            } else {
                start
            },
            module,
            table,
        }
    }

    /// The file and the offset of an address, for messages.
    pub fn describe(&self, address: u64) -> String {
        let mapping = self
            .mappings
            .iter()
            .find(|mapping| (mapping.start.0..mapping.end.0).contains(&address));
        let named = mapping.and_then(|mapping| {
            let (name, _) = self
                .files
                .iter()
                .find(|(_, table)| Some(**table) == mapping.table)?;
            Some(format!(
                "{}+{:#x}",
                name.rsplit('/').next()?,
                address - mapping.start.0 + mapping.file_offset
            ))
        });
        named.unwrap_or(format!("{address:#x}"))
    }
}

impl Process for HostProcess {
    fn read_u64(&self, at: VirtAddr) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read_code(at, &mut bytes)
            .map(|()| u64::from_le_bytes(bytes))
    }

    fn read_code(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        self.memory.read_exact_at(into, at.0).ok()
    }

    fn mapping(&mut self, at: VirtAddr) -> Option<Mapping> {
        self.mappings
            .iter()
            .copied()
            .find(|mapping| (mapping.start..mapping.end).contains(&at))
    }

    fn table(&self, number: u32) -> Option<&UnwindTable> {
        self.tables.get(number as usize)
    }

    fn next_file_code(&mut self, from: VirtAddr) -> Option<Mapping> {
        let mut mappings = self.mappings.iter().copied();
        mappings.find(|mapping| mapping.start >= from && mapping.table.is_some())
    }

    fn thread_pointer(&self) -> Option<VirtAddr> {
        self.thread_pointer
    }

    fn identity(&self) -> Option<u64> {
        Some(self.pid.as_raw().cast_unsigned().into())
    }
}
