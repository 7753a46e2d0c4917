//! The requests that several tests make.

use file_server::Share;
use fuse_backend_rs::abi::fuse_abi::{
    Attr, AttrOut, CreateIn, Dirent, EntryOut, Opcode, ReadIn, RenameIn, SetattrIn, WriteIn,
};
use vm_memory::ByteValued;

use crate::guest::{Guest, parse, text};

impl Guest {
    pub fn ask(&self, opcode: Opcode, node: u64, arguments: &[&[u8]]) -> nix::Result<Vec<u8>> {
        // Only node 1 differs between the shares, and these tests mean the root's.
        self.send(Share::Root, opcode as u32, node, &arguments.concat())
    }

    pub fn root(&self, path: &str) -> u64 {
        self.walk(Share::Root, path).unwrap().nodeid
    }

    pub fn writable(&self, path: &str) -> u64 {
        self.walk(Share::Writable, path).unwrap().nodeid
    }

    pub fn attributes(&self, node: u64) -> nix::Result<Attr> {
        Ok(parse::<AttrOut>(&self.ask(Opcode::Getattr, node, &[])?).attr)
    }

    pub fn set_attributes(&self, node: u64, request: SetattrIn) -> nix::Result<Attr> {
        Ok(parse::<AttrOut>(&self.ask(Opcode::Setattr, node, &[request.as_slice()])?).attr)
    }

    pub fn read(&self, node: u64) -> nix::Result<Vec<u8>> {
        self.ask(
            Opcode::Read,
            node,
            &[ReadIn {
                size: 4096,
                ..ReadIn::default()
            }
            .as_slice()],
        )
    }

    pub fn write(&self, node: u64, data: &[u8]) -> nix::Result<()> {
        let request = WriteIn {
            size: data.len().try_into().unwrap(),
            ..WriteIn::default()
        };
        self.ask(Opcode::Write, node, &[request.as_slice(), data])
            .map(drop)
    }

    /// Makes a file, and closes it.
    pub fn create(&self, parent: u64, name: &str, mode: u32) -> nix::Result<u64> {
        let request = CreateIn {
            mode,
            ..CreateIn::default()
        };
        let created = self.ask(Opcode::Create, parent, &[request.as_slice(), &text(name)])?;
        let node = parse::<EntryOut>(&created).nodeid;
        self.ask(Opcode::Release, node, &[]).map(|_| node)
    }

    pub fn rename(&self, from: (u64, &str), (newdir, new_name): (u64, &str)) -> nix::Result<()> {
        let request = RenameIn { newdir };
        self.ask(
            Opcode::Rename,
            from.0,
            &[request.as_slice(), &text(from.1), &text(new_name)],
        )
        .map(drop)
    }

    /// Lists a few entries at a time, and calls `meanwhile` with each.
    pub fn list(&self, folder: u64, mut meanwhile: impl FnMut(&str)) -> Vec<String> {
        let (mut names, mut offset) = (Vec::new(), 0);
        loop {
            let request = ReadIn {
                offset,
                size: 200,
                ..ReadIn::default()
            };
            let reply = self
                .ask(Opcode::Readdir, folder, &[request.as_slice()])
                .unwrap();
            if reply.is_empty() {
                return names;
            }
            let mut entries = &reply[..];
            while let Some(header) = entries.split_off(..size_of::<Dirent>()) {
                let Dirent { off, namelen, .. } = parse(header);
                let padded = entries
                    .split_off(..(namelen as usize).next_multiple_of(8))
                    .unwrap();
                let name = str::from_utf8(&padded[..namelen as usize]).unwrap();
                if !name.starts_with('.') {
                    meanwhile(name);
                    names.push(name.to_owned());
                }
                offset = off;
            }
        }
    }
}
