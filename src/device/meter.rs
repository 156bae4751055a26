//! Counting and capping CPU tensors, for as long as some work needs that and no longer.

use std::sync::{Mutex, PoisonError};

use super::bridge::{relcache_cap_cpu, relcache_meter_cpu};

/// The cap of each meter that is alive. The allocator is the process's, so the least of them holds.
static CAPS: Mutex<Vec<Option<u64>>> = Mutex::new(Vec::new());

/// While any lives, the process's CPU allocator is counted. The last one gives it back as it was.
pub(super) struct Meter(Option<u64>);

fn change(edit: impl FnOnce(&mut Vec<Option<u64>>)) {
    let mut caps = CAPS.lock().unwrap_or_else(PoisonError::into_inner);
    edit(&mut caps);
    relcache_cap_cpu(caps.iter().flatten().copied().min().unwrap_or(u64::MAX));
    relcache_meter_cpu(!caps.is_empty());
}

fn remove(caps: &mut Vec<Option<u64>>, cap: Option<u64>) {
    caps.swap_remove(caps.iter().position(|&other| other == cap).expect("every meter's cap is listed"));
}

impl Meter {
    pub fn new(cap: Option<u64>) -> Self {
        change(|caps| caps.push(cap));
        Self(cap)
    }

    /// Does `work` without this meter's cap.
    pub fn lifted<T>(&self, work: impl FnOnce() -> T) -> T {
        let replace = |old, new| {
            change(|caps| {
                remove(caps, old);
                caps.push(new);
            });
        };
        replace(self.0, None);
        let outcome = work();
        replace(None, self.0);
        outcome
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        change(|caps| remove(caps, self.0));
    }
}
