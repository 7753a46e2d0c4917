//! `vmprof doctor`: what this host and a kernel can do, and the fix for what they cannot.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use emulated_host::{Lack, Origin, Qemu, Sandbox};
use guest_walker::KernelTables;
use images::{Cache, Kernel, KernelSpec, Severity};
use pmu::NoSource;
use pmu::event::Counter;
use profile::Host;
use serde::Serialize;
use serde_json::json;

use super::self_test::SelfTest;
use crate::backend::{self, probe_kvm};
use crate::cli::options::{HostOption, hosts};
use crate::cli::stdout::print;
use crate::collect::{KernelFiles, explain_lack};

/// Explain what this host and a kernel can do, and how to fix what they cannot
#[derive(Args, Debug)]
#[command(
    after_help = "The exit status is 1 if no command could run in a guest, or if the self-test fails.

Examples:
  vmprof doctor
  vmprof doctor --self-test
  vmprof doctor --kernel ~/linux --json"
)]
pub struct Doctor {
    /// The kernel to check, fetching it if need be [default: 6.12, if it is cached]
    #[arg(long, value_name = "K")]
    kernel: Option<KernelSpec>,

    /// The kernel's modules, installed or in a build tree
    #[arg(long, value_name = "DIR", requires = "kernel")]
    modules: Option<PathBuf>,

    /// Also run short workloads whose profile is known, and say whether each comes out right
    #[arg(long)]
    self_test: bool,

    /// The host for the self-test [default: auto]
    #[arg(long, value_parser = hosts(), requires = "self_test", ignore_case = true)]
    host: Option<HostOption>,

    /// Write JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// vmprof works, without something.
    Limited,
    Failed,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    finding: String,
    fix: Option<String>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn note(&mut self, name: &str, status: Status, finding: impl ToString) {
        self.0.push(Check {
            name: name.into(),
            status,
            finding: finding.to_string(),
            fix: None,
        });
    }

    fn confinement(&mut self, name: &str, in_force: &str, lack: Option<Lack>) {
        match lack {
            None => self.note(name, Status::Ok, in_force),
            Some(lack) => self.problem(name, Status::Limited, format!("off, since {lack}")),
        }
    }

    /// vmprof's messages give the cause, a semicolon and the fix.
    fn problem(&mut self, name: &str, status: Status, message: impl ToString) {
        let message = message.to_string();
        let (finding, fix) = message.split_once("; ").unzip();
        let (finding, fix) = (
            finding.unwrap_or(&message).to_owned(),
            fix.map(str::to_owned),
        );
        self.0.push(Check {
            name: name.into(),
            status,
            finding,
            fix,
        });
    }
}

impl Doctor {
    pub fn run(&self) -> Result<ExitCode> {
        let mut checks = Checks::default();
        let cache = Cache::open();
        let host = check_host(cache.as_ref().ok(), &mut checks);
        match cache {
            Ok(cache) => self.check_cache(&cache, &mut checks),
            Err(error) => checks.problem("cache", Status::Failed, error),
        }
        let works = checks.0.iter().all(|check| check.status != Status::Failed);
        let self_test = self.self_test.then(|| self.test_itself()).transpose()?;
        print(&if self.json {
            let mut report = json!({"works": works, "host": host, "checks": checks.0});
            if let Some(self_test) = &self_test {
                report["self_test"] = serde_json::to_value(self_test)?;
            }
            format!("{report:#}\n")
        } else {
            text(&checks.0) + &self_test.as_ref().map(SelfTest::text).unwrap_or_default()
        })?;
        Ok(if works && self_test.is_none_or(|it| it.has_passed()) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    fn test_itself(&self) -> Result<SelfTest> {
        let host = self.host.flatten();
        let host_name = host.map(|it| if it == Host::Kvm { "kvm" } else { "emulated" });
        let kernel = self.kernel.as_ref().map(|kernel| match kernel {
            KernelSpec::Path(path) => path.into(),
            named => named.to_string().into(),
        });
        let options: [(_, Option<OsString>); 3] = [
            ("--host", host_name.map(Into::into)),
            ("--kernel", kernel),
            ("--modules", self.modules.clone().map(Into::into)),
        ];
        let given = options
            .into_iter()
            .filter_map(|(name, value)| Some([name.into(), value?]));
        SelfTest::run(given.flatten().collect(), &backend::sources(host))
    }

    fn check_cache(&self, cache: &Cache, checks: &mut Checks) {
        let dir = cache.dir().display();
        match tempfile::tempfile_in(cache.dir()) {
            Ok(_) => checks.note("cache", Status::Ok, dir),
            Err(cause) => {
                let message = format!(
                    "cannot write to {dir}: {cause}; set VMPROF_CACHE to a writable folder"
                );
                checks.problem("cache", Status::Limited, message);
            }
        }
        // Asking what is wrong should not start a download.
        let spec = self.kernel.clone().unwrap_or_default();
        if self.kernel.is_none() && cache.would_fetch(&spec) {
            let finding = format!("{spec} will be fetched from Debian when it is first needed");
            return checks.note("kernel", Status::Ok, finding);
        }
        match cache.kernel(&spec, self.modules.as_deref()) {
            Ok(kernel) => {
                checks.note(
                    "kernel",
                    Status::Ok,
                    format!("{} from {}", kernel.release, kernel.image.display()),
                );
                check_options(&kernel, checks);
                if let Err(error) = check_tables(cache, &kernel, checks) {
                    checks.problem("stacks", Status::Limited, format!("{error:#}"));
                }
            }
            Err(error) => checks.problem("kernel", Status::Failed, error),
        }
    }
}

/// Returns what `--host auto` will choose.
fn check_host(cache: Option<&Cache>, checks: &mut Checks) -> Option<&'static str> {
    let kvm = probe_kvm();
    match &kvm {
        Ok(()) => checks.note("kvm", Status::Ok, "guests run on hardware"),
        Err(why) => {
            let message = format!(
                "{why}, so guests are emulated and their clock counts instructions; {}",
                why.remedy()
            );
            checks.problem("kvm", Status::Limited, message);
        }
    }

    let (host, without_qemu) = if kvm.is_ok() {
        (Host::Kvm, Status::Limited)
    } else {
        (Host::Emulated, Status::Failed)
    };
    check_engines_sandbox(host, checks);
    let has_qemu = cache.is_some_and(|cache| check_qemu(cache, without_qemu, checks));

    let sources = backend::sources(Some(host));
    match sources.hardware() {
        Ok(()) => checks.note("host-pmu", Status::Ok, "counters count real events"),
        Err(why) if sources.needs_user_mode(Counter::Cycles) => {
            let finding = format!("only counters with :u count real events, since {why}");
            checks.note("host-pmu", Status::Limited, finding);
        }
        Err(why) => {
            let fix = match why {
                NoSource::Forbidden => "",
                _ => "; for real counts use hardware KVM on a machine that has a PMU",
            };
            let others = match why {
                NoSource::Forbidden => "are not counted",
                _ => "are simulated",
            };
            let message =
                format!("{why}, so cycle counters measure time and other events {others}{fix}");
            checks.problem("host-pmu", Status::Limited, message);
        }
    }
    kvm.map(|()| "kvm").ok().or(has_qemu.then_some("emulated"))
}

/// Says which QEMU is used and why. Returns whether there is one.
fn check_qemu(cache: &Cache, without: Status, checks: &mut Checks) -> bool {
    const PURPOSE: &str = "for the emulated host and --deterministic";
    if Qemu::would_fetch(cache) {
        let finding = format!("QEMU {PURPOSE} will be fetched from Debian when it is first needed");
        checks.note("qemu", Status::Ok, finding);
        check_qemus_sandbox(&Sandbox::of_fetched(Vec::new()), checks);
        return true;
    }
    let qemu = match Qemu::choose_without_fetching(cache) {
        Ok(qemu) => qemu,
        Err(error) => {
            checks.problem("qemu", without, error);
            return false;
        }
    };
    let why = match &qemu.origin {
        Origin::Named => "which VMPROF_QEMU names".into(),
        Origin::Fetched(_) => "which vmprof fetched".into(),
        Origin::System { why_not_fetched } => format!("from PATH, since {why_not_fetched}"),
    };
    let (version, path) = (qemu.version(), qemu.path().display());
    let finding = format!("QEMU {version} {PURPOSE}: {path}, {why}");
    checks.note("qemu", Status::Ok, finding);
    if let Some(warning) = qemu.warning() {
        checks.problem("qemu-faults", Status::Limited, warning);
    }
    check_qemus_sandbox(&Sandbox::of(&qemu), checks);
    true
}

fn check_engines_sandbox(host: Host, checks: &mut Checks) {
    // The emulated host's kernel is Debian's.
    let has_filter = host == Host::Emulated || engine::host_has_seccomp();
    checks.confinement(
        "engine-seccomp",
        "the engine runs under an allow-list, and can open no file or socket",
        (!has_filter).then_some(Lack::Seccomp),
    );
}

fn check_qemus_sandbox(sandbox: &Sandbox, checks: &mut Checks) {
    checks.confinement(
        "qemu-seccomp",
        "QEMU runs under its own filter, and can start no program",
        sandbox.filter.err(),
    );
    checks.confinement(
        "qemu-landlock",
        "QEMU can open only its own files and the run's",
        sandbox.files.as_ref().err().copied(),
    );
}

fn check_options(kernel: &Kernel, checks: &mut Checks) {
    let missing = kernel.missing_options();
    if kernel.config.is_none() {
        let message = format!(
            "no configuration was found, so only drivers were checked; put it beside the kernel as config-{}",
            kernel.release
        );
        checks.problem("config", Status::Limited, message);
    } else if missing.is_empty() {
        checks.note("config", Status::Ok, "has every option that vmprof uses");
    }
    if let Some(dir) = &kernel.modules {
        checks.note("modules", Status::Ok, dir.display());
    }
    for requirement in missing {
        let option = requirement.options[0];
        let status = match requirement.severity {
            Severity::Fatal => Status::Failed,
            Severity::Limiting => Status::Limited,
        };
        let fix = match kernel.config.as_ref().map(|config| config.option(option)) {
            Some(images::Driver::Module) => "give --modules, since it is built as a module".into(),
            Some(_) => format!("build the kernel with CONFIG_{option}=y"),
            None => format!("give --modules, or build the kernel with CONFIG_{option}=y"),
        };
        checks.problem(
            &format!("CONFIG_{option}"),
            status,
            format!("missing, so {}; {fix}", requirement.loss),
        );
    }
}

/// What is really in the image, whatever its configuration says.
fn check_tables(cache: &Cache, kernel: &Kernel, checks: &mut Checks) -> Result<()> {
    let tables =
        KernelTables::from_bytes(fs::read(KernelFiles::get(cache, kernel, None)?.tables)?)?;
    if tables.missing().is_empty() {
        checks.note(
            "stacks",
            Status::Ok,
            "kernel and user stacks, with symbols and task names",
        );
    }
    for missing in tables.missing() {
        checks.note("stacks", Status::Limited, explain_lack(missing));
    }
    match tables.every_rdpmc() {
        Ok([]) => checks.note("guest-pmu", Status::Limited, "the kernel has no PMU driver"),
        Ok(_) => checks.note(
            "guest-pmu",
            Status::Ok,
            "the guest's perf gets a virtual PMU",
        ),
        Err(why) => checks.note(
            "guest-pmu",
            Status::Limited,
            format!("none can be offered: {why}"),
        ),
    }
    Ok(())
}

fn text(checks: &[Check]) -> String {
    let width = checks
        .iter()
        .map(|check| check.name.len())
        .max()
        .unwrap_or(0);
    let lines = |Check {
                     name,
                     status,
                     finding,
                     fix,
                 }: &Check| {
        let status = match status {
            Status::Ok => "ok",
            Status::Limited => "limited",
            Status::Failed => "FAILED",
        };
        let fix = fix
            .as_ref()
            .map(|fix| format!("{:8} {:width$}  fix: {fix}\n", "", ""));
        format!(
            "{status:8} {name:width$}  {finding}\n{}",
            fix.unwrap_or_default()
        )
    };
    checks.iter().map(lines).collect()
}
