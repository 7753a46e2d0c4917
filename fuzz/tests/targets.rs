//! Builds each target, and runs it on a few seeded inputs.

use std::process::Command;

fn survives_noise(target: &str) {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let inputs = [0, 7, 64, 512].map(|length| {
        let path = folder.path().join(length.to_string());
        let bytes: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
        std::fs::write(&path, bytes).unwrap();
        path
    });
    let output = Command::new(target)
        .args(&inputs)
        .current_dir(&folder)
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{target}: {log}");
    assert_eq!(
        log.matches("Executed ").count(),
        inputs.len(),
        "{target}: {log}"
    );
}

#[test]
fn each_target_runs() {
    for target in [
        env!("CARGO_BIN_EXE_agent_protocol"),
        env!("CARGO_BIN_EXE_demangle"),
        env!("CARGO_BIN_EXE_elf_symbols"),
        env!("CARGO_BIN_EXE_file_server"),
        env!("CARGO_BIN_EXE_hotspot_frames"),
        env!("CARGO_BIN_EXE_jit_dump"),
        env!("CARGO_BIN_EXE_kernel_image"),
        env!("CARGO_BIN_EXE_kernel_tables"),
        env!("CARGO_BIN_EXE_network"),
        env!("CARGO_BIN_EXE_perf_map"),
        env!("CARGO_BIN_EXE_pmu_msrs"),
        env!("CARGO_BIN_EXE_python_frames"),
        env!("CARGO_BIN_EXE_recording"),
        env!("CARGO_BIN_EXE_ruby_frames"),
        env!("CARGO_BIN_EXE_unwind_table"),
        env!("CARGO_BIN_EXE_v8_frames"),
        env!("CARGO_BIN_EXE_virtio_devices"),
        env!("CARGO_BIN_EXE_virtio_net"),
        env!("CARGO_BIN_EXE_zip_header"),
    ] {
        survives_noise(target);
    }
}

mod needs_qemu {
    #[test]
    fn the_target_for_guest_memory_runs() {
        super::survives_noise(env!("CARGO_BIN_EXE_guest_memory"));
    }
}
