//! The options of every command that reads a dataset.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::dataset::{Format, ReadOptions};
use crate::scene::Exif;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Dataset")]
pub(super) struct DatasetArgs {
    /// The annotation format [default: recognised from the files]
    #[arg(long, value_name = "F", ignore_case = true)]
    format: Option<Format>,
    /// A folder that holds the photos, if they are not beside the annotations. May be repeated
    #[arg(long, value_name = "DIR")]
    images: Vec<PathBuf>,
    /// Which pixels the boxes sit on, in photos with an EXIF orientation [default: by format]
    #[arg(long, value_name = "POLICY")]
    exif: Option<Exif>,
    /// The classes to look for in a plain folder of photos, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    classes: Vec<String>,
    /// Keep only the N most frequent classes
    #[arg(long, value_name = "N")]
    top_classes: Option<NonZeroUsize>,
    /// Keep only the N most frequent predicates
    #[arg(long, value_name = "N")]
    top_predicates: Option<NonZeroUsize>,
}

impl DatasetArgs {
    pub fn options(&self) -> ReadOptions {
        ReadOptions {
            format: self.format,
            images: self.images.clone(),
            exif: self.exif,
            classes: self.classes.clone(),
            top_classes: self.top_classes.map(NonZeroUsize::get),
            top_predicates: self.top_predicates.map(NonZeroUsize::get),
        }
    }
}
