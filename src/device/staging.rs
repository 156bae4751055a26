//! Many columns in one upload. Any thread packs them, and each travels in the narrowest type that holds it exactly.

use std::ops::{Index, Range};

use half::f16;
use tch::{Device, Kind, Tensor};

use super::upload;
use crate::cache::{Storage, StoredRows};

/// Every part of the buffer starts on a multiple of this, so that it can be viewed as any type.
const ALIGNMENT: usize = 16;

/// The types that columns travel in, and those that they are widened to.
const TYPES: [(Kind, Kind); 4] =
    [(Kind::Int16, Kind::Int64), (Kind::Int, Kind::Int64), (Kind::Half, Kind::Float), (Kind::Float, Kind::Float)];

/// Stands for a flat column of a [`Staging`] buffer, and finds it among the [`Columns`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    section: usize,
    index: usize,
}

/// The same for rows of features, which travel as they are stored.
#[derive(Clone, Debug)]
pub(crate) struct StoredColumn {
    storage: Storage,
    bytes: Range<usize>,
    scales: Column,
}

/// The columns of one type, one after another.
#[derive(Default)]
struct Section {
    bytes: Vec<u8>,
    lengths: Vec<i64>,
}

#[derive(Default)]
pub(crate) struct Staging {
    stored: Vec<u8>,
    sections: [Section; TYPES.len()],
}

impl Staging {
    fn push<T: bytemuck::Pod>(&mut self, section: usize, values: &[T]) -> Column {
        let Section { bytes, lengths } = &mut self.sections[section];
        bytes.extend_from_slice(bytemuck::cast_slice(values));
        lengths.push(values.len() as i64);
        Column { section, index: lengths.len() - 1 }
    }

    /// Arrives as i64.
    pub fn integers<T: TryInto<i32>>(&mut self, values: impl IntoIterator<Item = T>) -> Column {
        let narrow = |value: T| value.try_into().ok().expect("no batch that fits in memory has 2³¹ values");
        let values: Vec<i32> = values.into_iter().map(narrow).collect();
        match values.iter().map(|&value| i16::try_from(value)).collect::<Result<Vec<_>, _>>() {
            Ok(shorts) => self.push(0, &shorts),
            Err(_) => self.push(1, &values),
        }
    }

    /// Arrives as f32.
    pub fn floats(&mut self, values: impl IntoIterator<Item = f32>) -> Column {
        let values = Vec::from_iter(values);
        let exact = |&value: &f32| Some(f16::from_f32(value)).filter(|half| half.to_f32() == value);
        match values.iter().map(exact).collect::<Option<Vec<_>>>() {
            Some(halves) => self.push(2, &halves),
            None => self.push(3, &values),
        }
    }

    /// The rows of all `parts`, in order.
    pub fn stored<'a>(&mut self, parts: impl Iterator<Item = &'a StoredRows> + Clone) -> StoredColumn {
        let (start, bytes) = (self.stored.len(), parts.clone().map(|rows| rows.bytes.len()).sum::<usize>());
        // With room for the small columns that follow, so that the features are not moved again.
        self.stored.reserve(bytes + bytes / 4);
        parts.clone().for_each(|rows| self.stored.extend_from_slice(&rows.bytes));
        self.stored.resize(self.stored.len().next_multiple_of(ALIGNMENT), 0);
        let storage = parts.clone().find(|rows| !rows.bytes.is_empty()).map(|rows| rows.storage).unwrap_or_default();
        StoredColumn {
            storage,
            bytes: start..start + bytes,
            scales: self.floats(parts.flat_map(|rows| &rows.scales).copied()),
        }
    }

    pub fn finish(self) -> Packed {
        let mut bytes = self.stored;
        let sections = self.sections.map(|section| {
            let span = bytes.len()..bytes.len() + section.bytes.len();
            bytes.extend(section.bytes);
            bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
            (span, section.lengths)
        });
        Packed { bytes, sections }
    }
}

/// A finished [`Staging`] buffer.
pub(crate) struct Packed {
    bytes: Vec<u8>,
    /// Where each section lies, and its columns' lengths.
    sections: [(Range<usize>, Vec<i64>); TYPES.len()],
}

impl Packed {
    pub fn upload(&self, device: Device) -> Columns {
        let buffer = upload(&self.bytes, &[self.bytes.len() as i64], device);
        let sections = std::array::from_fn(|section| match (&self.sections[section], TYPES[section]) {
            ((_, lengths), _) if lengths.is_empty() => Vec::new(),
            ((span, lengths), (narrow, wide)) => {
                view(&buffer, span, narrow).to_kind(wide).split_with_sizes(&**lengths, 0)
            }
        });
        Columns { buffer, sections }
    }
}

fn view(buffer: &Tensor, bytes: &Range<usize>, kind: Kind) -> Tensor {
    buffer.narrow(0, bytes.start as i64, bytes.len() as i64).view_dtype(kind)
}

/// A [`Packed`] buffer on the device.
pub(crate) struct Columns {
    buffer: Tensor,
    sections: [Vec<Tensor>; TYPES.len()],
}

impl Index<Column> for Columns {
    type Output = Tensor;

    fn index(&self, column: Column) -> &Tensor {
        &self.sections[column.section][column.index]
    }
}

impl Columns {
    /// A column that may outlive the others.
    pub fn get(&self, column: Column) -> Tensor {
        self[column].shallow_clone()
    }

    pub fn stored(&self, column: &StoredColumn, width: usize) -> StoredTensor {
        let storage = column.storage;
        let shape = [column.bytes.len() / storage.bytes() / width, width].map(|side| side as i64);
        StoredTensor {
            values: view(&self.buffer, &column.bytes, kind_of(storage)).view(shape),
            scales: (storage == Storage::Int8).then(|| self.get(column.scales)),
        }
    }
}

fn kind_of(storage: Storage) -> Kind {
    match storage {
        Storage::F16 => Kind::Half,
        Storage::Int8 => Kind::Int8,
        Storage::F32 => Kind::Float,
    }
}

/// Rows of features on the device, as they are stored.
pub(crate) struct StoredTensor {
    /// `[rows, width]`
    values: Tensor,
    /// `[rows]`, under [`Storage::Int8`].
    scales: Option<Tensor>,
}

impl StoredTensor {
    /// With room for so many rows, to be filled by [`StoredTensor::write`].
    pub fn empty(rows: usize, width: usize, storage: Storage, device: Device) -> Self {
        Self {
            values: Tensor::empty([rows as i64, width as i64], (kind_of(storage), device)),
            scales: (storage == Storage::Int8).then(|| Tensor::empty([rows as i64], (Kind::Float, device))),
        }
    }

    /// Overwrites the rows from `first` on.
    pub fn write(&self, first: usize, rows: &StoredRows) {
        if rows.bytes.is_empty() {
            return;
        }
        let bytes = self.values.view_dtype(Kind::Uint8);
        let start = first as i64 * bytes.size()[1];
        super::fill(&bytes.view(-1).narrow(0, start, rows.bytes.len() as i64), &rows.bytes);
        if let Some(scales) = &self.scales {
            super::fill(&scales.narrow(0, first as i64, rows.scales.len() as i64), &rows.scales);
        }
    }

    pub fn select(&self, rows: &Tensor) -> Self {
        Self {
            values: self.values.index_select(0, rows),
            scales: self.scales.as_ref().map(|scales| scales.index_select(0, rows)),
        }
    }

    /// `[rows, width]` in f32.
    pub fn widen(&self) -> Tensor {
        let mut values = self.values.to_kind(Kind::Float);
        self.scales.iter().for_each(|scales| values *= scales.unsqueeze(1));
        values
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::download;

    #[test]
    fn every_column_arrives_exactly_and_takes_the_narrowest_type() {
        let mut staging = Staging::default();
        let (small, large, none) =
            (staging.integers([-7, 32_767]), staging.integers([32_768, 1]), staging.integers([0; 0]));
        let (coarse, fine) = (staging.floats([0.5, 2048.0]), staging.floats([0.1, 2049.0]));
        let rows = StoredRows { storage: Storage::Int8, bytes: vec![1, 254, 3, 4], scales: vec![0.5, 0.1] };
        let stored = staging.stored([&rows].into_iter());
        assert_eq!(staging.sections.each_ref().map(|section| section.bytes.len()), [4, 8, 4, 16]);

        let columns = staging.finish().upload(Device::Cpu);
        let integers = [small, large, none].map(|column| download::<i64>(&columns[column]));
        assert_eq!(integers, [vec![-7, 32_767], vec![32_768, 1], vec![]]);
        assert_eq!([coarse, fine].map(|column| download::<f32>(&columns[column])), [[0.5, 2048.0], [0.1, 2049.0]]);
        assert_eq!(download::<f32>(&columns.stored(&stored, 2).widen()), [0.5, -1.0, 3.0 * 0.1, 0.4]);
    }
}
