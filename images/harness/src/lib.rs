//! Small kernels and modules, made by the tools that make real ones.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use images::{Cache, Error, Kernel, KernelSpec};
use tempfile::TempDir;

pub const RELEASE: &str = "6.99.1-test";
/// As the kernel's build runs them.
pub const COMPRESSORS: [&str; 7] = [
    "gzip -n -9",
    "bzip2 -9",
    "lzma -9",
    "xz --check=crc32 --x86 --lzma2=dict=32MiB",
    "lzop -9",
    "lz4 -l -9 - -",
    "zstd -19",
];

pub struct Sandbox(TempDir);

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("with space ").unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn sh(&self, script: &str) -> Vec<u8> {
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-ec", script])
            .current_dir(&self.0)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            output.stderr.escape_ascii()
        );
        output.stdout
    }

    /// An ELF with a kernel's addresses and banner, followed by `text`.
    pub fn vmlinux(&self, text: &str, padding: usize) -> Vec<u8> {
        let banner = format!(".asciz \"Linux version {RELEASE} (a@b) {text}\"");
        self.write(
            "k.s",
            format!(".globl _start\n_start: {banner}\n.fill {padding}, 1, 0x90\n"),
        );
        self.sh("gcc -nostdlib -static -Wl,-n,--build-id,-Ttext-segment=0xffffffff81000000 k.s -o k; cat k")
    }

    pub fn bzimage(&self, elf: &[u8], compressor: &str) -> Vec<u8> {
        self.write("payload", elf);
        let mut payload = self.sh(&format!("{compressor} <payload"));
        payload.extend(u32::try_from(elf.len()).unwrap().to_le_bytes());
        let mut image = vec![0; 1024 + 16];
        image[0x1f1] = 1;
        image[0x202..0x208].copy_from_slice(b"HdrS\x0f\x02");
        image[0x248] = 16;
        image[0x24c..0x250].copy_from_slice(&u32::try_from(payload.len()).unwrap().to_le_bytes());
        [image, payload].concat()
    }

    pub fn module(&self, path: &str, release: &str, depends: &str) {
        let fields = format!(".asciz \"vermagic={release} SMP\"\n.asciz \"depends={depends}\"");
        self.write("m.s", format!(".section .modinfo\n{fields}\n"));
        self.write(path, self.sh("gcc -c m.s; cat m.o"));
    }

    pub fn open(&self, kernel: &str, modules: Option<&str>) -> Result<Kernel, Error> {
        let modules = modules.map(|name| self.path(name));
        let spec = KernelSpec::Path(self.path(kernel));
        Cache::at(&self.path("cache"))?.kernel(&spec, modules.as_deref())
    }
}

/// A bzImage in each compression, and their ELF.
pub fn small_images() -> Vec<Vec<u8>> {
    let sandbox = Sandbox::new();
    let elf = sandbox.vmlinux("IKCFG_ST", 64);
    let packed = COMPRESSORS.map(|compressor| sandbox.bzimage(&elf, compressor));
    packed.into_iter().chain([elf]).collect()
}
