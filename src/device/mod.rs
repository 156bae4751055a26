//! Choosing a device, counting its memory, and holding it to a budget.

mod bridge;
mod choice;
mod counters;
mod gpus;
mod guard;
mod meter;
mod probe;
mod process;
mod sharing;
mod slots;
mod staging;
mod transfer;
mod workers;

use std::sync::{Arc, OnceLock};

pub(crate) use bridge::{Argument, Autocast, adamw, backward, call, embedding, linear, set_grad, sgd, torch_version};
pub(crate) use choice::parse_size;
pub use choice::{Compute, DeviceChoice};
pub(crate) use counters::{Counter, Counts};
pub(crate) use gpus::{Gpu, gpus};
pub(crate) use guard::guard;
use meter::Meter;
pub(crate) use probe::{try_gpu, try_layers};
pub use process::set_up_process;
pub(crate) use slots::{Slot, slots};
pub(crate) use staging::{Column, Columns, Packed, Staging, StoredColumn, StoredTensor};
use tch::{Kind, Tensor};
pub(crate) use transfer::{download, fill, upload};
pub(crate) use workers::{OperatorThreads, in_turn};

use crate::error::{Error, ErrorKind, Result, bail};
use crate::progress::Progress;
use crate::text::bytes;

const MIB: u64 = 1 << 20;

/// Left free on a GPU for what is not a tensor: the CUDA context and the kernels that it loads.
const GPU_MARGIN: u64 = 640 * MIB;

/// What a GPU needs beyond the same work's CPU tensors: cuBLAS's workspaces, and the allocator's rounding.
const GPU_EXTRA: u64 = 96 * MIB;

const NOT_ENFORCED: &str = "libtorch does not enforce the budget, which must be set before a process first uses CUDA";

/// The first GPU that the process opened, and its budget, which libtorch lets nothing change.
static GPU_IN_USE: OnceLock<(Gpu, u64)> = OnceLock::new();

/// An open device. Its budget is in force until its last copy is dropped.
#[derive(Clone)]
pub(crate) struct Device {
    pub torch: tch::Device,
    pub budget: Option<u64>,
    gpu: Option<Gpu>,
    /// On the CPU, if there is a budget or the peak is wanted.
    meter: Option<Arc<Meter>>,
}

impl Device {
    /// Says what it chose, and what else is on the GPU, before it allocates.
    pub fn open(compute: Compute, progress: &dyn Progress) -> Result<Self> {
        // A second look at the GPUs would take this process's own memory for another's.
        if let Some((gpu, budget)) = GPU_IN_USE.get()
            && [DeviceChoice::Auto, DeviceChoice::Cuda(None), DeviceChoice::Cuda(Some(gpu.index))]
                .contains(&compute.device)
        {
            progress.note(&format!("device: cuda:{}, {}, memory budget {}", gpu.index, gpu.name, bytes(*budget)));
            if compute.memory.is_some_and(|asked| asked < *budget) {
                progress.warn(NOT_ENFORCED);
            }
            return Ok(Self::on_gpu(gpu.clone(), compute.memory.map_or(*budget, |asked| asked.min(*budget))));
        }
        match compute.device {
            DeviceChoice::Cpu => Self::open_cpu(compute.memory, progress),
            DeviceChoice::Cuda(index) => Self::open_gpu(pick(gpus()?, index)?, compute.memory, progress),
            DeviceChoice::Auto => match gpus().and_then(|gpus| pick(gpus, None)) {
                Err(_) => Self::open_cpu(compute.memory, progress),
                Ok(gpu) => Self::open_gpu(gpu, compute.memory, progress).or_else(|error| {
                    progress.warn(&format!("not using CUDA: {error} (see `relcache doctor`)"));
                    Self::open_cpu(compute.memory, progress)
                }),
            },
        }
    }

    fn open_cpu(budget: Option<u64>, progress: &dyn Progress) -> Result<Self> {
        if process::is_owned() && tch::get_num_threads() > 1 {
            sharing::watch_for_competition();
        }
        let limit = budget.map_or("no memory limit".into(), |budget| format!("memory budget {}", bytes(budget)));
        progress
            .note(&format!("device: cpu, {}, {limit}", crate::text::count(tch::get_num_threads() as usize, "thread")));
        Ok(Self { torch: tch::Device::Cpu, budget, gpu: None, meter: budget.map(|_| Arc::new(Meter::new(budget))) })
    }

    fn open_gpu(gpu: Gpu, asked: Option<u64>, progress: &dyn Progress) -> Result<Self> {
        progress.note(&format!("device: cuda:{}, {}", gpu.index, gpu.describe()));
        let budget = gpu_budget(&gpu, asked)?;
        match asked {
            Some(asked) if asked > budget => progress.warn(&format!(
                "the GPU cannot give the {} of --memory; the memory budget is {}",
                bytes(asked),
                bytes(budget)
            )),
            _ => progress.note(&format!("memory budget {}", bytes(budget))),
        }
        // The cap is the whole process's, so a library sets none that it was not asked for.
        let capped = asked.is_some() || process::is_owned();
        if capped {
            bridge::cap_cuda(budget as f64 / gpu.total_bytes as f64)?;
        }
        try_gpu(&gpu)?;
        let torch = tch::Device::Cuda(gpu.index);
        let beyond = || Tensor::f_empty([(budget + 64 * MIB) as i64], (Kind::Uint8, torch));
        if capped && beyond().is_ok() {
            progress.warn(NOT_ENFORCED);
        }
        GPU_IN_USE.get_or_init(|| (gpu.clone(), budget));
        Ok(Self::on_gpu(gpu, budget))
    }

    fn on_gpu(gpu: Gpu, budget: u64) -> Self {
        Self { torch: tch::Device::Cuda(gpu.index), budget: Some(budget), gpu: Some(gpu), meter: None }
    }

    /// The same device, with its [`Device::peak`] counted from now on.
    pub fn measured(mut self) -> Result<Self> {
        if self.gpu.is_none() {
            self.meter.get_or_insert_with(|| Arc::new(Meter::new(None)));
        }
        bridge::reset_peak(self.torch)?;
        Ok(self)
    }

    /// `cpu`, or the GPU's name.
    pub fn name(&self) -> &str {
        self.gpu.as_ref().map_or("cpu", |gpu| &gpu.name)
    }

    /// The threads that tensor work may be spread over: 1 for a GPU, which one thread keeps busy.
    pub fn threads(&self) -> usize {
        if self.gpu.is_some() { 1 } else { tch::get_num_threads() as usize }
    }

    /// Whether half precision is faster than f32: tensor cores came with sm_70, but for the GTX 16 and T series.
    pub fn fast_in_half(&self) -> bool {
        const WITHOUT: [&str; 7] = ["GTX 16", " MX", " T400", " T500", " T600", " T1000", " T2000"];
        self.gpu.as_ref().is_some_and(|gpu| gpu.capability[0] >= 7 && !WITHOUT.iter().any(|n| gpu.name.contains(n)))
    }

    /// Whether there are bfloat16 kernels: on the CPU, and from sm_80 on.
    pub fn has_bf16(&self) -> bool {
        self.gpu.as_ref().is_none_or(|gpu| gpu.capability[0] >= 8)
    }

    /// The most bytes of tensors that it has held since it was [`Device::measured`].
    pub fn peak(&self) -> Result<u64> {
        bridge::peak(self.torch)
    }

    /// The GPU's free memory and holders at this moment, to add to a message; nothing on the CPU.
    pub fn occupancy(&self) -> String {
        let now = self.gpu.as_ref().and_then(|gpu| pick(gpus().ok()?, Some(gpu.index)).ok());
        now.map(|gpu| format!(" ({})", gpu.describe())).unwrap_or_default()
    }

    /// The error for a budget that cannot hold `what`, with the least that would do. That is measured by running
    /// `smallest`, the same work in its smallest micro-batches, on the CPU with no cap. Free the failed attempt first.
    pub fn too_small(&self, what: &str, smallest: impl FnOnce(&Device) -> Result<()>) -> Error {
        let measure = || {
            let host = Self::open_cpu(None, &())?.measured()?;
            guard(|| smallest(&host))?;
            host.peak()
        };
        let peak = match &self.meter {
            Some(meter) => meter.lifted(measure),
            None => measure(),
        };
        let least = peak.map(|peak| (peak + if self.gpu.is_some() { GPU_EXTRA } else { 0 }).div_ceil(MIB));
        let budget = self.budget.map_or("this machine's memory".into(), |b| format!("a memory budget of {}", bytes(b)));
        let error = Error::of(ErrorKind::OutOfMemory, format!("{budget} is too small for {what}{}", self.occupancy()));
        match least {
            Ok(least) => error.with_help(format!("the least that would do is --memory {least}MiB")),
            Err(other) if other.kind() == ErrorKind::OutOfMemory => error,
            Err(other) => other,
        }
    }
}

fn pick(gpus: Vec<Gpu>, index: Option<usize>) -> Result<Gpu> {
    let visible = crate::text::count(gpus.len(), "GPU");
    let wanted = gpus.into_iter().filter(|gpu| index.is_none_or(|index| index == gpu.index));
    wanted.min_by_key(|gpu| std::cmp::Reverse(gpu.free_bytes)).ok_or_else(|| {
        Error::new(format!("there is no cuda:{}: the driver shows {visible}", index.unwrap_or(0)))
            .with_help("`relcache doctor` lists the devices")
    })
}

fn gpu_budget(gpu: &Gpu, asked: Option<u64>) -> Result<u64> {
    match gpu.free_bytes.unwrap_or(gpu.total_bytes).checked_sub(GPU_MARGIN) {
        Some(room) => Ok(asked.map_or(room, |asked| asked.min(room))),
        None => bail!("cuda:{} is full: {}", gpu.index, gpu.describe(); "stop what holds it, or use --device cpu"),
    }
}

#[cfg(test)]
mod tests {
    use super::gpus::Holder;
    use super::*;

    pub(super) fn gpu(index: usize, free_mib: u64) -> Gpu {
        Gpu {
            index,
            name: "Quadro P620".into(),
            capability: [6, 1],
            total_bytes: 2048 * MIB,
            free_bytes: Some(free_mib * MIB),
            holders: vec![Holder { pid: 812, name: "python".into(), bytes: Some((2048 - free_mib) * MIB) }],
        }
    }

    #[test]
    fn the_budget_is_what_is_free_less_a_margin() {
        assert_eq!(gpu_budget(&gpu(0, 1800), None).unwrap(), 1160 * MIB);
        assert_eq!(gpu_budget(&gpu(0, 1800), Some(256 * MIB)).unwrap(), 256 * MIB);
        assert_eq!(gpu_budget(&gpu(0, 1800), Some(4096 * MIB)).unwrap(), 1160 * MIB);
    }

    #[test]
    fn a_full_gpu_names_its_holders() {
        assert_eq!(
            gpu_budget(&gpu(0, 512), None).unwrap_err().to_string(),
            "cuda:0 is full: Quadro P620, 512.0 MiB of 2.0 GiB free; held by python (pid 812, 1.5 GiB)"
        );
    }

    #[test]
    fn the_emptiest_gpu_is_picked_unless_one_is_named() {
        let gpus = || vec![gpu(0, 700), gpu(1, 1900), gpu(2, 1900)];
        assert_eq!(pick(gpus(), None).unwrap().index, 1);
        assert_eq!(pick(gpus(), Some(0)).unwrap().index, 0);
        assert_eq!(pick(gpus(), Some(3)).unwrap_err().to_string(), "there is no cuda:3: the driver shows 3 GPUs");
    }
}
