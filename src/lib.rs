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

mod head;

mod infer;

mod metrics;

mod photo;

mod progress;

mod random;

mod report;

mod run;

mod scene;

mod settings;

mod store;

mod text;

mod train;

pub use device::{Compute, DeviceChoice};
pub use error::{Error, ErrorKind, Result};
pub use metrics::{Protocol, Summary};
pub use progress::Progress;
pub use run::{EvalOptions, Run};
pub use scene::{BBox, Task};
pub use train::{TrainOptions, TrainReport, train};
