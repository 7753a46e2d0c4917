//! What `top` draws.

use std::io::Read;
use std::time::Duration;

use profile::text::{command_line, fit, printable, wrap};
use profile::{Clock, Header, Live, Notes, Recent, Subject, Tally};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph};

/// Shares are of the samples in this much of the latest time.
pub const WINDOW: Duration = Duration::from_secs(10);

/// The profile so far.
#[derive(Default)]
pub(super) struct Snapshot {
    header: Header,
    clock: Clock,
    tally: Tally,
    events: Vec<Recent>,
    /// For each of the events.
    notes: Vec<Notes>,
}

impl Snapshot {
    pub fn of(live: &Live<impl Read>) -> Self {
        Self {
            header: live.header().clone(),
            clock: live.clock(),
            tally: live.tally(),
            events: live.recent(),
            notes: live.notes(),
        }
    }
}

/// What the user has chosen, and what there is to show.
#[derive(Default)]
pub(super) struct View {
    pub snapshot: Snapshot,
    pub output: Vec<String>,
    pub event: usize,
    pub by_total: bool,
    pub scroll: usize,
    pub frozen: bool,
    pub stopping: bool,
    color: bool,
}

const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
const DIM: Style = Style::new().add_modifier(Modifier::DIM);
const BAR_WIDTH: usize = 10;

fn bar(percent: f64) -> String {
    const EIGHTHS: [char; 9] = [' ', '▏', '▎', '▍', '▌', '▋', '▊', '▉', '█'];
    let filled = |cell: usize| {
        (1..=8)
            .filter(|eighth| ((cell * 8 + eighth) * 100) as f64 <= percent * (BAR_WIDTH * 8) as f64)
            .count()
    };
    (0..BAR_WIDTH).map(|cell| EIGHTHS[filled(cell)]).collect()
}

/// `text` in exactly `width` columns.
fn column(text: &str, width: usize) -> String {
    let text = fit(&printable(text), width).into_owned();
    let padding = width.saturating_sub(Span::raw(&text).width());
    text + &" ".repeat(padding)
}

fn pane(frame: &mut Frame<'_>, area: Rect, title: &str, lines: Vec<Line<'_>>) {
    let block = Block::new().borders(Borders::TOP).border_style(DIM);
    let title = Span::styled(format!("{title} "), BOLD.remove_modifier(Modifier::DIM));
    frame.render_widget(Paragraph::new(lines).block(block.title(title)), area);
}

impl View {
    pub fn new() -> Self {
        Self {
            color: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            ..Self::default()
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let none = Recent::default();
        self.event %= self.snapshot.events.len().max(1);
        let recent = self.snapshot.events.get(self.event).unwrap_or(&none);
        self.scroll = self.scroll.min(recent.functions.len().saturating_sub(1));

        let rows = |count: usize| u16::try_from(count).unwrap_or(u16::MAX);
        let height = frame.area().height;
        let output_rows = if self.output.is_empty() {
            0
        } else {
            rows(self.output.len() + 1).min(height / 6)
        };
        let thread_rows = rows(recent.threads.len() + 2).min(height / 4);
        let heading_lines = self.heading(frame.area().width);
        let heights = [
            Constraint::Length(rows(heading_lines.len())),
            Constraint::Fill(1),
            Constraint::Length(thread_rows),
            Constraint::Length(output_rows),
            Constraint::Length(1),
        ];
        let [heading, functions, threads, output, keys] =
            Layout::vertical(heights).areas(frame.area());

        frame.render_widget(Paragraph::new(heading_lines), heading);
        let title = format!(
            "Functions, by {}",
            if self.by_total { "total" } else { "self" }
        );
        pane(
            frame,
            functions,
            &title,
            self.function_lines(recent, functions),
        );
        pane(
            frame,
            threads,
            "Threads",
            self.thread_lines(recent, threads),
        );
        let hidden = self
            .output
            .len()
            .saturating_sub(usize::from(output_rows.saturating_sub(1)));
        pane(
            frame,
            output,
            "Output",
            self.output[hidden..].iter().map(Line::raw).collect(),
        );
        let event_key = if self.snapshot.events.len() > 1 {
            "  e event"
        } else {
            ""
        };
        let help = format!("q quit  s self/total  space freeze  ↑↓ scroll{event_key}");
        frame.render_widget(Span::styled(help, DIM), keys);
    }

    fn heading(&self, width: u16) -> Vec<Line<'_>> {
        let Snapshot {
            header,
            clock,
            tally,
            notes,
            ..
        } = &self.snapshot;
        let state = match () {
            () if self.stopping => "stopping",
            () if self.frozen => "frozen",
            () if tally.accounting.taken == 0 => "waiting for samples",
            () => "running",
        };
        let event = header
            .events
            .get(self.event)
            .map_or("", |event| &event.name);
        let pace = match clock {
            Clock::Wall => "",
            Clock::Instructions => " at 1 ns an instruction",
        };
        let mut lines = vec![
            Line::from(vec![
                Span::styled(format!("vmprof top ({state})  "), BOLD),
                command_line(&header.command).into(),
            ]),
            format!(
                "{}, last {} s{pace}; {}",
                printable(event),
                WINDOW.as_secs(),
                header.host.describe_with(*clock)
            )
            .into(),
            format!("Samples: {tally}").into(),
        ];
        let notes = notes.get(self.event).into_iter().flat_map(Notes::lines);
        lines.extend(
            notes
                .flat_map(|note| wrap(&note, width.into()))
                .map(Line::raw),
        );
        lines
    }

    fn tint(&self, kernel: bool) -> Style {
        match (self.color, kernel) {
            (false, _) => Style::new(),
            (true, true) => Style::new().fg(Color::Cyan),
            (true, false) => Style::new().fg(Color::Yellow),
        }
    }

    fn function_lines(&self, recent: &Recent, area: Rect) -> Vec<Line<'static>> {
        let room = usize::from(area.width).saturating_sub(BAR_WIDTH + 18);
        let module_width = (room / 3).min(28);
        let symbol_width = room - module_width;
        let titles = format!(
            "  Self   Total {:BAR_WIDTH$} {}  Module",
            "",
            column("Symbol", symbol_width)
        );
        let mut rows: Vec<_> = recent.functions.iter().collect();
        if self.by_total {
            rows.sort_by_key(|row| std::cmp::Reverse(row.total_weight));
        }
        let lines = rows
            .into_iter()
            .skip(self.scroll)
            .take(area.height.into())
            .filter_map(|row| {
                let Subject::Function {
                    symbol,
                    module,
                    kernel,
                    ..
                } = &row.subject
                else {
                    return None;
                };
                let name = if *kernel {
                    &format!("{symbol} [k]")
                } else {
                    symbol
                };
                Some(Line::from(vec![
                    format!("{:5.1}%  {:5.1}% ", row.self_percent, row.total_percent).into(),
                    Span::styled(
                        bar(if self.by_total {
                            row.total_percent
                        } else {
                            row.self_percent
                        }),
                        self.tint(*kernel),
                    ),
                    Span::styled(
                        format!(" {}  ", column(name, symbol_width)),
                        if *kernel {
                            self.tint(true)
                        } else {
                            Style::new()
                        },
                    ),
                    Span::styled(
                        column(module.rsplit('/').next().unwrap_or(module), module_width),
                        DIM,
                    ),
                ]))
            });
        [Line::styled(titles, BOLD)]
            .into_iter()
            .chain(lines)
            .collect()
    }

    fn thread_lines(&self, recent: &Recent, area: Rect) -> Vec<Line<'static>> {
        let titles = format!(
            " Share  Kernel {:BAR_WIDTH$} {:18} {:>7}  {:18} {:>6}",
            "", "Thread", "Tid", "Process", "Pid"
        );
        let lines = recent
            .threads
            .iter()
            .take(area.height.into())
            .filter_map(|row| {
                let Subject::Thread {
                    pid,
                    tid,
                    process,
                    thread,
                } = &row.subject
                else {
                    return None;
                };
                Some(Line::from(vec![
                    format!("{:5.1}%  {:5.1}% ", row.self_percent, row.kernel_percent?).into(),
                    Span::styled(bar(row.self_percent), self.tint(false)),
                    format!(
                        " {} {tid:7}  {} {pid:6}",
                        column(thread, 18),
                        column(process, 18)
                    )
                    .into(),
                ]))
            });
        [Line::styled(titles, BOLD)]
            .into_iter()
            .chain(lines)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use profile::{Accounting, DebugRoots, Event, Host, Outcome, Recorder};
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    /// The heading on 80 columns, for a run that took 90 ticks.
    fn heading(clock: Clock, missed_ticks: u64) -> Vec<String> {
        let header = Header {
            host: Host::Emulated,
            events: vec![Event {
                name: "profile-997".into(),
                ..Event::default()
            }],
            ..Header::default()
        };
        let mut recorder =
            Recorder::create_with_clock(Vec::new(), &header, clock, DebugRoots::default()).unwrap();
        recorder.accounting(&Accounting {
            taken: 90,
            idle: 90,
            missed_ticks,
            ..Accounting::default()
        });
        let file = recorder.finish(Outcome::default()).unwrap();
        let mut live = Live::start(&file[..], WINDOW).unwrap();
        while live.advance() {}
        let mut view = View {
            snapshot: Snapshot::of(&live),
            ..View::new()
        };
        let mut terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        terminal.draw(|frame| view.draw(frame)).unwrap();
        let rows = terminal.backend().buffer().content.chunks(80);
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>())
            .take_while(|row| !row.starts_with("Functions"))
            .map(|row| row.trim_end().to_owned())
            .collect()
    }

    #[test]
    fn the_heading_names_instructions_and_missed_ticks() {
        const SAMPLES: &str = "Samples: 90 taken = 0 written + 90 idle + 0 filtered + 0 lost";
        assert_eq!(
            heading(Clock::Wall, 10)[1..],
            [
                "profile-997, last 10 s; emulated host, so times are emulated",
                SAMPLES
            ]
        );
        assert_eq!(
            heading(Clock::Instructions, 30)[1..],
            [
                "profile-997, last 10 s at 1 ns an instruction; emulated host, instruction clock",
                SAMPLES,
                "Costs are instructions, not time: cache misses, slow instructions and host I/O",
                "do not show.",
                "Warning: the run missed 25.0% of its ticks, so shares may be skewed and totals",
                "are too low; lower -F.",
            ]
        );
    }

    #[test]
    fn no_samples_fit_any_terminal() {
        for (width, height) in [(0, 0), (1, 1), (12, 40), (200, 2), (80, 24)] {
            let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
            let mut view = View {
                output: vec!["hello".into()],
                ..View::new()
            };
            terminal.draw(|frame| view.draw(frame)).unwrap();
            let cells = &terminal.backend().buffer().content;
            let screen: String = cells.iter().map(|cell| cell.symbol()).collect();
            assert_eq!(screen.contains("waiting for samples"), width >= 80);
        }
    }
}
