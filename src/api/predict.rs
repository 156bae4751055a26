//! The library's ways to predict.

use std::path::{Path, PathBuf};

use super::SceneGraph;
use crate::device::Device;
use crate::error::Result;
use crate::predict::{self, Photos, PredictOptions, Prediction, Predictor};
use crate::progress::Progress;
use crate::run::Run;
use crate::scene::{Exif, Task};

impl Predictor {
    /// Opens the device, and loads the run's best weights onto it.
    pub fn new(run: &Run, options: &PredictOptions, progress: &dyn Progress) -> Result<Self> {
        Self::for_task(run, Task::Sgdet, options, &Device::open(options.compute, progress)?)
    }

    /// Detects objects in photos, or in folders of them, and ranks their relations. `each` is given every photo's
    /// path as it is done, with its graph or the reason why it could not be read.
    pub fn predict_all(
        &mut self,
        photos: &[PathBuf],
        progress: &dyn Progress,
        mut each: impl FnMut(&Path, Result<SceneGraph>),
    ) -> Result<()> {
        let spec = self.run().spec.clone();
        let photos = Photos { photos: predict::list(photos)?, vocabulary: &spec.vocabulary, exif: Exif::Apply };
        let mut paths = photos.photos.iter().filter_map(|(path, _)| path.as_deref());
        let mut sink = |_: &str, prediction: Result<Prediction>| {
            let graph = prediction.map(|prediction| SceneGraph::new(&prediction.scene, &spec.vocabulary));
            each(paths.next().expect("one result a photo, in order"), graph);
            Ok(())
        };
        self.on_photos(&photos, &mut sink, progress)
    }
}

impl Run {
    /// [`Predictor::predict_all`], with a predictor that is loaded for this one call.
    pub fn predict(
        &self,
        photos: &[PathBuf],
        options: &PredictOptions,
        progress: &dyn Progress,
        each: impl FnMut(&Path, Result<SceneGraph>),
    ) -> Result<()> {
        Predictor::new(self, options, progress)?.predict_all(photos, progress, each)
    }
}
