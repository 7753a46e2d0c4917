//! A kernel's tables and symbols, which are built once and cached.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use guest_walker::{KernelSymbols, KernelTables, KernelTypes, Missing, TABLE_FORMAT};
use images::{Cache, Kernel};
use profile::{Image, ModuleSource};

use super::catalog::symbol_table;
use super::tables::map;

/// What lets a kernel be walked and named.
pub struct KernelFiles {
    pub tables: PathBuf,
    pub symbols: ModuleSource,
    stored_symbols: PathBuf,
}

fn read_symbols(path: &Path) -> Result<KernelSymbols> {
    Ok(KernelSymbols::from_bytes(&fs::read(path)?)?)
}

pub fn kernel_source(
    symbols: &KernelSymbols,
    build_id: Vec<u8>,
    vmlinux: Option<Image>,
) -> ModuleSource {
    ModuleSource::Kernel {
        symbols: symbol_table(&symbols.symbols),
        build_id,
        vmlinux,
    }
}

/// The file of `--btf`.
pub fn read_types(path: &Path) -> Result<KernelTypes> {
    // That of `/sys` cannot be mapped.
    let bytes = fs::read(path).with_context(|| format!("cannot read --btf {}", path.display()))?;
    KernelTypes::read(&bytes).with_context(|| {
        format!(
            "--btf {}: it has no kernel's types; give BTF such as /sys/kernel/btf/vmlinux, or a vmlinux with DWARF",
            path.display()
        )
    })
}

/// Refuses tables that could not use the types of `--btf`.
pub fn check_types(tables: &KernelTables, btf: Option<&Path>) -> Result<()> {
    ensure!(
        btf.is_none() || !tables.missing().contains(&Missing::FittingTypes),
        "--btf {}: these are another kernel's types; give those of the same build",
        btf.unwrap_or("".as_ref()).display()
    );
    Ok(())
}

/// What is lost by something that a kernel lacks, and what would bring it back.
pub fn explain_lack(missing: &Missing) -> String {
    match missing {
        Missing::Btf => {
            format!("{missing}; give its vmlinux with DWARF to --kernel, or its BTF to --btf")
        }
        Missing::Symbols | Missing::DataSymbols => {
            format!("{missing}; give its vmlinux to --kernel")
        }
        _ => missing.to_string(),
    }
}

/// A vmlinux with symbols and DWARF can make up for what the image lacks.
fn build(kernel: &Kernel, btf: Option<&Path>) -> Result<(KernelTables, KernelSymbols)> {
    tracing::info!("reading the kernel's tables, for this run and later ones");
    let types = btf.map(read_types).transpose()?;
    let of = |elf: &Path| {
        anyhow::Ok(KernelTables::build_with_types(
            &map(&File::open(elf)?)?,
            types.as_ref(),
        )?)
    };
    let own =
        of(&kernel.elf).with_context(|| format!("cannot profile {}", kernel.image.display()))?;
    let lacks = own.0.missing().len();
    let fuller = (kernel.debug_elf.as_ref())
        .filter(|&it| lacks > 0 && *it != kernel.elf)
        .and_then(|it| of(it).ok().filter(|it| it.0.missing().len() < lacks));
    let built = fuller.unwrap_or(own);
    check_types(&built.0, btf)?;
    Ok(built)
}

impl KernelFiles {
    pub fn get(cache: &Cache, kernel: &Kernel, btf: Option<&Path>) -> Result<Self> {
        let mut sources = String::from(if kernel.debug_elf.is_some() {
            "-debug"
        } else {
            ""
        });
        if let Some(path) = btf {
            let file = (path.metadata())
                .with_context(|| format!("cannot read --btf {}", path.display()))?;
            sources += &format!(
                "-{}-{}-{}-{}",
                file.dev(),
                file.ino(),
                file.ctime(),
                file.ctime_nsec()
            );
        }
        let key = |kind| format!("{}{sources}-{TABLE_FORMAT}.{kind}", kernel.build_id);
        let mut built_symbols = None;
        let tables = cache.get_or_build(&key("tables"), || {
            let (tables, symbols) = build(kernel, btf)?;
            built_symbols = Some(symbols);
            anyhow::Ok(tables.as_bytes().to_vec())
        })?;
        let stored_symbols = cache.get_or_build(&key("symbols"), || {
            let symbols = built_symbols.map_or_else(|| build(kernel, btf).map(|it| it.1), Ok)?;
            anyhow::Ok(symbols.to_bytes())
        })?;
        let vmlinux =
            (kernel.debug_elf.as_ref()).and_then(|path| Some(File::open(path).ok()?.into()));
        Ok(Self {
            tables,
            symbols: kernel_source(
                &read_symbols(&stored_symbols)?,
                hex::decode(&kernel.build_id)?,
                vmlinux,
            ),
            stored_symbols,
        })
    }

    pub fn read_tables(&self) -> Result<KernelTables> {
        Ok(KernelTables::from_bytes(fs::read(&self.tables)?)?)
    }

    pub fn functions(&self) -> Result<KernelSymbols> {
        read_symbols(&self.stored_symbols)
    }
}
