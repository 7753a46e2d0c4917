//! A kernel's tables and symbols, which are built once and cached.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use guest_walker::{KernelSymbols, KernelTables, TABLE_FORMAT};
use images::{Cache, Kernel};
use profile::ModuleSource;

use super::catalog::symbol_table;

/// What lets a kernel be walked and named.
pub struct KernelFiles {
    pub tables: PathBuf,
    pub symbols: ModuleSource,
    stored_symbols: PathBuf,
}

fn read_symbols(path: &Path) -> Result<KernelSymbols> {
    Ok(KernelSymbols::from_bytes(&fs::read(path)?)?)
}

impl KernelFiles {
    pub fn get(cache: &Cache, kernel: &Kernel) -> Result<Self> {
        let key = |kind| format!("{}-{TABLE_FORMAT}.{kind}", kernel.build_id);
        let build = || {
            tracing::info!("reading the kernel's tables, for this run and later ones");
            KernelTables::build(&fs::read(&kernel.elf)?)
                .with_context(|| format!("cannot profile {}", kernel.image.display()))
        };
        let mut built_symbols = None;
        let tables = cache.get_or_build(&key("tables"), || {
            let (tables, symbols) = build()?;
            built_symbols = Some(symbols);
            anyhow::Ok(tables.as_bytes().to_vec())
        })?;
        let stored_symbols = cache.get_or_build(&key("symbols"), || {
            let symbols = built_symbols.map_or_else(|| build().map(|(_, symbols)| symbols), Ok)?;
            anyhow::Ok(symbols.to_bytes())
        })?;
        let symbols = ModuleSource::Kernel {
            symbols: symbol_table(&read_symbols(&stored_symbols)?.symbols),
            build_id: hex::decode(&kernel.build_id)?,
            vmlinux: kernel
                .debug_elf
                .as_ref()
                .and_then(|path| Some(File::open(path).ok()?.into())),
        };
        Ok(Self {
            tables,
            symbols,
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
