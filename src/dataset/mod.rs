//! The field's annotation formats, each read into the same scenes.

mod coco;
mod cut;
mod draft;
mod export;
mod format;
mod gqa;
mod json;
pub(crate) mod jsonl;
mod locate;
mod names;
mod open_images;
mod photo_folder;
mod problems;
mod psg;
mod source;
mod splits;
mod statistics;
#[cfg(test)]
mod tests;
mod vg150;
mod visual_genome;
mod vrd;

use std::path::{Path, PathBuf};

pub(crate) use format::Format;
pub(crate) use problems::{Problem, ProblemKind};
pub(crate) use source::text as open_text;
pub(crate) use statistics::{Counts, Statistics};

use crate::error::{Error, Result, bail};
use crate::progress::Progress;
use crate::scene::{Exif, Scene, Vocabulary};
use draft::{Draft, Origins};
use format::Layout;

#[derive(Clone, Debug, Default)]
pub(crate) struct ReadOptions {
    /// Recognised from the files if absent.
    pub format: Option<Format>,
    /// Folders to search for photos before those beside the annotations.
    pub images: Vec<PathBuf>,
    /// Overrides the format's or the file's own policy.
    pub exif: Option<Exif>,
    /// The vocabulary of a plain folder of photos.
    pub classes: Vec<String>,
    /// Keeps only so many classes, the most frequent.
    pub top_classes: Option<usize>,
    /// Keeps only so many predicates, the most frequent.
    pub top_predicates: Option<usize>,
}

/// Image names are unique, every index is in range, every scene has a split, and those with a size are fitted to it.
#[derive(Clone, Debug)]
pub(crate) struct Dataset {
    pub format: Format,
    pub vocabulary: Vocabulary,
    pub scenes: Vec<Scene>,
    pub exif: Exif,
    /// What was repaired, left out or looks wrong.
    pub problems: Vec<Problem>,
    origins: Origins,
    /// The folders that the user named for photos.
    image_folders: Vec<PathBuf>,
    /// The folder of the annotations.
    root: PathBuf,
    /// Each scene's photo, once they have been looked for.
    photos: Option<Vec<Option<PathBuf>>>,
}

impl Dataset {
    /// How many scenes still have their boxes as fractions, for want of a photo to measure.
    fn unmeasured(&self) -> usize {
        self.scenes.iter().filter(|scene| self.format == Format::OpenImages && scene.size.is_none()).count()
    }
}

/// Reads a file or a folder in any known format, and warns of its problems. Only Open Images needs its photos for this.
pub(crate) fn read(path: &Path, options: &ReadOptions, progress: &dyn Progress) -> Result<Dataset> {
    let mut dataset = read_annotations(path, options, progress)?;
    problems::warn(&dataset.problems, progress);
    if dataset.unmeasured() > 0 {
        let needed = |error: Error| error.within("Open Images gives no sizes, so it needs its photos");
        dataset.find_photos(progress).map_err(needed)?;
    }
    Ok(dataset)
}

/// [`read`] for a caller that lists the problems itself. It opens no photo, so Open Images' boxes stay fractions.
pub(crate) fn read_annotations(path: &Path, options: &ReadOptions, progress: &dyn Progress) -> Result<Dataset> {
    let layout = Layout::find(path, options, progress)?;
    if let Some(folder) = options.images.iter().find(|folder| !folder.is_dir()) {
        bail!("--images {}: there is no such folder", folder.display());
    }
    let mut draft = Draft::new(layout.format.exif(), progress);
    match layout.format {
        Format::Jsonl => jsonl::read(&layout, &mut draft),
        Format::Vrd => vrd::read(&layout, &mut draft),
        Format::Vg150 => vg150::read(&layout, &mut draft),
        Format::Coco => coco::read(&layout, &mut draft),
        Format::Reltr => coco::read_reltr(&layout, &mut draft),
        Format::OpenImages => open_images::read(&layout, &mut draft),
        Format::Psg => psg::read(&layout, &mut draft),
        Format::Gqa => gqa::read(&layout, &mut draft),
        Format::VisualGenome => visual_genome::read(&layout, &mut draft),
        Format::Photos => photo_folder::read(&layout, &options.classes, &mut draft),
    }?;
    if draft.scenes.is_empty() {
        bail!("{}: there are no images in it", path.display());
    }
    draft.finish(layout, options)
}

/// Reads predictions in JSON Lines. Every relation has a finite score; boxes and splits are as the file gives them.
pub(crate) fn read_predictions(path: &Path) -> Result<(Vocabulary, Vec<Scene>)> {
    let mut draft = Draft::new(Exif::default(), &());
    jsonl::read_predictions(path, &mut draft)?;
    draft.make_names_unique()?;
    Ok((draft.vocabulary, draft.scenes))
}
