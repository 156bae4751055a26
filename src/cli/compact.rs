//! `relcache compact`

use std::path::PathBuf;
use std::process::ExitCode;

use super::output;
use super::terminal::Terminal;
use crate::cache::compact;
use crate::error::Result;
use crate::text::bytes;

/// Delete whatever a cache's current labels do not use: removed images, older copies and unfinished files
#[derive(clap::Args)]
#[command(after_help = "Example:\n  relcache compact cache")]
pub(super) struct Args {
    /// A cache that nothing is reading or writing
    cache: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let freed = compact(&self.cache, terminal)?;
        if self.json {
            output::json(&serde_json::json!({"freed_bytes": freed}))?;
        } else {
            output::line(format!("freed {}", bytes(freed)))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
