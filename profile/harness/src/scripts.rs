//! Recordings of interpreters, with their languages' frames.

use std::sync::Arc;

use profile::{Host, Language, ModuleSource, NewFrame, ScriptLine};

use crate::builder::{Builder, header};

const PYTHON: &str = "/usr/bin/python3.11";
const NODE: &str = "/usr/bin/node";
const RUNTIMES: [(&str, Language, &str); 2] = [
    (PYTHON, Language::Python, "CPython 3.11.2"),
    (NODE, Language::JavaScript, "Node.js 18.19.0"),
];

pub const NOTE: &str = "Ruby 9 <b>\x1b[2J is not a version that vmprof reads";

fn language_of(file: &str) -> Option<Language> {
    match file.rsplit_once('.')?.1 {
        "py" => Some(Language::Python),
        "java" => Some(Language::Java),
        "js" => Some(Language::JavaScript),
        "rb" => Some(Language::Ruby),
        _ => None,
    }
}

impl Builder {
    /// `stack` goes from the outermost frame to the leaf, with spaces between. A frame is:
    ///
    /// - `work@app.py:12` for a script, where the line is optional and a leading `+` means inlined;
    /// - `name@python`, `name@node` or `name@/a/library` for native code, where `?` has no name;
    /// - `name@stub`, or `@jit` for other generated code;
    /// - a bare name, as for [`add`](Self::add).
    pub fn add_mixed(&mut self, count: usize, stack: &str) -> &mut Self {
        let frames: Vec<_> = (stack.split_whitespace().rev().enumerate())
            .map(|(depth, frame)| match frame.split_once('@') {
                Some((name, place)) => self.frame_in(name, place),
                None => self.frame(frame, depth > 0),
            })
            .collect();
        self.add_frames(count, &frames)
    }

    fn frame_in(&mut self, name: &str, place: &str) -> NewFrame {
        let (file, line) = place.split_once(':').unzip();
        let file = file.unwrap_or(place);
        if let Some(language) = language_of(file) {
            let line = ScriptLine {
                language,
                function: name.trim_start_matches('+'),
                file,
                line: line.map(|line| line.parse().unwrap()),
            };
            return self.recorder.script_frame(&line, name.starts_with('+'));
        }
        let address = 0x7000;
        let path = match place {
            "stub" => {
                return NewFrame {
                    address,
                    ..self.recorder.stub_frame(name)
                };
            }
            "jit" => "[jit]",
            "python" => PYTHON,
            "node" => NODE,
            path => path,
        };
        let source = match (place, name) {
            ("jit", _) => ModuleSource::Jit,
            (_, "?") => ModuleSource::Unknown {
                build_id: Vec::new(),
            },
            _ => ModuleSource::Symbols(Arc::new([(0, 0x100, name)].into_iter().collect())),
        };
        let module = self.recorder.add_module(path.as_bytes(), source);
        for (_, language, name) in RUNTIMES.into_iter().filter(|it| it.0 == path) {
            self.recorder.runtime(module, language, name);
        }
        NewFrame {
            module,
            address,
            offset: 0,
            kernel: false,
            is_return_address: false,
        }
    }
}

/// 100 samples: 70 of Python, 20 of JavaScript and 10 of Java.
pub fn example() -> Builder {
    let mut builder = Builder::new(&header(Host::Deterministic));
    builder.recorder.runtime_note(NOTE);
    let python = "main Py_RunMain@python <module>@app.py:20 main@app.py:9";
    let node = "main v8::Function::Call@node uv_run@node tick@app.js:3 Builtins_Trampoline@node";
    for (count, outer, inner) in [
        (5, "main", "Py_RunMain@python PyInit@python"),
        (30, python, "work@app.py:3 eval@python"),
        (
            10,
            python,
            "work@app.py:4 eval@python ?@python PyLong_Add@python",
        ),
        (
            15,
            python,
            "work@app.py:4 eval@python cfunction@python leaf sys_read",
        ),
        (
            6,
            python,
            "work@app.py eval@python gc_collect_main@python visit@python",
        ),
        (4, python, "work@app.py:5 main@lib.py:1 eval@python"),
        (12, node, "hot@app.js:7 +tiny@app.js:1 @jit"),
        (8, node, "?@node v8::internal::Call@node deflate@node"),
        (
            10,
            "main call_stub@stub",
            "Work.clone@x/Work.java:5 Interpreter@stub @jit",
        ),
    ] {
        builder.add_mixed(count, &format!("{outer} {inner}"));
    }
    builder
}
