//! Safe calls into `bridge.cpp`.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::Once;

use tch::{Device, Tensor};
use torch_sys::C_tensor;

use super::guard::from_libtorch;
use crate::error::{Context, Result};

unsafe extern "C" {
    fn relcache_call(
        name: *const c_char,
        overload: *const c_char,
        arguments: *const RawArgument,
        count: usize,
        result: &mut *mut C_tensor,
    ) -> *const c_char;
    safe fn relcache_torch_version() -> *const c_char;
    safe fn relcache_count_cpu_tensors();
    safe fn relcache_cap_cpu(bytes: u64);
    fn relcache_configure_cuda(settings: *const c_char) -> *const c_char;
    safe fn relcache_memory(cuda: c_int, now: &mut u64, peak: &mut u64) -> *const c_char;
    safe fn relcache_reset_peak(cuda: c_int) -> *const c_char;
    safe fn relcache_autocast_bf16(cuda: c_int, enabled: bool) -> *const c_char;
    fn relcache_set_grad(parameter: *const C_tensor, grad: *const C_tensor) -> *const c_char;
    fn relcache_sgd(tensors: *const *const C_tensor, rate: f64, momentum: f64, decay: f64) -> *const c_char;
    fn relcache_adamw(tensors: *const *const C_tensor, rate: f64, beta1: f64, beta2: f64, decay: f64) -> *const c_char;
}

fn check(failure: *const c_char) -> Result<()> {
    if failure.is_null() {
        return Ok(());
    }
    // SAFETY: the bridge returns null or a C string that lives until this thread calls it again.
    Err(from_libtorch(&unsafe { CStr::from_ptr(failure) }.to_string_lossy()))
}

fn index(device: Device) -> c_int {
    if let Device::Cuda(index) = device { index as c_int } else { -1 }
}

pub(crate) fn torch_version() -> String {
    // SAFETY: a string literal.
    unsafe { CStr::from_ptr(relcache_torch_version()) }.to_string_lossy().into_owned()
}

/// Counts the process's CPU tensors from the first call on, and refuses any past `bytes`.
pub(super) fn cap_cpu(bytes: Option<u64>) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| relcache_count_cpu_tensors());
    relcache_cap_cpu(bytes.unwrap_or(u64::MAX));
}

/// Takes effect only before the process's first CUDA tensor.
pub(super) fn cap_cuda(share_of_card: f64) -> Result<()> {
    let settings = CString::new(format!("per_process_memory_fraction:{share_of_card:.9}")).context("CUDA settings")?;
    // SAFETY: `settings` outlives the call.
    check(unsafe { relcache_configure_cuda(settings.as_ptr()) })
}

/// The most bytes of tensors that the device has held since [`reset_peak`].
pub(super) fn peak(device: Device) -> Result<u64> {
    let (mut now, mut peak) = (0, 0);
    check(relcache_memory(index(device), &mut now, &mut peak))?;
    Ok(peak)
}

pub(super) fn reset_peak(device: Device) -> Result<()> {
    check(relcache_reset_peak(index(device)))
}

/// While it lives, this thread's matrix products run in bfloat16.
pub(crate) struct Autocast(Device);

impl Autocast {
    pub fn bf16(device: Device) -> Result<Self> {
        check(relcache_autocast_bf16(index(device), true))?;
        Ok(Self(device))
    }
}

impl Drop for Autocast {
    fn drop(&mut self) {
        relcache_autocast_bf16(index(self.0), false);
    }
}

/// Makes `backward` add `parameter`'s gradient into `grad`, which may be a view of a larger buffer.
pub(crate) fn set_grad(parameter: &Tensor, grad: &Tensor) -> Result<()> {
    // SAFETY: both pointers are live `at::Tensor`s for the length of the call.
    check(unsafe { relcache_set_grad(parameter.as_ptr(), grad.as_ptr()) })
}

/// One SGD update in one kernel. `tensors` is the weights, the gradient, the momentum, and an f32 scalar to divide the
/// gradient by.
pub(crate) fn sgd(tensors: [&Tensor; 4], rate: f64, momentum: f64, decay: f64) -> Result<()> {
    let pointers = tensors.map(Tensor::as_ptr);
    // SAFETY: the bridge reads exactly four pointers, all live for the length of the call.
    check(unsafe { relcache_sgd(pointers.as_ptr(), rate, momentum, decay) })
}

/// One AdamW update in one kernel. `tensors` is the weights, the gradient, the two moments, and two f32 scalars:
/// the step's number from 1, and what to divide the gradient by.
pub(crate) fn adamw(tensors: [&Tensor; 6], rate: f64, betas: [f64; 2], decay: f64) -> Result<()> {
    let pointers = tensors.map(Tensor::as_ptr);
    // SAFETY: the bridge reads exactly six pointers, all live for the length of the call.
    check(unsafe { relcache_adamw(pointers.as_ptr(), rate, betas[0], betas[1], decay) })
}

/// An argument of [`call`]. Tensors and C strings convert with `into`.
#[derive(Clone, Copy)]
pub(crate) enum Argument<'a> {
    /// `None`, or an empty list.
    Nothing,
    Tensor(&'a Tensor),
    Int(i64),
    /// A list of this number twice.
    Pair(i64),
    Float(f64),
    Text(&'a CStr),
}

impl<'a> From<&'a Tensor> for Argument<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl<'a> From<&'a CStr> for Argument<'a> {
    fn from(text: &'a CStr) -> Self {
        Self::Text(text)
    }
}

/// `Argument` in bridge.cpp: a tag, and the bits of a union.
#[repr(C)]
struct RawArgument(c_int, u64);

impl Argument<'_> {
    fn raw(&self) -> RawArgument {
        match *self {
            Self::Nothing => RawArgument(0, 0),
            Self::Tensor(tensor) => RawArgument(1, tensor.as_ptr() as u64),
            Self::Int(number) => RawArgument(2, number as u64),
            Self::Pair(number) => RawArgument(3, number as u64),
            Self::Float(number) => RawArgument(4, number.to_bits()),
            Self::Text(text) => RawArgument(5, text.as_ptr() as u64),
        }
    }
}

/// Calls one of libtorch's operators that tch does not wrap, such as oneDNN's, with every argument of its schema.
pub(crate) fn call(name: &CStr, overload: &CStr, arguments: &[Argument]) -> Result<Tensor> {
    let arguments: Vec<_> = arguments.iter().map(Argument::raw).collect();
    let mut result = ptr::null_mut();
    // SAFETY: every pointer outlives the call, and on success `result` is a new tensor that nothing else owns.
    unsafe {
        check(relcache_call(name.as_ptr(), overload.as_ptr(), arguments.as_ptr(), arguments.len(), &mut result))?;
        Ok(Tensor::from_ptr(result))
    }
}
