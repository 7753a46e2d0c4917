//! What every guest needs first: the time, randomness and its drivers.

use std::fs::{self, File};
use std::os::fd::AsRawFd;

use agent::protocol::{CONFIG_PATH, Config, INITRAMFS_DIR, Origin, Role};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use crate::clock;

/// `struct rand_pool_info`.
#[repr(C)]
struct Entropy {
    bits: libc::c_int,
    length: libc::c_int,
    bytes: [u8; 32],
}

const RNDADDENTROPY: libc::Ioctl = libc::_IOW::<[libc::c_int; 2]>(b'R' as u32, 3);
const RNDRESEEDCRNG: libc::Ioctl = libc::_IO(b'R' as u32, 7);

pub fn start() -> Result<Role> {
    let config = Config::from_bytes(&fs::read(CONFIG_PATH).context(CONFIG_PATH)?)?;
    fs::remove_file(CONFIG_PATH).context(CONFIG_PATH)?;
    load_modules(&config.load_modules)?;
    Ok(config.role)
}

pub fn adopt(origin: Origin) -> Result<()> {
    clock::set_wall_clock(origin.wall_clock_ns)?;
    credit_seed(origin.random_seed).context("cannot seed the random generator")
}

pub fn load_modules(paths: &[String]) -> Result<()> {
    paths.iter().try_for_each(|path| {
        load_module(path).with_context(|| {
            format!("the kernel refuses its module {path}; are the modules from the same build?")
        })
    })
}

fn credit_seed(bytes: [u8; 32]) -> Result<()> {
    let path = format!("{INITRAMFS_DIR}/urandom");
    mknod(path.as_str(), SFlag::S_IFCHR, Mode::S_IRUSR, makedev(1, 9))?;
    let device = File::open(&path)?;
    fs::remove_file(&path)?;
    let entropy = Entropy {
        bits: 256,
        length: 32,
        bytes,
    };
    // SAFETY: the kernel reads the two integers, then the `length` bytes that follow them.
    Errno::result(unsafe { libc::ioctl(device.as_raw_fd(), RNDADDENTROPY, &raw const entropy) })?;
    // A generator that is ready goes on with its old key, which every start from one snapshot shares.
    // SAFETY: this request takes no argument.
    Errno::result(unsafe { libc::ioctl(device.as_raw_fd(), RNDRESEEDCRNG) })?;
    Ok(())
}

fn load_module(path: &str) -> Result<()> {
    match finit_module(File::open(path)?, c"", ModuleInitFlags::empty()) {
        // ENODEV comes from a module for a CPU feature that is absent, where another stands in.
        Ok(()) | Err(Errno::EEXIST | Errno::ENODEV) => Ok(fs::remove_file(path)?),
        Err(errno) => Err(errno.into()),
    }
}
