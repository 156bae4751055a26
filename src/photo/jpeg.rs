//! Decoding a JPEG only if all of its picture is there. Viewers fill in what is missing, and so would `image`.

use std::collections::HashMap;
use std::io::{BufRead, Cursor, Seek};

use image::RgbImage;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::UNREADABLE;
use crate::error::{Context, Result, bail};

const PROGRESSIVE: u8 = 0xc2;
const END: u8 = 0xd9;
const SCAN: u8 = 0xda;

/// So many zeros may be the end of a picture's data. More are the empty space of a download that was broken off.
const LAST_ZEROS: usize = 8;

const FILLER: [u8; 64] = [0x49; 64];

/// A decoder that has read the headers, whose quirks are harmless, and will refuse any fault in the picture's data.
pub(super) fn open<R: BufRead + Seek>(bytes: R) -> Result<JpegDecoder<R>> {
    let options = DecoderOptions::default()
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(bytes, options.set_strict_mode(false));
    decoder.decode_headers().context(UNREADABLE)?;
    decoder.set_options(decoder.options().set_strict_mode(true));
    Ok(decoder)
}

pub(super) fn decode(bytes: &[u8], [width, height]: [u32; 2]) -> Result<RgbImage> {
    let mut pixels = RgbImage::new(width, height);
    let (tidy, is_progressive) = tidied(bytes, &[])?;
    open(Cursor::new(tidy))?.decode_into(&mut pixels).context(UNREADABLE)?;
    // The decoder lets a progressive scan end early. One that is whole never looks at what comes after it.
    if is_progressive {
        let mut filled = open(Cursor::new(tidied(bytes, &FILLER)?.0))?;
        filled.set_options(filled.options().set_strict_mode(false));
        if !filled.decode().is_ok_and(|again| again == *pixels) {
            bail!("{UNREADABLE}: one of its scans ends early");
        }
    }
    Ok(pixels)
}

/// The file up to its end marker, which is added where it is missing, with `filler` after each scan and without stray
/// bytes between its segments. Also says whether it is progressive.
fn tidied(bytes: &[u8], filler: &[u8]) -> Result<(Vec<u8>, bool)> {
    let is_marker = |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0 | 1 | 0xd0..=0xd8 | 0xff);
    let (mut tidy, mut rest) = (bytes[..2].to_vec(), &bytes[2..]);
    let (mut in_scan, mut progression) = (false, None::<Progression>);
    loop {
        let Some(at) = rest.windows(2).position(is_marker) else {
            let zeros = rest.iter().rev().take_while(|&&byte| byte == 0).count();
            tidy.extend(&rest[..rest.len() - zeros.saturating_sub(LAST_ZEROS)]);
            tidy.extend(filler);
            if progression.as_ref().is_some_and(|progression| !progression.is_complete()) {
                bail!("{UNREADABLE}: its last scans are missing");
            }
            break;
        };
        if in_scan {
            tidy.extend(rest[..at].iter().chain(filler));
        }
        let marker = rest[at + 1];
        if marker == END {
            break;
        }
        let length = rest.get(at + 2..at + 4).map(|length| usize::from(u16::from_be_bytes([length[0], length[1]])));
        let Some(segment) = length.and_then(|length| rest.get(at..at + 2 + length.max(2))) else {
            bail!("{UNREADABLE}: it ends inside a header");
        };
        match marker {
            PROGRESSIVE => progression = Some(Progression::of_frame(&segment[4..])),
            SCAN => progression.iter_mut().for_each(|progression| progression.add_scan(&segment[4..])),
            _ => {}
        }
        tidy.extend(segment);
        (in_scan, rest) = (marker == SCAN, &rest[at + segment.len()..]);
    }
    tidy.extend([0xff, END]);
    Ok((tidy, progression.is_some()))
}

/// For each component of a progressive picture, a bit for each of its 64 coefficients whose last bit has been sent.
struct Progression(HashMap<u8, u64>);

impl Progression {
    fn of_frame(header: &[u8]) -> Self {
        Self(header.iter().skip(6).step_by(3).map(|&component| (component, 0)).collect())
    }

    fn add_scan(&mut self, header: &[u8]) {
        if let [_, components @ .., first, last, bits] = header
            && bits.is_multiple_of(16)
        {
            let sent = (*first..=63.min(*last)).fold(0, |sent, coefficient| sent | 1 << coefficient);
            components.iter().step_by(2).for_each(|&component| *self.0.entry(component).or_default() |= sent);
        }
    }

    fn is_complete(&self) -> bool {
        self.0.values().all(|&sent| sent == u64::MAX)
    }
}
