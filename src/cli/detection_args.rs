//! The options that say what the numbers in a file of detections mean.

use std::path::PathBuf;

use crate::dataset::detections::{Column, ImageIds, Options};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Detections")]
pub(super) struct DetectionArgs {
    /// What class ids stand for: a data.yaml, a list of names, or a COCO annotation file [default: one that lies with a
    /// YOLO folder, or the dataset's own COCO file]
    #[arg(long, value_name = "FILE")]
    names: Option<PathBuf>,
    /// The id of the first of those names [default: 0 in a YOLO folder; in COCO results, what the ids show]
    #[arg(long, value_name = "0|1", value_parser = clap::value_parser!(u8).range(0..=1))]
    first_class_id: Option<u8>,
    /// What `image_id` is in COCO results [default: the reading that fits every id]
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    image_ids: Option<ImageIds>,
    /// What follows the class in a YOLO row, such as box,score,id [default: what the rows show]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    columns: Vec<Column>,
}

impl DetectionArgs {
    pub fn options(&self) -> Options {
        let Self { names, first_class_id, image_ids, columns } = self.clone();
        Options { names, first_class_id, image_ids, columns }
    }
}
