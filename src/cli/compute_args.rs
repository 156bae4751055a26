//! `--device` and `--memory`, wherever tensors run.

use crate::device::{Compute, DeviceChoice, parse_size};

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Device")]
pub(super) struct ComputeArgs {
    /// Where tensors run: auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: DeviceChoice,
    /// The most memory that tensors may take, such as 512MiB or 2GB [default: what the GPU has free, less a margin]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<u64>,
}

impl ComputeArgs {
    pub fn compute(self) -> Compute {
        Compute { device: self.device, memory: self.memory }
    }
}
