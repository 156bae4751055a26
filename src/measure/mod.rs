//! What `benches/run.py` needs from inside the crate: a cache of any size, and the loader timed alone.

mod fill;
mod loader;

pub(crate) use fill::fill;
pub(crate) use loader::time_loader;
