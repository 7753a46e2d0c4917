//! Gathers records into chunks and writes them.

use std::io::{self, Write};

use crate::format::chunk::ChunkWriter;
use crate::format::record::{Envelope, Record};

/// A chunk is written once it holds this much, even if nobody asks.
const FULL_CHUNK: usize = 1 << 20;

pub(crate) struct Output<W> {
    chunks: ChunkWriter<W>,
    records: Vec<u8>,
    body: Vec<u8>,
    /// After a failed write the file may end in half a chunk, so nothing more is written.
    failure: Option<io::Error>,
}

impl<W: Write> Output<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let chunks = ChunkWriter::new(out)?;
        Ok(Self {
            chunks,
            records: Vec::new(),
            body: Vec::new(),
            failure: None,
        })
    }

    pub fn put(&mut self, record: &Record<'_>) {
        let mut body = std::mem::take(&mut self.body);
        body.clear();
        let kind = record.encode(&mut body);
        self.put_envelope(Envelope { kind, body: &body });
        self.body = body;
    }

    pub fn put_envelope(&mut self, envelope: Envelope<'_>) {
        envelope.append_to(&mut self.records);
        if self.records.len() >= FULL_CHUNK {
            self.end_chunk();
        }
    }

    fn end_chunk(&mut self) {
        if self.failure.is_none() && !self.records.is_empty() {
            self.failure = self.chunks.write(&self.records).err();
        }
        self.records.clear();
    }

    /// Ends the chunk, and reports any write that has failed so far.
    pub fn flush(&mut self) -> io::Result<()> {
        self.end_chunk();
        match &self.failure {
            None => Ok(()),
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
        }
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        Ok(self.chunks.into_inner())
    }
}
