//! The calls by which newly met code is introduced to the front end.

use protocol::{Blob, Code, CodeSource, Identity, Link, calls};
use runtimes::Runtime;

use crate::blob::BlobReader;

pub struct FrontEndsCode(pub Link);

impl CodeSource for FrontEndsCode {
    fn identify(&self, code: Code, image: &[u8]) -> Option<Identity> {
        self.0.ask(calls::Identify { code, image }).ok()
    }

    fn contents(&self, offset: u64, bytes: &[u8]) {
        self.0.tell(calls::Contents { offset, bytes });
    }

    fn contents_sent(&self) -> Option<Identity> {
        self.0.ask(calls::ContentsSent {}).ok()
    }

    fn unwind_table(&self, module: u32, bytes: u64) -> Option<Vec<u8>> {
        let reader = BlobReader::new(&self.0, Blob::UnwindTable { module }, bytes);
        reader.into_vec().ok()
    }

    fn runtime(&self, module: u32) -> Option<Runtime> {
        self.0.ask(calls::GetRuntime { module }).ok()?
    }
}
