//! `vmprof image`: the kernels in the cache.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use images::{Cache, KernelSpec};

/// Fetch, list and locate guest kernels
#[derive(Args, Debug)]
#[command(after_help = "Examples:
  vmprof image fetch 6.1
  vmprof image fetch --update
  vmprof image list
  vmprof image path 6.12")]
pub struct Image {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Fetch a kernel unless it is cached
    #[command(after_help = "Example:\n  vmprof image fetch 6.1")]
    Fetch {
        /// A series, an exact version, or `backports` [default: 6.12]
        #[arg(value_name = "K")]
        kernel: Option<KernelSpec>,

        /// Make the series stand for its newest kernel. The old one stays, under its exact version
        #[arg(long)]
        update: bool,
    },
    /// List the fetched kernels
    #[command(after_help = "Example:\n  vmprof image list")]
    List,
    /// Print a kernel's file, fetching it if need be
    #[command(after_help = "Example:\n  file \"$(vmprof image path 6.1)\"")]
    Path {
        /// As for --kernel [default: 6.12]
        #[arg(value_name = "K")]
        kernel: Option<KernelSpec>,

        /// Print the uncompressed ELF file instead
        #[arg(long)]
        elf: bool,
    },
}

impl Image {
    pub fn run(&self) -> Result<ExitCode> {
        let cache = Cache::open()?;
        match &self.action {
            Action::Fetch { kernel, update } => {
                let spec = kernel.clone().unwrap_or_default();
                if *update {
                    let is_file = matches!(spec, KernelSpec::Path(_));
                    ensure!(!is_file, "--update takes a series such as 6.12, not {spec}");
                    cache.update(&spec)?;
                }
                eprintln!(
                    "vmprof: {spec} is kernel {}",
                    cache.kernel(&spec, None)?.release
                );
                Ok(ExitCode::SUCCESS)
            }
            Action::List => list(&cache),
            Action::Path { kernel, elf } => {
                let kernel = cache.kernel(&kernel.clone().unwrap_or_default(), None)?;
                super::print(&format!(
                    "{}\n",
                    if *elf { kernel.elf } else { kernel.image }.display()
                ))
            }
        }
    }
}

fn list(cache: &Cache) -> Result<ExitCode> {
    let kernels = cache.stored_kernels();
    if kernels.is_empty() {
        eprintln!(
            "vmprof: no kernel in {}; `vmprof image fetch` gets one",
            cache.dir().display()
        );
        return Ok(ExitCode::SUCCESS);
    }
    let line = |names: &str, release: &str, version: &str| {
        format!("{names:<15} {release:<30} {version}\n")
    };
    let mut text = line("NAME", "RELEASE", "PACKAGE VERSION");
    for kernel in kernels {
        let names = if kernel.names.is_empty() {
            "-".into()
        } else {
            kernel.names.join(",")
        };
        text += &line(&names, &kernel.release, &kernel.version);
    }
    super::print(&text)
}
