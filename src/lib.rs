//! Visual relationship detection from cached detector features.

#[doc(hidden)]
pub mod cli;

mod cache;

mod class_layer;

mod dataset;

mod detector;

mod demo;

mod device;

mod error;

mod extract;

mod metrics;

mod photo;

mod progress;

mod report;

mod scene;

mod store;

mod text;

pub use device::{Compute, DeviceChoice};
pub use error::{Error, ErrorKind, Result};
pub use metrics::{Protocol, Summary};
pub use progress::Progress;
pub use scene::{BBox, Task};
