//! No damage to an annotation file makes a reader panic, hang, or hand on a scene that breaks its promises.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::Folder;
use super::fixture::{self, FORMATS};
use crate::dataset::{Dataset, ReadOptions, Statistics, jsonl};

const CASES_A_FORMAT: u32 = 300;
const VALUES: [&str; 14] = [
    "-1",
    "0",
    "7",
    "0.5",
    "1e38",
    "-1e308",
    "4294967296",
    "9223372036854775807",
    "null",
    "\"\"",
    "[]",
    "{}",
    "NaN",
    "\"1\"",
];

#[derive(Clone, Debug)]
enum Mutation {
    Byte(u8),
    Truncate,
    Remove(usize),
    Repeat(usize),
    /// Replaces the next number, which mostly leaves the syntax whole.
    Number(&'static str),
}

impl Mutation {
    fn any() -> impl Strategy<Value = Self> {
        prop_oneof![
            3 => any::<u8>().prop_map(Self::Byte),
            1 => Just(Self::Truncate),
            1 => (1..60_usize).prop_map(Self::Remove),
            1 => (1..200_usize).prop_map(Self::Repeat),
            6 => select(&VALUES[..]).prop_map(Self::Number),
        ]
    }

    fn apply(&self, bytes: &mut Vec<u8>, at: usize) {
        let up_to = |length: usize| at..bytes.len().min(at + length);
        let (range, replacement) = match *self {
            Self::Byte(byte) => (up_to(1), vec![byte]),
            Self::Truncate => (at..bytes.len(), Vec::new()),
            Self::Remove(length) => (up_to(length), Vec::new()),
            Self::Repeat(length) => (at..at, bytes[up_to(length)].to_vec()),
            Self::Number(value) => {
                let start = at + bytes[at..].iter().position(u8::is_ascii_digit).unwrap_or(0);
                let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                (start..start + digits, value.into())
            }
        };
        bytes.splice(range, replacement);
    }
}

fn assert_keeps_its_promises(dataset: &Dataset) {
    let mut names = HashSet::new();
    for scene in &dataset.scenes {
        assert!(names.insert(&scene.image) && !scene.split.is_empty());
        for object in &scene.objects {
            assert!(!object.bbox.is_empty() && scene.size.is_none_or(|size| object.bbox.clipped(size) == object.bbox));
        }
        for relation in &scene.relations {
            assert!((relation.subject.max(relation.object) as usize) < scene.objects.len());
        }
        assert!(!jsonl::line(scene, &dataset.vocabulary).contains(",null"));
    }
    assert_eq!(Statistics::of(&dataset.scenes, &dataset.vocabulary).all.images, names.len());
}

#[test]
fn a_damaged_file_is_refused_or_read_soundly() {
    for format in FORMATS {
        let (folder, files) = (Folder::of(format), Vec::from_iter(fixture::annotations(format)));
        let cases = (any::<Index>(), prop::collection::vec((any::<Index>(), Mutation::any()), 1..3), any::<bool>());
        let config = Config {
            cases: CASES_A_FORMAT,
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&cases, |(file, mutations, is_named)| {
            let (name, intact) = file.get(&files);
            let mut damaged = intact.clone();
            for (at, mutation) in mutations {
                let at = at.index(damaged.len() + 1);
                mutation.apply(&mut damaged, at);
            }
            folder.write(name, damaged);
            let read = folder.read_with(&ReadOptions { format: is_named.then_some(format), ..ReadOptions::default() });
            folder.write(name, intact);
            read.iter().for_each(assert_keeps_its_promises);
            Ok(())
        });
        assert_eq!(outcome.map_err(|failure| failure.to_string()), Ok(()), "{format}");
    }
}
