//! What a cell may use where its manifest sets no limit. A limit above one of these is wider than
//! none.

use std::ffi::CStr;

/// Processes and threads: far more than a parallel build needs, and far fewer than bring a machine
/// down.
pub const PROCESSES: u32 = 4096;

/// The bytes of memory in a microVM.
pub const MICROVM_MEMORY: u64 = 2 << 30;

/// The processors of a microVM. More make the boot slower than they make most work faster.
pub const MICROVM_PROCESSORS: u32 = 8;

/// The scratch space, as the `size` option of a tmpfs.
pub const SCRATCH_SIZE_OPTION: &CStr = c"25%";

/// The bytes that [`SCRATCH_SIZE_OPTION`] comes to under a kernel with this much `memory`.
pub const fn scratch(memory: u64) -> u64 {
    memory / 4
}
