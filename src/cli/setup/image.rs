//! `vmprof image`: the kernels, QEMU and snapshots in the cache.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use images::{Cache, KernelSpec};
use indicatif::{HumanBytes, HumanDuration};

use crate::cli::stdout::print;
use crate::messages::printable;

/// Fetch, list and clear the cache of kernels, QEMU and snapshots
#[derive(Args, Debug)]
#[command(after_help = "Examples:
  vmprof image fetch 6.1
  vmprof image fetch --update
  vmprof image list
  vmprof image path 6.12
  vmprof image clear --snapshots")]
pub struct Image {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Fetch a kernel, or QEMU, unless it is cached
    #[command(after_help = "Example:\n  vmprof image fetch 6.1")]
    Fetch {
        /// A series, an exact version, or `backports` [default: 6.12]
        #[arg(value_name = "K")]
        kernel: Option<KernelSpec>,

        /// Make the series stand for its newest kernel. The old one stays, under its exact version
        #[arg(long)]
        update: bool,

        /// Fetch the emulated host's QEMU instead
        #[arg(long, conflicts_with = "kernel")]
        qemu: bool,
    },
    /// List the fetched kernels and QEMU, and your snapshots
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
    /// Empty the cache. What is needed again is fetched or made again
    #[command(after_help = "Example:\n  vmprof image clear --snapshots")]
    Clear {
        /// Remove your snapshots alone
        #[arg(long)]
        snapshots: bool,
    },
}

impl Image {
    pub fn run(&self) -> Result<ExitCode> {
        let cache = Cache::open()?;
        match &self.action {
            Action::Fetch {
                update, qemu: true, ..
            } => {
                eprintln!("vmprof: QEMU is {}", cache.fetch_qemu(*update)?.version);
                Ok(ExitCode::SUCCESS)
            }
            Action::Fetch { kernel, update, .. } => {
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
            Action::List => print(&(kernels(&cache) + &emulated_host(&cache)?)),
            Action::Clear { snapshots } => clear(&cache, *snapshots),
            Action::Path { kernel, elf } => {
                let kernel = cache.kernel(&kernel.clone().unwrap_or_default(), None)?;
                print(&format!(
                    "{}\n",
                    if *elf { kernel.elf } else { kernel.image }.display()
                ))
            }
        }
    }
}

fn clear(cache: &Cache, snapshots_alone: bool) -> Result<ExitCode> {
    let (snapshots, _) = crate::backend::snapshots(cache)?;
    let folder = snapshots.dir().display();
    (snapshots.clear()).with_context(|| format!("cannot remove {folder}"))?;
    if snapshots_alone {
        eprintln!("vmprof: cleared {folder}");
    } else {
        cache.clear()?;
        eprintln!("vmprof: cleared {}", cache.dir().display());
    }
    Ok(ExitCode::SUCCESS)
}

fn emulated_host(cache: &Cache) -> Result<String> {
    let mut text = String::new();
    if let Some(qemu) = cache.stored_qemu() {
        text += &format!("\nQEMU {}\n", qemu.version);
    }
    let snapshots = crate::backend::snapshots(cache)?.0.list();
    let line = |size: &str, used: &str, what: &str| format!("{size:<15} {used:<15} {what}\n");
    if !snapshots.is_empty() {
        text += &format!("\n{}", line("SIZE", "LAST USED", "SNAPSHOT OF"));
    }
    for snapshot in snapshots {
        let idle = HumanDuration(snapshot.last_used.elapsed().unwrap_or_default());
        text += &line(
            &HumanBytes(snapshot.bytes).to_string(),
            &format!("{idle} ago"),
            &printable(snapshot.description.as_deref().unwrap_or("(damaged)")),
        );
    }
    Ok(text)
}

fn kernels(cache: &Cache) -> String {
    let kernels = cache.stored_kernels();
    if kernels.is_empty() {
        eprintln!(
            "vmprof: no kernel in {}; `vmprof image fetch` gets one",
            cache.dir().display()
        );
        return String::new();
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
    text
}
