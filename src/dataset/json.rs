//! Reading JSON: whole, or an entry at a time, with ids and whole numbers however a tool chose to write them.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::path::Path;

use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Unexpected, Visitor};

use super::source;
use crate::error::{Context, Error, Result, bail};
use crate::progress::Progress;

/// Parses the file as it streams by, so that only what `T` keeps is ever in memory.
pub(super) fn read<T: DeserializeOwned>(path: &Path, progress: &dyn Progress) -> Result<T> {
    let mut parser = serde_json::Deserializer::from_reader(source::text(path, progress)?);
    let value = serde_path_to_error::deserialize(&mut parser).at(path)?;
    parser.end().at(path)?;
    Ok(value)
}

/// Hands over each entry of the file's outermost object, with its key.
pub(super) fn each_member<T: DeserializeOwned>(
    path: &Path,
    progress: &dyn Progress,
    take: impl FnMut(String, T) -> Result<()>,
) -> Result<()> {
    each(path, progress, true, take)
}

/// Hands over each item of the file's outermost list.
pub(super) fn each_item<T: DeserializeOwned>(
    path: &Path,
    progress: &dyn Progress,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    each(path, progress, false, |_, item| take(item))
}

fn each<T: DeserializeOwned>(
    path: &Path,
    progress: &dyn Progress,
    keyed: bool,
    take: impl FnMut(String, T) -> Result<()>,
) -> Result<()> {
    let mut parser = serde_json::Deserializer::from_reader(source::text(path, progress)?);
    let mut entries = Entries { take, keyed, failure: None, entry: PhantomData };
    let parsed = if keyed { parser.deserialize_map(&mut entries) } else { parser.deserialize_seq(&mut entries) };
    match entries.failure {
        Some(failure) => Err(failure.within(path.display())),
        None => parsed.and_then(|()| parser.end()).at(path),
    }
}

struct Entries<T, F> {
    take: F,
    keyed: bool,
    /// Our own error, kept whole while the parser unwinds with one of its kind.
    failure: Option<Error>,
    entry: PhantomData<T>,
}

impl<T, F> Entries<T, F> {
    fn unwind<U, E: de::Error>(&mut self, result: Result<U>) -> Result<U, E> {
        result.map_err(|failure| E::custom(self.failure.insert(failure)))
    }
}

impl<'de, T: Deserialize<'de>, F: FnMut(String, T) -> Result<()>> Visitor<'de> for &mut Entries<T, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.keyed { "an object with an entry for each image" } else { "a list of images" })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let entry = map.next_value().context(format_args!("image {key}"));
            let taken = entry.and_then(|entry| (self.take)(key, entry));
            self.unwind(taken)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        for index in 0_usize.. {
            let Some(item) = self.unwind(list.next_element().context(format_args!("entry {index}")))? else { break };
            let taken = (self.take)(String::new(), item);
            self.unwind(taken)?;
        }
        Ok(())
    }
}

/// An id, compared as text: `7`, `7.0` and `"7"` are the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Id(pub String);

impl Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An index or a size, written as `7`, `7.0` or `"7"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Whole(pub i64);

pub(super) fn stated_size(Whole(width): Whole, Whole(height): Whole) -> Result<[u32; 2]> {
    match [width, height].map(u32::try_from) {
        [Ok(width @ 1..), Ok(height @ 1..)] => Ok([width, height]),
        _ => bail!("its size is {width}×{height}, which no photo has"),
    }
}

/// `[width, height]` from a file that states both or neither.
pub(super) fn size(width: Option<Whole>, height: Option<Whole>) -> Result<Option<[u32; 2]>> {
    match (width, height) {
        (None, None) => Ok(None),
        (Some(width), Some(height)) => stated_size(width, height).map(Some),
        _ => bail!("it has only one of `width` and `height`"; "give both, or neither to take them from the photo"),
    }
}

/// What [`Id`] and [`Whole`] are made from.
trait Scalar: Sized {
    const EXPECTED: &str;
    fn from_number(number: i64) -> Self;
    fn from_text(text: &str) -> Option<Self>;
}

impl Scalar for Id {
    const EXPECTED: &str = "an id: a whole number or a string";

    fn from_number(number: i64) -> Self {
        Self(number.to_string())
    }

    fn from_text(text: &str) -> Option<Self> {
        Some(Self(text.to_owned()))
    }
}

impl Scalar for Whole {
    const EXPECTED: &str = "a whole number";

    fn from_number(number: i64) -> Self {
        Self(number)
    }

    fn from_text(text: &str) -> Option<Self> {
        text.trim().parse().ok().map(Self)
    }
}

struct ScalarVisitor<T>(PhantomData<T>);

impl<T: Scalar> Visitor<'_> for ScalarVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        Ok(T::from_number(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        i64::try_from(number).map(T::from_number).or_else(|_| self.visit_str(&number.to_string()))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        whole(number).map(T::from_number).ok_or_else(|| E::invalid_value(Unexpected::Float(number), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::from_text(text).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}

/// The integer that a float holds exactly.
pub(super) fn whole(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < 2f64.powi(53)).then_some(number as i64)
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor(PhantomData))
    }
}

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor(PhantomData))
    }
}
