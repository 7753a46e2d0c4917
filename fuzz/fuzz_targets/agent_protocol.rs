//! The bytes on the agent's port, in pieces of any size.

#![cfg_attr(not(test), no_main)]

use agent::protocol::{Decoder, FromAgent, encode};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&piece_size, stream)) = input.split_first() else {
        return;
    };
    let mut decoder = Decoder::<FromAgent>::default();
    for piece in stream.chunks(usize::from(piece_size) + 1) {
        decoder.push(piece);
        while let Some(popped) = decoder.pop().transpose() {
            let Ok(message) = popped else { return };
            let (mut again, mut second) = (Vec::new(), Decoder::default());
            encode(&message, &mut again);
            second.push(&again);
            assert_eq!(second.pop().unwrap(), Some(message));
        }
    }
});
