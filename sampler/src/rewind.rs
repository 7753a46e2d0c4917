//! Takes the stack of a stopped vCPU back to the instruction that caused a simulated event.
//!
//! The vCPU has run on to the end of a block, so it may have called, returned or changed mode.

use guest_walker::Frame;
use simulator::{Culprit, Mode, Transfer};

/// How many frames at the leaf can be lost, and so how many more than usual must be walked.
pub const SPARE_FRAMES: usize = 2;

/// `frames` go from the leaf, and include the user's. `locate` gives the frame of an address in the
/// culprit's mode.
pub fn rewind(frames: &mut Vec<Frame>, culprit: &Culprit, mut locate: impl FnMut(u64) -> Frame) {
    let (leaf, is_kernel) = (locate(culprit.address), culprit.mode == Mode::Kernel);
    let undo = |frames: &mut Vec<Frame>, transfer| match (transfer, &mut frames[..]) {
        (Transfer::Call, [_, _, ..]) => drop(frames.remove(0)),
        // Without an interrupted frame, the host took the fault, and the guest is where it was.
        (Transfer::Fault, [_, next, ..]) if !next.is_return_address => drop(frames.remove(0)),
        (Transfer::Return, [caller, ..]) => {
            caller.is_return_address = true;
            frames.insert(0, leaf);
        }
        _ => {}
    };
    match (is_kernel, frames.first().is_some_and(|it| it.kernel)) {
        (false, true) => frames.retain(|frame| !frame.kernel),
        (true, false) => frames.insert(0, leaf),
        _ => undo(frames, culprit.out_of_block),
    }
    if let (Transfer::Return, Some(caller)) = (culprit.into_block, frames.first_mut()) {
        *caller = locate(culprit.block);
    }
    undo(frames, culprit.into_block);
    frames.splice(..frames.len().min(1), [leaf]);
}

#[cfg(test)]
mod tests {
    use guest_walker::ModuleId;

    use super::*;

    const KERNEL: u64 = 900;

    /// A return address is written negative.
    fn frame(written: i64) -> Frame {
        let address = written.unsigned_abs();
        Frame {
            address,
            offset: address,
            module: ModuleId::ANONYMOUS,
            kernel: address >= KERNEL,
            is_return_address: written < 0,
        }
    }

    #[test]
    fn every_way_from_the_culprit_to_the_stop_is_undone() {
        use Transfer::{Call, Fault, Return, Within};
        let block = 50;
        for (address, into_block, out_of_block, stopped, expected) in [
            (10, Within, Within, &[11, -2, -1][..], &[10, -2, -1][..]),
            (10, Within, Call, &[20, -11, -1], &[10, -1]),
            (10, Within, Return, &[2, -1], &[10, -2, -1]),
            (10, Call, Call, &[60, -51, -11, -1], &[10, -1]),
            (10, Call, Return, &[11, -1], &[10, -1]),
            (10, Return, Call, &[60, -51, -1], &[10, -50, -1]),
            (10, Return, Return, &[2, -1], &[10, -50, -2, -1]),
            // A system call, a return from one, and faults of the guest's and of the host's.
            (10, Within, Within, &[900, -11, -1], &[10, -1]),
            (910, Within, Within, &[-11, -1], &[910, -11, -1]),
            (910, Within, Fault, &[900, 911, -920], &[910, -920]),
            (910, Within, Fault, &[911, -920], &[910, -920]),
            // A walk that found little.
            (10, Call, Call, &[60], &[10]),
            (10, Return, Return, &[], &[10]),
        ] {
            let culprit = Culprit {
                address,
                mode: if address >= KERNEL {
                    Mode::Kernel
                } else {
                    Mode::User
                },
                block,
                into_block,
                out_of_block,
            };
            let mut frames = stopped.iter().copied().map(frame).collect();
            rewind(&mut frames, &culprit, |at| frame(at.cast_signed()));
            assert_eq!(
                frames,
                Vec::from_iter(expected.iter().copied().map(frame)),
                "{culprit:?}"
            );
        }
    }
}
