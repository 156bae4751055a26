//! The library inside another program, whose process it must leave as it found it. The allocator and the panic hook
//! belong to the whole process, so this test has its own.

use std::ffi::c_void;
use std::path::Path;
use std::sync::Mutex;

use relcache::{DeviceChoice, ErrorKind, EvalOptions, Progress, Run, TrainOptions};

/// The address of libtorch's CPU allocator.
fn allocator() -> usize {
    // SAFETY: libtorch is linked, and this is `c10::GetCPUAllocator()`.
    unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, c"_ZN3c1015GetCPUAllocatorEv".as_ptr());
        assert!(!function.is_null());
        std::mem::transmute::<*mut c_void, extern "C" fn() -> usize>(function)()
    }
}

fn panic_hook() -> usize {
    let hook = std::panic::take_hook();
    let address = std::ptr::from_ref(&*hook).cast::<()>() as usize;
    std::panic::set_hook(hook);
    address
}

/// Whether malloc still maps a large block on its own, which `relcache::set_up_process` ends.
fn maps_large_blocks() -> bool {
    // SAFETY: it only reads malloc's counters.
    let mapped = || unsafe { libc::mallinfo2() }.hblks;
    let (before, block) = (mapped(), std::hint::black_box(Vec::<u8>::with_capacity(56 << 20)));
    mapped() > before && block.is_empty()
}

/// Notes the allocator whenever the work makes progress.
#[derive(Default)]
struct Watcher(Mutex<Vec<usize>>);

impl Progress for Watcher {
    fn advance(&self, _: u64) {
        self.0.lock().unwrap().push(allocator());
    }
}

#[test]
fn the_host_keeps_its_allocator_hook_and_threads_and_a_budget_still_holds() {
    let name = String::from("the host's hook");
    std::panic::set_hook(Box::new(move |info| eprintln!("{name}: {info}")));
    let host = || (allocator(), panic_hook(), maps_large_blocks(), tch::get_num_threads());
    let before = host();
    assert!(before.2);

    let (dir, cache) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cache-v1"));
    let mut options = TrainOptions::default();
    (options.epochs, options.compute.device) = (Some(2), DeviceChoice::Cpu);
    let peak = relcache::train(&cache, dir.path().join("free"), &options, &()).unwrap().peak_memory_bytes;
    assert_eq!(host(), before);

    let (mut scoring, watcher) = (EvalOptions::default(), Watcher::default());
    scoring.compute.device = DeviceChoice::Cpu;
    Run::open(dir.path().join("free")).unwrap().evaluate(&scoring, &watcher).unwrap();
    let seen = watcher.0.into_inner().unwrap();
    assert!(!seen.is_empty() && seen.iter().all(|&allocator| allocator == before.0));

    options.compute.memory = Some(6 << 20);
    let held = relcache::train(&cache, dir.path().join("tight"), &options, &()).unwrap().peak_memory_bytes;
    assert!(held <= 6 << 20 && peak > 6 << 20, "{held} and {peak}");
    options.compute.memory = Some(1 << 20);
    let refused = relcache::train(&cache, dir.path().join("starved"), &options, &()).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::OutOfMemory);
    assert_eq!(host(), before);
    assert!(tch::Tensor::f_empty([64 << 20], (tch::Kind::Uint8, tch::Device::Cpu)).is_ok());

    relcache::set_up_process();
    let after = host();
    assert!(after.0 != before.0 && after.1 != before.1 && !after.2, "{before:?} and {after:?}");
}
