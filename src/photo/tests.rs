use image::{ImageBuffer, Luma, Rgb};

use super::*;

/// Pillow's encodings of [`picture`] and of noise, of kinds that `image` does not write.
const CMYK: &[u8] = include_bytes!("../../tests/data/photos/cmyk.jpg");
const PROGRESSIVE: &[u8] = include_bytes!("../../tests/data/photos/progressive.jpg");
const PROGRESSIVE_NOISE: &[u8] = include_bytes!("../../tests/data/photos/progressive-noise.jpg");
const PALETTE: &[u8] = include_bytes!("../../tests/data/photos/palette.png");

const FORMATS: [ImageFormat; 6] =
    [ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::Gif, ImageFormat::WebP, ImageFormat::Bmp, ImageFormat::Tiff];

/// Red on the left, blue on the right.
fn picture() -> DynamicImage {
    RgbImage::from_fn(32, 16, |x, _| Rgb(if x < 16 { [200, 40, 40] } else { [40, 40, 200] })).into()
}

fn encoded(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    picture.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

#[track_caller]
fn assert_decodes_to(bytes: &[u8], exif: Exif, expected: &DynamicImage) {
    let (found, expected) = (decode(bytes, exif).unwrap(), expected.to_rgb8());
    assert_eq!(found.dimensions(), expected.dimensions());
    let difference: usize = found.iter().zip(expected.iter()).map(|(a, b)| usize::from(a.abs_diff(*b))).sum();
    assert!(difference < 4 * found.len(), "the mean difference is {}", difference / found.len());
}

#[test]
fn every_encoding_gives_the_same_picture() {
    let deeper = [encoded(picture().into_rgba8(), ImageFormat::Png), encoded(picture().into_rgb16(), ImageFormat::Png)];
    let plain = FORMATS.map(|format| encoded(picture(), format));
    for bytes in plain.iter().chain(&deeper).map(Vec::as_slice).chain([CMYK, PROGRESSIVE, PALETTE]) {
        assert_decodes_to(bytes, Exif::Apply, &picture());
    }
    let grey = picture().grayscale();
    for bytes in [encoded(grey.clone(), ImageFormat::Jpeg), encoded(grey.to_luma16(), ImageFormat::Png)] {
        assert_decodes_to(&bytes, Exif::Apply, &grey);
    }
}

#[test]
fn a_photo_cut_short_is_never_half_decoded() {
    let noise =
        DynamicImage::from(ImageBuffer::from_fn(48, 48, |x, y| Luma([(x * x * 31 + y * y * 57 + x * y) as u8])));
    let wholes = FORMATS.map(|format| encoded(noise.to_rgb8(), format));
    for whole in wholes.iter().map(Vec::as_slice).chain([PROGRESSIVE, CMYK]) {
        let intact = decode(whole, Exif::Apply).unwrap();
        for length in (0..whole.len()).step_by(1 + whole.len() / 400) {
            // Only a trailer may be missing.
            let is_sound = decode(&whole[..length], Exif::Apply).ok().is_none_or(|picture| picture == intact);
            assert!(is_sound, "{length} of {} bytes of {:?}", whole.len(), image::guess_format(whole));
        }
    }
    assert_eq!(decode(b"", Exif::Apply).unwrap_err().to_string(), "the file is empty");
    assert!(decode(b"<html>404</html>", Exif::Apply).unwrap_err().to_string().contains("not a JPEG"));
}

#[test]
fn a_jpeg_that_has_lost_data_is_refused_whatever_it_ends_with() {
    let noise = ImageBuffer::from_fn(96, 96, |x, y| Luma([(x * x * 31 + y * y * 57 + x * y) as u8]));
    for whole in [&encoded(DynamicImage::from(noise).to_rgb8(), ImageFormat::Jpeg)[..], PROGRESSIVE_NOISE] {
        let scan = whole.windows(2).rposition(|marker| marker == [0xff, 0xda]).unwrap() + 14;
        let [third, half] = [3, 2].map(|part| scan + (whole.len() - scan) / part);
        let damaged = [
            [&whole[..half], b"\xff\xd9"].concat(),
            [&whole[..third], &whole[(half + whole.len()) / 2..]].concat(),
            [&whole[..third], &[0; 20_000]].concat(),
            whole[..scan - 14].to_vec(),
        ];
        for (case, bytes) in damaged.iter().enumerate() {
            assert!(decode(bytes, Exif::Apply).is_err(), "case {case} of {} bytes", whole.len());
        }
    }
}

#[test]
fn a_jpeg_whose_picture_is_whole_is_read_whatever_surrounds_it() {
    for whole in [&encoded(picture(), ImageFormat::Jpeg)[..], PROGRESSIVE, CMYK] {
        let (intact, end) = (decode(whole, Exif::Apply).unwrap(), whole.len() - 2);
        let tables = whole.windows(2).position(|marker| marker == [0xff, 0xc4]).unwrap();
        let odd = [
            whole[..end].to_vec(),
            [&whole[..end], &[0; 500]].concat(),
            [whole, b"a phone's video \xff\xda\xff\xd8"].concat(),
            [&whole[..tables], b"stray bytes", &whole[tables..]].concat(),
            [&whole[..end], b"\0\0\0\0\0", &whole[end..]].concat(),
        ];
        for (case, bytes) in odd.iter().enumerate() {
            assert!(decode(bytes, Exif::Apply).unwrap() == intact, "case {case} of {} bytes", whole.len());
        }
    }
}

#[test]
fn a_box_turns_as_its_pixels_do() {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    for orientation in [Rotate90, Rotate270, Rotate90FlipH, Rotate270FlipH] {
        let mut picture = DynamicImage::from(ImageBuffer::from_fn(7, 4, |x, y| Luma([u8::from((x, y) == (5, 1))])));
        picture.apply_orientation(orientation);
        let (x, y, _) = picture
            .to_luma8()
            .enumerate_pixels()
            .map(|(x, y, pixel)| (x, y, pixel[0]))
            .find(|pixel| pixel.2 == 1)
            .unwrap();
        let [stored, upright] = [(5, 1), (x, y)].map(|(x, y)| [x, y, x + 1, y + 1].map(|edge| edge as f32).into());
        let geometry = Geometry { stored: [7, 4], orientation };
        assert_eq!([geometry.turned(stored, Exif::Apply), geometry.turned(upright, Exif::Ignore)], [upright, stored]);
    }
}

#[test]
fn exif_rotation_is_applied_only_on_request() {
    let jpeg = encoded(picture(), ImageFormat::Jpeg);
    let turn_right = b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let rotated = [&jpeg[..2], turn_right, &jpeg[2..]].concat();
    assert_decodes_to(&rotated, Exif::Apply, &picture().rotate90());
    assert_decodes_to(&rotated, Exif::Ignore, &picture());

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rotated).unwrap();
    assert_eq!([Exif::Apply, Exif::Ignore].map(|exif| geometry(file.path()).unwrap().size(exif)), [[16, 32], [32, 16]]);
}

#[test]
fn a_wrong_size_is_reported_with_both() {
    let message = |found| check_size([32, 16], found).unwrap_err().to_string();
    assert!(message([64, 32]).starts_with("the annotations say 32×16, the photo is 64×32: `--box-frame"));
    assert!(message([16, 32]).contains("EXIF"));
    assert!(check_size([32, 16], [32, 16]).is_ok());
}

#[test]
fn a_photo_that_claims_to_be_huge_is_refused_by_its_header() {
    let mut jpeg = encoded(picture(), ImageFormat::Jpeg);
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..frame + 9].fill(0xee);
    let mut gif = encoded(picture(), ImageFormat::Gif);
    gif[6..10].fill(0xee);
    for bytes in [jpeg, gif] {
        let message = decode(&bytes, Exif::Apply).unwrap_err().to_string();
        assert!(message.contains("61166×61166, past the limit of 250,000,000 pixels"), "{message}");
    }
}
