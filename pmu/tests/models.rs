//! The register models against the manuals' rules.

use pmu::event::{Counter, Rings};
use pmu::model::{COUNTER_MASK, Fault, Model, Programming, Registers, perfmon_leaf};
use proptest::prelude::*;

const ENABLED: u64 = 1 << 22;
const GLOBAL_STATUS: u32 = 0x38e;
const GLOBAL_CTRL: u32 = 0x38f;
const OVF_CTRL: u32 = 0x390;

fn any_model() -> impl Strategy<Value = Model> {
    prop::sample::select(&[Model::AmdLegacy, Model::AmdCore, Model::Intel])
}

/// The select and count MSRs of each general counter.
fn general_counters(model: Model) -> Vec<(u32, u32)> {
    match model {
        Model::AmdLegacy => (0..4).map(|i| (0xc001_0000 + i, 0xc001_0004 + i)).collect(),
        Model::AmdCore => (0..6)
            .map(|i| (0xc001_0200 + 2 * i, 0xc001_0201 + 2 * i))
            .collect(),
        Model::Intel => (0..4).map(|i| (0x186 + i, 0xc1 + i)).collect(),
    }
}

fn all_msrs(model: Model) -> Vec<u32> {
    model.msrs().iter().cloned().flatten().collect()
}

fn snapshot(model: Model, registers: &dyn Registers) -> Vec<Result<u64, Fault>> {
    all_msrs(model)
        .iter()
        .map(|&msr| registers.read(msr))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_counter_wraps_after_exactly_its_period(model in any_model(), period in 1..1u64 << 31, skid in 0..1u64 << 40) {
        let mut registers = model.registers();
        for (slot, (_, count)) in general_counters(model).into_iter().enumerate() {
            registers.write(count, period.wrapping_neg()).unwrap();
            prop_assert_eq!(registers.until_wrap(slot), period);
            prop_assert!(!registers.add(slot, period - 1));
            prop_assert_eq!(registers.read(count), Ok(COUNTER_MASK));
            prop_assert!(registers.add(slot, 1 + skid));
            let rdpmc = u32::try_from(slot).unwrap();
            prop_assert_eq!([registers.read(count), registers.read(rdpmc)], [Ok(skid); 2]);
        }
    }

    #[test]
    fn the_select_register_decides_what_counts(model in any_model(), user: bool, kernel: bool, interrupts: bool, enabled: bool) {
        let mut registers = model.registers();
        for (slot, (select, _)) in general_counters(model).into_iter().enumerate() {
            let flags = [(user, 16), (kernel, 17), (interrupts, 20), (enabled, 22)];
            let flags: u64 = flags.iter().map(|&(on, bit)| u64::from(on) << bit).sum();
            registers.write(select, 0xc0 | flags).unwrap();
            let expected = Rings::new(user, kernel).filter(|_| enabled).map(|rings| {
                Programming { counter: Counter::Instructions, rings, interrupts }
            });
            prop_assert_eq!(registers.programming(slot), expected);
        }
    }

    #[test]
    fn writes_are_cut_or_extended_as_each_vendor_does(value: u64) {
        let mut amd = Model::AmdCore.registers();
        amd.write(0xc001_0005, value).unwrap();
        prop_assert_eq!(amd.read(0xc001_0203), Ok(value & COUNTER_MASK));

        let mut intel = Model::Intel.registers();
        intel.write(0xc1, value).unwrap();
        let top = if value & 1 << 31 == 0 { 0 } else { 0xffff << 32 };
        prop_assert_eq!(intel.read(0xc1), Ok(top | value & 0xffff_ffff));
        intel.write(0x30a, value & COUNTER_MASK).unwrap();
        prop_assert_eq!(intel.read(0x4000_0001), Ok(value & COUNTER_MASK));
    }

    #[test]
    fn a_faulting_write_changes_nothing_and_no_count_outgrows_its_width(
        model in any_model(),
        steps in prop::collection::vec((any::<prop::sample::Index>(), any::<u64>(), 0..64u32), 1..100),
    ) {
        let mut registers = model.registers();
        for (which, value, shift) in steps {
            let before = snapshot(model, &*registers);
            if registers.write(*which.get(&all_msrs(model)), value >> shift).is_err() {
                prop_assert_eq!(snapshot(model, &*registers), before);
            }
            registers.add(which.index(registers.counts().len()), value);
            prop_assert!(registers.counts().iter().all(|&count| count <= COUNTER_MASK));
        }
    }

    #[test]
    fn only_intercepted_msrs_exist(model in any_model(), which: prop::sample::Index, distance in -8..8i32) {
        let msr = which.get(&all_msrs(model)).wrapping_add_signed(distance);
        if !all_msrs(model).contains(&msr) {
            let mut registers = model.registers();
            prop_assert_eq!((registers.read(msr), registers.write(msr, 0)), (Err(Fault), Err(Fault)));
        }
    }
}

#[test]
fn each_reserved_bit_faults_on_intel() {
    let writable = |msr| -> u64 {
        let bits = (0..64).map(|bit| 1 << bit);
        bits.filter(|&bit| Model::Intel.registers().write(msr, bit).is_ok())
            .sum()
    };
    assert_eq!(writable(0x186), 0xffdf_ffff);
    assert_eq!(writable(0x309), COUNTER_MASK);
    assert_eq!(writable(0x38d), 0xbbb);
    assert_eq!(writable(GLOBAL_CTRL), 0x7_0000_000f);
    assert_eq!(writable(OVF_CTRL), 0xc000_0007_0000_000f);
    assert_eq!([GLOBAL_STATUS, 0, 0x4000_0000].map(writable), [0; 3]);
}

#[test]
fn amd_drops_reserved_bits_and_the_legacy_model_has_four_counters() {
    let mut legacy = Model::AmdLegacy.registers();
    legacy.write(0xc001_0000, u64::MAX).unwrap();
    assert_eq!(legacy.read(0xc001_0000), Ok(0x30f_ffd7_ffff));
    assert_eq!([legacy.read(4), legacy.read(0xc001_0200)], [Err(Fault); 2]);
}

#[test]
fn a_raw_code_carries_no_control_bit_to_the_host() {
    for (model, select, expected) in [
        (Model::AmdCore, u64::MAX, 0xf_ff84_ffff),
        (Model::Intel, 0xffdf_ffff, 0xff84_ffff),
    ] {
        let mut registers = model.registers();
        registers
            .write(general_counters(model)[0].0, select)
            .unwrap();
        assert_eq!(
            registers.programming(0).unwrap().counter,
            Counter::Raw(expected)
        );
    }
}

#[test]
fn intels_global_registers_gate_counters_and_report_overflows() {
    let mut intel = Model::Intel.registers();
    intel.write(0x187, 0x3003c | ENABLED).unwrap();
    intel.write(0x38d, 0xa0).unwrap();
    assert!(intel.programming(1).is_some() && intel.programming(5).is_none());

    intel.write(GLOBAL_CTRL, 1 << 33).unwrap();
    let user_cycles = Programming {
        counter: Counter::Cycles,
        rings: Rings::User,
        interrupts: true,
    };
    assert_eq!(
        [1, 5].map(|slot| intel.programming(slot)),
        [None, Some(user_cycles)]
    );

    assert!(intel.add(1, 1 << 48) && intel.add(5, 1 << 48));
    assert_eq!(intel.read(GLOBAL_STATUS), Ok(1 << 33 | 1 << 1));
    intel.write(OVF_CTRL, 1 << 33).unwrap();
    assert_eq!(intel.read(GLOBAL_STATUS), Ok(1 << 1));
}

#[test]
fn cpuid_marks_events_without_a_source() {
    let leaf = perfmon_leaf(|counter| matches!(counter, Counter::Cycles | Counter::RefCycles));
    assert_eq!(leaf, [0x0730_0402, 0b111_1010, 0, 0x603]);
}
