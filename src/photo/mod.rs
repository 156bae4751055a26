//! Photos: finding them, measuring them and decoding them, whatever their file names claim.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Seek};
use std::path::{Path, PathBuf};

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use walkdir::WalkDir;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::error::{Context, Error, Result, bail};
use crate::scene::Exif;
use crate::text::grouped;

/// The most pixels that a photo may have.
const MAX_PIXELS: u64 = 250_000_000;

const EXTENSIONS: [&str; 10] = ["jpg", "jpeg", "jpe", "jfif", "png", "gif", "webp", "bmp", "tif", "tiff"];
const UNREADABLE: &str = "the photo is damaged or cut short";

enum Decoder<'a, R> {
    /// `image` fills the missing part of a truncated JPEG with grey, so we drive its JPEG decoder ourselves.
    Jpeg(Box<JpegDecoder<R>>),
    Other(Box<dyn ImageDecoder + 'a>),
}

/// A photo of which only the header has been read.
struct Opened<'a, R> {
    decoder: Decoder<'a, R>,
    stored_size: [u32; 2],
    orientation: Orientation,
}

impl<'a, R: BufRead + Seek + 'a> Opened<'a, R> {
    fn new(mut bytes: R, exif: Exif) -> Result<Self> {
        let start = bytes.fill_buf().map_err(Error::new)?;
        if start.is_empty() {
            bail!("the file is empty");
        }
        let mut opened = match image::guess_format(start) {
            Ok(ImageFormat::Jpeg) => Self::jpeg(bytes)?,
            Ok(format) if format.reading_enabled() => Self::other(bytes, format)?,
            _ => bail!("the file is not a JPEG, PNG, GIF, WebP, BMP or TIFF picture"),
        };
        let [width, height] = opened.stored_size;
        if u64::from(width) * u64::from(height) > MAX_PIXELS {
            bail!("the photo claims to be {width}×{height}, past the limit of {} pixels", grouped(MAX_PIXELS);
                "scale it down or cut it into tiles");
        }
        if width == 0 || height == 0 {
            bail!("the photo is {width}×{height}: it has no pixels");
        }
        if exif == Exif::Ignore {
            opened.orientation = Orientation::NoTransforms;
        }
        Ok(opened)
    }

    fn jpeg(bytes: R) -> Result<Self> {
        let options = DecoderOptions::default()
            .set_strict_mode(false)
            .set_max_width(usize::MAX)
            .set_max_height(usize::MAX)
            .jpeg_set_out_colorspace(ColorSpace::RGB);
        let mut decoder = JpegDecoder::new_with_options(bytes, options);
        // This makes an early end an error, while the harmless quirks that strict mode refuses still pass.
        decoder.set_incremental_mode(true);
        decoder.decode_headers().context(UNREADABLE)?;
        let stored_size = decoder.info().map_or([0, 0], |info| [info.width.into(), info.height.into()]);
        let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
        let orientation = orientation.unwrap_or(Orientation::NoTransforms);
        Ok(Self { decoder: Decoder::Jpeg(Box::new(decoder)), stored_size, orientation })
    }

    fn other(bytes: R, format: ImageFormat) -> Result<Self> {
        let mut limits = Limits::default();
        limits.max_alloc = Some(MAX_PIXELS * 8);
        let mut reader = ImageReader::with_format(bytes, format);
        reader.limits(limits);
        let mut decoder = reader.into_decoder().context(UNREADABLE)?;
        let stored_size = decoder.dimensions().into();
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        Ok(Self { decoder: Decoder::Other(Box::new(decoder)), stored_size, orientation })
    }

    fn size(&self) -> [u32; 2] {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let [width, height] = self.stored_size;
        match self.orientation {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => [height, width],
            _ => [width, height],
        }
    }

    fn decode(self) -> Result<RgbImage> {
        let mut picture = match self.decoder {
            Decoder::Jpeg(mut decoder) => {
                let mut pixels = RgbImage::new(self.stored_size[0], self.stored_size[1]);
                decoder.decode_into(&mut pixels).context(UNREADABLE)?;
                DynamicImage::from(pixels)
            }
            Decoder::Other(decoder) => DynamicImage::from_decoder(decoder).context(UNREADABLE)?,
        };
        picture.apply_orientation(self.orientation);
        Ok(picture.into_rgb8())
    }
}

/// The whole picture as RGB, or an error: never part of one. The caller names the file.
pub(crate) fn decode(bytes: &[u8], exif: Exif) -> Result<RgbImage> {
    Opened::new(Cursor::new(bytes), exif)?.decode()
}

/// The `[width, height]` that [`decode`] would give, from the header alone.
pub(crate) fn size(path: &Path, exif: Exif) -> Result<[u32; 2]> {
    let file = File::open(path).at(path)?;
    Ok(Opened::new(BufReader::new(file), exif).map_err(|error| error.within(path.display()))?.size())
}

/// Fails unless a photo has the size that its annotations state.
pub(crate) fn check_size(stated: [u32; 2], found: [u32; 2]) -> Result<()> {
    if stated == found {
        return Ok(());
    }
    let sizes = format!("the annotations say {}×{}, the photo is {}×{}", stated[0], stated[1], found[0], found[1]);
    if stated == [found[1], found[0]] {
        bail!("{sizes}: width and height are swapped, as by an EXIF rotation";
            "`--exif apply` is for boxes drawn on the upright picture, `--exif ignore` for boxes on the stored pixels");
    }
    bail!("{sizes}"; "use the photos that were annotated, or rescale the boxes and sizes to these")
}

/// Whether the file is named like a photo. Hidden files, such as the `._*` that macOS leaves, are not.
pub(crate) fn is_named_like_one(path: &Path) -> bool {
    let known = |extension: &std::ffi::OsStr| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    path.extension().is_some_and(known) && !is_hidden(path)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// The files named, in the order given; a folder stands for the photos anywhere under it, sorted.
pub(crate) fn list(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut photos = Vec::new();
    for path in paths {
        if !path.metadata().at(path)?.is_dir() {
            photos.push(path.clone());
            continue;
        }
        let first = photos.len();
        let walk = WalkDir::new(path).follow_links(true).into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path())) {
            let file = match entry {
                Ok(entry) => entry.file_type().is_file().then(|| entry.into_path()),
                // A link that leads nowhere stays in the list, to be named when it cannot be read.
                Err(error) if error.path().is_some_and(Path::is_symlink) => error.path().map(Path::to_owned),
                Err(error) => return Err(Error::new(error)),
            };
            photos.extend(file.filter(|file| is_named_like_one(file)));
        }
        photos[first..].sort();
    }
    Ok(photos)
}

#[cfg(test)]
mod tests;
