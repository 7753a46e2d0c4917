//! What a bug report must say of the machine. Nothing here names it or its user.

use std::fs;

use serde_json::Value;

/// `info` is that of a recording made here.
pub fn facts(info: Option<&Value>) -> Vec<(&'static str, String)> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (cpuinfo, os_release) = (read("/proc/cpuinfo"), read("/etc/os-release"));
    let cpu = |name| field(&cpuinfo, ':', name);
    let is_virtual = cpu("flags").split(' ').any(|flag| flag == "hypervisor");
    let recorded = |name: &str| {
        info.and_then(|info| info[name].as_str())
            .unwrap_or("unknown")
    };
    let processor = format!(
        "{} ({}, family {}, model {}, stepping {}), {}",
        cpu("model name"),
        cpu("vendor_id"),
        cpu("cpu family"),
        cpu("model"),
        cpu("stepping"),
        if is_virtual { "virtual" } else { "bare metal" },
    );
    let linux = format!(
        "{} on {}, perf_event_paranoid {}",
        read("/proc/sys/kernel/osrelease").trim(),
        field(&os_release, '=', "PRETTY_NAME").trim_matches('"'),
        read("/proc/sys/kernel/perf_event_paranoid").trim(),
    );
    let guest = format!(
        "{}, host {}, clock {}",
        recorded("kernel"),
        recorded("host"),
        recorded("clock")
    );
    let version = env!("CARGO_PKG_VERSION").into();
    vec![
        ("cpu", processor),
        ("guest", guest),
        ("linux", linux),
        ("vmprof", version),
    ]
}

fn field<'a>(text: &'a str, separator: char, name: &str) -> &'a str {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    let found = pairs.find(|(key, _)| key.trim() == name);
    found.map_or("unknown", |(_, value)| value.trim())
}
