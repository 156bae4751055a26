//! How long work speaks without printing.

/// Hears from long work. Every method does nothing unless you override it.
pub trait Progress: Sync {
    /// A stage of `total` units begins, and ends the one before. `unit` is a plural noun.
    fn begin(&self, _stage: &str, _total: u64, _unit: &str) {}

    /// So many more units are done.
    fn advance(&self, _units: u64) {}

    /// The stage is over.
    fn end(&self) {}

    /// Something that the user should know.
    fn note(&self, _message: &str) {}

    /// Something that the user may have to fix.
    fn warn(&self, _message: &str) {}

    /// Polled between steps. After `true`, the work saves what it has and fails as interrupted.
    fn should_stop(&self) -> bool {
        false
    }
}

/// Hears nothing.
impl Progress for () {}
