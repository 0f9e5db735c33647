//! The targets, under an allocator that turns an oversized allocation into a crash.

use std::alloc::System;

use cap::Cap;

mod targets;
pub use targets::*;

/// libFuzzer's own `-malloc_limit_mb` needs a sanitizer, which needs a nightly compiler.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 128 << 20);
