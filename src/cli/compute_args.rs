//! `--device` and `--memory`, wherever tensors run.

use crate::device::{Compute, DeviceChoice};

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

/// A bare number is refused: it could mean bytes, megabytes or gigabytes.
fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<bytesize::ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
    size.map(|size| size.as_u64()).ok_or("expected a size with a unit, such as 512MiB or 2GB")
}
