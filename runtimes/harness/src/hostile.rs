//! Replays captured walks with damage to their memory, their registers and the runtime's description.

use std::sync::{Arc, OnceLock};

use runtimes::Runtimes;

use crate::capture::{BLOCK, Capture, CapturedWalk, Event};

/// For a process that fuzzes one reader, whose captures' names start with `prefix`.
pub fn fuzz(prefix: &str, script: &[u8]) {
    static CAPTURES: OnceLock<Vec<(String, Capture)>> = OnceLock::new();
    walk(CAPTURES.get_or_init(|| Capture::stored(prefix)), script);
}

/// `script` chooses a walk, and then each 12 bytes of it make one change.
pub fn walk(captures: &[(String, Capture)], script: &[u8]) {
    let Some((&[capture, walk], changes)) = script.split_first_chunk() else {
        return;
    };
    let original = &captures[usize::from(capture) % captures.len()].1;
    let mut capture = Capture {
        module: original.module,
        runtime: original.runtime.clone(),
        walks: Vec::new(),
    };
    let mut walk = original.walks[usize::from(walk) % original.walks.len()].clone();
    for &[kind, low, middle, high, value @ ..] in changes.as_chunks::<12>().0 {
        let place = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let value = u64::from_le_bytes(value);
        match kind % 16 {
            0 => damage_description(&mut capture, place, value),
            1 => damage_event(&mut walk, place, value),
            kind => damage_memory(&mut walk, kind, place, value),
        }
    }
    // The second walk finds whatever the first has cached.
    let mut runtimes = Runtimes::default();
    capture.replay(&walk, &mut runtimes);
    capture.replay(&walk, &mut runtimes);
}

/// It comes of a file that the guest may have made.
fn damage_description(capture: &mut Capture, place: usize, value: u64) {
    let mut bytes = postcard::to_stdvec(&capture.runtime).unwrap();
    let place = place % bytes.len();
    if bytes[place] < 0x80 {
        bytes.splice(place..=place, postcard::to_stdvec(&value).unwrap());
    }
    if let Ok(runtime) = postcard::from_bytes(&bytes) {
        capture.runtime = Arc::new(runtime);
    }
}

fn damage_event(walk: &mut CapturedWalk, place: usize, value: u64) {
    let (which, count) = (place >> 3, walk.events.len());
    match &mut walk.events[which % count] {
        Event::Note(place) => place.sp.0 = value,
        Event::Step(frame, _) => match place % 8 {
            0 => frame.place.ip.0 = frame.place.ip.0.wrapping_add(value % 4096),
            1 => frame.place.sp.0 = value,
            2 => frame.is_interrupted ^= true,
            3 => frame.registers = Some([value; 16]),
            _ => frame.saved[place % 6] = Some(value),
        },
        Event::Enter(_) | Event::Finish(..) => {}
    }
}

fn damage_memory(walk: &mut CapturedWalk, kind: u8, place: usize, value: u64) {
    let words = walk.blocks.len() * BLOCK / 8;
    let address_of = |word: usize| {
        let word = word.checked_rem(words)?;
        Some(walk.blocks.keys().nth(word * 8 / BLOCK)? + (word * 8 % BLOCK) as u64)
    };
    let other = address_of(usize::try_from(value >> 8).unwrap_or(0));
    let (Some(at), Some(other)) = (address_of(place), other) else {
        return;
    };
    let word_at = |at: u64| {
        let block = &walk.blocks[&(at - at % BLOCK as u64)];
        u64::from_le_bytes(block.as_chunks().0[usize::try_from(at).unwrap() % BLOCK / 8])
    };
    let new = match kind % 7 {
        // These three make circles.
        0 => other,
        1 => other | 1,
        2 => word_at(other),
        3 => word_at(at) ^ 1 << (value % 64),
        4 => word_at(at) | u64::from(u32::MAX) << (value % 2 * 32),
        5 => value % 256,
        _ => value,
    };
    let block = walk.blocks.get_mut(&(at - at % BLOCK as u64)).unwrap();
    block.as_chunks_mut().0[usize::try_from(at).unwrap() % BLOCK / 8] = new.to_le_bytes();
}
