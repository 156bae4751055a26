//! A checkpoint's tensors, read one at a time from a mapped safetensors file.

use std::fmt::Display;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::{Mmap, UncheckedAdvice};
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use tch::{Kind, Tensor};
use xxhash_rust::xxh3::Xxh3;

use crate::error::{Context, Error, Result, bail};

pub(super) struct Weights {
    path: PathBuf,
    map: Mmap,
    index: Metadata,
    data_start: usize,
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self> {
        // SAFETY: the map is only read, and nothing of ours writes to a checkpoint.
        let map = unsafe { Mmap::map(&File::open(path).at(path)?) }.at(path)?;
        let (header, index) = SafeTensors::read_metadata(&map).map_err(|error| {
            Error::new(format!("{} is not a whole safetensors file: {error}", path.display()))
                .with_help("download or copy it again")
        })?;
        Ok(Self { path: path.into(), map, index, data_start: size_of::<u64>() + header })
    }

    /// XXH3 of the file, in hexadecimal.
    pub fn checksum(&self) -> String {
        const PIECE: usize = 16 << 20;
        let mut hasher = Xxh3::new();
        for start in (0..self.map.len()).step_by(PIECE) {
            self.read(start..self.map.len().min(start + PIECE), |bytes| hasher.update(bytes));
        }
        format!("{:016x}", hasher.digest())
    }

    /// Lends bytes, then unmaps their pages, so that the process never holds the file as well as its tensors.
    fn read<T>(&self, range: Range<usize>, with: impl FnOnce(&[u8]) -> T) -> T {
        let value = with(&self.map[range.clone()]);
        // SAFETY: the pages of a read-only file map come back unchanged when they are next read.
        let _ = unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) };
        value
    }

    pub fn at(&self, module: &str) -> Module<'_> {
        self.root().at(module)
    }

    pub fn root(&self) -> Module<'_> {
        Module { weights: self, prefix: String::new() }
    }
}

/// The tensors under one dotted name.
pub(super) struct Module<'a> {
    weights: &'a Weights,
    /// Empty, or ending in a dot.
    prefix: String,
}

impl Module<'_> {
    pub fn at(&self, name: impl Display) -> Self {
        Self { weights: self.weights, prefix: format!("{}{name}.", self.prefix) }
    }

    /// For a module that transformers has renamed: `renamed` if the file has it, else `usual`.
    pub fn either(&self, usual: &str, renamed: &str) -> Self {
        self.at(if self.has(renamed) { renamed } else { usual })
    }

    /// For tensors that transformers has moved down a level: the module `name` if the file has it, else this one.
    pub fn within(&self, name: &str) -> Self {
        if self.has(name) { self.at(name) } else { Self { weights: self.weights, prefix: self.prefix.clone() } }
    }

    pub fn has(&self, module: &str) -> bool {
        let prefix = format!("{}{module}.", self.prefix);
        self.weights.index.tensors().keys().any(|name| name.starts_with(&prefix))
    }

    /// A copy on the CPU, in f32.
    pub fn tensor(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        let Weights { path, index, data_start, .. } = self.weights;
        let (file, name) = (path.display(), format!("{}{name}", self.prefix));
        let Some(info) = index.info(&name) else {
            bail!("{file} has no tensor {name}"; "the weights must be a whole detector's, saved with this config.json");
        };
        if !info.shape.iter().map(|&side| side as i64).eq(shape.iter().copied()) {
            bail!("{file}: {name} has shape {:?}, where config.json implies {shape:?}", info.shape;
                "use the config.json that was saved with these weights");
        }
        let kind = match info.dtype {
            Dtype::F32 => Kind::Float,
            Dtype::F16 => Kind::Half,
            Dtype::BF16 => Kind::BFloat16,
            other => bail!("{file}: {name} is {other}, expected F32, F16 or BF16"; "use an unquantised checkpoint"),
        };
        // Opening the file checked that each tensor has exactly the bytes that its shape and type need.
        let bytes = data_start + info.data_offsets.0..data_start + info.data_offsets.1;
        Ok(self.weights.read(bytes, |bytes| Tensor::from_data_size(bytes, shape, kind)).to_kind(Kind::Float))
    }
}
