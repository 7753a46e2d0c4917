//! virtio-fs: carries the guest's FUSE messages to a server.

use virtio_bindings::virtio_ids::VIRTIO_ID_FS;

use super::{Device, Queues};

const TAG_BYTES: usize = 36;
const REQUEST_QUEUES: u32 = 1;

pub trait FuseServer: Send + 'static {
    /// Handles one request, and calls `reply` with the answer if there is one.
    fn handle(&mut self, request: &[u8], reply: &mut dyn FnMut(&[u8]));
}

/// Serves each request on the vCPU that made it: that is quicker than waking another thread.
pub struct FileSystem<S> {
    tag: &'static str,
    server: S,
    request: Vec<u8>,
}

impl<S: FuseServer> FileSystem<S> {
    pub fn new(tag: &'static str, server: S) -> Self {
        Self {
            tag,
            server,
            request: Vec::new(),
        }
    }
}

impl<S: FuseServer> Device for FileSystem<S> {
    const TYPE: u32 = VIRTIO_ID_FS;
    // The high-priority queue comes first.
    const QUEUES: usize = 1 + REQUEST_QUEUES as usize;

    fn config_space(&self) -> Vec<u8> {
        let mut space = self.tag.as_bytes().to_vec();
        space.resize(TAG_BYTES, 0);
        space.extend(REQUEST_QUEUES.to_le_bytes());
        space
    }

    fn notified(&mut self, queue: usize, queues: &mut Queues) {
        queues.serve(queue, |request| {
            let mut written = 0;
            if request.read(&mut self.request).is_some() {
                self.server
                    .handle(&self.request, &mut |reply| written = request.write(reply));
            }
            written
        });
    }
}
