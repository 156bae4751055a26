//! A plain folder of photos, without labels.

use std::slice;

use super::draft::Draft;
use super::layout::Layout;
use super::names::Names;
use super::splits::Named;
use crate::error::{Result, bail};
use crate::photo;
use crate::scene::Scene;

pub(super) fn read(layout: &Layout, classes: &[String], draft: &mut Draft) -> Result<()> {
    draft.vocabulary.classes = Names::declared(classes).map_err(|error| error.within("--classes"))?.into_vec();
    draft.begin(&layout.root, Named::default(), None);
    for path in photo::list(slice::from_ref(&layout.root))? {
        let Some(image) = path.strip_prefix(&layout.root).ok().and_then(|image| image.to_str()) else {
            bail!("{}: the file's name is not UTF-8", path.display(); "rename it");
        };
        draft.add(Scene { image: image.to_owned(), ..Scene::default() }, None)?;
    }
    Ok(())
}
