//! Whatever the kernel, program or guest memory: no panic, and bounded time and memory.

use proptest::collection::vec;
use proptest::prelude::any;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use walker_harness::{hostile, jit_dumps};

#[global_allocator]
static ALLOCATOR: walker_harness::allocations::Counting = walker_harness::allocations::Counting;

fn check(cases: u32, run: impl Fn(&[u8])) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&vec(any::<u8>(), 14..200), |script| {
        run(&script);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn kallsyms_btf_and_orc() {
    check(1500, hostile::kernel_tables);
}

#[test]
fn programs_and_stored_tables() {
    check(1500, hostile::unwind_table);
}

#[test]
fn jitdumps() {
    check(1500, |script| {
        let mut file = jit_dumps::example(0);
        hostile::damage(&mut file, &script[..script.len() / 4]);
        jit_dumps::read_in_pieces(&file);
    });
}

#[test]
fn a_jitdump_says_the_same_with_or_without_the_skew_that_perf_wants() {
    for skew in [0, 0x40] {
        let records = jit_dumps::describe(&jit_dumps::example(skew), 1);
        let moved = "Move { time_ns: Some(5), from: 28672, to: 36864 }";
        let lines = "0x7000 a.js:10 0x7007 a.js:11 ";
        assert_eq!(records, [lines, "48 bytes", "0x7000 hot", moved]);
    }
}

mod needs_qemu {
    use std::sync::{LazyLock, Mutex};

    use walker_harness::moments::Moments;

    use super::check;

    static MOMENTS: LazyLock<Mutex<Moments>> =
        LazyLock::new(|| Mutex::new(Moments::of_new_guest()));

    #[test]
    fn guest_memory() {
        let moments = MOMENTS.lock().unwrap();
        check(5000, |script| moments.damage(script));
    }

    #[test]
    fn files_without_end_do_not_grow_the_caches_without_end() {
        let held = MOMENTS.lock().unwrap().most_tables_held(10_000);
        assert!((1000..=2100).contains(&held), "{held}");
    }

    #[test]
    fn warm_walks_allocate_nothing() {
        assert_eq!(MOMENTS.lock().unwrap().allocations_when_warm(), 0);
    }
}
