//! Every call, with its reply.

use std::borrow::Cow;

use runtimes::{Runtime, Site, SiteKey};
use serde::{Deserialize, Serialize};

use crate::{Blob, Code, Ending, Identity, Job, Notice, Orders, Progress, Spec, ThreadWork};

/// The most bytes of a blob or a file that one call carries.
pub const CHUNK_BYTES: usize = 2 << 20;

pub trait Request {
    /// It may borrow from the buffer in which it arrives.
    type Reply<'r>: Serialize + Deserialize<'r>;

    /// The request as it travels. Its payload stays apart, to be copied once and whole.
    fn into_call<'p>(self) -> (Call, &'p [u8])
    where
        Self: 'p;
}

/// Bytes in a reply.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Bytes<'r>(#[serde(borrow, with = "serde_bytes")] pub Cow<'r, [u8]>);

impl From<Vec<u8>> for Bytes<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

/// Ethernet frames, end to end.
#[derive(Debug, Serialize, Deserialize)]
pub struct FramesForGuest<'r> {
    pub lengths: Vec<usize>,
    #[serde(borrow)]
    pub bytes: Bytes<'r>,
    /// If not, the front end rings the engine's bell when there are.
    pub has_more: bool,
}

/// The guest gets an I/O error, and the run goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("the disk has failed")]
pub struct DiskFailed;

/// Makes of each line a [`Request`], a variant of [`Call`] and a method of [`FrontEnd`].
macro_rules! calls {
    ($(
        $(#[$doc:meta])*
        fn $method:ident(
            $name:ident $({ $($field:ident: $kind:ty),+ })? $(, $payload:ident: &$life:lifetime [u8])?
        ) -> $reply:ty;
    )+) => {
        $(
            $(#[$doc])*
            pub struct $name $(<$life>)? {
                $($(pub $field: $kind,)+)?
                $(pub $payload: &$life [u8],)?
            }

            impl $(<$life>)? Request for $name $(<$life>)? {
                type Reply<'r> = $reply;

                fn into_call<'p>(self) -> (Call, &'p [u8]) where Self: 'p {
                    (Call::$name $({ $($field: self.$field),+ })?, [$(self.$payload,)? &[]][0])
                }
            }
        )+

        /// Any request, without its payload.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Call {
            $($name $({ $($field: $kind),+ })?,)+
        }

        /// Answers each call. Several of the engine's threads may call at once.
        pub trait FrontEnd {
            type Error: From<postcard::Error>;

            $(
                fn $method $(<$life>)? (&self, request: $name $(<$life>)?)
                    -> Result<<$name $(<$life>)? as Request>::Reply<'static>, Self::Error>;
            )+
        }

        impl Call {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name { .. } => stringify!($name),)+
                }
            }

            /// Appends the reply of `front_end` to `answer`.
            pub fn dispatch<F: FrontEnd>(
                self,
                payload: &[u8],
                front_end: &F,
                answer: &mut Vec<u8>,
            ) -> Result<(), F::Error> {
                match self {
                    $(Self::$name $({ $($field),+ })? => {
                        let request = $name { $($($field,)+)? $($payload: payload,)? };
                        postcard::to_io(&front_end.$method(request)?, answer)?
                    })+
                };
                Ok(())
            }
        }
    };
}

calls! {
    /// The first call, apart from logs.
    fn spec(GetSpec) -> Spec;
    /// Says that the guest is idle and its agent waits. [`GetJob`] comes next.
    fn booted(Booted) -> ();
    /// The engine forgets the [`Orders`] from before.
    fn job(GetJob) -> Job;
    /// Answered by exactly `length` bytes, which is at most [`CHUNK_BYTES`].
    fn read(Read { blob: Blob, offset: u64, length: usize }) -> Bytes<'r>;
    /// Likewise.
    fn read_disk(ReadDisk { disk: usize, offset: u64, length: usize })
        -> Result<Bytes<'r>, DiskFailed>;
    fn write_disk(WriteDisk { disk: usize, offset: u64 }, bytes: &'a [u8])
        -> Result<(), DiskFailed>;
    fn flush_disk(FlushDisk { disk: usize }) -> Result<(), DiskFailed>;
    /// The guest's frames, end to end. The reply has none unless the engine `has_room`.
    fn exchange_frames(ExchangeFrames { lengths: Vec<usize>, has_room: bool }, bytes: &'a [u8])
        -> FramesForGuest<'r>;
    /// A request to one of [`Spec::shares`]. The reply is empty if FUSE has none.
    fn fuse(Fuse { share: usize, time_ns: u64 }, request: &'a [u8]) -> Bytes<'r>;
    /// What the agent has written. The reply has what waits for it, if the engine `wants_input`.
    /// While threads are counted, `work` is all that they have done since the last such call.
    fn agent(
        Agent { time_ns: u64, wants_input: bool, work: Option<Vec<ThreadWork>> }, bytes: &'a [u8]
    ) -> (Orders, Bytes<'r>);
    fn console(Console, output: &'a [u8]) -> ();
    /// Answered by what was typed into the console.
    fn console_input(ConsoleInput) -> Bytes<'r>;
    /// Only [`Code::Vdso`] has an `image`.
    fn identify(Identify { code: Code }, image: &'a [u8]) -> Identity;
    /// Part of the file that [`Identity::SendContents`] asked for.
    fn contents(Contents { offset: u64 }, bytes: &'a [u8]) -> ();
    /// Says that all of that file that the guest has in memory was sent.
    fn contents_sent(ContentsSent) -> Identity;
    fn found_jit_dump(FoundJitDump { file: guest_walker::JitDumpFile }) -> ();
    /// For a module whose [`Identity`] says that it has one.
    fn runtime(GetRuntime { module: u32 }) -> Option<Runtime>;
    /// A page of a file that the host shares. The reply is empty if that is not the file any more.
    fn shared_page(SharedPage { inode: u64, size: u64, offset: u64 }) -> Bytes<'r>;
    /// Lines of scripts, for the samples and dumps that follow.
    fn sites(Sites { sites: Vec<(SiteKey, Site)> }) -> ();
    /// Those of the samples that follow, unless they were told lately.
    fn processes(Processes { seen: Vec<sampler::SeenProcess> }) -> ();
    /// For [`sampler::Samples`].
    fn samples(Samples, encoded: &'a [u8]) -> ();
    /// A kernel function as it is in the guest's memory.
    fn kernel_code(KernelCode { module: u32, offset: u64 }, bytes: &'a [u8]) -> ();
    /// Samples of what each vCPU and each waiting task is doing.
    fn dump(Dump, encoded: &'a [u8]) -> ();
    fn notify(Notify { notice: Notice }) -> ();
    fn log(Log { line: logs::Line }) -> ();
    /// Made at [`Spec::poll_ns`].
    fn poll(Poll { progress: Progress }) -> Orders;
    /// The last call.
    fn finished(Finished { ending: Ending }) -> ();
}
