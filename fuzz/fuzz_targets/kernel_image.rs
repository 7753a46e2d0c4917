//! Any bytes as a bzImage, or as a compressed or plain vmlinux.

#![cfg_attr(not(test), no_main)]

use images::Vmlinux;

libfuzzer_sys::fuzz_target!(|image: &[u8]| {
    if let Ok(elf) = Vmlinux::unpack(image)
        && let Ok(vmlinux) = Vmlinux::parse(&elf)
    {
        assert!(!vmlinux.release().contains('/'));
        let _ = (vmlinux.build_id(), vmlinux.embedded_config());
    }
});
