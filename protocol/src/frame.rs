//! How a call, and then its answer, lies in a buffer.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Call, Refused};

/// The size of a buffer that holds any call or answer.
pub const MAX_BYTES: usize = 8 << 20;
pub(crate) const HEADER_BYTES: usize = size_of::<Lengths>();

/// Comes first. The payload follows, still aligned for a quick copy, and then the call.
#[derive(PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Lengths {
    payload: usize,
    call: usize,
}

const REFUSED: Lengths = Lengths {
    payload: usize::MAX,
    call: 0,
};

fn write(buffer: &mut [u8], payload: &[u8], call: Option<&Call>) -> Option<()> {
    let (lengths, body) = buffer.split_at_mut_checked(HEADER_BYTES)?;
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

fn read(buffer: &[u8]) -> Option<(&[u8], &[u8])> {
    let (lengths, body) = Lengths::read_from_prefix(buffer).ok()?;
    let (payload, rest) = body.split_at_checked(lengths.payload)?;
    Some((payload, rest.get(..lengths.call)?))
}

pub fn write_call(buffer: &mut [u8], call: &Call, payload: &[u8]) -> Result<(), Refused> {
    write(buffer, payload, Some(call)).ok_or(Refused)
}

pub fn read_call(buffer: &[u8]) -> Option<(Call, &[u8])> {
    let (payload, call) = read(buffer)?;
    Some((postcard::from_bytes(call).ok()?, payload))
}

pub fn write_answer(buffer: &mut [u8], answer: Result<&[u8], Refused>) {
    if answer
        .ok()
        .and_then(|answer| write(buffer, answer, None))
        .is_none()
    {
        // A buffer too small even for this reads as a refusal anyway.
        let _ = REFUSED.write_to_prefix(buffer);
    }
}

pub fn read_answer(buffer: &[u8]) -> Result<&[u8], Refused> {
    read(buffer).map(|(answer, _)| answer).ok_or(Refused)
}

/// How much of `buffer` is in use, going by its header, which may lie.
pub(crate) fn length(buffer: &[u8]) -> Option<usize> {
    match Lengths::read_from_prefix(buffer).ok()?.0 {
        REFUSED => Some(HEADER_BYTES),
        Lengths { payload, call } => payload.checked_add(call)?.checked_add(HEADER_BYTES),
    }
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
