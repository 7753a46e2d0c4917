//! What the host and the guest's init, `vmprof-agent`, must agree on.

pub mod protocol;
