//! Reads kernel images: Debian's, and synthetic ones in layouts that Debian's do not have.

use std::sync::Arc;

use guest_walker::{
    End, GuestKernel, ImageError, KernelSymbols, KernelTables, Missing, Options, Registers, Walker,
};
use iced_x86::Mnemonic;
use object::{Object, ObjectSection};
use walker_harness::register::Register;
use walker_harness::synthetic::{
    FUNCTION_SIZE, FUNCTIONS, KALLSYMS, Kallsyms, ORCS, Orc, SyntheticKernel, function_address,
    function_name,
};

fn build(kernel: &SyntheticKernel) -> (KernelTables, KernelSymbols) {
    KernelTables::build(&kernel.elf()).unwrap()
}

fn newest() -> SyntheticKernel {
    SyntheticKernel::new(Kallsyms::V7_0, ORCS[3])
}

/// Walks from function 9, called by function 3 at `into_caller` bytes, called by function 0. The
/// kernel runs at its physical address, as in its first instructions.
fn walk(kernel: &SyntheticKernel, into_caller: u64) -> (String, End) {
    const STACK: usize = 0x8000;
    let physical = |number| function_address(number) & 0x7fff_ffff;
    let mut memory = kernel.loaded();
    let stack = [0, physical(3) + into_caller, 0, physical(0) + 5].map(u64::to_le_bytes);
    memory[STACK..][..32].copy_from_slice(stack.as_flattened());
    let registers = Registers {
        rip: physical(9) + 7,
        rsp: STACK as u64,
        efer: 1 << 10,
        ..Registers::default()
    };

    let (tables, symbols) = build(kernel);
    let (mut register, mut frames) = (Register::new(symbols), Vec::new());
    let options = Options {
        depth: 8,
        guest_user: true,
    };
    let end = Walker::new(Arc::new(GuestKernel::new(tables))).walk(
        &memory[..],
        &registers,
        options,
        &mut register,
        &mut frames,
    );
    (register.describe(&frames), end)
}

const WHOLE_STACK: &str = "function_9+0x7 function_3+0x5 function_0+0x5";

#[test]
fn every_kallsyms_layout_gives_the_same_symbols() {
    for layout in KALLSYMS {
        let symbols = build(&SyntheticKernel::new(layout, ORCS[0])).1;
        let found = symbols
            .symbols
            .iter()
            .map(|symbol| (symbol.address, symbol.size, symbol.name.clone()));
        let expected = (0..FUNCTIONS).map(|number| {
            (
                function_address(number),
                FUNCTION_SIZE,
                function_name(number),
            )
        });
        assert!(found.eq(expected), "{layout:?}");
        assert_eq!(
            KernelSymbols::from_bytes(&symbols.to_bytes()).unwrap(),
            symbols
        );
    }
}

#[test]
fn every_orc_layout_gives_the_same_stack() {
    for orc in ORCS {
        let kernel = SyntheticKernel::new(Kallsyms::V6_4, orc);
        assert_eq!(
            walk(&kernel, 5),
            (WHOLE_STACK.to_owned(), End::Complete),
            "{orc:?}"
        );
    }
}

#[test]
fn a_return_address_that_follows_no_call_is_left_out() {
    assert_eq!(
        walk(&newest(), 9),
        ("function_9+0x7".to_owned(), End::BadReturnAddress)
    );
}

#[test]
fn an_unknown_orc_layout_is_named_and_not_used() {
    let unknown_header = Orc {
        header: Some(0x1234_5678),
        ..ORCS[2]
    };
    let lying_header = Orc {
        header: ORCS[2].header,
        ..ORCS[3]
    };
    for (orc, words) in [
        (unknown_header, "header 1234567812"),
        (lying_header, "do not describe a call"),
    ] {
        let kernel = SyntheticKernel::new(Kallsyms::V6_4, orc);
        let missing = build(&kernel).0.missing().to_vec();
        assert!(
            missing.iter().any(|lack| lack.to_string().contains(words)),
            "{missing:?}"
        );
        assert_eq!(
            walk(&kernel, 5),
            ("function_9+0x7".to_owned(), End::NoUnwindInfo)
        );
    }
}

#[test]
fn addresses_in_an_unknown_encoding_give_no_symbols() {
    let mut kernel = newest();
    let rodata = kernel.section(".rodata");
    let addresses = rodata.len() - 3 * 704 - 4 * 700;
    rodata[addresses..].reverse();
    let (tables, symbols) = build(&kernel);
    assert!(symbols.symbols.is_empty() && tables.missing().contains(&Missing::Symbols));
    assert!(tables.rdpmc_sites().is_err());
}

#[test]
fn without_btf_there_are_still_kernel_stacks() {
    let mut kernel = newest();
    assert!(
        build(&kernel)
            .0
            .missing()
            .contains(&Missing::Member("task_struct.state".to_owned()))
    );
    kernel.0.retain(|section| section.name != ".BTF");
    assert_eq!(build(&kernel).0.missing(), [Missing::Btf]);
    assert_eq!(walk(&kernel, 5), (WHOLE_STACK.to_owned(), End::Complete));
}

#[test]
fn a_kernel_with_no_unwinder_says_so() {
    let mut kernel = newest();
    kernel.0.retain(|section| !section.name.starts_with(".orc"));
    assert!(build(&kernel).0.missing().contains(&Missing::Unwinder));
}

#[test]
fn rdpmc_is_found_by_decoding_or_not_at_all() {
    let mut kernel = newest();
    // As an operand of function 1's call, and as an instruction of function 2.
    kernel.section(".text")[17..19].copy_from_slice(&[0x0f, 0x33]);
    kernel.section(".text")[40..42].copy_from_slice(&[0x0f, 0x33]);
    assert_eq!(
        build(&kernel).0.rdpmc_sites(),
        Ok(&[function_address(2) + 8][..])
    );
    kernel.section(".text")[38] = 0x06;
    assert!(
        build(&kernel)
            .0
            .rdpmc_sites()
            .unwrap_err()
            .contains("function_2")
    );
}

#[test]
fn other_files_are_refused() {
    assert!(matches!(
        KernelTables::build(b"#!/bin/sh"),
        Err(ImageError::Elf(_))
    ));
    assert!(matches!(
        KernelTables::build(&std::fs::read("/bin/sh").unwrap()),
        Err(ImageError::NotAKernel)
    ));
}

#[test]
fn debians_kernels_lack_nothing() {
    for series in ["6.1", "6.12"] {
        let elf = std::fs::read(walker_harness::qemu::kernel(series).elf).unwrap();
        let (tables, symbols) = KernelTables::build(&elf).unwrap();
        assert_eq!(tables.missing(), []);
        assert!(
            symbols.symbols.len() > 40_000
                && symbols
                    .symbols
                    .iter()
                    .all(|symbol| !symbol.name.starts_with("__pfx_"))
        );

        let &[site] = tables.rdpmc_sites().unwrap() else {
            panic!("{:x?}", tables.rdpmc_sites())
        };
        assert_eq!(symbols.find(site).unwrap().name, "native_read_pmc");
        let file = object::File::parse(&*elf).unwrap();
        let code = file
            .section_by_name(".text")
            .unwrap()
            .data_range(site, 2)
            .unwrap()
            .unwrap();
        assert_eq!(
            walker_harness::decode(code, site).mnemonic(),
            Mnemonic::Rdpmc
        );
        assert_eq!(
            symbols
                .find(file.entry() | 0xffff_ffff_8000_0000)
                .unwrap()
                .name,
            "startup_64"
        );
    }
}
