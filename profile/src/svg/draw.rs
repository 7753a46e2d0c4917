//! Writes a flame graph's markup.

use std::io::{self, Write};

use quick_xml::escape::escape;

use super::colors::Color;
use super::tree::Node;
use crate::text::{fit, percent, printable, wrap};
use crate::web::{bundle, web_files};

/// Until the script makes it fill the window.
const WIDTH: usize = 1200;
const MARGIN: usize = 10;
const ROW: usize = 18;
/// Of a letter in a box, which the script knows too.
const LETTER: f64 = 7.3;

const NO_SAMPLES: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="300" y="35" text-anchor="middle" font-family="sans-serif">No samples</text>
</svg>
"#;

const STYLE: &str = "text { font: 12px sans-serif; fill: #14181d }
#title { font-size: 17px } #title, #subtitle, .note { text-anchor: middle }
#search, #matched { text-anchor: end } #search, #unzoom { fill: #1d56b3 }
#search, #unzoom, #frames g { cursor: pointer } #frames text { font-family: monospace }
#frames rect { stroke: #fff; stroke-width: 0.5 } #frames g:hover rect { stroke: #14181d }
.hide { display: none } .outer rect { opacity: 0.55 } .match rect { fill: #e58be8 }";

/// How one box is shown.
pub(crate) struct Look {
    pub color: Color,
    /// The weight that is painted as waiting.
    pub waiting: u64,
    /// What follows its name when it is pointed at.
    pub figures: String,
}

pub(crate) struct Graph {
    pub title: String,
    pub subtitle: String,
    pub notes: Vec<String>,
    pub legend: Vec<(Color, &'static str)>,
}

fn text(raw: &str) -> String {
    escape(printable(raw)).into_owned()
}

/// As much of `name` as fits in this share of the graph's width.
fn label(name: &str, percent: f64) -> String {
    let room = (WIDTH - 2 * MARGIN) as f64 * percent / 100.0 - 6.0;
    let letters = (1u8..=u8::MAX).take_while(|&count| f64::from(count) * LETTER <= room);
    match letters.count() {
        ..3 => String::new(),
        letters => text(&fit(&printable(name), letters)),
    }
}

impl Graph {
    /// The root is at the top: whole stacks are deep, so otherwise the first screen would be empty.
    pub fn write(
        &self,
        nodes: &[Node<'_>],
        look: impl Fn(&Node<'_>) -> Look,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let whole = nodes[0].total.cost.weight;
        if whole == 0 {
            return out.write_all(NO_SAMPLES.as_bytes());
        }
        let (heading, top) = self.heading();
        let rows = nodes.iter().map(|it| it.depth + 1).max().unwrap_or(0);
        let (height, inner) = (top + rows * ROW + MARGIN, WIDTH - 2 * MARGIN);
        let is_pruned = nodes.iter().any(|node| node.is_pruned);
        writeln!(
            out,
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">
<style>{STYLE}</style>
<rect width="100%" height="100%" fill="#fff"/>
{heading}<svg id="frames" x="{MARGIN}" y="{top}" width="{inner}" data-pruned="{is_pruned}">"##
        )?;
        for node in nodes {
            let Look {
                color,
                waiting,
                figures,
            } = look(node);
            let (start, weight, y) = (node.start, node.total.cost.weight, node.depth * ROW);
            let rect = |start, weight, color| {
                let [x, width] = [start, weight].map(|it| percent(it, whole));
                format!(
                    r#"<rect x="{x:.4}%" y="{y}" width="{width:.4}%" height="{ROW}" fill="{color}"/>"#
                )
            };
            let asleep =
                (waiting > 0).then(|| rect(start + weight - waiting, waiting, Color::WAITING));
            writeln!(
                out,
                r#"<g data-box="{} {start} {weight} {waiting}"><title>{} ({})</title>{}{}<text x="{:.4}%" dx="3" y="{}">{}</text></g>"#,
                node.depth,
                text(node.name),
                // The script takes the last bracket for the end of the name.
                text(&figures.replace(['(', ')'], "")),
                rect(start, weight, color),
                asleep.unwrap_or_default(),
                percent(start, whole),
                y + 13,
                label(node.name, percent(weight, whole)),
            )?;
        }
        let script = bundle(web_files!("search.js", "svg.js"));
        writeln!(out, "</svg>\n<script><![CDATA[{script}]]></script>\n</svg>")
    }

    /// Its markup and its height.
    fn heading(&self) -> (String, usize) {
        let title = text(&fit(&printable(&self.title), 110));
        let mut markup = format!(r#"<text id="title" x="50%" y="24">{title}</text>"#);
        let mut y = 28;
        let mut line = |attribute: &str, content: &str| {
            y += ROW;
            markup += &format!("\n<text {attribute} x=\"50%\" y=\"{y}\">{content}</text>");
        };
        line(r#"id="subtitle""#, &text(&self.subtitle));
        for note in self.notes.iter().flat_map(|note| wrap(note, 160)) {
            line(r#"class="note""#, &text(&note));
        }
        let swatches = (self.legend.iter())
            .map(|(color, title)| format!(r#"<tspan dx="12" fill="{color}">■</tspan> {title}"#));
        line(r#"class="note""#, &swatches.collect::<String>());
        let (right, controls, details) = (WIDTH - MARGIN, y + ROW, y + 2 * ROW);
        markup += &format!(
            r#"
<text id="unzoom" class="hide" x="{MARGIN}" y="{controls}">Reset Zoom</text>
<text id="matched" x="{right}" dx="-100" y="{controls}"></text>
<text id="search" class="hide" x="{right}" y="{controls}">Search</text>
<text id="details" x="{MARGIN}" y="{details}"></text>
"#
        );
        (markup, details + 7)
    }
}
