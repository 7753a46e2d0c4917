//! Asks the simulator, which sees every system call, to leave the making of marks out of its counts.

/// The value is a descriptor that no process has.
#[derive(Clone, Copy)]
pub enum Request {
    /// The system call from which this thread has just taken the CPU.
    ExcuseDisplaced = 0x766d_7003,
    /// This thread's whole life.
    Disown = 0x766d_7004,
}

impl Request {
    pub fn make(self) {
        // SAFETY: it fails for its descriptor, before anything is read or written.
        unsafe { libc::ioctl(self as libc::c_int, libc::FIOCLEX) };
    }
}
