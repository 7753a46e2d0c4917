//! Each reader against the real runtime on the host, and against captures of each version.

mod captures;
mod java;
mod javascript;
mod python;
mod ruby;
mod unread;

#[global_allocator]
static ALLOCATOR: walker_harness::allocations::Counting = walker_harness::allocations::Counting;
