//! How long work speaks without printing.

use crate::error::Error;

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

/// Passes on what a reader says, with its advice put into the words of the command that called it.
pub(crate) struct Reworded<'a> {
    pub progress: &'a dyn Progress,
    pub reword: fn(&str) -> String,
}

impl Reworded<'_> {
    pub fn error(&self, error: Error) -> Error {
        error.help().map(self.reword).into_iter().fold(error.clone(), Error::with_help)
    }
}

impl Progress for Reworded<'_> {
    fn note(&self, message: &str) {
        self.progress.note(&(self.reword)(message));
    }

    fn warn(&self, message: &str) {
        self.progress.warn(&(self.reword)(message));
    }
}
