//! `--init`: starting from another run's weights, with classes and predicates matched by name.

use serde::de::IgnoredAny;

use crate::device::fill;
use crate::error::{Result, bail};
use crate::model::{Axis, ModelSpec, ObjectClassifier, Parameters};
use crate::progress::Progress;
use crate::run::{HEAD, Run, read_checked};
use crate::scene::Vocabulary;
use crate::text::{few, grouped};

/// An error unless `from`'s weights mean the same in `to`'s model.
pub(super) fn check(from: &Run, to: &Run) -> Result<()> {
    let (old, new) = (&from.spec.settings, &to.spec.settings);
    let mut differences = from.manifest.cache.header.detector.differences(&to.manifest.cache.header.detector);
    let shaping = |difference: &String| {
        let key = difference.strip_prefix("head.").and_then(|rest| rest.split(' ').next());
        key.is_some_and(|key| to.spec.head.shapes_weights(key))
    };
    differences.extend(old.differences(new).into_iter().filter(shaping));
    let grid = |spec: &ModelSpec| match spec.cells() {
        0 => "no grid".to_owned(),
        _ => format!("a grid {} wide", spec.layout.grid_width),
    };
    if differences.is_empty() && grid(&from.spec) != grid(&to.spec) {
        bail!(
            "{}'s weights do not fit this run: the grids differ, as this cache has {} and that run had {}",
            from.dir.display(), grid(&to.spec), grid(&from.spec);
            "import the features with the same grid, or leave out --init"
        );
    }
    if !from.dir.join(HEAD).exists() {
        bail!("{} has no {HEAD} to start from", from.dir.display());
    }
    if !differences.is_empty() {
        bail!(
            "{}'s weights do not fit this run: here {}", from.dir.display(), differences.join(", ");
            "use the same detector settings, and --config {}", from.dir.join("settings.toml").display()
        );
    }
    Ok(())
}

/// Overwrites every weight that `from` has too. Those of new classes and predicates keep their fresh values.
pub(super) fn carry_over(from: &Run, spec: &ModelSpec, parameters: &Parameters, progress: &dyn Progress) -> Result<()> {
    let (old, new) = (&from.spec.vocabulary, &spec.vocabulary);
    let classes = Vocabulary::match_names(&new.classes, &old.classes);
    let predicates = Vocabulary::match_names(&new.predicates, &old.predicates);
    let class_pair =
        |[s, o]: [u32; 2]| from.spec.prior.row([classes[s as usize]?, classes[o as usize]?]).map(|row| row as u32);
    let class_pairs: Vec<_> = spec.prior.pairs.iter().map(|pair| class_pair(pair.classes)).collect();
    let after_one = |places: &[Option<u32>]| {
        std::iter::once(Some(0)).chain(places.iter().map(|place| place.map(|i| i + 1))).collect()
    };
    // For each new index along an axis, the old one; and the old axis's length.
    let along = |axis: Axis| -> (Vec<Option<u32>>, usize) {
        match axis {
            Axis::Plain(len) => ((0..len as u32).map(Some).collect(), len),
            Axis::Classes => (classes.clone(), old.classes.len()),
            Axis::UnknownAndClasses => (after_one(&classes), 1 + old.classes.len()),
            Axis::NoneAndPredicates => (after_one(&predicates), 1 + old.predicates.len()),
            Axis::ClassPairs => (after_one(&class_pairs), 1 + from.spec.prior.pairs.len()),
        }
    };

    let (file, IgnoredAny) = read_checked(&from.dir.join(HEAD))?;
    let mut weights = parameters.to_host();
    for parameter in &parameters.list {
        let (places, shape): (Vec<_>, Vec<_>) = parameter.axes.iter().map(|&axis| along(axis)).unzip();
        if file.shape(&parameter.name) != Some(&shape) {
            bail!(
                "{}'s weights do not fit this run: it has no {} of the shape {shape:?}",
                from.dir.display(),
                parameter.name
            );
        }
        // A weight that this model multiplies by another gain has to count as much as it did.
        let gain =
            ObjectClassifier::gain_of(&parameter.name, &from.spec) / ObjectClassifier::gain_of(&parameter.name, spec);
        let stored = file.column::<f32>(&parameter.name, &shape)?;
        let sources = places.iter().zip(&shape).fold(vec![Some(0)], |outer, (places, len)| {
            outer
                .iter()
                .flat_map(|&outer| places.iter().map(move |&place| Some(outer? * len + place? as usize)))
                .collect()
        });
        for (weight, source) in weights[parameter.span.clone()].iter_mut().zip(sources) {
            *weight = source.map_or(*weight, |source| stored[source] * gain as f32);
        }
    }
    fill(&parameters.weights, &weights);

    for (what, names, places) in [("classes", &new.classes, &classes), ("predicates", &new.predicates, &predicates)] {
        let fresh: Vec<_> =
            names.iter().zip(places).filter(|(_, place)| place.is_none()).map(|(name, _)| name).collect();
        let listed = if fresh.is_empty() { "none".into() } else { few(&fresh, 50) };
        progress.note(&format!(
            "{what} carried over from {}: {}; new: {listed}",
            from.dir.display(),
            grouped(names.len() - fresh.len())
        ));
    }
    Ok(())
}
