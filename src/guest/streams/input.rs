//! Reads stdin, one piece for each that the agent asks for.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use agent::protocol::{ByteBuf, STDIN_CHUNK, ToAgent};
use nix::poll::{PollFd, PollFlags, poll};
use sha2::{Digest, Sha256};

use super::shared::{Options, blocking};
use crate::guest::outbox::Outbox;
use crate::guest::terminal;

/// How long a deterministic run waits for input before it says what it is waiting for.
const PATIENCE_MS: u16 = 5000;

pub struct Input {
    source: Source,
    outbox: Outbox,
    digest: Option<Sha256>,
}

enum Source {
    Empty,
    /// Read in full pieces while the guest stands still, so that the writer's pace cannot show.
    Spooled {
        file: File,
        explained: bool,
    },
    /// Read by a thread, which passes on whatever has come.
    Live(SyncSender<()>),
    Ended,
}

impl Input {
    pub(super) fn of_stdin(options: &Options, outbox: Outbox) -> io::Result<Self> {
        let stdin = io::stdin();
        // Reading the terminal from the background would stop vmprof with SIGTTIN.
        let off_limits = stdin.is_terminal()
            && (options.deterministic || options.capture.is_some() || terminal::in_background());
        let file = (!off_limits)
            .then(|| stdin.as_fd().try_clone_to_owned())
            .transpose()?;
        Self::new(file.map(File::from), options.deterministic, outbox)
    }

    fn new(file: Option<File>, deterministic: bool, outbox: Outbox) -> io::Result<Self> {
        let source = match file {
            None => Source::Empty,
            Some(file) if deterministic => Source::Spooled {
                file,
                explained: false,
            },
            Some(file) => Source::Live(spawn_reader(file, outbox.clone())?),
        };
        Ok(Self {
            source,
            outbox,
            digest: deterministic.then(Sha256::new),
        })
    }

    pub fn request(&mut self) {
        let piece = match &mut self.source {
            Source::Ended => return,
            Source::Live(requests) => {
                // This fails once the input has ended, or if the agent asks twice at once.
                requests.try_send(()).ok();
                return;
            }
            Source::Empty => Vec::new(),
            Source::Spooled { file, explained } => read_full_piece(file, explained),
        };
        if let Some(digest) = &mut self.digest {
            digest.update(&piece);
        }
        if piece.is_empty() {
            self.source = Source::Ended;
            self.outbox.post(ToAgent::StdinClosed);
        } else {
            self.outbox.post(ToAgent::Stdin(ByteBuf::from(piece)));
        }
    }

    pub fn digest(&self) -> Option<[u8; 32]> {
        self.digest.clone().map(|digest| digest.finalize().into())
    }
}

/// Stdin that cannot be read, such as the write-only one that `nohup` gives, has ended.
fn read(file: &File, buffer: &mut [u8]) -> usize {
    blocking(file, PollFlags::POLLIN, |mut file| file.read(buffer)).unwrap_or_else(|error| {
        if error.raw_os_error() != Some(libc::EBADF) {
            eprintln!("vmprof: the command's input ends here, since stdin cannot be read: {error}");
        }
        0
    })
}

fn read_full_piece(file: &File, explained: &mut bool) -> Vec<u8> {
    let mut piece = vec![0; STDIN_CHUNK];
    let mut filled = 0;
    while filled < piece.len() {
        let mut readable = [PollFd::new(file.as_fd(), PollFlags::POLLIN)];
        if !*explained && poll(&mut readable, PATIENCE_MS) == Ok(0) {
            eprintln!(
                "vmprof: a deterministic run waits for stdin; if the command needs none, add </dev/null"
            );
            *explained = true;
        }
        match read(file, &mut piece[filled..]) {
            0 => break,
            count => filled += count,
        }
    }
    piece.truncate(filled);
    piece
}

fn spawn_reader(file: File, outbox: Outbox) -> io::Result<SyncSender<()>> {
    let (requests, wanted) = sync_channel(1);
    thread::Builder::new().name("stdin".into()).spawn(move || {
        let mut buffer = vec![0; STDIN_CHUNK];
        for () in wanted {
            match read(&file, &mut buffer) {
                0 => return outbox.post(ToAgent::StdinClosed),
                count => outbox.post(ToAgent::Stdin(ByteBuf::from(&buffer[..count]))),
            }
        }
    })?;
    Ok(requests)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn a_deterministic_run_sees_the_same_pieces_however_the_input_is_written() {
        let sent: Vec<u8> = (0..=250).cycle().take(STDIN_CHUNK + 10).collect();
        for write_size in [7, 4096, sent.len()] {
            let (reader, mut writer) = io::pipe().unwrap();
            let outbox = Outbox::default();
            let file = OwnedFd::from(reader).into();
            let mut input = Input::new(Some(file), true, outbox.clone()).unwrap();
            thread::scope(|scope| {
                let pieces = sent.chunks(write_size);
                scope.spawn(move || pieces.for_each(|piece| writer.write_all(piece).unwrap()));
                (0..5).for_each(|_| input.request());
            });
            let (first, rest) = sent.split_at(STDIN_CHUNK);
            let piece = |bytes: &[u8]| ToAgent::Stdin(ByteBuf::from(bytes));
            assert!(outbox.take() == [piece(first), piece(rest), ToAgent::StdinClosed]);
            assert_eq!(input.digest(), Some(Sha256::digest(&sent).into()));
        }
    }

    #[test]
    fn live_input_is_passed_on_as_it_comes() {
        let (reader, mut writer) = io::pipe().unwrap();
        let outbox = Outbox::default();
        let mut input =
            Input::new(Some(OwnedFd::from(reader).into()), false, outbox.clone()).unwrap();
        input.request();
        writer.write_all(b"y").unwrap();
        outbox.await_post();
        assert_eq!(outbox.take(), [ToAgent::Stdin(ByteBuf::from(*b"y"))]);
        drop(writer);
        input.request();
        outbox.await_post();
        assert_eq!(outbox.take(), [ToAgent::StdinClosed]);
    }
}
