//! Messages as a byte stream: a little-endian 32-bit length, then that many bytes of postcard.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The longest message, without its length.
pub const MAX_MESSAGE: usize = 256 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();

#[derive(Debug, thiserror::Error)]
pub enum ProtocolError {
    #[error("a message of {0} bytes is over the limit of {MAX_MESSAGE}")]
    TooLong(usize),
    #[error("malformed message")]
    Malformed(#[from] postcard::Error),
    #[error("malformed message: {0} bytes follow its end")]
    TrailingBytes(usize),
}

/// Appends `message` to `stream` as one frame.
pub fn encode(message: &impl Serialize, stream: &mut Vec<u8>) {
    let start = stream.len();
    stream.extend_from_slice(&[0; LENGTH_BYTES]);
    postcard::to_io(message, &mut *stream).expect("plain data serialises into a vector");
    // Saturating leaves it to the decoder to refuse what is too long.
    let length = u32::try_from(stream.len() - start - LENGTH_BYTES).unwrap_or(u32::MAX);
    stream[start..][..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
}

/// Reassembles messages from a stream that arrives in arbitrary pieces.
///
/// If [`pop`](Self::pop) is called until it gives `None` after each [`push`](Self::push), the
/// decoder holds at most one message and one piece.
#[derive(Debug)]
pub struct Decoder<Message> {
    buffer: Vec<u8>,
    consumed: usize,
    limit: usize,
    message: PhantomData<fn() -> Message>,
}

impl<Message> Default for Decoder<Message> {
    fn default() -> Self {
        Self {
            buffer: Vec::new(),
            consumed: 0,
            limit: MAX_MESSAGE,
            message: PhantomData,
        }
    }
}

impl<Message: DeserializeOwned> Decoder<Message> {
    /// For a sender that is trusted.
    pub fn unlimited() -> Self {
        Self {
            limit: usize::MAX,
            ..Self::default()
        }
    }

    pub fn push(&mut self, piece: &[u8]) {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        self.buffer.extend_from_slice(piece);
    }

    /// The next whole message. An error is final: the stream cannot be resynchronised.
    pub fn pop(&mut self) -> Result<Option<Message>, ProtocolError> {
        let unread = &self.buffer[self.consumed..];
        let Some((length, rest)) = unread.split_first_chunk::<LENGTH_BYTES>() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*length) as usize;
        if length > self.limit {
            return Err(ProtocolError::TooLong(length));
        }
        let Some(body) = rest.get(..length) else {
            return Ok(None);
        };
        let (message, trailing) = postcard::take_from_bytes(body)?;
        if !trailing.is_empty() {
            return Err(ProtocolError::TrailingBytes(trailing.len()));
        }
        self.consumed += LENGTH_BYTES + length;
        Ok(Some(message))
    }
}
