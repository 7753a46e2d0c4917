//! What every reader must do with its captures.

use std::collections::HashSet;

use guest_walker::End;
use runtimes_harness::capture::Capture;
use runtimes_harness::hostile;
use runtimes_harness::known::Known;
use runtimes_harness::stack::Namer;
use walker_harness::allocations;

/// There must be `count` captures whose names start with `prefix`.
pub fn give_known_stacks_without_allocating(known: &Known, prefix: &str, count: usize) {
    let captures = Capture::stored(prefix);
    assert_eq!(captures.len(), count);
    for (name, capture) in captures {
        let mut cases = HashSet::new();
        for walk in &capture.walks {
            let mut namer = Namer::default();
            let ending = capture.replay(walk, &mut namer.runtimes);
            let stack = namer.stack(true);
            assert_eq!(ending, (true, Some(End::Complete)), "{name}: {stack}");
            cases.insert(
                known
                    .case_of(&stack)
                    .unwrap_or_else(|| panic!("{name}: {stack}")),
            );

            let warm = allocations::during(|| {
                capture.replay(walk, &mut namer.runtimes);
            });
            assert_eq!((warm, namer.stack(true)), (0, stack), "{name}");
        }
        assert_eq!(cases.len(), known.cases.len(), "{name}");
    }
}

pub fn survive_damage(prefix: &str) {
    let (captures, mut random) = (Capture::stored(prefix), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let script = Vec::from_iter((0..random.usize(14..400)).map(|_| random.u8(..)));
        hostile::walk(&captures, &script);
    }
}
