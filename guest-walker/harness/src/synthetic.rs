//! Writes a tiny kernel ELF file, with kallsyms and ORC in any of their layouts.

pub const TEXT: u64 = 0xffff_ffff_8100_0000;
const RODATA: u64 = TEXT + 0x10_0000;
pub const FUNCTIONS: u64 = 700;
pub const FUNCTION_SIZE: u64 = 16;
const BANNER: &[u8; 32] = b"Linux version 0.0 (synthetic)   ";

/// Named after the release that brought it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Kallsyms {
    V6_1,
    V6_2,
    V6_4,
    V6_15,
    V7_0,
}

pub const KALLSYMS: [Kallsyms; 5] = [
    Kallsyms::V6_1,
    Kallsyms::V6_2,
    Kallsyms::V6_4,
    Kallsyms::V6_15,
    Kallsyms::V7_0,
];

/// The flags that one ORC layout gives to an ordinary frame and to the outermost, and its header.
#[derive(Clone, Copy, Debug)]
pub struct Orc {
    pub call: u16,
    pub end: u16,
    pub header: Option<u32>,
}

pub const ORCS: [Orc; 4] = [
    Orc {
        call: 0x005,
        end: 0x400,
        header: None,
    },
    Orc {
        call: 0x005,
        end: 0x800,
        header: Some(0xdb84_aed4),
    },
    Orc {
        call: 0x205,
        end: 0x100,
        header: Some(0xfe5d_32bf),
    },
    Orc {
        call: 0x203,
        end: 0x100,
        header: Some(0x137c_36ad),
    },
];

pub fn function_address(number: u64) -> u64 {
    TEXT + number * FUNCTION_SIZE
}

/// Function 5's name is long enough to need a two-byte length.
pub fn function_name(number: u64) -> String {
    if number == 5 {
        "long".repeat(50)
    } else {
        format!("function_{number}")
    }
}

pub struct Section {
    pub name: &'static str,
    pub address: u64,
    pub bytes: Vec<u8>,
}

pub struct SyntheticKernel(pub Vec<Section>);

impl SyntheticKernel {
    /// Each function begins with a call, and has a frame of two words. Function 0 is the outermost.
    pub fn new(kallsyms: Kallsyms, orc: Orc) -> Self {
        let function = [&[0xe8, 0, 0, 0, 0][..], &[0x90; 10], &[0xc3]].concat();
        let starts_address = TEXT + 0x30_0000;
        // Unsorted, as they are until the kernel's build sorts them.
        let order = || (0..FUNCTIONS).rev();
        let starts = (starts_address..)
            .step_by(4)
            .zip(order())
            .flat_map(|(at, number)| low_word(function_address(number).wrapping_sub(at)));
        let entries = order().flat_map(|number| {
            if number == 0 {
                [0, 0, orc.end]
            } else {
                [16, 0, orc.call]
            }
        });
        let mut sections = vec![
            (
                ".text",
                TEXT,
                (0..FUNCTIONS).flat_map(|_| function.clone()).collect(),
            ),
            (".rodata", RODATA, rodata(kallsyms)),
            (".data", TEXT + 0x20_0000, vec![0; 64]),
            (".orc_unwind_ip", starts_address, starts.collect()),
            (
                ".orc_unwind",
                TEXT + 0x31_0000,
                entries.flat_map(u16::to_le_bytes).collect(),
            ),
            (".BTF", TEXT + 0x32_0000, btf()),
        ];
        sections.extend(orc.header.map(|hash| {
            (
                ".orc_header",
                TEXT + 0x33_0000,
                hash.to_be_bytes().repeat(5),
            )
        }));
        Self(
            sections
                .into_iter()
                .map(|(name, address, bytes)| Section {
                    name,
                    address,
                    bytes,
                })
                .collect(),
        )
    }

    pub fn section(&mut self, name: &str) -> &mut Vec<u8> {
        &mut self
            .0
            .iter_mut()
            .find(|section| section.name == name)
            .unwrap()
            .bytes
    }

    pub fn elf(&self) -> Vec<u8> {
        let (mut body, mut headers, mut names) = (Vec::new(), vec![0; 64], b"\0".to_vec());
        let mut add = |name: usize, kind: u64, flags: u64, address: u64, bytes: &[u8]| {
            let words = [
                name as u64 | kind << 32,
                flags,
                address,
                64 + body.len() as u64,
                bytes.len() as u64,
                0,
                1,
                0,
            ];
            headers.extend(words.into_iter().flat_map(u64::to_le_bytes));
            body.extend(bytes);
            align(&mut body, 8);
        };
        for section in &self.0 {
            add(
                names.len(),
                1,
                if section.name == ".text" { 6 } else { 2 },
                section.address,
                &section.bytes,
            );
            names.extend(section.name.bytes().chain([0]));
        }
        add(0, 3, 0, 0, &names);
        let count = self.0.len() as u64 + 2;
        let (executable_for_x86_64, header_sizes) = (2 | 62 << 16 | 1 << 32, 64 << 32 | 56 << 48);
        let words = [
            0,
            executable_for_x86_64,
            TEXT,
            0,
            64 + body.len() as u64,
            header_sizes,
            64 << 16 | count << 32 | (count - 1) << 48,
        ];
        [
            b"\x7fELF\x02\x01\x01\0".to_vec(),
            words.into_iter().flat_map(u64::to_le_bytes).collect(),
            body,
            headers,
        ]
        .concat()
    }

    /// Memory with the kernel at its physical address, identity-mapped by tables at address 0.
    pub fn loaded(&self) -> Vec<u8> {
        let mut memory = vec![0; 21 << 20];
        memory[..8].copy_from_slice(&0x1001_u64.to_le_bytes());
        memory[0x1000] = 0x81;
        for section in &self.0 {
            memory[(section.address & 0x7fff_ffff) as usize..][..section.bytes.len()]
                .copy_from_slice(&section.bytes);
        }
        memory
    }
}

fn low_word(value: u64) -> [u8; 4] {
    *value.to_le_bytes().first_chunk().unwrap()
}

fn align(bytes: &mut Vec<u8>, alignment: usize) {
    bytes.resize(bytes.len().next_multiple_of(alignment), 0);
}

fn rodata(layout: Kallsyms) -> Vec<u8> {
    let mut symbols = vec![(TEXT, "T_stext".to_owned())];
    symbols.extend((0..FUNCTIONS).map(|number| {
        (
            function_address(number),
            format!("t{}", function_name(number)),
        )
    }));
    symbols.push((TEXT + 0x20_0000, "Dinit_task".to_owned()));
    let per_cpu = if layout < Kallsyms::V6_15 {
        0x40
    } else {
        TEXT + 0x20_0008
    };
    symbols.push((per_cpu, "Acurrent_task".to_owned()));
    symbols.sort();

    // Each byte stands for itself, but for 0, which stands for a common prefix.
    let (mut names, mut markers) = (Vec::new(), Vec::new());
    for (number, (_, name)) in symbols.iter().enumerate() {
        if number % 256 == 0 {
            markers.extend(low_word(names.len() as u64));
        }
        let name = name.replace("function_", "\0");
        match u8::try_from(name.len()).unwrap() {
            length @ ..0x80 => names.push(length),
            length => names.extend([length, 1]),
        }
        names.extend(name.bytes());
    }
    let (mut tokens, mut token_index) = (b"function_\0".to_vec(), vec![0, 0]);
    for byte in 1..=u8::MAX {
        token_index.extend(u16::try_from(tokens.len()).unwrap().to_le_bytes());
        tokens.extend([byte, 0]);
    }

    let alignment = if layout == Kallsyms::V7_0 { 4 } else { 8 };
    let add = |bytes: &mut Vec<u8>, array: &[u8]| {
        bytes.extend(array);
        align(bytes, alignment);
    };
    let add_addresses = |bytes: &mut Vec<u8>| {
        for &(address, _) in &symbols {
            let here = RODATA + bytes.len() as u64;
            bytes.extend(low_word(match layout {
                Kallsyms::V7_0 => address.wrapping_sub(here),
                Kallsyms::V6_15 => address - TEXT,
                _ if address < TEXT => address,
                _ => (TEXT - 1).wrapping_sub(address),
            }));
        }
        if layout != Kallsyms::V7_0 {
            align(bytes, 8);
            bytes.extend(TEXT.to_le_bytes());
        }
    };
    let order_by_name = vec![1; 3 * symbols.len()];

    // Real kernels have such runs of digits before the one in the token table.
    let mut bytes = BANNER.to_vec();
    add(&mut bytes, &tokens[100 - 8..160]);
    if layout < Kallsyms::V6_4 {
        add_addresses(&mut bytes);
    }
    for array in [&low_word(symbols.len() as u64)[..], &names, &markers] {
        add(&mut bytes, array);
    }
    if layout == Kallsyms::V6_2 {
        add(&mut bytes, &order_by_name);
    }
    add(&mut bytes, &tokens);
    add(&mut bytes, &token_index);
    if layout >= Kallsyms::V6_4 {
        add_addresses(&mut bytes);
        add(&mut bytes, &order_by_name);
    }
    bytes
}

/// One type of each kind, and a `task_struct` whose only member, `in_execve`, is in an anonymous
/// union behind a qualifier.
fn btf() -> Vec<u8> {
    let strings = b"\0task_struct\0in_execve\0PG_uptodate\0";
    let (task_struct, in_execve, up_to_date) = (1, 13, 23);
    let head = |name: u32, kind: u32, count: u32, size_or_type: u32| {
        vec![name, kind << 24 | count, size_or_type]
    };
    let mut types = vec![
        [head(0, 1, 0, 4), vec![32]].concat(),
        [head(0, 5, 1, 4), vec![in_execve, 1, 0]].concat(),
        head(0, 10, 0, 2),
        [head(task_struct, 4, 1, 16), vec![0, 3, 64]].concat(),
        [head(0, 6, 1, 4), vec![up_to_date, 2]].concat(),
    ];
    let rest = [
        (2, 0),
        (3, 3),
        (7, 0),
        (8, 0),
        (9, 0),
        (11, 0),
        (12, 0),
        (13, 2),
        (14, 1),
        (15, 3),
        (16, 0),
        (17, 1),
        (18, 0),
        (19, 3),
    ];
    types.extend(rest.map(|(kind, words)| [head(0, kind, 1, 1), vec![1; words]].concat()));
    let types = types.concat();
    let length = u32::try_from(types.len() * 4).unwrap();
    let header = [
        0x0001_eb9f,
        24,
        0,
        length,
        length,
        u32::try_from(strings.len()).unwrap(),
    ];
    header
        .into_iter()
        .chain(types)
        .flat_map(u32::to_le_bytes)
        .chain(*strings)
        .collect()
}
