//! System calls by number and by name.

/// Which system call a thread is in. The two ABIs number them differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallNumber {
    pub number: u16,
    pub is_32_bit: bool,
}

impl CallNumber {
    /// As `strace` has it. `None` for a number that Linux had not given out when vmprof was built.
    pub fn name(self) -> Option<&'static str> {
        match self.is_32_bit {
            true => syscalls::x86::Sysno::new(self.number.into()).map(|it| it.name()),
            false => syscalls::x86_64::Sysno::new(self.number.into()).map(|it| it.name()),
        }
    }

    /// The calls of 64-bit programs.
    pub fn all() -> impl Iterator<Item = Self> {
        let numbers = syscalls::x86_64::Sysno::iter().filter_map(|it| it.id().try_into().ok());
        numbers.map(|number| Self {
            number,
            is_32_bit: false,
        })
    }
}

impl std::fmt::Display for CallNumber {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "syscall_{}", self.number),
        }
    }
}
