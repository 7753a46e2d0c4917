//! Writes one of the command's output streams, and gives the agent room for more as it does.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use agent::protocol::{OUTPUT_WINDOW, Stream, ToAgent};
use nix::poll::PollFlags;

use super::shared::{Error, Options, blocking};
use crate::config::Capture;
use crate::guest::outbox::Outbox;

/// Room is given back in steps, since each message wakes the agent.
const CREDIT_STEP: usize = OUTPUT_WINDOW / 4;
/// Room for vmprof's own lines, which a guest can provoke without limit.
const OWN_ALLOWANCE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    Command,
    Vmprof,
}

enum Sink {
    File(File),
    Capture(Capture),
    /// The error that closed it, unless that was the reader leaving.
    Closed(Option<io::Error>),
}

struct Writer {
    stream: Stream,
    sink: Sink,
    uncredited: usize,
    outbox: Outbox,
}

impl Writer {
    fn write(&mut self, author: Author, bytes: &[u8]) {
        let written = match &self.sink {
            Sink::File(file) => write_all(file, bytes),
            Sink::Capture(capture) => {
                capture(self.stream, bytes);
                Ok(())
            }
            Sink::Closed(_) => return,
        };
        if let Err(error) = written {
            self.sink = Sink::Closed(Some(error).filter(|e| e.kind() != io::ErrorKind::BrokenPipe));
            self.outbox.post(ToAgent::OutputClosed {
                stream: self.stream,
            });
        } else if author == Author::Command {
            self.uncredited += bytes.len();
            if self.uncredited >= CREDIT_STEP {
                let bytes = u32::try_from(std::mem::take(&mut self.uncredited)).unwrap_or(u32::MAX);
                self.outbox.post(ToAgent::OutputWritten {
                    stream: self.stream,
                    bytes,
                });
            }
        }
    }

    fn finish(self) -> Result<(), Error> {
        match self.sink {
            Sink::Closed(Some(error)) => Err(Error::Write(error)),
            _ => Ok(()),
        }
    }
}

fn write_all(file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match blocking(file, PollFlags::POLLOUT, |mut file| file.write(bytes))? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => bytes = &bytes[count..],
        }
    }
    Ok(())
}

pub struct Output(Mode);

enum Mode {
    Inline(Writer),
    Threaded {
        queue: Sender<(Author, Vec<u8>)>,
        queued: Arc<AtomicUsize>,
        thread: JoinHandle<Writer>,
    },
}

impl Output {
    pub(super) fn of(stream: Stream, options: &Options, outbox: Outbox) -> io::Result<Self> {
        let sink = match (&options.capture, stream) {
            (Some(capture), _) => Sink::Capture(Arc::clone(capture)),
            (None, Stream::Stdout) => Sink::File(io::stdout().as_fd().try_clone_to_owned()?.into()),
            (None, Stream::Stderr) => Sink::File(io::stderr().as_fd().try_clone_to_owned()?.into()),
        };
        let inline = options.deterministic || options.capture.is_some();
        Self::new(
            Writer {
                stream,
                sink,
                uncredited: 0,
                outbox,
            },
            inline,
        )
    }

    fn new(mut writer: Writer, inline: bool) -> io::Result<Self> {
        if inline {
            return Ok(Self(Mode::Inline(writer)));
        }
        let (queue, pieces) = channel::<(Author, Vec<u8>)>();
        let queued = Arc::new(AtomicUsize::new(0));
        let still_queued = Arc::clone(&queued);
        let thread = thread::Builder::new()
            .name("output".into())
            .spawn(move || {
                for (author, bytes) in pieces {
                    // Before the write, whose credit lets the agent send more.
                    still_queued.fetch_sub(bytes.len(), Ordering::SeqCst);
                    writer.write(author, &bytes);
                }
                writer
            })?;
        Ok(Self(Mode::Threaded {
            queue,
            queued,
            thread,
        }))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.send(Author::Command, bytes, OUTPUT_WINDOW + OWN_ALLOWANCE)
    }

    /// Writes a line of vmprof's own, unless the reader is far behind.
    pub fn write_own(&mut self, bytes: &[u8]) {
        self.send(Author::Vmprof, bytes, OWN_ALLOWANCE).ok();
    }

    fn send(&mut self, author: Author, bytes: &[u8], most_queued: usize) -> Result<(), Error> {
        match &mut self.0 {
            _ if bytes.is_empty() => {}
            Mode::Inline(writer) => writer.write(author, bytes),
            Mode::Threaded { queue, queued, .. } => {
                if queued.load(Ordering::SeqCst) + bytes.len() > most_queued {
                    return Err(Error::WindowExceeded);
                }
                queued.fetch_add(bytes.len(), Ordering::SeqCst);
                queue
                    .send((author, bytes.to_vec()))
                    .expect("the writer outlives its queue");
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), Error> {
        match self.0 {
            Mode::Inline(writer) => writer.finish(),
            Mode::Threaded { queue, thread, .. } => {
                drop(queue);
                thread.join().expect("the writer does not panic").finish()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;

    use super::*;

    fn output_to(file: impl Into<OwnedFd>) -> (Output, Outbox) {
        let outbox = Outbox::default();
        let sink = Sink::File(file.into().into());
        let writer = Writer {
            stream: Stream::Stdout,
            sink,
            uncredited: 0,
            outbox: outbox.clone(),
        };
        (Output::new(writer, false).unwrap(), outbox)
    }

    #[test]
    fn a_whole_window_is_taken_while_nobody_reads_and_is_credited_once_read() {
        let (mut reader, pipe) = io::pipe().unwrap();
        nix::fcntl::fcntl(&pipe, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK)).unwrap();
        let (mut output, outbox) = output_to(pipe);
        let sent: Vec<u8> = (0..=250).cycle().take(OUTPUT_WINDOW).collect();
        sent.chunks(4096)
            .for_each(|piece| output.write(piece).unwrap());
        assert_eq!(outbox.take(), []);

        let mut received = vec![0; OUTPUT_WINDOW];
        reader.read_exact(&mut received).unwrap();
        output.finish().unwrap();
        assert!(received == sent);
        let step = ToAgent::OutputWritten {
            stream: Stream::Stdout,
            bytes: 256 << 10,
        };
        assert_eq!(outbox.take(), vec![step; 4]);
    }

    #[test]
    fn a_guest_that_ignores_the_window_is_refused() {
        let (_reader, pipe) = io::pipe().unwrap();
        let (mut output, _) = output_to(pipe);
        let refusal = (0..2 * OUTPUT_WINDOW / 4096).find_map(|_| output.write(&[0; 4096]).err());
        assert!(matches!(refusal, Some(Error::WindowExceeded)));
    }

    #[test]
    fn a_reader_that_leaves_is_no_error_but_a_full_disk_is() {
        let closed = [ToAgent::OutputClosed {
            stream: Stream::Stdout,
        }];
        let (socket, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        let (mut output, outbox) = output_to(socket);
        output.write(b"unread").unwrap();
        output.finish().unwrap();
        assert_eq!(outbox.take(), closed);

        let (mut output, outbox) = output_to(File::create("/dev/full").unwrap());
        output.write(b"lost").unwrap();
        assert!(
            output
                .finish()
                .unwrap_err()
                .to_string()
                .contains("No space left")
        );
        assert_eq!(outbox.take(), closed);
    }
}
