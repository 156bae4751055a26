//! Parallel work in a process that may have been forked.

use std::sync::OnceLock;

/// The process that first worked in parallel, and so owns the threads of rayon's global pool.
static FIRST_PROCESS: OnceLock<u32> = OnceLock::new();

/// Runs work that uses rayon. A forked child inherits the global pool without its threads, and would wait on it for
/// good, so there the work gets a pool of its own. Every thread that is spawned for parallel work starts with this.
pub(crate) fn in_parallel<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if *FIRST_PROCESS.get_or_init(std::process::id) == std::process::id() {
        return work();
    }
    rayon::ThreadPoolBuilder::new().build().expect("the process may start threads").install(work)
}
