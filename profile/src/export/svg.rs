//! Flame graphs, drawn by inferno.

use std::hash::{BuildHasher, Hash};
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Direction, Options, TextTruncateDirection, from_lines};
use rustc_hash::FxBuildHasher;

use super::folded::{self, folded_name};
use crate::read::Recording;
use crate::text::{command_line, fit, printable};

const NO_SAMPLES: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="300" y="35" text-anchor="middle" font-family="sans-serif">No samples</text>
</svg>
"#;

/// Draws folded `lines`, which have two counts each in a differential graph.
pub(crate) fn draw(
    mut options: Options<'_>,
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
    out.write_all(&svg)
}

/// Blue for the kernel and orange for user code, varied by name so that neighbours differ.
fn color(name: impl Hash, kernel: bool) -> Color {
    let shade = FxBuildHasher.hash_one(name).to_le_bytes()[3] % 48;
    if kernel {
        Color {
            r: 125 + shade,
            g: 175 + shade * 2 / 3,
            b: 240,
        }
    } else {
        Color {
            r: 248,
            g: 160 + shade,
            b: 85 + shade,
        }
    }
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
    for symbol in &recording.symbols {
        let name = folded_name(&recording.label(symbol), symbol.kernel);
        colors.insert(&name, color(&name, symbol.kernel));
    }

    let header = &recording.header;
    let mut options = Options::default();
    options.title = command_line(&header.command);
    let event_name = &recording.event(event).name;
    options.subtitle = Some(format!(
        "{event_name}; {}; kernel in blue",
        header.host.describe()
    ));
    options.count_name = if folded::counts_microseconds(recording, event) {
        "µs"
    } else {
        "samples"
    }
    .to_owned();
    options.palette_map = Some(&mut colors);
    let lines = folded::lines(recording, event).filter(|&(_, count)| count > 0);
    draw(
        options,
        &lines
            .map(|(line, count)| format!("{line} {count}"))
            .collect::<Vec<_>>(),
        out,
    )
}
