//! The feature cache: its format, its writer and its mapped reader. `docs/cache-format.md` is the specification.

mod features;

pub(crate) use features::{ClassLayer, ClassLayerKind, Detection, ImageFeatures, Layout, Matrix, Origin};
