//! Learns an attached guest's kernel from its memory, and from a file where that has more.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use attach::Vm;
use guest_walker::{GuestKernel, KernelTables, KernelTypes, Missing, RunningKernel};
use images::{Cache, KernelSpec};
use profile::{BuildPart, DebugStore, Image, ModuleSource};

use crate::collect::{KernelFiles, check_types, kernel_source, read_types};
use crate::config::AttachConfig;
use crate::messages::printable;

pub struct LearntKernel {
    pub release: String,
    pub build_id: Option<String>,
    pub walkable: Arc<GuestKernel>,
    pub symbols: ModuleSource,
}

/// `stores` are asked for its vmlinux if it has no types.
pub fn learn(
    vm: &Vm,
    config: &AttachConfig,
    cache: &Cache,
    stores: &[Arc<dyn DebugStore>],
) -> Result<LearntKernel> {
    let running = (vm.read_kernel()).with_context(|| format!("cannot attach to {}", vm.pid()))?;
    let release = printable(running.release().unwrap_or_default());
    tracing::info!("the guest runs Linux {release}");
    let (tables, symbols) = match &config.kernel {
        Some(spec) => from_file(spec, config, cache, &running)?,
        None => from_memory(config, stores, &running)?,
    };
    Ok(LearntKernel {
        release,
        build_id: running.build_id().map(hex::encode),
        walkable: Arc::new(GuestKernel::new(tables)),
        symbols,
    })
}

fn from_file(
    spec: &KernelSpec,
    config: &AttachConfig,
    cache: &Cache,
    running: &RunningKernel,
) -> Result<(KernelTables, ModuleSource)> {
    let kernel = cache.kernel(spec, None)?;
    let is_same = match running.build_id() {
        Some(id) => hex::encode(id) == kernel.build_id,
        None => running.release() == Some(&kernel.release),
    };
    ensure!(
        is_same,
        "--kernel {spec} is another build ({}) than the guest's ({}); give the one that it runs, or leave the option out",
        kernel.release,
        printable(running.release().unwrap_or_default())
    );
    let files = KernelFiles::get(cache, &kernel, config.btf.as_deref())?;
    Ok((files.read_tables()?, files.symbols))
}

/// Nothing of it is cached, since a guest could claim to be any build.
fn from_memory(
    config: &AttachConfig,
    stores: &[Arc<dyn DebugStore>],
    running: &RunningKernel,
) -> Result<(KernelTables, ModuleSource)> {
    let types = config.btf.as_deref().map(read_types).transpose()?;
    let (mut tables, symbols) = (running.tables(types.as_ref())).context(
        "the guest's kernel has no kallsyms to be read by; give its vmlinux to --kernel",
    )?;
    check_types(&tables, config.btf.as_deref())?;
    let build_id = running.build_id().unwrap_or_default();
    let lacks_types = tables.missing().contains(&Missing::Btf) && !build_id.is_empty();
    let vmlinux = (stores.iter().filter(|_| lacks_types))
        .find_map(|it| it.of_build(build_id, BuildPart::Debug));
    if let Some(Image::File(file)) = &vmlinux
        && let Some(types) = KernelTypes::read(&crate::collect::map(file)?)
    {
        (tables, _) = running.tables(Some(&types))?;
    }
    Ok((tables, kernel_source(&symbols, build_id.into(), vmlinux)))
}
