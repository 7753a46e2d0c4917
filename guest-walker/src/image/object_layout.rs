//! The offsets by which the object of a wait or a fault is named.

use serde::{Deserialize, Serialize};

use super::btf::{Btf, Found};

/// Without a group, its objects go unnamed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ObjectLayouts {
    pub descriptors: Option<DescriptorLayout>,
    pub socket: Option<SocketLayout>,
    pub heap: Option<HeapLayout>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DescriptorLayout {
    pub task_files: u32,
    pub files_table: u32,
    pub table_length: u32,
    pub table_files: u32,
    pub inode_mode: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SocketLayout {
    pub file_socket: u32,
    pub socket_sock: u32,
    pub family: u32,
    pub protocol: u32,
    pub own_port: u32,
    pub peer_port: u32,
    /// Each is the socket's own, and then its peer's.
    pub v4_addresses: [u32; 2],
    pub v6_addresses: Option<[u32; 2]>,
    pub unix: Option<UnixLayout>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UnixLayout {
    pub address: u32,
    pub peer: u32,
    pub address_length: u32,
    pub address_name: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HeapLayout {
    pub start: u32,
    pub end: u32,
}

impl ObjectLayouts {
    pub(super) fn read(btf: &Btf) -> Self {
        let heap = || -> Found<_> {
            Ok(HeapLayout {
                start: btf.offset("mm_struct.start_brk")?,
                end: btf.offset("mm_struct.brk")?,
            })
        };
        Self {
            descriptors: DescriptorLayout::read(btf).ok(),
            socket: SocketLayout::read(btf).ok(),
            heap: heap().ok(),
        }
    }
}

impl DescriptorLayout {
    fn read(btf: &Btf) -> Found<Self> {
        Ok(Self {
            task_files: btf.offset("task_struct.files")?,
            files_table: btf.offset("files_struct.fdt")?,
            table_length: btf.offset("fdtable.max_fds")?,
            table_files: btf.offset("fdtable.fd")?,
            inode_mode: btf.offset("inode.i_mode")?,
        })
    }
}

impl SocketLayout {
    fn read(btf: &Btf) -> Found<Self> {
        let pair = |own, peer| -> Found<_> { Ok([btf.offset(own)?, btf.offset(peer)?]) };
        let unix = || -> Found<_> {
            Ok(UnixLayout {
                address: btf.offset("unix_sock.addr")?,
                peer: btf.offset("unix_sock.peer")?,
                address_length: btf.offset("unix_address.len")?,
                address_name: btf.offset("unix_address.name")?,
            })
        };
        Ok(Self {
            file_socket: btf.offset("file.private_data")?,
            socket_sock: btf.offset("socket.sk")?,
            family: btf.offset("sock_common.skc_family")?,
            protocol: btf.offset("sock.sk_protocol")?,
            own_port: btf.offset("sock_common.skc_num")?,
            peer_port: btf.offset("sock_common.skc_dport")?,
            v4_addresses: pair("sock_common.skc_rcv_saddr", "sock_common.skc_daddr")?,
            v6_addresses: pair("sock_common.skc_v6_rcv_saddr", "sock_common.skc_v6_daddr").ok(),
            unix: unix().ok(),
        })
    }
}
