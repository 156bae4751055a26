//! Tensor work on several of the CPU's threads at once. A head's operators are too small to share among cores well, so
//! it is faster to give each core work of its own.

use std::sync::mpsc;

use super::Counter;
use super::bridge::relcache_swap_threads;
use super::counters::{absorb, is_counting};

/// While it lives, this thread's operators use so many threads. No other thread is affected.
pub(crate) struct OperatorThreads([i32; 2]);

impl OperatorThreads {
    pub fn new(threads: usize) -> Self {
        let mut counts = [threads as i32; 2];
        relcache_swap_threads(&mut counts);
        Self(counts)
    }
}

impl Drop for OperatorThreads {
    fn drop(&mut self) {
        relcache_swap_threads(&mut self.0);
    }
}

/// Runs each of `workers` on a thread of its own, whose operators use so many `threads`, and gives `consume` their
/// items in turn. A worker makes its next item while its last is in use, and no more.
pub(crate) fn in_turn<T: Send, R>(
    workers: impl IntoIterator<Item = impl Iterator<Item = T> + Send>,
    threads: usize,
    consume: impl FnOnce(&mut dyn Iterator<Item = T>) -> R,
) -> R {
    let counting = is_counting();
    std::thread::scope(|scope| {
        let start = |mut items: Box<dyn Iterator<Item = T> + Send + '_>, sender: mpsc::SyncSender<T>| {
            let (_threads, _counter) = (OperatorThreads::new(threads), counting.then(Counter::start));
            // An error only says that nobody wants more.
            let _ = items.try_for_each(|item| sender.send(item));
            Counter::totals()
        };
        let spawn = |items| {
            let (sender, receiver) = mpsc::sync_channel(0);
            (scope.spawn(move || start(Box::new(items), sender)), receiver)
        };
        let (handles, receivers): (Vec<_>, Vec<_>) = workers.into_iter().map(spawn).unzip();
        let outcome = consume(&mut receivers.iter().cycle().map_while(|receiver| receiver.recv().ok()));
        drop(receivers);
        handles
            .into_iter()
            .for_each(|handle| absorb(handle.join().unwrap_or_else(|bug| std::panic::resume_unwind(bug))));
        outcome
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::upload;

    #[test]
    fn items_come_in_turn_and_are_counted_and_the_callers_threads_are_left_alone() {
        let (_counter, before, threads) = (Counter::start(), Counter::totals(), tch::get_num_threads());
        let item = |number: i32| (upload(&[number], &[1], tch::Device::Cpu).int64_value(&[0]), tch::get_num_threads());
        let items = in_turn([0, 1].map(|first| (first..5).step_by(2).map(item)), 3, |items| Vec::from_iter(items));
        assert_eq!(items, [0, 1, 2, 3, 4].map(|number| (number, 3)));
        let counts = Counter::totals().since(before);
        assert_eq!([counts.uploads, counts.read_backs], [5, 5]);
        drop(OperatorThreads::new(threads as usize + 1));
        assert_eq!(tch::get_num_threads(), threads);
    }
}
