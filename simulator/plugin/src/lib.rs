//! The QEMU plugin that feeds the simulator with the work of the guest inside QEMU's own guest.
//!
//! QEMU translates code separately for inside and outside `VMRUN`, and for each privilege level. So
//! the outer machine's code is left as it is, and costs nothing.

mod decode;
mod hooks;
mod monitor;
mod qemu;
mod ram;
mod state;
mod steps;
mod translate;

use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_void};

use simulator::Setup;

// The fetched QEMU runs with its own libraries alone, among which is no `libgcc_s`.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: c_int = qemu::API_VERSION;

/// # Safety
///
/// Only QEMU may call it, with `count` strings in `arguments`, for a machine of one CPU.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: qemu::PluginId,
    _machine: *const c_void,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: there is a first argument, and it is a C string.
    let argument = (count == 1).then(|| unsafe { CStr::from_ptr(*arguments) });
    match install(id, argument.unwrap_or_default()) {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("the simulator cannot start: {error}");
            1
        }
    }
}

fn install(id: qemu::PluginId, argument: &CStr) -> Result<(), Box<dyn Error>> {
    let setup = Setup::from_argument(argument.to_str()?).ok_or("its setup is malformed")?;
    state::create(setup, (id, register))?;
    register(id);
    Ok(())
}

extern "C" fn register(id: qemu::PluginId) {
    qemu::on_translation(id, translate::instrument);
    qemu::on_flush(id, hooks::blocks_flushed);
}
