//! Whether this machine's own KVM can run a stock kernel.

use std::arch::x86_64::__cpuid;
use std::fs::File;
use std::io;

/// Why there is no hardware KVM.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("this CPU offers neither VT-x nor AMD-V")]
    NoVirtualization,
    #[error("/dev/kvm does not exist")]
    NoDevice,
    #[error("you may not open /dev/kvm")]
    Forbidden,
    #[error("/dev/kvm cannot be opened ({0})")]
    Broken(io::Error),
}

impl Unusable {
    /// How to get hardware KVM.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::NoVirtualization => {
                "for hardware KVM enable nested virtualization for this VM, or virtualization in \
                 the firmware"
            }
            Self::NoDevice | Self::Broken(_) => {
                "for hardware KVM load kvm_intel or kvm_amd, and pass /dev/kvm into any container"
            }
            Self::Forbidden => "for hardware KVM join its group (`sudo usermod -aG kvm $USER`)",
        }
    }
}

/// A `/dev/kvm` that opens is not enough: software backends such as PVM cannot boot a stock kernel.
pub fn probe_kvm() -> Result<(), Unusable> {
    const VMX: u32 = 1 << 5;
    const SVM: u32 = 1 << 2;
    if __cpuid(1).ecx & VMX == 0 && __cpuid(0x8000_0001).ecx & SVM == 0 {
        return Err(Unusable::NoVirtualization);
    }
    match File::options().read(true).write(true).open("/dev/kvm") {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Unusable::NoDevice),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Unusable::Forbidden),
        Err(error) => Err(Unusable::Broken(error)),
    }
}
