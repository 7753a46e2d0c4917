//! The source files that a page's lines are in.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::annotate::excerpt::lines_around;
use crate::format::record::{Line, TextId};
use crate::read::Recording;
use crate::text::printable;

/// No more files than this are looked for, so that a recording cannot keep an export reading.
const MOST_EMBEDDED_FILES: usize = 10_000;
/// A minified script is one line.
const MOST_COLUMNS: usize = 500;

/// A file that a recording names. The guest chose its path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceFile {
    pub path: String,
    /// Of a module that was compiled from it. It is empty if there is none.
    pub build_id: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Sources {
    pub files: Vec<SourceFile>,
    /// For each of the files, the lines that each symbol has in it.
    lines: IndexMap<TextId, BTreeMap<u32, BTreeSet<u32>>>,
    build_ids: BTreeMap<TextId, Vec<u8>>,
}

impl Sources {
    pub fn new(recording: &Recording) -> Self {
        Self {
            build_ids: (recording.modules.iter())
                .map(|module| (module.name, module.build_id.to_vec()))
                .collect(),
            ..Self::default()
        }
    }

    /// Returns the index of the line's file.
    pub fn add(&mut self, recording: &Recording, symbol: u32, line: Line) -> usize {
        let entry = self.lines.entry(line.file);
        let index = entry.index();
        (entry.or_default().entry(symbol).or_default()).insert(line.line);
        if index == self.files.len() {
            let build_id = self.build_ids.get(&recording.symbol(symbol).module);
            self.files.push(SourceFile {
                path: recording.text(line.file).to_owned(),
                build_id: build_id.cloned().unwrap_or_default(),
            });
        }
        index
    }

    pub fn paths(&self) -> Value {
        self.files.iter().map(|it| printable(&it.path)).collect()
    }

    /// By file, the lines near those of its functions, by number. A page goes to other people, so
    /// it gets no more of a file than it shows.
    pub fn excerpts(&self, find: impl Fn(&SourceFile) -> Option<String>) -> BTreeMap<usize, Value> {
        let excerpt = |(index, (file, by_symbol)): (usize, (_, &BTreeMap<_, BTreeSet<u32>>))| {
            let text = find(file)?;
            let lines: Vec<_> = text.lines().collect();
            let shown = by_symbol.values().flat_map(|sampled| {
                lines_around(&Vec::from_iter(sampled.iter().copied()), lines.len(), false)
            });
            let shown: BTreeSet<_> = shown.collect();
            let shown: BTreeMap<_, _> = shown
                .into_iter()
                .map(|it| {
                    (
                        it,
                        String::from_iter(lines[it as usize - 1].chars().take(MOST_COLUMNS)),
                    )
                })
                .collect();
            Some((index, json!(shown)))
        };
        let files = self.files.iter().zip(self.lines.values());
        files
            .enumerate()
            .take(MOST_EMBEDDED_FILES)
            .filter_map(excerpt)
            .collect()
    }
}
