//! The live view. It reads the same stream that `record` would write to a file.

use std::io::{self, PipeReader};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use profile::Live;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use super::transcript::Transcript;
use super::view::{Snapshot, View, WINDOW};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const OUTPUT_LINES: usize = 4;

#[derive(Default)]
struct Shared {
    fresh: Mutex<Option<Snapshot>>,
    wants_stop: AtomicBool,
    closing: AtomicBool,
}

/// Owns the terminal, and gives it back when dropped, also on an error or a panic.
pub struct Screen {
    shared: Arc<Shared>,
    transcript: Transcript,
    painter: Option<JoinHandle<()>>,
}

impl Screen {
    pub fn start(recording: PipeReader, transcript: Transcript) -> io::Result<Self> {
        let mut screen = Self {
            shared: Arc::default(),
            transcript: transcript.clone(),
            painter: None,
        };
        let mut terminal = ratatui::try_init()?;

        // It ends by itself when the recording does.
        let shared = Arc::clone(&screen.shared);
        thread::Builder::new()
            .name("top-reader".into())
            .spawn(move || follow(recording, &shared))?;

        let shared = Arc::clone(&screen.shared);
        screen.painter = Some(thread::Builder::new().name("top-painter".into()).spawn(
            move || {
                // With the terminal gone there is nobody left to watch.
                _ = paint(&mut terminal, &shared, &transcript);
                shared.wants_stop.store(true, Ordering::Relaxed);
            },
        )?);
        Ok(screen)
    }

    pub fn wants_stop(&self) -> bool {
        self.shared.wants_stop.load(Ordering::Relaxed)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.shared.closing.store(true, Ordering::Relaxed);
        if let Some(painter) = self.painter.take() {
            _ = painter.join();
        }
        // These fail only if the terminal is gone.
        _ = ratatui::try_restore();
        _ = self.transcript.release();
    }
}

fn follow(recording: PipeReader, shared: &Shared) {
    let Ok(mut live) = Live::start(recording, WINDOW) else {
        return;
    };
    loop {
        *shared.fresh.lock() = Some(Snapshot::of(&live));
        if !live.advance() {
            return;
        }
    }
}

fn paint(
    terminal: &mut DefaultTerminal,
    shared: &Shared,
    transcript: &Transcript,
) -> io::Result<()> {
    let mut view = View::new();
    while !shared.closing.load(Ordering::Relaxed) {
        if !view.frozen {
            view.output = transcript.last_lines(OUTPUT_LINES);
            if let Some(snapshot) = shared.fresh.lock().take() {
                view.snapshot = snapshot;
            }
        }
        terminal.draw(|frame| view.draw(frame))?;
        if event::poll(REDRAW_INTERVAL)?
            && let Event::Key(key) = event::read()?
        {
            press(key, &mut view, terminal)?;
            shared.wants_stop.store(view.stopping, Ordering::Relaxed);
        }
    }
    Ok(())
}

fn press(key: KeyEvent, view: &mut View, terminal: &mut DefaultTerminal) -> io::Result<()> {
    const PAGE: usize = 10;
    let control = key.modifiers.contains(KeyModifiers::CONTROL);
    match key.code {
        // Raw mode turns these into keys; they keep the meaning that they have in `record`.
        KeyCode::Char('c') if control => signal_hook::low_level::raise(libc::SIGINT)?,
        KeyCode::Char('\\' | '4') if control => signal_hook::low_level::raise(libc::SIGQUIT)?,
        KeyCode::Char('l') if control => terminal.clear()?,
        KeyCode::Char('q' | 'Q') | KeyCode::Esc => view.stopping = true,
        KeyCode::Char('s') => (view.by_total, view.scroll) = (!view.by_total, 0),
        KeyCode::Char('e') | KeyCode::Tab => view.event += 1,
        KeyCode::Char(' ') => view.frozen = !view.frozen,
        KeyCode::Down | KeyCode::Char('j') => view.scroll += 1,
        KeyCode::Up | KeyCode::Char('k') => view.scroll = view.scroll.saturating_sub(1),
        KeyCode::PageDown => view.scroll += PAGE,
        KeyCode::PageUp => view.scroll = view.scroll.saturating_sub(PAGE),
        KeyCode::Home => view.scroll = 0,
        _ => {}
    }
    Ok(())
}
