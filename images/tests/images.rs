//! Kernels, modules and archives against the tools that really make and read them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use images::{Cache, Driver, Error, ImageError, Initramfs, Kernel, KernelSpec, Vmlinux};
use images_harness::{COMPRESSORS, RELEASE, Sandbox};
use proptest::prelude::*;

fn load_order(kernel: &Kernel, drivers: &[&str]) -> Vec<String> {
    let modules = kernel.modules_for(drivers).unwrap();
    assert!(
        modules
            .iter()
            .all(|module| module.bytes.starts_with(b"\x7fELF"))
    );
    modules.into_iter().map(|module| module.name).collect()
}

#[test]
fn every_compression_unpacks() {
    let sandbox = Sandbox::new();
    // More than one block of LZ4 and of LZO.
    let elf = sandbox.vmlinux("", 9 << 20);
    for compressor in COMPRESSORS {
        sandbox.write("bzImage", sandbox.bzimage(&elf, compressor));
        let kernel = sandbox.open("bzImage", None).unwrap();
        assert!(fs::read(&kernel.elf).unwrap() == elf, "{compressor}");
        assert_eq!((&*kernel.release, kernel.build_id.len()), (RELEASE, 40));
    }
    sandbox.sh("xz -0 <payload >vmlinux.xz");
    assert_eq!(sandbox.open("vmlinux.xz", None).unwrap().bzimage, None);
}

#[test]
fn what_is_no_kernel_is_named_as_such() {
    let sandbox = Sandbox::new();
    let elf = sandbox.vmlinux("", 4096);
    let image = sandbox.bzimage(&elf, "gzip");
    let mut arm = elf.clone();
    arm[18] = 183;
    for (bytes, expected) in [
        (&b""[..], ImageError::NotAKernel),
        (b"CONFIG_SMP=y\n", ImageError::NotAKernel),
        (&fs::read("/bin/sh").unwrap(), ImageError::NotAKernel),
        (&arm, ImageError::WrongArchitecture),
        (&elf[..2048], ImageError::Truncated),
        (&image[..image.len() - 1], ImageError::Truncated),
        (
            &sandbox.bzimage(&elf, "base64"),
            ImageError::UnknownCompression,
        ),
    ] {
        sandbox.write("file", bytes);
        match sandbox.open("file", None) {
            Err(Error::BadImage { problem, .. }) => assert_eq!(problem, expected),
            other => panic!("{other:?} is not {expected}"),
        }
    }
    sandbox.sh("mkfifo fifo; mkdir empty");
    assert!(matches!(
        sandbox.open("fifo", None),
        Err(Error::BadImage { .. })
    ));
    assert!(matches!(
        sandbox.open("empty", None),
        Err(Error::UnbuiltTree(_))
    ));
    assert!(matches!(
        sandbox.open("absent", None),
        Err(Error::NoSuchKernel(_))
    ));
}

#[test]
fn a_build_tree_gives_its_newest_kernel_with_config_symbols_and_modules() {
    let sandbox = Sandbox::new();
    sandbox.write("tree/vmlinux", sandbox.vmlinux("first", 0));
    let stripped = sandbox.sh("strip k; cat k");
    sandbox.write(
        "tree/arch/x86/boot/bzImage",
        sandbox.bzimage(&stripped, "gzip"),
    );
    sandbox.write(
        "tree/.config",
        "CONFIG_VIRTIO_MMIO=y\nCONFIG_VIRTIO_FS=m\nCONFIG_OVERLAY_FS=m\n",
    );
    sandbox.write(
        "tree/modules.order",
        "fs/virtiofs.o\nfs/fuse.o\nlib/dax-core.o\n",
    );
    sandbox.module("tree/fs/virtiofs.ko", RELEASE, "fuse");
    sandbox.module("tree/fs/fuse.ko", RELEASE, "dax-core");
    sandbox.module("tree/lib/dax-core.ko", RELEASE, "");
    sandbox.module("tree/fs/left_over.ko", "5.0", "");

    let kernel = sandbox.open("tree", None).unwrap();
    assert!(kernel.bzimage.is_some());
    assert_eq!(kernel.debug_elf, Some(sandbox.path("tree/vmlinux")));
    assert_eq!(
        load_order(&kernel, &["virtio_mmio", "virtiofs"]),
        ["dax_core", "fuse", "virtiofs"]
    );
    assert!(matches!(
        kernel.modules_for(&["overlay"]),
        Err(Error::MissingDriver { .. })
    ));
    let missing: Vec<_> = kernel
        .missing_options()
        .iter()
        .map(|it| it.options[0])
        .collect();
    assert!(missing.contains(&"OVERLAY_FS") && missing.contains(&"DEBUG_INFO_BTF"));
    assert!(!missing.contains(&"VIRTIO_FS") && !missing.contains(&"VIRTIO_MMIO"));

    sandbox.write("tree/vmlinux", sandbox.vmlinux("second", 0));
    let rebuilt = sandbox.open("tree", None).unwrap();
    assert!(rebuilt.build_id != kernel.build_id && rebuilt.bzimage.is_none());
    let stale = sandbox.open("tree/arch/x86/boot/bzImage", None).unwrap();
    assert_eq!((stale.build_id, stale.debug_elf), (kernel.build_id, None));
}

#[test]
fn modules_are_found_in_any_layout_and_must_match() {
    let sandbox = Sandbox::new();
    sandbox.write("vmlinux", sandbox.vmlinux("", 0));
    let dir = format!("root/usr/lib/modules/{RELEASE}");
    sandbox.module(&format!("{dir}/overlay.ko"), RELEASE, "helper");
    sandbox.module(&format!("{dir}/helper.ko"), RELEASE, "overlay");
    sandbox.sh(&format!("cd {dir}; xz overlay.ko; zstd -q --rm helper.ko"));
    for given in ["root", "root/usr/lib/modules", &dir] {
        let kernel = sandbox.open("vmlinux", Some(given)).unwrap();
        assert_eq!(load_order(&kernel, &["overlay"]), ["helper", "overlay"]);
    }
    sandbox.write(&format!("{dir}/modules.dep"), "overlay.ko.xz:\n");
    let indexed = sandbox.open("vmlinux", Some("root")).unwrap();
    assert_eq!(load_order(&indexed, &["overlay"]), ["overlay"]);

    sandbox.module("other/overlay.ko", "6.1.0", "");
    assert!(matches!(
        sandbox.open("vmlinux", Some("other")),
        Err(Error::ForeignModule { .. })
    ));
    sandbox.sh("mkdir none");
    assert!(matches!(
        sandbox.open("vmlinux", Some("none")),
        Err(Error::NoModules { .. })
    ));
}

#[test]
fn a_kernel_alone_shows_its_drivers_as_its_config_does() {
    for series in ["6.1", "6.12"] {
        let packaged = Cache::open()
            .unwrap()
            .kernel(&series.parse().unwrap(), None)
            .unwrap();
        assert!(packaged.missing_options().is_empty());
        let sandbox = Sandbox::new();
        fs::copy(&packaged.elf, sandbox.path("vmlinux")).unwrap();
        let alone = sandbox.open("vmlinux", None).unwrap();
        for name in [
            "virtio_mmio",
            "virtio_console",
            "virtio_blk",
            "virtiofs",
            "overlay",
            "ext4",
        ] {
            let is_built_in = |kernel: &Kernel| kernel.driver(name) == Driver::BuiltIn;
            assert_eq!(
                is_built_in(&alone),
                is_built_in(&packaged),
                "{series} {name}"
            );
        }
    }
}

#[test]
fn our_module_index_agrees_with_depmod() {
    let dependencies = |dir: &Path| -> BTreeMap<String, BTreeSet<String>> {
        let text = fs::read_to_string(dir.join("modules.dep")).unwrap();
        let lines = text.lines().map(|line| line.split_once(':').unwrap());
        lines
            .map(|(module, needs)| {
                (
                    module.into(),
                    needs.split_whitespace().map(Into::into).collect(),
                )
            })
            .collect()
    };
    let kernel = Cache::open()
        .unwrap()
        .kernel(&KernelSpec::Default, None)
        .unwrap();
    let (ours, release, sandbox) = (kernel.modules.unwrap(), kernel.release, Sandbox::new());
    let theirs = sandbox.path(&format!("lib/modules/{release}"));
    fs::create_dir_all(&theirs).unwrap();
    std::os::unix::fs::symlink(ours.join("kernel"), theirs.join("kernel")).unwrap();
    sandbox.sh(&format!("/sbin/depmod -b \"$PWD\" {release}"));
    assert!(dependencies(&ours).len() > 500);
    assert_eq!(dependencies(&ours), dependencies(&theirs));
}

#[test]
fn cpio_reads_the_initramfs() {
    let mut initramfs = Initramfs::new();
    initramfs
        .file("/a/b/init", 0o755, b"odd")
        .symlink("a/link", "b/init");
    initramfs.dir("a").char_device("dev/console", 5, 1);
    let sandbox = Sandbox::new();
    sandbox.write("archive", initramfs.finish());
    let listing = sandbox.sh("TZ=UTC LC_ALL=C cpio -tvn --quiet <archive | tr -s ' '");
    assert_eq!(
        String::from_utf8(listing)
            .unwrap()
            .replace(" Jan 1 1970", ""),
        "drwxr-xr-x 1 0 0 0 a\n\
         drwxr-xr-x 1 0 0 0 a/b\n\
         -rwxr-xr-x 1 0 0 3 a/b/init\n\
         lrwxrwxrwx 1 0 0 6 a/link -> b/init\n\
         drwxr-xr-x 1 0 0 0 dev\n\
         crw-rw-rw- 1 0 0 5, 1 dev/console\n"
    );
    assert_eq!(
        sandbox.sh("cpio -i --quiet --to-stdout a/b/init <archive"),
        b"odd"
    );
}

static SAMPLES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(images_harness::small_images);

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases: 1000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_image_is_refused_or_has_a_plain_release(
        sample: prop::sample::Index,
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..8),
    ) {
        let mut image = sample.get(&SAMPLES).clone();
        for (at, byte) in edits {
            *at.get_mut(&mut image) = byte;
        }
        if let Ok(elf) = Vmlinux::unpack(&image) && let Ok(vmlinux) = Vmlinux::parse(&elf) {
            prop_assert!(vmlinux.release().bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/'));
            prop_assert!(vmlinux.embedded_config().is_none());
        }
    }
}
