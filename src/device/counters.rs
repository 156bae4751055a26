//! Counts of what crosses between the host and the device, and of tensor operations.
//!
//! The CPU runs the same calls as a GPU, so counts that are taken on it hold for both.

use std::cell::Cell;
use std::marker::PhantomData;

use serde::Serialize;

use super::bridge::{Operations, relcache_count_operations, relcache_operations};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Counts {
    pub uploads: u64,
    pub uploaded_bytes: u64,
    /// Downloads, and operators that would make the host wait for a GPU.
    pub read_backs: u64,
    pub read_back_bytes: u64,
    /// Calls of libtorch's operators, forward and backward, but not the calls that those make in their turn.
    pub operations: u64,
    /// Those of the operations that only make a view, and so launch no kernel.
    pub views: u64,
}

thread_local! {
    /// This thread's transfers, and all that its finished workers counted.
    static TOTALS: Cell<Counts> = Cell::default();
    static COUNTING: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn absorb(more: Counts) {
    TOTALS.set(TOTALS.get().with(more, u64::wrapping_add));
}

pub(super) fn count_upload(bytes: usize) {
    absorb(Counts { uploads: 1, uploaded_bytes: bytes as u64, ..Default::default() });
}

pub(super) fn count_read_back(bytes: usize) {
    absorb(Counts { read_backs: 1, read_back_bytes: bytes as u64, ..Default::default() });
}

pub(super) fn is_counting() -> bool {
    COUNTING.get()
}

/// Counts the operations of this thread and its workers while it lives. A thread has one at a time.
pub(crate) struct Counter(PhantomData<*const ()>);

impl Counter {
    pub fn start() -> Self {
        COUNTING.set(true);
        relcache_count_operations(true);
        Self(PhantomData)
    }

    /// This thread's totals, of which only differences mean anything.
    pub fn totals() -> Counts {
        let mut operations = Operations::default();
        relcache_operations(&mut operations);
        let Operations { all, views, waits } = operations;
        TOTALS.get().with(Counts { read_backs: waits, operations: all, views, ..Default::default() }, u64::wrapping_add)
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        COUNTING.set(false);
        relcache_count_operations(false);
    }
}

impl Counts {
    pub fn since(self, earlier: Self) -> Self {
        self.with(earlier, u64::wrapping_sub)
    }

    fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            uploads: combine(self.uploads, other.uploads),
            uploaded_bytes: combine(self.uploaded_bytes, other.uploaded_bytes),
            read_backs: combine(self.read_backs, other.read_backs),
            read_back_bytes: combine(self.read_back_bytes, other.read_back_bytes),
            operations: combine(self.operations, other.operations),
            views: combine(self.views, other.views),
        }
    }
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;
    use crate::device::{backward, download, upload};

    fn counts_of(work: impl FnOnce()) -> Counts {
        let (_counter, before) = (Counter::start(), Counter::totals());
        work();
        Counter::totals().since(before)
    }

    #[test]
    fn transfers_are_counted_with_their_bytes() {
        let counts = counts_of(|| drop(download::<f32>(&upload(&[1i16, 2, 3], &[3], Device::Cpu))));
        assert_eq!([counts.uploads, counts.uploaded_bytes, counts.read_backs, counts.read_back_bytes], [1, 6, 1, 12]);
    }

    #[test]
    fn operations_are_counted_forward_and_backward_and_a_look_at_a_value_is_a_read_back() {
        let x = upload(&[1f32, 2.0], &[1, 2], Device::Cpu).set_requires_grad(true);
        let mut y = None;
        let forward = counts_of(|| y = Some(x.tr().silu()));
        assert_eq!(forward, Counts { operations: 2, views: 1, ..Default::default() });
        let y = y.unwrap();
        let seed = y.ones_like();
        assert!(counts_of(|| backward([(&y, &seed)]).unwrap()).operations >= 2);
        assert_eq!(counts_of(|| assert_eq!(x.double_value(&[0, 1]), 2.0)).read_backs, 1);
    }
}
