//! Puts a page's data, code and style into one file.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::column::packed;
use super::data::gather;
use super::run::{Contrast, Run};
use super::sources::{SourceFile, Sources};
use crate::read::{Frames, Recording};
use crate::web::{bundle, web_files};

const BODY: &str = web_files!("page/body.html");
const STYLE: &str = web_files!("page/style.css");
const GUARD: &str = web_files!("page/guard.js");
const MODULES: &str = web_files!(
    "search.js",
    "page/format.js",
    "page/dom.js",
    "page/canvas.js",
    "page/memo.js",
    "page/tree.js",
    "page/data.js",
    "page/address.js",
    "page/samples.js",
    "page/measures.js",
    "page/costs.js",
    "page/boxes.js",
    "page/inverted.js",
    "page/scene.js",
    "page/colors.js",
    "page/tooltip.js",
    "page/grid.js",
    "page/columns.js",
    "page/flame-layout.js",
    "page/flame.js",
    "page/call-tree.js",
    "page/functions.js",
    "page/sources.js",
    "page/neighbours.js",
    "page/lines.js",
    "page/instructions.js",
    "page/details.js",
    "page/ruler.js",
    "page/tracks.js",
    "page/timeline.js",
    "page/filters.js",
    "page/finder.js",
    "page/views.js",
    "page/main.js",
);

/// A web page that needs no network. It has no source text until it is given some.
pub struct Page {
    data: Value,
    sources: Sources,
}

impl Page {
    /// It opens with `frames`, and offers the others that `recording` still has.
    pub fn new(recording: &Recording, frames: Frames) -> Self {
        let run = Run {
            recording,
            samples: recording.samples.iter().collect(),
            events: recording.sampled_events(),
            scale: 1.0,
        };
        let (data, sources) = gather(&[run], None, frames);
        Self { data, sources }
    }

    pub(crate) fn comparing(old: Run<'_>, new: Run<'_>, contrast: &Contrast<'_>) -> Self {
        let (data, sources) = gather(&[new, old], Some(contrast), Frames::All);
        Self { data, sources }
    }

    /// Adds the lines around sampled ones, of each file whose text `find` gives. Returns how many
    /// files those are.
    pub fn embed_sources(&mut self, find: impl Fn(&SourceFile) -> Option<String>) -> usize {
        let excerpts = self.sources.excerpts(find);
        self.data["excerpts"] = packed(json!(excerpts).to_string().as_bytes()).into();
        excerpts.len()
    }

    /// Has the page ask its server for the Nth of the files that this returns as `source/N`, and
    /// offer `firefox.json` to the Firefox Profiler. Both are relative to the page's address.
    pub fn expect_server(&mut self) -> &[SourceFile] {
        self.data["isServed"] = true.into();
        &self.sources.files
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        // Without `<`, no text from the guest can end the element that holds it.
        let data = self.data.to_string().replace('<', r"\u003c");
        let script = bundle(MODULES);
        let [guard_hash, script_hash] =
            [GUARD, &script].map(|it| BASE64_STANDARD.encode(Sha256::digest(it)));
        let server = match self.data.get("isServed") {
            Some(_) => "; connect-src 'self'",
            None => "",
        };
        write!(
            out,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{guard_hash}' 'sha256-{script_hash}'{server}">
<script>{GUARD}</script>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<link rel="icon" href="data:,">
<title>vmprof</title>
<style>{STYLE}</style>
{BODY}<script id="data" type="application/json">{data}</script>
<script>{script}</script>
<template id="end"></template>
"#
        )
    }
}
