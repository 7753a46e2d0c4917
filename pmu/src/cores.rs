//! The host's PMUs for its cores: one, or on a hybrid processor one for each kind of core.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

const DEVICES: &str = "/sys/bus/event_source/devices";
const HYBRID_NAMES: [&str; 3] = ["cpu_core", "cpu_atom", "cpu_lowpower"];

/// The perf type of each kind of core. It is empty unless the processor is hybrid.
pub(crate) static HYBRID_TYPES: LazyLock<Vec<u32>> =
    LazyLock::new(|| hybrid_types(Path::new(DEVICES)));

/// Reads now what opening a counter would, for a process that is about to lose the file system.
pub fn read_host_files() {
    LazyLock::force(&HYBRID_TYPES);
}

pub(crate) fn host_has_pmu() -> bool {
    Path::new(DEVICES).join("cpu").exists() || !HYBRID_TYPES.is_empty()
}

fn hybrid_types(devices: &Path) -> Vec<u32> {
    let perf_type = |name| {
        let text = fs::read_to_string(devices.join(name).join("type")).ok()?;
        text.trim().parse().ok()
    };
    HYBRID_NAMES.into_iter().filter_map(perf_type).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_core_is_found() {
        let devices = tempfile::tempdir().unwrap();
        for (name, number) in [
            ("software", "1\n"),
            ("cpu_core", "4\n"),
            ("cpu_atom", "10\n"),
        ] {
            fs::create_dir(devices.path().join(name)).unwrap();
            fs::write(devices.path().join(name).join("type"), number).unwrap();
        }
        assert_eq!(hybrid_types(devices.path()), [4, 10]);
    }
}
