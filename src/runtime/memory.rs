//! Returns freed memory to the system, on a thread that no client waits for.
//!
//! Left to itself, the allocator does that four seconds after a free, on whichever thread next
//! calls it. An event loop would then stand still for a tenth of a second a GiB, and an idle server
//! would return nothing.

use std::time::Duration;

use super::failure::Failure;
use super::spawn;

const PERIOD: Duration = Duration::from_secs(2);
/// The allocator would return anything over 32 MiB at once, and a reply of that size would spend
/// much of its time faulting the pages in again.
const KEPT_ALLOCATION_KIB: std::ffi::c_long = 512 << 10;

pub(super) fn start_trimmer() -> Result<(), Failure> {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, KEPT_ALLOCATION_KIB);
    let trim = || loop {
        std::thread::sleep(PERIOD);
        mimalloc::collect(true);
    };
    spawn::<()>("zabra-trim", trim).map(drop)
}
