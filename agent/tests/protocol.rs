//! The decoder gives back what was encoded, and survives whatever else a guest sends.

use agent::protocol::{
    ByteBuf, Decoder, FromAgent, MAX_MESSAGE, Mark, Marking, ProtocolError, STDIN_CHUNK, Scope,
    Stream, TaskChange, TaskEvent, ToAgent, encode,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

fn message() -> impl Strategy<Value = FromAgent> {
    let bytes = || vec(any::<u8>(), 0..300).prop_map(ByteBuf::from);
    let exec = (any::<(u64, u32)>(), bytes(), vec(bytes(), 0..4)).prop_map(
        |((time_ns, pid), name, argv)| TaskEvent {
            time_ns,
            pid,
            tid: pid,
            change: TaskChange::Exec { name, argv },
        },
    );
    prop_oneof![
        Just(FromAgent::Done),
        bytes().prop_map(|bytes| FromAgent::Output {
            stream: Stream::Stderr,
            bytes
        }),
        vec(exec, 0..4).prop_map(FromAgent::Tasks),
        any::<(u64, String, Option<u64>)>().prop_map(|(time_ns, name, count)| FromAgent::Mark(
            Marking {
                time_ns,
                mark: Mark::End { name, count },
                scope: Scope::Thread(7),
                is_prompt: true,
            }
        )),
    ]
}

fn encoded(messages: &[FromAgent]) -> Vec<u8> {
    let mut stream = Vec::new();
    messages
        .iter()
        .for_each(|message| encode(message, &mut stream));
    stream
}

/// The messages up to the first error, and that error.
fn decoded(stream: &[u8], piece_size: usize) -> (Vec<FromAgent>, Option<ProtocolError>) {
    let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
    for piece in stream.chunks(piece_size) {
        decoder.push(piece);
        while let Some(popped) = decoder.pop().transpose() {
            match popped {
                Ok(message) => messages.push(message),
                Err(error) => return (messages, Some(error)),
            }
        }
    }
    (messages, None)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn messages_survive_any_splitting(messages in vec(message(), 0..8), piece_size in 1..500usize) {
        let (received, error) = decoded(&encoded(&messages), piece_size);
        prop_assert!(error.is_none());
        prop_assert_eq!(received, messages);
    }

    #[test]
    fn damage_spares_the_messages_before_it(
        intact in vec(message(), 0..4),
        rest in vec(message(), 1..4),
        damage in vec(any::<(Index, u8)>(), 1..6),
    ) {
        let mut damaged = encoded(&rest);
        for (place, byte) in damage {
            *place.get_mut(&mut damaged) = byte;
        }
        let (received, _) = decoded(&[encoded(&intact), damaged].concat(), 7);
        prop_assert!(received.starts_with(&intact));
    }
}

#[test]
fn an_overlong_message_is_refused_by_its_length_alone() {
    let length = u32::try_from(MAX_MESSAGE + 1).unwrap();
    assert!(matches!(
        decoded(&length.to_le_bytes(), 4).1,
        Some(ProtocolError::TooLong(_))
    ));
}

#[test]
fn a_list_cannot_claim_more_than_its_message_holds() {
    let mut stream = encoded(&[FromAgent::Tasks(Vec::new())]);
    stream.pop();
    stream.extend([0xff; 8].iter().chain(&[0x7f]));
    stream[0] += 8;
    assert!(matches!(
        decoded(&stream, 64).1,
        Some(ProtocolError::Malformed(_))
    ));
}

#[test]
fn the_largest_piece_of_input_fits_a_message() {
    let (mut stream, mut decoder) = (Vec::new(), Decoder::default());
    let message = ToAgent::Stdin(ByteBuf::from(vec![0xff; STDIN_CHUNK]));
    encode(&message, &mut stream);
    decoder.push(&stream);
    assert!(decoder.pop().unwrap() == Some(message));
}
