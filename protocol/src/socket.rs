//! Calls over Unix sockets, for an engine that is a process on this machine.
//!
//! A socket carries one call at a time, so there are several: a disk that is slow to flush then holds
//! up no vCPU. No memory is shared, so the engine cannot change a request while it is being checked.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use parking_lot::{Condvar, Mutex};

use crate::frame::{self, HEADER_BYTES};
use crate::{Call, Refused, Service, Transport};

struct Socket {
    stream: UnixStream,
    /// Only the pages that have been used take memory.
    buffer: Vec<u8>,
}

impl Socket {
    fn new(stream: UnixStream) -> Self {
        let buffer = vec![0; frame::MAX_BYTES];
        Self { stream, buffer }
    }

    fn length(&self) -> io::Result<usize> {
        let length = frame::length(&self.buffer).filter(|&length| length <= self.buffer.len());
        Ok(length.ok_or(io::ErrorKind::InvalidData)?)
    }

    fn send(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.buffer[..self.length()?])
    }

    fn receive(&mut self) -> io::Result<()> {
        self.stream.read_exact(&mut self.buffer[..HEADER_BYTES])?;
        let length = self.length()?;
        self.stream
            .read_exact(&mut self.buffer[HEADER_BYTES..length])
    }

    fn call(&mut self, call: &Call, payload: &[u8]) -> Result<&[u8], Refused> {
        frame::write_call(&mut self.buffer, call, payload)?;
        self.send()
            .and_then(|()| self.receive())
            .map_err(|_| Refused)?;
        frame::read_answer(&self.buffer)
    }
}

/// The engine's ends. A call takes whichever is free.
pub struct Sockets {
    free: Mutex<Vec<Socket>>,
    freed: Condvar,
}

impl FromIterator<UnixStream> for Sockets {
    fn from_iter<I: IntoIterator<Item = UnixStream>>(streams: I) -> Self {
        Self {
            free: Mutex::new(streams.into_iter().map(Socket::new).collect()),
            freed: Condvar::new(),
        }
    }
}

impl Transport for Sockets {
    fn call(
        &self,
        call: Call,
        payload: &[u8],
        answered: &mut dyn FnMut(&[u8]),
    ) -> Result<(), Refused> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| free.is_empty());
        let mut socket = free.pop().ok_or(Refused)?;
        drop(free);
        let outcome = socket.call(&call, payload).map(answered);
        self.free.lock().push(socket);
        self.freed.notify_one();
        outcome
    }
}

/// Answers the calls on one socket. It returns `Ok` after [`Call::Finished`], and an error once the
/// engine has gone or sends what is no call.
pub fn serve(stream: UnixStream, service: &dyn Service) -> io::Result<()> {
    let (mut socket, mut answer) = (Socket::new(stream), Vec::new());
    loop {
        socket.receive()?;
        let (call, payload) = frame::read_call(&socket.buffer).ok_or(io::ErrorKind::InvalidData)?;
        let is_last = matches!(call, Call::Finished { .. });
        answer.clear();
        let outcome = service.answer(call, payload, &mut answer);
        if is_last {
            return Ok(());
        }
        frame::write_answer(&mut socket.buffer, outcome.map(|()| &answer[..]));
        socket.send()?;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;
    use crate::calls::{DiskFailed, Finished, FlushDisk, Fuse, GetSpec};
    use crate::{Bytes, CHUNK_BYTES, Ending, Link};

    /// Echoes FUSE requests, and flushes only once two callers wait for that.
    struct Echo(Barrier);

    impl Service for Echo {
        fn answer(&self, call: Call, payload: &[u8], answer: &mut Vec<u8>) -> Result<(), Refused> {
            match call {
                Call::Fuse { .. } => postcard::to_io(&Bytes(payload.into()), answer),
                Call::FlushDisk { .. } => {
                    self.0.wait();
                    postcard::to_io(&Err::<(), _>(DiskFailed), answer)
                }
                _ => return Err(Refused),
            }
            .map(drop)
            .map_err(|_| Refused)
        }

        fn is_abandoned(&self) -> bool {
            false
        }
    }

    #[test]
    fn threads_call_at_once_and_a_refusal_spoils_no_later_call() {
        let (ours, engines): (Vec<_>, Vec<_>) = (0..2).map(|_| UnixStream::pair().unwrap()).unzip();
        let (echo, link) = (
            &Echo(Barrier::new(2)),
            Link::new(Sockets::from_iter(engines)),
        );
        let finished = thread::scope(|scope| {
            let servers: Vec<_> = ours
                .into_iter()
                .map(|it| scope.spawn(move || serve(it, echo)))
                .collect();
            thread::scope(|callers| {
                for byte in 0..4 {
                    let link = &link;
                    callers.spawn(move || {
                        assert!(link.ask(GetSpec {}).is_err());
                        let request = &vec![byte; CHUNK_BYTES];
                        let fuse = Fuse {
                            share: 0,
                            time_ns: 0,
                            request,
                        };
                        assert_eq!(
                            link.borrow_reply(fuse, |reply| reply.0 == &request[..]),
                            Ok(true)
                        );
                        assert_eq!(link.ask(FlushDisk { disk: 0 }), Ok(Err(DiskFailed)));
                    });
                }
            });
            link.tell(Finished {
                ending: Ending::Stopped,
            });
            drop(link);
            servers
                .into_iter()
                .flat_map(|it| it.join().unwrap())
                .count()
        });
        assert_eq!(finished, 1);
    }

    #[test]
    fn what_is_no_call_ends_the_service() {
        for (payload, call) in [(u64::MAX, 0), (u64::MAX - 1, 9), (1 << 40, 0), (0, 1)] {
            let (ours, mut engines) = UnixStream::pair().unwrap();
            let words = [payload, call, u64::MAX].map(u64::to_ne_bytes);
            engines.write_all(words.as_flattened()).unwrap();
            let error = serve(ours, &Echo(Barrier::new(1))).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
    }
}
