//! Programs whose debug information is stored in each way that toolchains and distributions have.

mod agreement;
mod answers;
mod machine;
mod mismatched;
mod peers;
mod storage;
mod toolchains;

use profile_harness::sh;
