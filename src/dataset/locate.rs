//! Finding each scene's photo, and checking it against the annotations.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use icu_normalizer::ComposingNormalizer;
use indexmap::IndexSet;
use rayon::prelude::*;

use super::{Dataset, Format, ProblemKind, problems, source};
use crate::error::{Context, Error, Result};
use crate::photo;
use crate::progress::Progress;
use crate::text::{count, few, grouped};

/// Where datasets keep their photos, under their own folder or one named with `--images`.
const USUAL_FOLDERS: [&str; 7] =
    ["images", "photos", "VG_100K", "VG_100K_2", "images/VG_100K", "images2/VG_100K_2", "coco"];

fn split_folders(split: &str) -> [String; 6] {
    [
        format!("sg_{split}_images"),
        format!("sg_dataset/sg_{split}_images"),
        format!("{split}_images"),
        split.to_owned(),
        format!("images/{split}"),
        format!("{split}/images"),
    ]
}

/// Photos by the stem of their file name.
#[derive(Default)]
struct Stems(HashMap<String, Vec<PathBuf>>);

impl Stems {
    /// Files that have been through macOS may encode their accents in another way than the annotations do.
    fn key(stem: Option<&OsStr>) -> String {
        ComposingNormalizer::new_nfc().normalize(&stem.unwrap_or_default().to_string_lossy()).into_owned()
    }

    fn new(files: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut stems = Self::default();
        for file in files.into_iter().filter(|file| photo::is_named_like_one(file)) {
            stems.0.entry(Self::key(file.file_stem())).or_default().push(file);
        }
        stems
    }

    fn like(&self, wanted: &Path) -> &[PathBuf] {
        // A name without a photo's extension is all stem, whatever dots it holds.
        let stem = if photo::is_named_like_one(wanted) { wanted.file_stem() } else { wanted.file_name() };
        self.0.get(&Self::key(stem)).map_or(&[], Vec::as_slice)
    }
}

/// The places in which each scene's photo may be.
struct Search {
    /// The folders that exist, for each annotation file and split.
    folders: HashMap<(usize, String), Vec<PathBuf>>,
    all_folders: IndexSet<PathBuf>,
}

impl Search {
    fn new(dataset: &Dataset) -> Self {
        let mut search = Self { folders: HashMap::new(), all_folders: IndexSet::new() };
        for (scene, &(part, _)) in dataset.scenes.iter().zip(&dataset.origins.scenes) {
            search.folders.entry((part, scene.split.clone())).or_insert_with(|| {
                let part = &dataset.origins.parts[part];
                let split = if part.named.word.is_empty() { &scene.split } else { &part.named.word };
                let own = (dataset.format != Format::Photos).then(|| source::folder(&part.path));
                let mut folders = IndexSet::new();
                for root in dataset.image_folders.iter().map(PathBuf::as_path).chain(own).chain([&*dataset.root]) {
                    folders.insert(root.to_owned());
                    let below = split_folders(split).into_iter().chain(USUAL_FOLDERS.map(String::from));
                    folders.extend(below.map(|name| root.join(name)).filter(|folder| folder.is_dir()));
                }
                search.all_folders.extend(folders.iter().cloned());
                folders.into_iter().collect()
            });
        }
        search
    }

    fn candidates(&self, dataset: &Dataset, index: usize) -> Vec<PathBuf> {
        let (scene, part) = (&dataset.scenes[index], dataset.origins.scenes[index].0);
        let from_windows = scene.image.replace('\\', "/");
        let own_folder = dataset.origins.parts[part].photo_folder.as_ref();
        let unqualified = own_folder.and_then(|folder| Path::new(&scene.image).strip_prefix(folder).ok());
        let names: IndexSet<&Path> =
            [Path::new(&scene.image), Path::new(&from_windows)].into_iter().chain(unqualified).collect();
        let folders = &self.folders[&(part, scene.split.clone())];
        names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))).collect()
    }
}

impl Dataset {
    /// Each scene's photo, or `None` with a warning. Scenes without a size get their photo's, and are fitted to it.
    /// Fails if there is no photo at all.
    pub fn find_photos(&mut self, progress: &dyn Progress) -> Result<Vec<Option<PathBuf>>> {
        let known = self.problems.len();
        let photos = self.look_for_photos(progress)?;
        let unsaid = self.problems[known..].iter().take_while(|problem| problem.kind != ProblemKind::MissingPhoto);
        problems::warn(&self.problems[known..known + unsaid.count()], progress);
        Ok(photos)
    }

    /// [`Self::find_photos`] for a caller that lists the problems itself. It warns only of missing photos.
    pub fn look_for_photos(&mut self, progress: &dyn Progress) -> Result<Vec<Option<PathBuf>>> {
        if let Some(photos) = &self.photos {
            return Ok(photos.clone());
        }
        let search = Search::new(self);
        let exact = |index| search.candidates(self, index).into_iter().find(|path| path.is_file());
        let mut photos: Vec<Option<PathBuf>> = (0..self.scenes.len()).into_par_iter().map(exact).collect();
        if photos.contains(&None) {
            self.match_loosely(&search, &mut photos)?;
        }

        let missing: Vec<usize> = (0..photos.len()).filter(|&index| photos[index].is_none()).collect();
        let examples = few(missing.iter().map(|&index| &self.scenes[index].image), 5);
        let searched = few(search.all_folders.iter().map(|folder| folder.display()), 20);
        let message = format!(
            "{} of {} missing: {examples}\nsearched {searched}",
            grouped(missing.len()),
            count(photos.len(), "photo")
        );
        if missing.len() == photos.len() {
            return Err(Error::new(message).with_help("name the folder that holds them with --images"));
        }
        if !missing.is_empty() {
            progress.warn(&format!("{message}; add any other folder with --images"));
        }
        self.measure(&photos, progress);
        for index in missing {
            self.report(ProblemKind::MissingPhoto, 1, index, "no such file".to_owned());
        }
        Ok(self.photos.insert(photos).clone())
    }

    /// Looks for the photos still missing under another extension, then anywhere below the `--images` folders.
    /// A file is taken only if it is the one match, and no other scene's.
    fn match_loosely(&mut self, search: &Search, photos: &mut [Option<PathBuf>]) -> Result<()> {
        // One of the folders may lie inside another.
        let below_images = Stems::new(IndexSet::<PathBuf>::from_iter(photo::list(&self.image_folders)?));
        let mut listings: HashMap<PathBuf, Stems> = HashMap::new();
        let mut matches = Vec::new();
        for index in (0..photos.len()).filter(|&index| photos[index].is_none()) {
            let beside = search.candidates(self, index).iter().find_map(|wanted| {
                let folder = source::folder(wanted);
                let list = || Stems::new(source::entries(folder).unwrap_or_default());
                the_one(listings.entry(folder.to_owned()).or_insert_with(list).like(wanted).iter())
            });
            let wanted = PathBuf::from(self.scenes[index].image.replace('\\', "/"));
            let anywhere = || {
                let files = below_images.like(&wanted);
                let same_folder =
                    |file: &&PathBuf| source::folder(file).file_name() == source::folder(&wanted).file_name();
                let same_name = |file: &&PathBuf| file.file_name() == wanted.file_name();
                the_one(files.iter().filter(same_folder))
                    .or_else(|| the_one(files.iter().filter(same_name)))
                    .or_else(|| the_one(files.iter()))
            };
            matches.extend(beside.or_else(anywhere).map(|file| (index, !file.ends_with(&wanted), file)));
        }

        let mut claims: HashMap<PathBuf, usize> = HashMap::new();
        for file in photos.iter().flatten().chain(matches.iter().map(|(_, _, file)| file)) {
            *claims.entry(file.clone()).or_default() += 1;
        }
        for (index, renamed, file) in matches.into_iter().filter(|(_, _, file)| claims[file] == 1) {
            if renamed {
                self.report(ProblemKind::RenamedPhoto, 1, index, format!("using {}", file.display()));
            }
            photos[index] = Some(file);
        }
        Ok(())
    }

    /// Gives the scenes without a size their photo's, where it can be read.
    fn measure(&mut self, photos: &[Option<PathBuf>], progress: &dyn Progress) {
        let unsized_photo =
            |index: usize| Some((index, photos[index].as_ref().filter(|_| self.scenes[index].size.is_none())?));
        let wanted: Vec<(usize, &PathBuf)> = (0..photos.len()).filter_map(unsized_photo).collect();
        progress.begin("measuring photos", wanted.len() as u64, "photos");
        let sizes: Vec<(usize, [u32; 2])> = wanted
            .par_iter()
            .inspect(|_| progress.advance(1))
            .filter_map(|&(index, path)| Some((index, photo::size(path, self.exif).ok()?)))
            .collect();
        progress.end();
        for &(index, size) in &sizes {
            if self.format == Format::OpenImages {
                for object in &mut self.scenes[index].objects {
                    object.bbox = object.bbox.scaled(size[0] as f32, size[1] as f32);
                }
            }
            self.scenes[index].size = Some(size);
        }
        self.fit(sizes.into_iter().map(|(index, _)| index), progress);
    }

    /// Decodes every photo, and records those that are damaged or not of the stated size.
    pub fn check_photos(&mut self, photos: &[Option<PathBuf>], progress: &dyn Progress) {
        let check = |index: usize, path: &Path| {
            let decode =
                |bytes: Vec<u8>| photo::decode(&bytes, self.exif).map_err(|error| error.within(path.display()));
            let found =
                fs::read(path).at(path).and_then(decode).map_err(|error| (ProblemKind::UnreadablePhoto, error))?;
            let found = found.dimensions().into();
            photo::check_size(self.scenes[index].size.unwrap_or(found), found)
                .map_err(|error| (ProblemKind::WrongSize, error))
        };
        progress.begin("checking photos", photos.len() as u64, "photos");
        let faults: Vec<(usize, (ProblemKind, Error))> = (0..photos.len())
            .into_par_iter()
            .inspect(|_| progress.advance(1))
            .filter_map(|index| Some((index, check(index, photos[index].as_ref()?).err()?)))
            .collect();
        progress.end();
        for (index, (kind, error)) in faults {
            self.report(kind, 1, index, error.to_string());
        }
    }
}

fn the_one<'a>(mut files: impl Iterator<Item = &'a PathBuf>) -> Option<PathBuf> {
    files.next().filter(|_| files.next().is_none()).cloned()
}
