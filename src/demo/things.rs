//! The five classes' pictures. Each fills the box from `[0, 0]` to its [`Class::extent`].

use rand::Rng;

use super::pen::Ink::{Flat, Glazed, Shaded};
use super::pen::{Pen, Rgb, lit, mix};

const GLASS: [Rgb; 2] = [0xcfeaf7, 0x4f7f9f];
const WHITE: Rgb = 0xffffff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Car,
    TrafficLight,
    House,
    Tree,
    Balloon,
}

impl Class {
    /// In the order of the variants.
    pub const NAMES: [&str; 5] = ["car", "traffic light", "house", "tree", "balloon"];

    pub fn extent(self) -> [f32; 2] {
        match self {
            Self::Car => [200.0, 76.0],
            Self::TrafficLight => [60.0, 140.0],
            Self::House => [180.0, 150.0],
            Self::Tree => [130.0, 170.0],
            Self::Balloon => [84.0, 116.0],
        }
    }
}

pub(super) fn any<T: Copy>(choices: &[T], rng: &mut impl Rng) -> T {
    choices[rng.random_range(0..choices.len())]
}

pub(super) fn car(pen: &mut Pen, rng: &mut impl Rng) {
    let paint = any(&[0x2f6fd0, 0xf2b632, 0xe9edf0, 0x7b4fb0, 0xee7b22, 0x27a5b8], rng);
    pen.oval([-4.0, 68.0, 204.0, 82.0], Glazed(0, 0.3));
    pen.shape(&[[22.0, 34.0], [52.0, 0.0], [122.0, 0.0], [158.0, 34.0]], 14.0, Flat(mix(paint, WHITE, 0.15)));
    pen.shape(&[[0.0, 62.0], [2.0, 27.0], [150.0, 26.0], [198.0, 36.0], [200.0, 62.0]], 9.0, lit(paint));
    pen.shape(&[[39.0, 27.0], [58.0, 6.0], [86.0, 6.0], [86.0, 27.0]], 3.0, Shaded(GLASS[0], GLASS[1]));
    pen.shape(&[[92.0, 27.0], [92.0, 6.0], [117.0, 6.0], [140.0, 27.0]], 3.0, Shaded(GLASS[0], GLASS[1]));
    let seam = mix(paint, 0, 0.45);
    pen.line([89.0, 29.0], [89.0, 58.0], 1.0, seam);
    pen.line([74.0, 35.0], [82.0, 35.0], 2.5, seam);
    pen.line([97.0, 35.0], [105.0, 35.0], 2.5, seam);
    pen.oval([184.0, 37.0, 198.0, 45.0], Flat(0xfff6c8));
    pen.rect([1.5, 35.0, 8.0, 44.0], Flat(0xb3541e));
    pen.line([3.0, 59.0], [197.0, 59.0], 6.0, 0x34383d);
    for x in [44.0, 158.0] {
        pen.disc([x, 59.0], 17.0, Flat(0x17181a));
        pen.disc([x, 59.0], 10.0, lit(0xc9ced4));
        pen.disc([x, 59.0], 3.0, Flat(0x4a4f55));
    }
}

pub(super) fn traffic_light(pen: &mut Pen, red: bool) {
    pen.shape(&[[0.0, 0.0], [60.0, 0.0], [60.0, 140.0], [0.0, 140.0]], 14.0, Shaded(0x33363b, 0x141517));
    for (y, colour, on) in [(27.0, 0xff2018, red), (70.0, 0xffc020, false), (113.0, 0x18f060, !red)] {
        pen.disc([30.0, y], 21.0, Flat(0x060607));
        if on {
            for radius in [29.0, 26.0, 23.0] {
                pen.disc([30.0, y], radius, Glazed(colour, 0.25));
            }
        }
        pen.disc([30.0, y], 19.0, Flat(if on { colour } else { mix(0x2c2e31, colour, 0.1) }));
        pen.oval([19.0, y - 15.0, 33.0, y - 7.0], Glazed(WHITE, if on { 0.5 } else { 0.12 }));
    }
}

pub(super) fn house(pen: &mut Pen, rng: &mut impl Rng) {
    let wall = any(&[0xf6e7c8, 0xf3d17c, 0xdfe8ee, 0xeab99a, 0xbcd6e6], rng);
    let roof = any(&[0x9c4a32, 0x4d5866, 0x6d4634], rng);
    pen.rect([126.0, 8.0, 144.0, 50.0], lit(0x99604a));
    pen.rect([14.0, 58.0, 166.0, 150.0], Shaded(wall, mix(wall, 0, 0.12)));
    for row in 0..8_u8 {
        let y = 72.0 + 10.0 * f32::from(row);
        pen.line([15.0, y], [165.0, y], 0.7, mix(wall, 0, 0.2));
    }
    pen.shape(&[[0.0, 66.0], [90.0, 0.0], [180.0, 66.0]], 3.0, lit(roof));
    pen.rect([14.0, 66.0, 166.0, 71.0], Glazed(0, 0.2));
    pen.disc([90.0, 40.0], 11.0, Flat(WHITE));
    pen.disc([90.0, 40.0], 8.5, Shaded(GLASS[0], GLASS[1]));
    pen.rect([74.0, 91.0, 106.0, 150.0], Flat(WHITE));
    pen.rect([77.0, 94.0, 103.0, 150.0], lit(any(&[0x6b3f23, 0x27496d], rng)));
    pen.disc([98.0, 124.0], 2.0, Flat(0xf0c850));
    for x in [44.0, 136.0] {
        pen.rect([x - 19.0, 85.0, x + 19.0, 125.0], Flat(WHITE));
        pen.rect([x - 16.0, 88.0, x + 16.0, 122.0], Shaded(GLASS[0], GLASS[1]));
        pen.line([x, 88.0], [x, 122.0], 2.0, WHITE);
        pen.line([x - 16.0, 105.0], [x + 16.0, 105.0], 2.0, WHITE);
    }
}

pub(super) fn tree(pen: &mut Pen, rng: &mut impl Rng) {
    let (bark, leaves) = (0x6b4526, any(&[0x2f8a3c, 0x3f9a35, 0x2a7a48], rng));
    pen.shape(
        &[[50.0, 170.0], [58.0, 150.0], [59.0, 80.0], [71.0, 80.0], [72.0, 150.0], [80.0, 170.0]],
        4.0,
        lit(bark),
    );
    pen.line([64.0, 135.0], [38.0, 100.0], 6.0, bark);
    pen.line([66.0, 130.0], [94.0, 98.0], 6.0, bark);
    for centre in [[65.0, 28.0], [40.0, 44.0], [90.0, 44.0], [28.0, 78.0], [102.0, 78.0], [65.0, 76.0]] {
        pen.disc(centre, 28.0, Flat(mix(leaves, 0, 0.3)));
    }
    for _ in 0..160 {
        let (angle, reach) = (rng.random_range(0.0..std::f32::consts::TAU), rng.random::<f32>().sqrt());
        let centre = [65.0 + 54.0 * reach * angle.cos(), 60.0 + 48.0 * reach * angle.sin()];
        let sunlight = rng.random_range(0.0..0.6) * (1.0 - centre[1] / 130.0);
        pen.disc(centre, rng.random_range(4.0..9.0), lit(mix(leaves, 0xc8e060, sunlight)));
    }
}

pub(super) fn balloon(pen: &mut Pen, rng: &mut impl Rng) {
    let stripes = any(&[[0xf28c28, 0xfff1c9], [0x3467c9, 0xffd84a], [0x8e44ad, 0xfde3ef], [0xe2508c, 0xffe9a8]], rng);
    for x in [34.0, 50.0] {
        pen.line([x, 86.0], [x, 104.0], 1.2, 0x4a3a2a);
    }
    pen.shape(&[[32.0, 102.0], [52.0, 102.0], [50.0, 116.0], [34.0, 116.0]], 2.0, lit(0x9a6a38));
    for (gore, width) in [1.0, 0.8, 0.52, 0.18].into_iter().enumerate() {
        let outline = [[-9.0, 92.0], [-42.0, 54.0], [-42.0, 0.0], [42.0, 0.0], [42.0, 54.0], [9.0, 92.0]];
        pen.shape(&outline.map(|[x, y]| [42.0 + width * x, y]), 42.0, lit(stripes[gore % 2]));
    }
}
