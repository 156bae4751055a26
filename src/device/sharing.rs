//! Keeping up speed on a machine whose cores other programs use too.
//!
//! Between operators, OpenMP's threads spin. That is fastest on free cores, but on shared ones it takes the time that
//! the thread they wait for needs. GNU OpenMP reads how long to spin before `main`, but it all but stops spinning while
//! it has more threads than there are cores. So a team of sleeping threads serves as the switch. The number of threads
//! that work stays the same, and so do the results.

use std::collections::HashMap;
use std::ffi::{OsString, c_uint, c_void};
use std::sync::{Once, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use libloading::os::unix::Library;

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Looks in a row without competition, before spinning is let back.
const CALM_LOOKS: usize = 8;

/// `GOMP_parallel`: a function, its argument, the number of threads and flags.
type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

/// From now on, OpenMP spins only while no other program competes for the cores. A user's own choice is left alone.
pub(super) fn watch_for_competition() {
    static WATCHING: Once = Once::new();
    if ["OMP_WAIT_POLICY", "GOMP_SPINCOUNT"].iter().all(|name| std::env::var_os(name).is_none()) {
        // Without the thread, the work is only slower on a busy machine.
        WATCHING.call_once(|| drop(thread::Builder::new().spawn(watch)));
    }
}

fn watch() -> Option<()> {
    // SAFETY: this is the function's signature in libgomp's ABI, and libtorch keeps the library loaded.
    let parallel = *unsafe { Library::this().get::<Parallel>(b"GOMP_parallel") }.ok()?;
    let (cores, mut calm, mut _team) = (allowed_cores()?, CALM_LOOKS, None);
    let (mut before, mut since) = (thread_times()?, Instant::now());
    loop {
        thread::sleep(LOOK_EVERY);
        let (now, seconds) = (thread_times()?, std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64());
        let gained = |kind: usize| -> f64 {
            let gain =
                |(thread, times): (&OsString, &[f64; 2])| times[kind] - before.get(thread).map_or(0.0, |old| old[kind]);
            now.iter().map(gain).sum::<f64>() / seconds
        };
        if is_competed_with(gained(0), gained(1), cores) {
            _team = _team.or_else(|| Some(sleeping_team(parallel, cores + 1)));
            calm = 0;
        } else if calm < CALM_LOOKS {
            calm += 1;
        } else {
            _team = None;
        }
        before = now;
    }
}

/// `running` and `waiting` are the mean numbers of this process's threads on a core, and in the queue for one. Where it has
/// all the cores, its threads wait only for each other.
fn is_competed_with(running: f64, waiting: f64, cores: usize) -> bool {
    waiting > 0.2 * running.max(0.5) && running < 0.85 * cores as f64
}

fn allowed_cores() -> Option<usize> {
    // SAFETY: all zeros is an empty set, and its size is passed with it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        (libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0).then(|| libc::CPU_COUNT(&set) as usize)
    }
}

/// The seconds that each thread has run, and has waited for a core.
fn thread_times() -> Option<HashMap<OsString, [f64; 2]>> {
    let times = |thread: fs::DirEntry| {
        let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        let mut seconds = text.split(' ').map(|nanoseconds| Some(nanoseconds.parse::<f64>().ok()? / 1e9));
        Some((thread.file_name(), [seconds.next()??, seconds.next()??]))
    };
    Some(fs::read_dir("/proc/self/task").ok()?.flatten().filter_map(times).collect())
}

/// OpenMP keeps a thread's team for as long as that thread lives, which is until the result is dropped.
fn sleeping_team(parallel: Parallel, threads: usize) -> mpsc::Sender<()> {
    extern "C" fn nothing(_: *mut c_void) {}
    let (sender, dropped) = mpsc::channel();
    drop(thread::Builder::new().spawn(move || {
        // SAFETY: the function takes no argument.
        unsafe { parallel(nothing, std::ptr::null_mut(), threads as c_uint, 0) };
        dropped.recv()
    }));
    sender
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_counts_as_competition_only_while_cores_go_to_others() {
        assert!(is_competed_with(1.0, 1.0, 2) && is_competed_with(20.0, 12.0, 64));
        assert!(!is_competed_with(1.95, 0.9, 2) && !is_competed_with(1.0, 0.02, 2) && !is_competed_with(0.0, 0.0, 2));
    }
}
