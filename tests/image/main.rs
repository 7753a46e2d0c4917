//! `vmprof image`, `doctor` and `list`, with real apt on a repository that the test makes.

mod building;
mod home;
mod mirror;

use std::process::{Command, Output, Stdio};

use serde_json::Value;

use home::Home;

fn refusal(output: Output) -> String {
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), message.lines().count()),
        (Some(1), 1),
        "{message}"
    );
    message
}

#[test]
fn a_series_is_fetched_once_and_changes_only_when_asked() {
    let home = Home::new();
    home.publish("6.12.9");
    home.publish("6.12.10");
    let start = |_| {
        home.command("image path")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    let racers: Vec<_> = (0..4).map(start).collect();
    let mut downloads = 0;
    for racer in racers {
        let output = racer.unwrap().wait_with_output().unwrap();
        assert!(
            output.stdout.ends_with(b"/vmlinuz-6.12.10-cloud-amd64\n"),
            "{output:?}"
        );
        downloads += String::from_utf8(output.stderr)
            .unwrap()
            .matches("fetching kernel")
            .count();
    }
    assert_eq!(downloads, 1);

    home.publish("6.12.11");
    home.stdout("image fetch 6.12.9");
    home.stdout("image fetch 6.12");
    assert!(home.stdout("image path 6.12").contains("6.12.10"));
    home.stdout("image fetch --update");
    let listing = home.stdout("image list");
    let rows = listing
        .lines()
        .skip(1)
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "));
    assert!(
        rows.eq([
            "- 6.12.9-cloud-amd64 6.12.9-1",
            "- 6.12.10-cloud-amd64 6.12.10-1",
            "6.12 6.12.11-cloud-amd64 6.12.11-1",
        ]),
        "{listing}"
    );

    let message = refusal(home.run("image fetch 6.12.1"));
    assert!(
        message.contains("no package offers kernel 6.12.1; try 6.12.11"),
        "{message}"
    );
    home.sh("rm -r repository");
    assert!(home.stdout("image path 6.12.10").contains("6.12.10"));
    assert!(refusal(home.run("image fetch 6.1")).contains("cannot fetch a kernel"));
}

#[test]
fn an_altered_package_is_not_cached() {
    let home = Home::new();
    home.publish("6.1.5");
    home.sh("printf x | dd of=repository/6.1.5.deb bs=1 seek=200 conv=notrunc");
    let output = home.run("image fetch 6.1");
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("Hash Sum mismatch"),
        "{output:?}"
    );
    assert_eq!(home.stdout("image list"), "");
}

#[test]
fn a_damaged_kernel_is_unpacked_again_or_blamed_on_the_cache() {
    let home = Home::new();
    home.publish("6.12.9");
    home.stdout("image fetch");
    home.sh("for kernel in .cache/vmprof/kernels/*/boot/vmlinuz-*; do gzip <$kernel >packed; cp packed $kernel; done");
    let elf = home.stdout("image path --elf");
    let whole = std::fs::read(elf.trim_end()).unwrap();
    std::fs::write(elf.trim_end(), &whole[..100]).unwrap();
    let said = String::from_utf8(home.run("image path --elf").stderr).unwrap();
    assert!(said.ends_with("is damaged; making it again\n"), "{said}");
    assert_eq!(std::fs::read(elf.trim_end()).unwrap(), whole);

    home.sh("truncate -s 100 .cache/vmprof/kernels/*/boot/vmlinuz-*");
    assert!(refusal(home.run("image path")).contains("is damaged; run `vmprof image clear`"));
}

#[test]
fn doctor_names_each_missing_option_with_its_loss_and_fix() {
    let home = Home::new();
    home.publish("6.1.5");
    assert!(home.stdout("doctor").contains("6.12 will be fetched"));

    let output = home.run("doctor --kernel 6.1 --json");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), &report["works"]),
        (Some(1), &false.into())
    );
    let checks = report["checks"].as_array().unwrap();
    let check = |name: &str| {
        let check = checks.iter().find(|check| check["name"] == name)?;
        Some(
            ["status", "finding", "fix"]
                .map(|field| check[field].as_str().unwrap())
                .join(" | "),
        )
    };
    assert_eq!(check("CONFIG_ACPI"), None);
    assert_eq!(
        check("CONFIG_VIRTIO_FS").unwrap(),
        "failed | missing, so the guest cannot see the host's files | \
         give --modules, since it is built as a module"
    );
    assert_eq!(
        check("CONFIG_SMP").unwrap(),
        "limited | missing, so the guest uses one vCPU | build the kernel with CONFIG_SMP=y"
    );
}

#[test]
fn doctor_finds_nothing_lacking_in_the_default_kernel() {
    let mut doctor = Command::new(env!("CARGO_BIN_EXE_vmprof"));
    let output = doctor
        .args(["doctor", "--kernel", "6.12", "--json"])
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap().iter();
    let passed = checks
        .filter(|check| check["status"] == "ok")
        .map(|check| &check["name"]);
    let passed: Vec<_> = passed.filter_map(Value::as_str).collect();
    assert!(
        passed.ends_with(&["kernel", "config", "modules", "stacks", "guest-pmu"]),
        "{report}"
    );
    assert!(output.status.success());
}

#[test]
fn what_list_shows_without_a_source_is_refused() {
    let home = Home::new();
    let events: Vec<Value> =
        serde_json::from_str(&home.stdout("list --host emulated --json")).unwrap();
    let source = |name: &str| &events.iter().find(|event| event["name"] == name).unwrap()["source"];
    assert_eq!(
        ["cycles", "instructions", "rHEX"].map(source),
        [&Value::from("tsc"), &Value::from("simulated"), &Value::Null]
    );
    for subcommand in ["stat", "record"] {
        let output = home.run(&format!("{subcommand} --host emulated -e rc0 -- true"));
        assert_eq!(output.status.code(), Some(125));
        assert_eq!(
            String::from_utf8_lossy(&output.stderr),
            "vmprof: cannot count rc0: the emulated host has no PMU; `vmprof list` shows what can be\n"
        );
    }
}
