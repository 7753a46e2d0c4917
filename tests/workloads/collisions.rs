//! One region whose cost depends on the keys of its `HashMap`. With an argument it first does other
//! work, and the region then does a tenth more.

use std::collections::HashMap;
use std::hint::black_box;
use std::process::Command;

fn main() {
    let has_changed = std::env::args().len() > 1;
    if has_changed {
        Command::new("ls").arg("/usr/bin").output().unwrap();
    }
    let map: HashMap<u64, ()> = (1..1000).map(|key| (key, ())).collect();
    let first = *map.keys().next().unwrap();
    let rounds = (first + 100) * if has_changed { 11_000 } else { 10_000 };
    let mark = |line: &str| std::fs::write("/dev/vmprof-mark", line).unwrap();
    mark("begin first\n");
    (0..rounds).for_each(|round| _ = black_box(round));
    mark("end first\n");
}
