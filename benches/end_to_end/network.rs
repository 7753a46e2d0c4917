//! The speed of a published port, beside that of QEMU's own user networking.

use std::io::{Read, Write};
use std::net::TcpListener;

use images::{Cache, Initramfs, KernelSpec};

use crate::support::Scratch;
use crate::support::peer::{Background, Peer};
use crate::timing::{median, timed};

const STREAM_MEBIBYTES: u32 = 128;
const ROUND_TRIPS: u32 = 1000;
const CONNECTIONS: u32 = 300;

pub fn beside_qemu(scratch: &Scratch) {
    scratch.compile("peer.c", "peer", &["-static"]);
    for (clock, qemus_clock) in [("instructions", "-icount shift=0,sleep=on"), ("wall", "")] {
        let options = format!("run --host emulated --clock {clock} --publish 0:7 ./peer 7");
        let mut guest = Background::vmprof(scratch, &options, &[]);
        let port = guest.port_for("7");
        measure(&format!("vmprof, {clock}"), guest, port);

        let free = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
        let port = free.unwrap().port();
        measure(
            &format!("QEMU, {clock}"),
            qemu(scratch, qemus_clock, port),
            port,
        );
    }
}

fn measure(name: &str, mut guest: Background, port: u16) {
    guest.wait_for("listening");
    let (peer, bytes) = (Peer::Published(port), u64::from(STREAM_MEBIBYTES) << 20);
    let rate = |count: u32, work: &mut dyn FnMut()| {
        f64::from(count) / median((0..3).map(|_| timed(&mut *work).0).collect())
    };
    let echo = |mut stream: &std::net::TcpStream| {
        stream.write_all(b"!").unwrap();
        stream.read_exact(&mut [0]).unwrap();
    };
    let stream = peer.ask("echo");
    stream.set_nodelay(true).unwrap();
    println!(
        "{name}: {:.0} MiB/s in, {:.0} MiB/s out, {:.0} round trips/s, {:.0} connections/s",
        rate(STREAM_MEBIBYTES, &mut || peer.upload(bytes, 0)),
        rate(STREAM_MEBIBYTES, &mut || peer.download(bytes, 0)),
        rate(ROUND_TRIPS, &mut || (0..ROUND_TRIPS)
            .for_each(|_| echo(&stream))),
        rate(CONNECTIONS, &mut || (0..CONNECTIONS)
            .for_each(|_| peer.download(8, 0))),
    );
}

/// The same QEMU, processor and kernel, with no KVM between them. Its guest can open nothing.
fn qemu<'a>(scratch: &'a Scratch, clock: &str, port: u16) -> Background<'a> {
    let cache = Cache::open().unwrap();
    let kernel = cache.kernel(&KernelSpec::default(), None).unwrap();
    let mut files = Initramfs::new();
    let modules = kernel.modules_for(&["virtio_pci", "virtio_net"]).unwrap();
    for (order, module) in modules.iter().enumerate() {
        files.file(&format!("/modules/{order:02}.ko"), 0o644, &module.bytes);
    }
    let init = "#!/busybox sh
        for module in /modules/*; do /busybox insmod $module; done
        /busybox ifconfig eth0 10.0.2.15 && exec /peer 7";
    files.file("/init", 0o755, init.as_bytes());
    for (inside, path) in [
        ("/busybox", "/bin/busybox".into()),
        ("/peer", scratch.path("peer")),
    ] {
        files.file(inside, 0o755, &std::fs::read(path).unwrap());
    }
    scratch.write("initramfs", files.finish());
    let options = format!(
        "-nodefaults -no-reboot -display none -accel tcg -cpu max,-erms,-fsrm,-mpx,-pku -m 1G {clock}
        -serial stdio -device virtio-net-pci,netdev=user,romfile=
        -netdev user,id=user,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:7 -append"
    );
    let mut qemu = cache.fetch_qemu(false).unwrap().command();
    qemu.args(options.split_whitespace())
        .stdin(std::process::Stdio::null());
    qemu.args(["console=ttyS0 quiet panic=-1", "-kernel"])
        .arg(&kernel.elf);
    Background::start(
        scratch,
        "qemu",
        qemu.arg("-initrd").arg(scratch.path("initramfs")),
    )
}
