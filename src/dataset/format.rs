//! The formats, and recognising one from its files.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display};
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::splits::Named;
use super::{ReadOptions, source, vrd};
use crate::error::{Context, Result, bail};
use crate::progress::Progress;
use crate::scene::Exif;
use crate::text::few;

/// How much of a file is looked at to recognise it.
const SAMPLE_BYTES: u64 = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Format {
    /// relcache's own JSON Lines
    Jsonl,
    /// VRD, and RelDN's files in its layout
    #[value(alias = "reldn")]
    Vrd,
    /// VG-SGG.h5 with its dictionary
    Vg150,
    /// COCO with `rel_annotations`, as in SGG-Benchmark
    Coco,
    /// COCO with a rel.json, as in RelTR and EGTR
    #[value(alias = "egtr")]
    Reltr,
    /// Open Images' *-vrd.csv
    #[value(alias = "openimages")]
    OpenImages,
    /// Panoptic Scene Graph's psg.json
    Psg,
    /// GQA's *_sceneGraphs.json
    Gqa,
    /// Visual Genome's raw relationships.json
    VisualGenome,
    /// A plain folder of photos, without labels
    Photos,
}

impl Format {
    /// The research datasets were annotated and are loaded on the stored pixels. Annotation tools, which write the
    /// other formats, show the picture upright.
    pub(super) fn exif(self) -> Exif {
        match self {
            Self::Jsonl | Self::Coco | Self::Photos => Exif::Apply,
            _ => Exif::Ignore,
        }
    }

    pub(super) fn box_layout(self) -> &'static str {
        match self {
            Self::Jsonl | Self::Psg | Self::Photos => "x1, y1, x2, y2 in pixels",
            Self::Vrd => "ymin, ymax, xmin, xmax in pixels",
            Self::Vg150 => "centre x, centre y, width, height with the long side scaled to 1024",
            Self::Coco | Self::Reltr | Self::Gqa | Self::VisualGenome => "x, y, width, height in pixels",
            Self::OpenImages => "fractions of the image",
        }
    }

    /// The format of which `file` is an annotation file, as opposed to a table of names or sizes.
    fn of(file: &Path) -> Result<Option<Self>> {
        match source::extension(file).as_str() {
            "h5" | "hdf5" => return Ok(Some(Self::Vg150)),
            "jsonl" | "ndjson" => return Ok(Some(Self::Jsonl)),
            _ if vrd::family(file).is_some() && Self::of_content(file)?.is_none() => return Ok(Some(Self::Vrd)),
            _ => {}
        }
        Ok(match Self::of_content(file)? {
            Some(Self::Coco) if source::beside(file, "rel.json").is_some() => Some(Self::Reltr),
            format => format,
        })
    }

    fn of_content(file: &Path) -> Result<Option<Self>> {
        let mut sample = Vec::new();
        source::text(file, &())?.take(SAMPLE_BYTES).read_to_end(&mut sample).at(file)?;
        let sample = String::from_utf8_lossy(&sample);
        let has =
            |key: &str| sample.split(&format!("\"{key}\"")).skip(1).any(|rest| rest.trim_start().starts_with(':'));
        let has_any = |keys: &[&str]| keys.iter().any(|key| has(key));
        Ok(match sample.trim_start().chars().next() {
            Some('[') if has("relationships") => Some(Self::VisualGenome),
            Some('[') => None,
            Some('{') if has("image") && has("objects") => Some(Self::Jsonl),
            Some('{') if has("subject") && has("category") => Some(Self::Vrd),
            Some('{') if has("thing_classes") || has("data") && has("relations") => Some(Self::Psg),
            Some('{') if has("objects") && has("w") => Some(Self::Gqa),
            Some('{') if has_any(&["images", "annotations", "categories", "rel_annotations"]) => Some(Self::Coco),
            _ if sample.to_lowercase().contains("labelname2") && sample.to_lowercase().contains("imageid") => {
                Some(Self::OpenImages)
            }
            _ => None,
        })
    }
}

impl Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

/// A dataset's files.
pub(super) struct Layout {
    pub format: Format,
    /// The folder from which photos are looked for.
    pub root: PathBuf,
    /// The annotation files: one, or one for each split, train first. None for a folder of photos.
    pub files: Vec<PathBuf>,
}

impl Layout {
    pub fn find(path: &Path, options: &ReadOptions, progress: &dyn Progress) -> Result<Self> {
        let is_folder = path.metadata().at(path)?.is_dir();
        let layout = if is_folder { Self::in_folder(path, options, progress)? } else { Self::of_file(path, options)? };
        if layout.format != Format::Photos && !options.classes.is_empty() {
            bail!("{}: --classes is for a plain folder of photos, but this is a {} dataset", path.display(), layout.format;
                "leave --classes out, or give a folder and `--format photos` to ignore its annotations");
        }
        Ok(layout)
    }

    /// The file of a format that keeps all its splits in one.
    pub fn only_file(&self) -> Result<&Path> {
        match &self.files[..] {
            [file] => Ok(file),
            files => bail!("{}: it holds several {} files: {}", self.root.display(), self.format, names(files);
                "name the one to read"),
        }
    }

    fn of_file(file: &Path, options: &ReadOptions) -> Result<Self> {
        let root = source::folder(file);
        if source::name(file) == "rel.json" && options.format.is_none_or(|format| format == Format::Reltr) {
            return Self::in_folder(root, &ReadOptions { format: Some(Format::Reltr), ..options.clone() }, &());
        }
        let format = match options.format {
            Some(Format::Photos) => bail!("{}: `--format photos` takes a folder, not a file", file.display()),
            Some(format) => Some(format),
            // A pipe can be read only once.
            None if !file.is_file() => Some(Format::Jsonl),
            None if file.metadata().at(file)?.len() == 0 => bail!("{}: the file is empty", file.display()),
            None => Format::of(file)?,
        };
        let Some(format) = format else {
            bail!("{}: this is no annotation file that relcache recognises", file.display();
                "name the dataset's folder, or say what it is with --format: {}", few(Format::value_variants(), 20));
        };
        Ok(Self { format, root: root.to_owned(), files: vec![file.to_owned()] })
    }

    fn in_folder(folder: &Path, options: &ReadOptions, progress: &dyn Progress) -> Result<Self> {
        let photos = Self { format: Format::Photos, root: folder.to_owned(), files: Vec::new() };
        if options.format == Some(Format::Photos) {
            return Ok(photos);
        }
        let mut found = annotation_files(folder)?;
        if let Some(format) = options.format {
            // RelTR's files are COCO's, so either name may claim them.
            let twin = [Format::Coco, Format::Reltr];
            found.retain(|&other, _| other == format || twin.contains(&other) && twin.contains(&format));
        }
        // Exports and predictions are often left beside the dataset that they came from.
        if let Some(files) = (found.len() > 1).then(|| found.remove(&Format::Jsonl)).flatten() {
            progress.note(&format!("not reading {}: name the file itself to read it", names(&files)));
        }
        let Some((format, mut files)) = found.pop_first() else {
            return match options.format {
                Some(format) => bail!("{}: there are no {format} annotations in this folder", folder.display();
                    "name the annotation file itself"),
                None if !options.classes.is_empty() => Ok(photos),
                None => bail!("{}: there are no annotations in this folder that relcache recognises", folder.display();
                    "name the annotation file itself; for a plain folder of photos, give --classes"),
            };
        };
        if let Some((other, others)) = found.pop_first() {
            bail!("{}: it holds both {format} ({}) and {other} ({})", folder.display(), names(&files), names(&others);
                "choose with --format, or name one file");
        }
        if format == Format::Vrd {
            vrd::keep_one_family(&mut files, progress);
        }
        // The second is the first with attributes added.
        if files.iter().any(|file| source::name(file) == "VG-SGG.h5") {
            files.retain(|file| source::name(file) != "VG-SGG-with-attri.h5");
        }
        let splits: HashSet<&str> = files.iter().map(|file| Named::of(file).split).collect();
        if files.len() > 1 && (splits.len() < files.len() || splits.contains("")) {
            bail!("{}: it holds several {format} files that are not one a split: {}", folder.display(), names(&files);
                "name the one to read");
        }
        files.sort_by_key(|file| ["train", "val"].map(|split| Named::of(file).split != split));
        Ok(Self { format: options.format.unwrap_or(format), root: folder.to_owned(), files })
    }
}

fn names(files: &[PathBuf]) -> String {
    few(files.iter().map(|file| source::name(file)), 6)
}

/// The annotation files in `folder`, or else in its folders for splits and annotations.
fn annotation_files(folder: &Path) -> Result<BTreeMap<Format, Vec<PathBuf>>> {
    let entries = source::entries(folder)?;
    let mut found = recognised(&entries)?;
    if found.keys().all(|&format| format == Format::Jsonl) {
        let is_usual = |name: String| Named::word(&name).is_some() || ["annotations", "json_dataset"].contains(&&*name);
        let mut deeper = Vec::new();
        for entry in entries.iter().filter(|entry| is_usual(source::name(entry)) && entry.is_dir()) {
            deeper.extend(source::entries(entry)?);
        }
        for (format, files) in recognised(&deeper)? {
            found.entry(format).or_insert(files);
        }
    }
    Ok(found)
}

fn recognised(entries: &[PathBuf]) -> Result<BTreeMap<Format, Vec<PathBuf>>> {
    let mut found: BTreeMap<Format, Vec<PathBuf>> = BTreeMap::new();
    for file in entries {
        let is_data = ["json", "jsonl", "ndjson", "csv", "h5", "hdf5"].contains(&source::extension(file).as_str());
        // Beside their annotations, RelDN keeps COCO files of boxes alone, and VG150 its photos and proposals.
        let is_companion =
            ["detections_", "imdb_", "proposals."].iter().any(|name| source::name(file).starts_with(name));
        if is_data && !is_companion && file.is_file() {
            Format::of(file)?.into_iter().for_each(|format| found.entry(format).or_default().push(file.clone()));
        }
    }
    Ok(found)
}
