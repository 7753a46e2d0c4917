//! Defines the frames that a language's runtime names, rather than a file's symbols.

use std::io::Write;

use super::definitions::Definitions;
use super::interner::{Interner, filling};
use super::texts::Texts;
use super::{NewFrame, ScriptLine};
use crate::format::language::Language;
use crate::format::record::{self, Record, TextId};

/// What a module of named frames holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holds {
    Script(Language),
    Stubs,
}

/// A frame is defined in the file as soon as it is asked for, and carries its location's id.
/// So it stays valid although nothing is remembered of it here.
pub(super) struct Scripts {
    /// By name.
    modules: Interner<(TextId, Holds)>,
    /// By module and name.
    functions: Interner<(u32, TextId)>,
}

impl Scripts {
    pub fn new() -> Self {
        Self {
            modules: Interner::new(filling(1 << 12), 0),
            functions: Interner::new(filling(1 << 14), 0),
        }
    }

    pub fn script_frame(
        &mut self,
        file: &mut Definitions<impl Write>,
        line: &ScriptLine<'_>,
        inlined: bool,
    ) -> NewFrame {
        let path = file.text(line.file.as_bytes());
        let module = self.module(file, path, Holds::Script(line.language));
        let at = line.line.map(|line| record::Line { file: path, line });
        let frame = self.frame(file, module, line.function, at);
        if inlined {
            file.out.put(&Record::InlinedScript(()));
        }
        frame
    }

    pub fn stub_frame(&mut self, file: &mut Definitions<impl Write>, name: &str) -> NewFrame {
        let path = file.text(b"[jit]");
        let module = self.module(file, path, Holds::Stubs);
        self.frame(file, module, name, None)
    }

    fn module(&mut self, file: &mut Definitions<impl Write>, name: TextId, holds: Holds) -> u32 {
        self.modules.get(&(name, holds)).unwrap_or_else(|| {
            let module = file.new_module(name, Vec::new());
            file.out.put(&match holds {
                Holds::Script(language) => Record::ScriptModule(language.name()),
                Holds::Stubs => Record::StubModule(()),
            });
            self.modules.remember((name, holds), module);
            module
        })
    }

    fn frame(
        &mut self,
        file: &mut Definitions<impl Write>,
        module: u32,
        name: &str,
        line: Option<record::Line>,
    ) -> NewFrame {
        let name = file.text(name.as_bytes());
        let function = self.functions.get(&(module, name)).unwrap_or_else(|| {
            let function = file.new_function(module, name);
            self.functions.remember((module, name), function);
            function
        });
        file.new_frame(function, line)
    }
}
