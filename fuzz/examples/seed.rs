//! Writes a seed corpus for each target into `fuzz/corpus/`, where cargo-fuzz looks for it.

use std::fs;
use std::path::Path;

use agent::protocol::{
    ByteBuf, CpuCounts, FromAgent, JitSymbol, Mark, Marking, Scope, Stream, TaskChange, TaskEvent,
    encode,
};

fn main() -> std::io::Result<()> {
    let corpora = [
        ("agent_protocol", agent_streams()),
        ("demangle", mangled_names()),
        ("elf_symbols", programs()),
        ("file_server", scripts(64)),
        ("guest_memory", scripts(50)),
        ("hotspot_frames", scripts(50)),
        ("jit_dump", vec![walker_harness::jit_dumps::example(0)]),
        ("kernel_image", images_harness::small_images()),
        ("kernel_tables", scripts(50)),
        ("network", scripts(256)),
        ("perf_map", vec![b"7f00 10 one\r\n0x80 0x8 t w o\n".into()]),
        ("pmu_msrs", scripts(512)),
        ("python_frames", scripts(50)),
        ("recording", records()),
        ("ruby_frames", scripts(50)),
        ("unwind_table", scripts(50)),
        ("v8_frames", scripts(50)),
        ("virtio_devices", scripts(128)),
        ("virtio_net", scripts(67)),
        (
            "zip_header",
            vec![[&b"PK\x03\x04"[..], &[0; 22], b"\x01\0\0\0a"].concat()],
        ),
    ];
    for (target, seeds) in corpora {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("corpus/{target}"));
        fs::create_dir_all(&folder)?;
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(folder.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}

/// For the targets that hold a real input themselves, and take any bytes as changes to it.
fn scripts(length: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut script = |_| (0..length).map(|_| random.u8(..)).collect();
    (0..128).map(&mut script).collect()
}

fn mangled_names() -> Vec<Vec<u8>> {
    let rows = include_str!("../../demangle/tests/names.tsv").lines();
    rows.filter_map(|row| Some(row.split_once('\t')?.0.into()))
        .collect()
}

fn agent_streams() -> Vec<Vec<u8>> {
    let (time_ns, pid, name) = (1 << 30, 77, ByteBuf::from("name"));
    let change = TaskChange::Exec {
        name: name.clone(),
        argv: vec![name.clone(); 2],
    };
    let symbol = JitSymbol {
        start: 1 << 40,
        size: 64,
        name: name.clone(),
    };
    let messages = [
        FromAgent::Starting { time_ns, pid },
        FromAgent::Output {
            stream: Stream::Stdout,
            bytes: name,
        },
        FromAgent::Tasks(vec![TaskEvent {
            time_ns,
            pid,
            tid: pid,
            change,
        }]),
        FromAgent::Mark(Marking {
            time_ns,
            mark: Mark::Begin("region".into()),
            scope: Scope::Process(7),
            is_prompt: true,
        }),
        FromAgent::JitSymbols {
            time_ns,
            pid,
            symbols: vec![symbol],
        },
        FromAgent::Counters {
            time_ns,
            cpus: vec![CpuCounts::default(); 2],
        },
    ];
    let stream = |message| {
        // The first byte is the size of the pieces.
        let mut bytes = vec![7];
        encode(message, &mut bytes);
        bytes
    };
    messages.iter().map(stream).collect()
}

fn programs() -> Vec<Vec<u8>> {
    let sandbox = images_harness::Sandbox::new();
    sandbox.write(
        "p.c",
        include_str!("../../profile/tests/recordings/program.c"),
    );
    let options = [
        "-g",
        "-gdwarf-4",
        "-g -gz",
        "-g -shared -fPIC",
        "-g -no-pie",
        "-s",
        "-g -m32",
        "-g -gsplit-dwarf",
    ];
    let changes = [
        "objcopy --compress-debug-sections=zstd p",
        "objcopy --compress-debug-sections=zlib-gnu p",
        "objcopy --only-keep-debug p",
        "cp p q; dwz -m common p q",
        "objcopy --only-keep-debug p m; xz -f m; strip p; objcopy --add-section .gnu_debugdata=m.xz p",
    ];
    let build =
        |(options, change)| sandbox.sh(&format!("gcc -O2 {options} p.c -o p; {change}; cat p"));
    let plain = options.map(|it| (it, "true")).into_iter();
    plain
        .chain(changes.map(|it| ("-g", it)))
        .map(build)
        .collect()
}

/// The beginnings of a released recording's chunks, its whole body, and the chunks of ones with scripts and waits.
fn records() -> Vec<Vec<u8>> {
    let file = include_bytes!("../../profile/tests/formats/v1.data");
    let chunks = profile_harness::framing::chunks(file).into_iter();
    let beginnings = chunks.flat_map(|(records, _)| {
        [16, 256, 4096].map(|length| records[..length.min(records.len())].to_vec())
    });
    let examples = [
        profile_harness::scripts::example(),
        profile_harness::waits::example(),
    ];
    let examples = (examples.into_iter())
        .flat_map(|it| profile_harness::framing::chunks(&it.finish()))
        .map(|(records, _)| records);
    beginnings
        .chain([file, profile_harness::stripped::RECORDING].map(|it| it[12..].to_vec()))
        .chain(examples)
        .collect()
}
