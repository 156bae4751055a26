//! Choosing a device, counting its memory, and holding it to a budget.

mod bridge;
mod cards;
mod choice;
mod guard;
mod transfer;

use std::sync::OnceLock;

pub(crate) use bridge::{Argument, Autocast, adamw, call, set_grad, sgd, torch_version};
pub(crate) use cards::{Card, cards};
pub use choice::{Compute, DeviceChoice};
pub(crate) use guard::guard;
use tch::{Kind, Tensor};
pub(crate) use transfer::{download, fill, upload};

use crate::error::{Error, ErrorKind, Result, bail};
use crate::progress::Progress;
use crate::text::bytes;

const MIB: u64 = 1 << 20;

/// Left free on a card for what is not a tensor: the CUDA context and the kernels that it loads.
const CARD_MARGIN: u64 = 640 * MIB;

/// What a card needs beyond the same work's CPU tensors: cuBLAS's workspaces, and the allocator's rounding.
const CARD_EXTRA: u64 = 96 * MIB;

/// The first card that the process opened, and its budget, which libtorch lets nothing change.
static CARD_IN_USE: OnceLock<(Card, u64)> = OnceLock::new();

/// An open device. Its budget is in force until it is dropped.
pub(crate) struct Device {
    pub torch: tch::Device,
    pub budget: Option<u64>,
    card: Option<Card>,
}

impl Device {
    /// Says what it chose, and what else is on the card, before it allocates.
    pub fn open(compute: Compute, progress: &dyn Progress) -> Result<Self> {
        // A second look at the cards would take this process's own memory for another's.
        if let Some((card, budget)) = CARD_IN_USE.get()
            && [DeviceChoice::Auto, DeviceChoice::Cuda(None), DeviceChoice::Cuda(Some(card.index))]
                .contains(&compute.device)
        {
            progress.note(&format!("device: cuda:{}, {}, memory budget {}", card.index, card.name, bytes(*budget)));
            return Self::on_card(card.clone(), *budget);
        }
        match compute.device {
            DeviceChoice::Cpu => Self::open_cpu(compute.memory, progress),
            DeviceChoice::Cuda(index) => Self::open_card(pick(cards()?, index)?, compute.memory, progress),
            DeviceChoice::Auto => match cards().and_then(|cards| pick(cards, None)) {
                Err(_) => Self::open_cpu(compute.memory, progress),
                Ok(card) => Self::open_card(card, compute.memory, progress).or_else(|error| {
                    progress.warn(&format!("not using CUDA: {error} (see `relcache doctor`)"));
                    Self::open_cpu(compute.memory, progress)
                }),
            },
        }
    }

    fn open_cpu(budget: Option<u64>, progress: &dyn Progress) -> Result<Self> {
        let limit = budget.map_or("no memory limit".into(), |budget| format!("memory budget {}", bytes(budget)));
        progress
            .note(&format!("device: cpu, {}, {limit}", crate::text::count(tch::get_num_threads() as usize, "thread")));
        bridge::cap_cpu(budget);
        bridge::reset_peak(tch::Device::Cpu)?;
        Ok(Self { torch: tch::Device::Cpu, budget, card: None })
    }

    fn open_card(card: Card, asked: Option<u64>, progress: &dyn Progress) -> Result<Self> {
        progress.note(&format!("device: cuda:{}, {}", card.index, card.describe()));
        let budget = card_budget(&card, asked)?;
        match asked {
            Some(asked) if asked > budget => progress.warn(&format!(
                "the card cannot give the {} of --memory; the memory budget is {}",
                bytes(asked),
                bytes(budget)
            )),
            _ => progress.note(&format!("memory budget {}", bytes(budget))),
        }
        bridge::cap_cuda(budget as f64 / card.total_bytes as f64)?;
        try_card(&card)?;
        let torch = tch::Device::Cuda(card.index);
        if guard(|| Ok(Tensor::empty([(budget + 64 * MIB) as i64], (Kind::Uint8, torch)))).is_ok() {
            progress.warn("libtorch does not enforce the budget, which must be set before a process first uses CUDA");
        }
        CARD_IN_USE.get_or_init(|| (card.clone(), budget));
        Self::on_card(card, budget)
    }

    fn on_card(card: Card, budget: u64) -> Result<Self> {
        let torch = tch::Device::Cuda(card.index);
        bridge::cap_cpu(None);
        bridge::reset_peak(torch)?;
        Ok(Self { torch, budget: Some(budget), card: Some(card) })
    }

    /// `cpu`, or the card's name.
    pub fn name(&self) -> &str {
        self.card.as_ref().map_or("cpu", |card| &card.name)
    }

    /// Whether half precision is faster than f32: tensor cores came with sm_70, but for the GTX 16 and T series.
    pub fn fast_in_half(&self) -> bool {
        const WITHOUT: [&str; 7] = ["GTX 16", " MX", " T400", " T500", " T600", " T1000", " T2000"];
        self.card.as_ref().is_some_and(|card| card.capability[0] >= 7 && !WITHOUT.iter().any(|n| card.name.contains(n)))
    }

    /// Whether there are bfloat16 kernels: on the CPU, and from sm_80 on.
    pub fn has_bf16(&self) -> bool {
        self.card.as_ref().is_none_or(|card| card.capability[0] >= 8)
    }

    /// The most bytes of tensors that it has held since it was opened.
    pub fn peak(&self) -> Result<u64> {
        bridge::peak(self.torch)
    }

    /// The card's free memory and holders at this moment, to add to a message; nothing on the CPU.
    pub fn occupancy(&self) -> String {
        let now = self.card.as_ref().and_then(|card| pick(cards().ok()?, Some(card.index)).ok());
        now.map(|card| format!(" ({})", card.describe())).unwrap_or_default()
    }

    /// The error for a budget that cannot hold `what`, with the least that would do. That is measured by running
    /// `smallest`, the same work in its smallest pieces, on the CPU with no cap. Free the failed attempt first.
    pub fn too_small(&self, what: &str, smallest: impl FnOnce(&Device) -> Result<()>) -> Error {
        let measure = || {
            let host = Self::open_cpu(None, &())?;
            guard(|| smallest(&host))?;
            host.peak()
        };
        let least = measure().map(|peak| (peak + if self.card.is_some() { CARD_EXTRA } else { 0 }).div_ceil(MIB));
        bridge::cap_cpu(self.budget.filter(|_| self.card.is_none()));
        let budget = self.budget.map_or("this machine's memory".into(), |b| format!("a memory budget of {}", bytes(b)));
        let error = Error::of(ErrorKind::OutOfMemory, format!("{budget} is too small for {what}{}", self.occupancy()));
        match least {
            Ok(least) => error.with_help(format!("the least that would do is --memory {least}MiB")),
            Err(other) if other.kind() == ErrorKind::OutOfMemory => error,
            Err(other) => other,
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        bridge::cap_cpu(None);
    }
}

fn pick(cards: Vec<Card>, index: Option<usize>) -> Result<Card> {
    let visible = crate::text::count(cards.len(), "card");
    let wanted = cards.into_iter().filter(|card| index.is_none_or(|index| index == card.index));
    wanted.min_by_key(|card| std::cmp::Reverse(card.free_bytes)).ok_or_else(|| {
        Error::new(format!("there is no cuda:{}: the driver shows {visible}", index.unwrap_or(0)))
            .with_help("`relcache doctor` lists the devices")
    })
}

fn card_budget(card: &Card, asked: Option<u64>) -> Result<u64> {
    match card.free_bytes.unwrap_or(card.total_bytes).checked_sub(CARD_MARGIN) {
        Some(room) => Ok(asked.map_or(room, |asked| asked.min(room))),
        None => bail!("cuda:{} is full: {}", card.index, card.describe(); "stop what holds it, or use --device cpu"),
    }
}

/// Runs one kernel on the card, or says why this build of libtorch cannot.
pub(crate) fn try_card(card: &Card) -> Result<()> {
    const OLDER_BUILD: &str = "rebuild against the CUDA 12.6 build of libtorch: `make setup CUDA=cu126`";
    if !tch::utils::has_cudart() {
        bail!("this libtorch is a CPU-only build"; "rebuild against a CUDA build of libtorch: see docs/install.md");
    }
    if !tch::Cuda::is_available() {
        bail!("the NVIDIA driver is too old for this libtorch's CUDA"; "update the driver, or {OLDER_BUILD}");
    }
    let sum = guard(|| Ok(Tensor::ones([2], (Kind::Float, tch::Device::Cuda(card.index))).sum(None).double_value(&[])));
    match sum {
        Err(error) if error.to_string().contains("no kernel image") => {
            let [major, minor] = card.capability;
            bail!("this libtorch has no kernels for the {} (sm_{major}{minor})", card.name; "{OLDER_BUILD}")
        }
        // A budget below the allocator's smallest block: the work that follows says how much it needs.
        Err(error) if error.to_string().contains("Tried to allocate") => Ok(()),
        other => other.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::cards::Holder;
    use super::*;

    fn card(index: usize, free_mib: u64) -> Card {
        Card {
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
        assert_eq!(card_budget(&card(0, 1800), None).unwrap(), 1160 * MIB);
        assert_eq!(card_budget(&card(0, 1800), Some(256 * MIB)).unwrap(), 256 * MIB);
        assert_eq!(card_budget(&card(0, 1800), Some(4096 * MIB)).unwrap(), 1160 * MIB);
    }

    #[test]
    fn a_full_card_names_its_holders() {
        assert_eq!(
            card_budget(&card(0, 512), None).unwrap_err().to_string(),
            "cuda:0 is full: Quadro P620, 512.0 MiB of 2.0 GiB free; held by python (pid 812, 1.5 GiB)"
        );
    }

    #[test]
    fn the_emptiest_card_is_picked_unless_one_is_named() {
        let cards = || vec![card(0, 700), card(1, 1900), card(2, 1900)];
        assert_eq!(pick(cards(), None).unwrap().index, 1);
        assert_eq!(pick(cards(), Some(0)).unwrap().index, 0);
        assert_eq!(pick(cards(), Some(3)).unwrap_err().to_string(), "there is no cuda:3: the driver shows 3 cards");
    }
}
