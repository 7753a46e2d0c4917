//! Takes FUSE requests apart and puts replies together.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use fuse_backend_rs::abi::fuse_abi::{InHeader, OutHeader};
use nix::errno::Errno;
use vm_memory::ByteValued;

/// The most file data in one request or reply. Headers add less than a page.
pub const MAX_TRANSFER: u32 = 1 << 20;
const NAME_MAX: usize = 255;

/// The unread part of a request.
pub struct Arguments<'a>(&'a [u8]);

impl<'a> Arguments<'a> {
    pub fn new(request: &'a [u8]) -> Self {
        Self(request)
    }

    pub fn take<T: ByteValued + Default>(&mut self) -> nix::Result<T> {
        let mut value = T::default();
        value
            .as_mut_slice()
            .copy_from_slice(self.bytes(size_of::<T>())?);
        Ok(value)
    }

    pub fn bytes(&mut self, length: usize) -> nix::Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Errno::EINVAL)
    }

    /// A NUL-terminated string.
    pub fn text(&mut self) -> nix::Result<&'a OsStr> {
        let length = self
            .0
            .iter()
            .position(|&byte| byte == 0)
            .ok_or(Errno::EINVAL)?;
        Ok(OsStr::from_bytes(&self.bytes(length + 1)?[..length]))
    }

    pub fn name(&mut self) -> nix::Result<Name<'a>> {
        Name::new(self.text()?)
    }
}

/// The name of one entry of a folder, which therefore cannot lead out of that folder.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a>(&'a OsStr);

impl<'a> Name<'a> {
    pub fn new(name: &'a OsStr) -> nix::Result<Self> {
        match name.as_bytes() {
            b"" | b"." | b".." => Err(Errno::EINVAL),
            bytes if bytes.contains(&b'/') => Err(Errno::EINVAL),
            bytes if bytes.len() > NAME_MAX => Err(Errno::ENAMETOOLONG),
            _ => Ok(Self(name)),
        }
    }

    pub fn get(self) -> &'a OsStr {
        self.0
    }
}

/// A reply being built behind room for its header.
pub struct Reply<'a>(&'a mut Vec<u8>);

impl<'a> Reply<'a> {
    const HEADER: usize = size_of::<OutHeader>();

    pub fn new(buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        buffer.resize(Self::HEADER, 0);
        Self(buffer)
    }

    pub fn put(&mut self, value: impl ByteValued) {
        self.put_bytes(value.as_slice());
    }

    pub fn put_bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Appends up to `most` bytes, of which `fill` says how many it wrote.
    pub fn put_with(
        &mut self,
        most: usize,
        fill: impl FnOnce(&mut [u8]) -> nix::Result<usize>,
    ) -> nix::Result<()> {
        let start = self.0.len();
        self.0.resize(start + most, 0);
        let filled = fill(&mut self.0[start..])?;
        self.0.truncate(start + filled);
        Ok(())
    }

    pub fn body(&self) -> &[u8] {
        &self.0[Self::HEADER..]
    }

    pub fn finish(self, request: &InHeader, outcome: nix::Result<()>) {
        let error = outcome.err().map_or(0, |errno| -(errno as i32));
        if error != 0 {
            self.0.truncate(Self::HEADER);
        }
        let len = u32::try_from(self.0.len()).expect("a reply is bounded by MAX_TRANSFER");
        let header = OutHeader {
            len,
            error,
            unique: request.unique,
        };
        self.0[..Self::HEADER].copy_from_slice(header.as_slice());
    }
}

pub fn errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
