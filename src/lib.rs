//! Visual relationship detection (*person - ride - horse*) from cached detector features.
//!
//! The `relcache` program runs a detector once over a dataset and stores what it sees. This library opens such a
//! [`Cache`], [`train`]s a relationship head from it, and evaluates and applies the resulting [`Run`]:
//!
//! ```no_run
#![doc = include_str!("../examples/library.rs")]
//! ```
//!
//! It links against libtorch 2.11; `docs/install.md` says how a program finds that when it starts.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod cli;

mod api;
mod cache;
mod class_layer;
mod dataset;
mod demo;
mod detector;
mod device;
mod error;
mod extract;
mod head;
mod import;
mod infer;
mod measure;
mod metrics;
mod photo;
mod predict;
mod progress;
mod random;
mod report;
mod run;
mod scene;
mod settings;
mod store;
mod text;
mod train;

pub use api::{Cache, CachedImage, Object, Relation, SceneGraph};
pub use device::{Compute, DeviceChoice};
pub use error::{Error, ErrorKind, Result};
pub use metrics::{Protocol, Summary};
pub use predict::PredictOptions;
pub use progress::Progress;
pub use run::{EvalOptions, Run};
pub use scene::{BBox, Task};
pub use train::{TrainOptions, TrainReport, train};
