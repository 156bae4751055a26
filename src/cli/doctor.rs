//! `relcache doctor`

use std::process::ExitCode;

use serde_json::json;

use super::output;
use crate::device::{gpus, torch_version, try_gpu, try_layers};
use crate::error::{Error, Result};
use crate::text::count;

/// Show libtorch's version and each device, and say what is wrong where CUDA is missing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  relcache doctor")]
pub(super) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    /// A machine without CUDA is not a failure: everything runs on the CPU.
    pub fn run(self) -> Result<ExitCode> {
        let (folder, cuda_build, threads) =
            (option_env!("RELCACHE_LIBTORCH"), tch::utils::has_cudart(), tch::get_num_threads());
        let (gpus, no_cuda) = gpus().map_or_else(|error| (Vec::new(), Some(error)), |gpus| (gpus, None));
        let faults: Vec<Option<Error>> =
            gpus.iter().map(|gpu| try_gpu(gpu).and_then(|()| try_layers(tch::Device::Cuda(gpu.index))).err()).collect();
        let explain =
            |error: &Error| format!("{error}{}", error.help().map(|help| format!("; {help}")).unwrap_or_default());
        if self.json {
            let gpus = gpus
                .iter()
                .zip(&faults)
                .map(|(gpu, fault)| json!({ "card": gpu, "problem": fault.as_ref().map(explain) }));
            output::json(&json!({
                "relcache": env!("CARGO_PKG_VERSION"),
                "libtorch": { "version": torch_version(), "cuda": cuda_build, "folder": folder },
                "cpu": { "threads": threads },
                "cuda": { "devices": Vec::from_iter(gpus), "problem": no_cuda.as_ref().map(explain) },
            }))?;
            return Ok(ExitCode::SUCCESS);
        }
        let build = if cuda_build { "with CUDA" } else { "a CPU-only build" };
        let place = folder.map_or("from Python's torch".into(), |folder| format!("built against {folder}"));
        let mut rows = vec![
            ("relcache".to_owned(), env!("CARGO_PKG_VERSION").to_owned()),
            ("libtorch".into(), format!("{}, {build}, {place}", torch_version())),
            ("cpu".into(), count(threads as usize, "thread")),
        ];
        rows.extend(no_cuda.map(|error| ("cuda".into(), format!("not available: {}", explain(&error)))));
        for (gpu, fault) in gpus.iter().zip(&faults) {
            let [major, minor] = gpu.capability;
            rows.push((format!("cuda:{}", gpu.index), format!("sm_{major}{minor}, {}", gpu.describe())));
            rows.push((
                String::new(),
                fault.as_ref().map_or("works: it ran an attention and a convolution".into(), |error| {
                    format!("does not work: {}", explain(error))
                }),
            ));
        }
        output::table(&[], 2, rows.into_iter().map(|(name, text)| vec![name, text]))?;
        Ok(ExitCode::SUCCESS)
    }
}
