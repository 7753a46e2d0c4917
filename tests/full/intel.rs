//! The whole product on a real `kvm_intel`, which Bochs can run: it emulates VT-x with EPT.

use std::fs;
use std::path::Path;

use images::{Cache, Initramfs, Kernel};

use crate::support::{Ran, Scratch, VMPROF};

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin:/usr/bin VMPROF_CACHE=/cache
mkdir -p /proc /sys /tmp
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs devtmpfs /dev
for module in /host/*.ko; do insmod $module; done
cd /work
{
    vmprof record --guest-user --kernel /guest/vmlinux --memory 384M --timeout 2m sh -e script </dev/null
    echo status $?
    vmprof info --json | tr -d '\n' | sed 's/^/info /'; echo
    vmprof export --format folded -P counted | sed 's/^/stack /'
    echo ept $(cat /sys/module/kvm_intel/parameters/ept)
} >/tmp/results 2>&1
cat /tmp/results
sleep 1
poweroff -f
"#;

const SCRIPT: &str = r#"
./counted split 3
dmesg | sed -n 's/.*Performance Events:/driver/p; s/.*page tables isolation:/pti/p'
pmis() { awk '$1 == "PMI:" { print $2 }' /proc/interrupts; }
cp counted other
for n in 10 20; do perf stat -x ' ' -e cycles ./other spin $n 2>&1 | sed "s/ .*//; s/^/cycles-$n /"; done
perf record -q -N -B --no-bpf-event -o /tmp/data -e cycles -F 500 -g ./other spin 50
perf script -i /tmp/data -G -F ip,sym | awk '/ hot$/ { hot++ } END { print "samples", NR; print "hot", hot }'
echo pmis $(pmis)
echo complaints $(dmesg | grep -c -i -E 'oops|BUG:|unknown reason|unchecked MSR')
"#;

fn add_program(initramfs: &mut Initramfs, scratch: &Scratch, from: &str, to: &str) {
    initramfs.file(to, 0o755, &fs::read(from).unwrap());
    let libraries = Ran::of(scratch.command("ldd").arg(from)).text();
    for library in libraries
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
    {
        initramfs.file(library, 0o755, &fs::read(library).unwrap());
    }
}

/// The guest's kernel comes unpacked and with its tables, since Bochs is a hundred times slower.
fn add_guest_kernel(initramfs: &mut Initramfs, cache: &Cache, kernel: &Kernel) {
    let release = &kernel.release;
    let config = format!("config-{release}");
    initramfs.file("guest/vmlinux", 0o644, &fs::read(&kernel.elf).unwrap());
    initramfs.file(
        &format!("guest/{config}"),
        0o644,
        &fs::read(kernel.image.with_file_name(&config)).unwrap(),
    );
    for module in kernel
        .modules_for(&["virtio_mmio", "virtio_console", "virtiofs", "overlay"])
        .unwrap()
    {
        initramfs.file(
            &format!("lib/modules/{release}/{}.ko", module.name),
            0o644,
            &module.bytes,
        );
    }
    for entry in fs::read_dir(cache.dir().join("derived")).unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with(&kernel.build_id) {
            initramfs.file(
                &format!("cache/derived/{name}"),
                0o644,
                &fs::read(entry.path()).unwrap(),
            );
        }
    }
}

/// Returns the serial console's log.
fn boot_bochs(scratch: &Scratch, kernel: &Path, initramfs: &[u8]) -> String {
    scratch.sh(
        "mkdir cd; cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 cd",
    );
    fs::copy(kernel, scratch.path("cd/linux")).unwrap();
    scratch.write("cd/initrd", initramfs);
    scratch.write(
        "cd/isolinux.cfg",
        "default host
        label host
        kernel linux
        append initrd=initrd console=ttyS0,115200 quiet nokaslr mitigations=off cryptomgr.notests panic=-1 reboot=t
        ",
    );
    scratch.sh(
        "xorriso -as mkisofs -quiet -o cd.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table cd",
    );
    scratch.write(
        "bochsrc",
            "cpu: model=corei7_haswell_4770, count=1, ips=200000000, reset_on_triple_fault=0, ignore_bad_msrs=1
            memory: guest=1536, host=1536
            ata0-master: type=cdrom, path=cd.iso, status=inserted
            boot: cdrom
            clock: sync=none
            display_library: term
            sound: driver=dummy
            com1: enabled=1, mode=file, dev=serial.log
            log: /dev/null
            ",
    );
    // Debian's Bochs starts in its debugger, and exits with 1 when the machine powers off.
    scratch.write("debugger", "c\nquit\n");
    let mut bochs = scratch.command("timeout");
    bochs.args("-s KILL 30m bochs-bin -q -f bochsrc -rc debugger".split(' '));
    let ran = Ran::of(bochs.env("TERM", "vt100"));
    fs::read_to_string(scratch.path("serial.log")).expect(&ran.stderr)
}

#[test]
fn vmprof_and_the_guests_perf_run_on_kvm_intel() {
    let (scratch, cache) = (Scratch::new(), Cache::open().unwrap());
    let [host, guest] =
        ["6.1", "6.12"].map(|series| cache.kernel(&series.parse().unwrap(), None).unwrap());
    scratch.vmprof(&["doctor", "--kernel", "6.12"]).ok();
    scratch.compile("counted.c", "counted", &[]);

    let mut initramfs = Initramfs::new();
    initramfs
        .file("init", 0o755, INIT.as_bytes())
        .char_device("dev/console", 5, 1);
    initramfs.file("work/script", 0o644, SCRIPT.as_bytes());
    add_program(&mut initramfs, &scratch, "/bin/busybox", "bin/busybox");
    add_program(&mut initramfs, &scratch, VMPROF, "bin/vmprof");
    add_program(&mut initramfs, &scratch, "/usr/bin/perf", "bin/perf");
    add_program(
        &mut initramfs,
        &scratch,
        scratch.path("counted").to_str().unwrap(),
        "work/counted",
    );
    add_guest_kernel(&mut initramfs, &cache, &guest);
    for (order, module) in host.modules_for(&["kvm_intel"]).unwrap().iter().enumerate() {
        initramfs.file(&format!("host/{order}.ko"), 0o644, &module.bytes);
    }
    let log = boot_bochs(&scratch, &host.image, &initramfs.finish());
    println!("{log}");

    let values = |name: &str| -> Vec<&str> {
        log.lines()
            .filter_map(|line| Some(line.strip_prefix(name)?.strip_prefix(' ')?.trim()))
            .collect()
    };
    let number = |name: &str| values(name)[0].parse::<f64>().unwrap();
    assert_eq!(
        [values("status"), values("ept"), values("pti")],
        [["0"], ["Y"], ["enabled"]]
    );
    assert!(values("driver")[0].ends_with("Intel PMU driver."));
    assert_eq!(
        (number("complaints"), number("samples")),
        (0.0, number("pmis"))
    );
    assert!(number("samples") >= 100.0 && number("hot") > number("samples") / 2.0);
    assert!((1.7..2.3).contains(&(number("cycles-20") / number("cycles-10"))));

    let info: serde_json::Value = serde_json::from_str(values("info")[0]).unwrap();
    assert_eq!(
        (info["host"].as_str(), info["pmis"].as_f64()),
        (Some("kvm"), Some(number("pmis")))
    );
    let samples = |wanted: &dyn Fn(&str) -> bool| -> u64 {
        let stacks = values("stack")
            .into_iter()
            .filter_map(|line| line.rsplit_once(' '));
        stacks
            .filter(|(stack, _)| wanted(stack))
            .map(|(_, count)| count.parse::<u64>().unwrap())
            .sum()
    };
    assert!(samples(&|stack| stack.contains(";main;") && stack.ends_with(";hot")) >= 300);
    let in_read = samples(&|stack| stack.contains(";read_zero_[k]"));
    let from_main = samples(&|stack| stack.contains(";read_zero_[k]") && stack.contains(";main;"));
    assert!(
        in_read >= 100 && from_main * 100 >= in_read * 99,
        "{from_main} of {in_read}"
    );
}
