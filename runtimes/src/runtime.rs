//! Tells which runtime an ELF file holds, if any.

use guest_walker::{Mapping, PAGE_SIZE};
use object::Object;
use serde::{Deserialize, Serialize};

use crate::elf::{CodeSegment, Elf};
use crate::reader::{Reader, Recognised};
use crate::{Language, hotspot, python, ruby, v8};

/// Runtimes that are not read: a symbol of each, its name, and what would help.
const OTHERS: [(&str, &str, &str); 3] = [
    (
        "coreclr_initialize",
        ".NET",
        "its compiled methods have names only with DOTNET_PerfMapEnabled=1",
    ),
    (
        "luaJIT_setmode",
        "LuaJIT",
        "a build with LUAJIT_USE_PERFTOOLS names its traces, and `luajit -jp` has its functions",
    ),
    (
        "zend_execute_scripts",
        "PHP",
        "set opcache.jit=function and opcache.jit_debug=0x10 to name its compiled functions",
    ),
];

/// A language's runtime in one ELF file, with all that is needed to read it in a process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Runtime {
    name: String,
    kind: Kind,
    segments: Vec<CodeSegment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Kind {
    Python(Box<python::Description>),
    HotSpot(Box<hotspot::Description>),
    V8(Box<v8::Description>),
    Ruby(Box<ruby::Description>),
    Unread { advice: String },
}

fn kind<D>(found: Recognised<D>, read: fn(Box<D>) -> Kind, versions: &str) -> (String, Kind) {
    let unread = || Kind::Unread {
        advice: format!("it reads {versions}"),
    };
    let description = found.description.map(Box::new);
    (found.name, description.map_or_else(unread, read))
}

impl Runtime {
    pub fn recognise(elf: &[u8]) -> Option<Self> {
        let read = [python::SIGN, hotspot::SIGN, v8::SIGN, ruby::SIGN];
        let signs = [&read[..], &OTHERS.map(|(sign, ..)| sign)].concat();
        let elf = Elf::parse_if_it_has(elf, &signs, python::SECTION)?;
        let has = |sign| elf.symbol(sign).is_some();
        let (name, kind) =
            if has(python::SIGN) || elf.file.section_by_name(python::SECTION).is_some() {
                kind(python::recognise(&elf), Kind::Python, python::VERSIONS)
            } else if has(hotspot::SIGN) {
                kind(hotspot::recognise(&elf), Kind::HotSpot, hotspot::VERSIONS)
            } else if has(v8::SIGN) {
                kind(v8::recognise(&elf), Kind::V8, v8::VERSIONS)
            } else if has(ruby::SIGN) {
                kind(ruby::recognise(&elf), Kind::Ruby, ruby::VERSIONS)
            } else {
                let (_, name, advice) = OTHERS.into_iter().find(|(sign, ..)| has(sign))?;
                let advice = advice.into();
                (name.into(), Kind::Unread { advice })
            };
        let segments = elf.code_segments();
        Some(Self {
            name,
            kind,
            segments,
        })
    }

    /// Such as `CPython 3.11.2`. The file chose some of it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `None` if the runtime cannot be read.
    pub fn language(&self) -> Option<Language> {
        match self.kind {
            Kind::Python(_) => Some(Language::Python),
            Kind::HotSpot(_) => Some(Language::Java),
            Kind::V8(_) => Some(Language::JavaScript),
            Kind::Ruby(_) => Some(Language::Ruby),
            Kind::Unread { .. } => None,
        }
    }

    /// A line for the user of a runtime that cannot be read, or not exactly.
    pub fn note(&self) -> Option<String> {
        let name = &self.name;
        match &self.kind {
            Kind::Unread { advice } => Some(format!(
                "vmprof does not read this {name}, so its stacks have native frames only: {advice}"
            )),
            Kind::HotSpot(_) => Some(format!("{name} {}", hotspot::CAVEAT)),
            Kind::Python(_) | Kind::V8(_) | Kind::Ruby(_) => None,
        }
    }

    /// What has been added to link addresses, going by one mapping of the file's code, and whether that
    /// is sure. V8 maps its builtins a second time, elsewhere.
    pub(crate) fn bias(&self, mapping: &Mapping) -> Option<(u64, bool)> {
        let first_page = |segment: &CodeSegment| segment.file_offset & !(PAGE_SIZE as u64 - 1);
        let segment = self.segments.iter().rfind(|segment| {
            let end = segment.file_offset.saturating_add(segment.size);
            (first_page(segment)..end).contains(&mapping.file_offset)
        })?;
        let file_start = mapping.start.0.wrapping_sub(mapping.file_offset);
        let bias = file_start.wrapping_sub(segment.address.wrapping_sub(segment.file_offset));
        Some((bias, first_page(segment) == mapping.file_offset))
    }

    pub(crate) fn attach(&self, bias: u64) -> Option<Box<dyn Reader>> {
        Some(match &self.kind {
            Kind::Python(it) => Box::new(python::Interpreter::new(it, bias)),
            Kind::HotSpot(it) => Box::new(hotspot::Vm::new(it, bias)),
            Kind::V8(it) => Box::new(v8::Engine::new(it, bias)),
            Kind::Ruby(it) => Box::new(ruby::Vm::new(it, bias)),
            Kind::Unread { .. } => return None,
        })
    }
}
