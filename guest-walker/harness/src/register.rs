//! Answers the walker's questions about code from the guest's page cache, and names frames.

use std::collections::HashMap;
use std::sync::Arc;

use guest_walker::{
    FileKey, Frame, KernelSymbols, ModuleId, Modules, NewCode, PAGE_SIZE, Symbol, UnwindTable,
};
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};

pub struct Module {
    pub name: String,
    pub contents: Vec<u8>,
    pub symbols: Vec<Symbol>,
    table: Option<Arc<UnwindTable>>,
}

pub struct Register {
    pub kernel: KernelSymbols,
    pub modules: Vec<Module>,
    files: HashMap<FileKey, usize>,
}

impl Register {
    pub fn new(kernel: KernelSymbols) -> Self {
        Self {
            kernel,
            modules: Vec::new(),
            files: HashMap::new(),
        }
    }

    pub fn module(&self, frame: &Frame) -> Option<&Module> {
        self.modules
            .get(frame.module.0.checked_sub(ModuleId::FIRST_FREE.0)? as usize)
    }

    pub fn symbol(&self, frame: &Frame) -> Option<&Symbol> {
        let offset = frame.offset - u64::from(frame.is_return_address);
        if frame.module == ModuleId::KERNEL {
            return self.kernel.find(offset);
        }
        self.module(frame)?
            .symbols
            .iter()
            .find(|symbol| offset.wrapping_sub(symbol.address) < symbol.size)
    }

    pub fn name(&self, frame: &Frame) -> &str {
        self.symbol(frame).map_or("?", |symbol| &symbol.name)
    }

    pub fn describe(&self, frames: &[Frame]) -> String {
        let describe = |frame| match self.symbol(frame) {
            Some(symbol) => format!("{}+{:#x}", symbol.name, frame.offset - symbol.address),
            None => format!("{:#x}", frame.address),
        };
        frames.iter().map(describe).collect::<Vec<_>>().join(" ")
    }
}

impl Modules for Register {
    fn identify(&mut self, code: NewCode<'_>) -> (ModuleId, Option<Arc<UnwindTable>>) {
        let mut position = self.modules.len();
        let in_kernel = |name: &str, symbols| Module {
            name: format!("[{name}]"),
            contents: Vec::new(),
            symbols,
            table: None,
        };
        let module = match code {
            NewCode::File { key, .. } if self.files.contains_key(&key) => {
                position = self.files[&key];
                None
            }
            NewCode::File {
                key,
                path,
                size,
                contents,
                ..
            } => {
                self.files.insert(key, position);
                let mut bytes = vec![
                    0;
                    usize::try_from(size.min(1 << 26))
                        .unwrap()
                        .next_multiple_of(PAGE_SIZE)
                ];
                for (index, page) in (0..).zip(bytes.as_chunks_mut().0) {
                    contents.read_page(index, page);
                }
                bytes.truncate(usize::try_from(size).unwrap());
                Some(elf_module(&String::from_utf8_lossy(path), bytes))
            }
            NewCode::Vdso { image } => Some(elf_module("[vdso]", image.to_vec())),
            NewCode::KernelModule { name, symbols, .. } => Some(in_kernel(name, symbols.to_vec())),
            NewCode::Bpf { name, size, .. } => Some(in_kernel(
                "bpf",
                vec![Symbol {
                    address: 0,
                    size,
                    name: name.to_owned(),
                }],
            )),
        };
        self.modules.extend(module);
        (
            ModuleId(ModuleId::FIRST_FREE.0 + u32::try_from(position).unwrap()),
            self.modules[position].table.clone(),
        )
    }
}

fn elf_module(name: &str, contents: Vec<u8>) -> Module {
    let mut symbols = Vec::new();
    if let Ok(elf) = object::File::parse(&*contents) {
        for symbol in elf
            .symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text)
        {
            let address = elf.segments().find_map(|segment| {
                let within = symbol.address().wrapping_sub(segment.address());
                (within < segment.size()).then(|| segment.file_range().0 + within)
            });
            let name = symbol.name().unwrap_or("?").to_owned();
            symbols.extend(address.map(|address| Symbol {
                address,
                size: symbol.size(),
                name,
            }));
        }
    }
    let table = UnwindTable::build(&contents, None).ok().map(Arc::new);
    Module {
        name: name.to_owned(),
        contents,
        symbols,
        table,
    }
}
