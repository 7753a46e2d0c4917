//! KVM's own statistics of a vCPU, which tell what happened inside `KVM_RUN`.

use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;

use kvm_bindings::{KVMIO, kvm_stats_desc, kvm_stats_header};
use kvm_ioctls::VcpuFd;

vmm_sys_util::ioctl_io_nr!(KVM_GET_STATS_FD, KVMIO, 0xce);

pub struct VcpuStats {
    file: File,
    exits_at: u64,
    halt_wait_ns_at: u64,
}

impl VcpuStats {
    /// `None` before Linux 5.15.
    pub(crate) fn open(vcpu: &VcpuFd) -> Option<Self> {
        // SAFETY: the request takes no argument. kvm-ioctls does not wrap it.
        let fd = unsafe { vmm_sys_util::ioctl::ioctl(vcpu, KVM_GET_STATS_FD()) };
        // SAFETY: the descriptor is new, so nothing else owns it.
        let file = (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })?;
        Some(Self {
            exits_at: locate(&file, b"exits")?,
            halt_wait_ns_at: locate(&file, b"halt_wait_ns")?,
            file,
        })
    }

    /// How often the processor has left the guest. If a run adds none, the guest did not run at all.
    pub fn exits(&self) -> io::Result<u64> {
        self.read(self.exits_at)
    }

    /// How long the vCPU has waited in `HLT`.
    pub fn halted_ns(&self) -> io::Result<u64> {
        self.read(self.halt_wait_ns_at)
    }

    fn read(&self, at: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, at)?;
        Ok(u64::from_ne_bytes(bytes))
    }
}

/// Where in the file the value with this name is.
fn locate(file: &File, name: &[u8]) -> Option<u64> {
    use std::mem::offset_of;
    let read = |at: usize, length: usize| {
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, at as u64)
            .ok()
            .map(|()| bytes)
    };
    let word =
        |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes[at..].first_chunk()?) as usize);

    let header = read(0, size_of::<kvm_stats_header>())?;
    let name_at = offset_of!(kvm_stats_desc, name);
    let stride = name_at + word(&header, offset_of!(kvm_stats_header, name_size))?;
    let count = word(&header, offset_of!(kvm_stats_header, num_desc))?;
    let descriptors = read(
        word(&header, offset_of!(kvm_stats_header, desc_offset))?,
        count * stride,
    )?;
    let found = descriptors
        .chunks_exact(stride)
        .find(|descriptor| descriptor[name_at..].split(|&byte| byte == 0).next() == Some(name))?;
    let data_at = word(&header, offset_of!(kvm_stats_header, data_offset))?;
    Some((data_at + word(found, offset_of!(kvm_stats_desc, offset))?) as u64)
}
