//! The layout of the memory through which an engine in the emulated host calls the front end.
//!
//! The engine writes a call, then rings a doorbell that stalls QEMU until the front end has
//! written the answer in the call's place. So only one side ever touches the window at a time.

use engine::Refused;
use engine::protocol::Call;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A PCI BAR, so a power of two.
pub const WINDOW_BYTES: usize = 8 << 20;
/// The PCI slot of the ivshmem device that is the window.
pub const WINDOW_SLOT: u8 = 0x10;
/// The I/O port of the debug console that is the doorbell.
pub const DOORBELL_PORT: u16 = 0xe9;

/// Comes first. The payload follows, still aligned for a quick copy, and then the call.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Lengths {
    payload: usize,
    call: usize,
}

const REFUSED: Lengths = Lengths {
    payload: usize::MAX,
    call: 0,
};

fn write(window: &mut [u8], payload: &[u8], call: Option<&Call>) -> Option<()> {
    let (lengths, body) = window.split_at_mut_checked(size_of::<Lengths>())?;
    let (payload_room, call_room) = body.split_at_mut_checked(payload.len())?;
    payload_room.copy_from_slice(payload);
    let call = match call {
        Some(call) => postcard::to_slice(call, call_room).ok()?.len(),
        None => 0,
    };
    Lengths {
        payload: payload.len(),
        call,
    }
    .write_to(lengths)
    .ok()
}

fn read(window: &[u8]) -> Option<(&[u8], &[u8])> {
    let (lengths, body) = Lengths::read_from_prefix(window).ok()?;
    let (payload, rest) = body.split_at_checked(lengths.payload)?;
    Some((payload, rest.get(..lengths.call)?))
}

pub fn write_call(window: &mut [u8], call: &Call, payload: &[u8]) -> Result<(), Refused> {
    write(window, payload, Some(call)).ok_or(Refused)
}

pub fn read_call(window: &[u8]) -> Option<(Call, &[u8])> {
    let (payload, call) = read(window)?;
    Some((postcard::from_bytes(call).ok()?, payload))
}

pub fn write_answer(window: &mut [u8], answer: Result<&[u8], Refused>) {
    if answer
        .ok()
        .and_then(|answer| write(window, answer, None))
        .is_none()
    {
        // A window too small even for this reads as a refusal anyway.
        let _ = REFUSED.write_to_prefix(window);
    }
}

pub fn read_answer(window: &[u8]) -> Result<&[u8], Refused> {
    read(window).map(|(answer, _)| answer).ok_or(Refused)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_and_its_answer_cross_the_window() {
        let mut window = [0; 64];
        write_call(&mut window, &Call::Contents { offset: 7 }, b"payload").unwrap();
        assert!(matches!(
            read_call(&window),
            Some((Call::Contents { offset: 7 }, b"payload"))
        ));
        write_answer(&mut window, Ok(b"answer"));
        assert_eq!(read_answer(&window), Ok(&b"answer"[..]));
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        let mut window = [0; 64];
        assert_eq!(
            write_call(&mut window, &Call::Samples, &[0; 48]),
            Err(Refused)
        );
        write_answer(&mut window, Ok(&[0; 49]));
        assert_eq!(read_answer(&window), Err(Refused));
    }
}
