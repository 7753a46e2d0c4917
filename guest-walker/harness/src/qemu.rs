//! A Linux guest on QEMU's software CPU, which can be stopped and stepped at any instruction.
//!
//! Its memory is a shared file, and it is driven through QEMU's GDB stub.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use guest_walker::{GuestKernel, KernelSymbols, KernelTables, PhysAddr, PhysicalMemory, Registers};
use images::{Cache, Initramfs, Kernel};
use object::{Object, ObjectSymbol};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(300);

/// A kernel by series or path, fetched if need be.
pub fn kernel(spec: &str) -> Kernel {
    Cache::open()
        .unwrap()
        .kernel(&spec.parse().unwrap(), None)
        .unwrap()
}

pub struct Ram(File);

impl PhysicalMemory for Ram {
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(into, at.0).ok()
    }

    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(at, &mut bytes)
            .map(|()| u64::from_le_bytes(bytes))
    }
}

pub struct Guest {
    pub ram: Ram,
    pub kernel: Arc<GuestKernel>,
    pub symbols: KernelSymbols,
    /// The program that runs as process 1.
    pub init: Vec<u8>,
    qemu: Child,
    stub: BufReader<UnixStream>,
    folder: TempDir,
}

impl Guest {
    /// Starts a guest whose init is `tests/programs/init.c`, stopped before its firmware.
    ///
    /// `append` goes on the kernel's command line. Each of `modules` is loaded by init.
    pub fn start(kernel: &Kernel, cpu: &str, append: &str, modules: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        super::shell(
            folder.path(),
            r#"gcc -O2 -static -o init "$PROGRAMS/init.c""#,
        );
        let init = fs::read(folder.path().join("init")).unwrap();
        let mut initramfs = Initramfs::new();
        initramfs
            .file("init", 0o755, &init)
            .dir("dev")
            .char_device("dev/console", 5, 1)
            .dir("modules");
        for (number, module) in kernel.modules_for(modules).unwrap().iter().enumerate() {
            initramfs.file(&format!("modules/{number}"), 0o644, &module.bytes);
        }
        fs::write(folder.path().join("initramfs"), initramfs.finish()).unwrap();

        let listener = UnixListener::bind(folder.path().join("gdb")).unwrap();
        let qemu = Command::new("qemu-system-x86_64")
            .args([
                "-accel",
                "tcg",
                "-cpu",
                // QEMU 7 gets the flags wrong after CMPXCHG16B, and a walk checks the saved ones.
                &format!("{cpu},-cx16"),
                "-m",
                "256",
                "-S",
                "-nodefaults",
                "-no-reboot",
            ])
            .args([
                "-display",
                "none",
                "-serial",
                "file:console",
                "-gdb",
                "unix:gdb",
            ])
            .args([
                "-object",
                "memory-backend-file,id=ram,size=256M,mem-path=ram,share=on",
            ])
            .args([
                "-machine",
                "pc,memory-backend=ram",
                "-initrd",
                "initramfs",
                "-kernel",
            ])
            .arg(kernel.bzimage.as_ref().unwrap())
            .args([
                "-append",
                &format!(
                    "console=ttyS0 quiet panic=-1 sysctl.kernel.sched_rt_runtime_us=-1 {append}"
                ),
            ])
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .spawn()
            .expect("qemu-system-x86_64 must be installed");
        let stub = BufReader::new(accept(&listener));
        let (tables, symbols) = KernelTables::build(&fs::read(&kernel.elf).unwrap()).unwrap();
        assert_eq!(tables.missing(), []);
        let kernel = Arc::new(GuestKernel::new(
            KernelTables::from_bytes(tables.as_bytes().to_vec()).unwrap(),
        ));
        let ram = Ram(File::open(folder.path().join("ram")).unwrap());
        Self {
            ram,
            kernel,
            symbols,
            init,
            qemu,
            stub,
            folder,
        }
    }

    pub fn dump(&self) -> Vec<u8> {
        fs::read(self.folder.path().join("ram")).unwrap()
    }

    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("console")).unwrap()).into_owned()
    }

    /// The address of one of init's functions.
    pub fn function(&self, name: &str) -> u64 {
        object::File::parse(&*self.init)
            .unwrap()
            .symbol_by_name(name)
            .unwrap()
            .address()
    }

    pub fn run_to(&mut self, address: u64) {
        self.ask(&format!("Z1,{address:x},1"));
        self.ask("c");
        self.ask(&format!("z1,{address:x},1"));
    }

    pub fn run_for(&mut self, time: Duration) {
        self.send("c");
        std::thread::sleep(time);
        self.stub.get_mut().write_all(&[3]).unwrap();
        self.receive();
    }

    /// Runs one instruction. If `interruptible`, a pending interrupt may be taken instead.
    pub fn step(&mut self, interruptible: bool) {
        if interruptible {
            self.ask("Qqemu.sstep=1");
        }
        self.ask("s");
        if interruptible {
            self.ask("Qqemu.sstep=7");
        }
    }

    /// Runs a command in QEMU's monitor.
    pub fn monitor(&mut self, command: &str) -> String {
        let encoded: String = command.bytes().map(|byte| format!("{byte:02x}")).collect();
        self.send(&format!("qRcmd,{encoded}"));
        let mut output = Vec::new();
        while let Some(text) = self.receive().strip_prefix('O').filter(|text| *text != "K") {
            output.extend(from_hex(text));
        }
        String::from_utf8(output).unwrap()
    }

    pub fn registers(&mut self) -> Registers {
        let text = self.monitor("info registers");
        let value = |name: &str| {
            let digits = text
                .split_once(name)
                .unwrap()
                .1
                .split_whitespace()
                .next()
                .unwrap();
            u64::from_str_radix(digits, 16).unwrap()
        };
        let system = Registers {
            gdt_base: value("GDT="),
            efer: value("EFER="),
            ..Registers::default()
        };
        self.registers_like(&system)
    }

    /// Faster than `registers`: the GDT and EFER are taken from an earlier stop.
    pub fn registers_like(&mut self, earlier: &Registers) -> Registers {
        let bytes = from_hex(&self.ask("g"));
        let at = |offset: usize| u64::from_le_bytes(*bytes[offset..].first_chunk().unwrap());
        let [
            rax,
            rbx,
            rcx,
            rdx,
            rsi,
            rdi,
            rbp,
            rsp,
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            rip,
        ] = std::array::from_fn(|number| at(8 * number));
        let (cs, gs_base, cr3, cr4) = ((at(140) & 0xffff) as u16, at(172), at(204), at(212));
        Registers {
            rax,
            rbx,
            rcx,
            rdx,
            rsi,
            rdi,
            rbp,
            rsp,
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            rip,
            cs,
            gs_base,
            cr3,
            cr4,
            ..*earlier
        }
    }

    /// The code at `address`, read by QEMU and not by the walker.
    pub fn instruction(&mut self, address: u64) -> iced_x86::Instruction {
        let reply = self.ask(&format!("m{address:x},f"));
        super::decode(
            &from_hex(reply.strip_prefix('E').map_or(&reply, |_| "")),
            address,
        )
    }

    fn ask(&mut self, packet: &str) -> String {
        self.send(packet);
        self.receive()
    }

    fn send(&mut self, packet: &str) {
        let sum = packet.bytes().fold(0, u8::wrapping_add);
        self.stub
            .get_mut()
            .write_all(format!("+${packet}#{sum:02x}").as_bytes())
            .unwrap();
    }

    fn receive(&mut self) -> String {
        let mut packet = Vec::new();
        let read = self
            .stub
            .skip_until(b'$')
            .and_then(|_| self.stub.read_until(b'#', &mut packet));
        if read
            .and_then(|_| self.stub.read_exact(&mut [0; 2]))
            .is_err()
        {
            panic!("the guest is gone or stuck:\n{}", self.console());
        }
        packet.pop();
        String::from_utf8(packet).unwrap()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

fn accept(listener: &UnixListener) -> UnixStream {
    listener.set_nonblocking(true).unwrap();
    let start = Instant::now();
    loop {
        if let Ok((stream, _)) = listener.accept() {
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            return stream;
        }
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "QEMU did not connect"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn from_hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}
