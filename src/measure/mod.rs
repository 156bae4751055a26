//! What `benches/run.py` needs from inside the crate: a cache of any size, the loader timed alone, and counters.

mod fill;
mod loader;
mod stages;
#[cfg(test)]
mod tests;

pub(crate) use fill::fill;
pub(crate) use loader::time_loader;
pub(crate) use stages::stages;
