//! Turns what a symbol table says into records, whose texts must be defined first.

use crate::format::record::{Code, Line, Location, TextId};
use crate::symbols::{Resolved, SourceLine, Surroundings};

pub(crate) trait Texts {
    fn text(&mut self, text: &[u8]) -> TextId;

    fn line(&mut self, line: &SourceLine) -> Line {
        Line {
            file: self.text(line.file.as_bytes()),
            line: line.line,
        }
    }

    fn lines(&mut self, lines: &[(u32, SourceLine)]) -> Vec<(u32, Line)> {
        lines
            .iter()
            .map(|(at, line)| (*at, self.line(line)))
            .collect()
    }

    fn resolved(&mut self, function: u32, displacement: u64, resolved: &Resolved) -> Location {
        let inlined = resolved.inlined.iter().map(|call| {
            let name = self.text(call.name.as_bytes());
            (name, call.line.as_ref().map(|line| self.line(line)))
        });
        Location {
            function,
            displacement,
            inlined: inlined.collect(),
            line: resolved.line.as_ref().map(|line| self.line(line)),
        }
    }

    fn listing<'a>(
        &mut self,
        module: u32,
        start: u64,
        bytes: &'a [u8],
        around: &Surroundings,
    ) -> Code<'a> {
        let targets = around.targets.iter();
        Code {
            module,
            start,
            bytes,
            targets: targets
                .map(|(at, name)| (*at, self.text(name.as_bytes())))
                .collect(),
            lines: self.lines(&around.lines),
        }
    }
}
