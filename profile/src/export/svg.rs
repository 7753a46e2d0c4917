//! Flame graphs, drawn by inferno.

use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Direction, Options, TextTruncateDirection, from_lines};
use rustc_hash::FxBuildHasher;

use super::folded::{self, folded_name};
use crate::analysis::callers::NamedCallers;
use crate::analysis::measure::Measure;
use crate::format::language::Language;
use crate::read::{Recording, SharedNames, Symbol};
use crate::text::{command_line, fit, printable};

const NO_SAMPLES: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="300" y="35" text-anchor="middle" font-family="sans-serif">No samples</text>
</svg>
"#;

/// Draws folded `lines`, which have two counts each in a differential graph, under `notes`,
/// which are markup.
pub(crate) fn draw(
    mut options: Options<'_>,
    notes: &[String],
    lines: &[String],
    out: &mut impl Write,
) -> io::Result<()> {
    if lines.is_empty() {
        return out.write_all(NO_SAMPLES.as_bytes());
    }
    options.title = fit(&printable(&options.title), 110).into_owned();
    options.subtitle = options.subtitle.map(|text| printable(&text).into_owned());
    options.bgcolors = Some(BackgroundColor::Flat(Color {
        r: 255,
        g: 255,
        b: 255,
    }));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.frame_height = 18;
    // Whole stacks are deep, so with the root at the bottom the first screen would be empty.
    options.direction = Direction::Inverted;
    // Drawing to memory first lets a closed pipe be told from inferno's own errors.
    let mut svg = Vec::new();
    from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)
        .map_err(io::Error::other)?;
    let svg = String::from_utf8(svg).map_err(io::Error::other)?;
    let svg = add_notes(svg, notes)
        .ok_or_else(|| io::Error::other("the flame graph has no place for its notes"))?;
    out.write_all(svg.as_bytes())
}

/// inferno has one line for a subtitle, so this moves the graph down to make room for more. Names
/// cannot be taken for the tags that it looks for, since their `<` is escaped.
fn add_notes(svg: String, notes: &[String]) -> Option<String> {
    const SUBTITLE_Y: usize = 48;
    const LINE_HEIGHT: usize = 18;
    if notes.is_empty() {
        return Some(svg);
    }
    let room = notes.len() * LINE_HEIGHT;
    let (_, rest) = svg.split_once(r#" height=""#)?;
    let old: usize = rest.split_once('"')?.0.parse().ok()?;
    let new = old + room;
    let texts: String = (notes.iter().zip(1..))
        .map(|(note, line)| {
            let y = SUBTITLE_Y + line * LINE_HEIGHT;
            format!(r#"<text class="note" x="50%" y="{y}" text-anchor="middle">{note}</text>"#)
        })
        .collect();
    let down = format!(r#"transform="translate(0 {room})""#);
    let background = r#"<rect x="0" y="0" width="100%" height="#;
    let edits = [
        (format!(r#" height="{old}""#), format!(r#" height="{new}""#)),
        (format!(r#" {old}" xmlns="#), format!(r#" {new}" xmlns="#)),
        (
            format!(r#"{background}"{old}""#),
            format!(r#"{background}"{new}""#),
        ),
        (
            r#"<text id="details""#.into(),
            format!(r#"{texts}<text id="details" {down}"#),
        ),
        (
            r#"<text id="matched""#.into(),
            format!(r#"<text id="matched" {down}"#),
        ),
        (
            r#"<svg id="frames""#.into(),
            format!(r#"<svg id="frames" y="{room}""#),
        ),
    ];
    edits.iter().try_fold(svg, |mut svg, (from, to)| {
        let at = svg.find(from)?;
        svg.replace_range(at..at + from.len(), to);
        Some(svg)
    })
}

/// Blue for the kernel, orange for native user code and another for each language, the paler the
/// greater `shade` is.
fn color(language: Option<Language>, kernel: bool, shade: u8) -> Color {
    let (r, g, b) = match language {
        None if kernel => (125 + shade, 175 + shade * 2 / 3, 240),
        None => (248, 160 + shade, 85 + shade),
        Some(Language::Python) => (115 + shade, 205 + shade / 3, 125 + shade),
        Some(Language::Java) => (175 + shade * 2 / 3, 150 + shade, 240),
        Some(Language::JavaScript) => (236, 222 + shade / 4, 70 + shade * 3 / 2),
        Some(Language::Ruby) => (244, 115 + shade, 130 + shade),
    };
    Color { r, g, b }
}

/// A line of markup, if there are scripts' frames to tell apart.
fn legend(recording: &Recording) -> Option<String> {
    let languages = recording.languages();
    let scripts = languages.iter().map(|&it| (it.title(), Some(it), false));
    let entries = scripts.chain([("native", None, false), ("kernel", None, true)]);
    let swatches = entries.map(|(title, language, kernel)| {
        let Color { r, g, b } = color(language, kernel, 0);
        format!(r#"<tspan dx="12" fill="rgb({r},{g},{b})">■</tspan> {title}"#)
    });
    (!languages.is_empty()).then(|| swatches.collect())
}

pub(super) fn write(recording: &Recording, event: u16, out: &mut impl Write) -> io::Result<()> {
    const GREY: Color = Color {
        r: 208,
        g: 212,
        b: 218,
    };
    let mut colors = PaletteMap::default();
    let threads = recording
        .threads
        .iter()
        .map(|thread| folded_name(recording.text(thread.name), false));
    for name in threads.chain([String::new()]) {
        colors.insert(name, GREY);
    }
    // Colours go by name, so no script's function may have another's.
    let shared = SharedNames::default().and(recording);
    let callers = NamedCallers::of(recording);
    let label = |symbol: &Symbol| {
        let label = shared.label(recording, symbol);
        callers
            .label(recording.text(symbol.module), label)
            .into_owned()
    };
    for symbol in &recording.symbols {
        let name = folded_name(&label(symbol), symbol.kernel);
        // It varies so that neighbours differ.
        let shade = FxBuildHasher.hash_one(&name).to_le_bytes()[3] % 48;
        colors.insert(&name, color(symbol.language(), symbol.kernel, shade));
    }

    let header = &recording.header;
    let mut options = Options::default();
    options.title = command_line(&header.command);
    let event_name = &recording.event(event).name;
    options.subtitle = Some(format!(
        "{event_name}; {}; kernel in blue",
        recording.describe_host()
    ));
    options.count_name = match recording.measure(event) {
        _ if !folded::counts_microseconds(recording, event) => "samples",
        Measure::Instructions => "k instructions",
        _ => "µs",
    }
    .to_owned();
    options.palette_map = Some(&mut colors);
    let mut notes = recording.notes(&[event]).lines();
    notes.extend(legend(recording));
    let lines = folded::lines(recording, event, label).filter(|&(_, count)| count > 0);
    draw(
        options,
        &notes,
        &lines
            .map(|(line, count)| format!("{line} {count}"))
            .collect::<Vec<_>>(),
        out,
    )
}
