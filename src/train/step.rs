//! One piece's loss and gradient.

use tch::{Device, Kind, Tensor};

use super::loader::Piece;
use crate::device::{Autocast, upload};
use crate::error::Result;
use crate::head::{Blueprint, Model, PairBatch};

/// Adds the piece's share of its step's gradient to the model's, and returns its share of each part of the loss.
///
/// An image whose pairs come in several batches gets the gradient that it would get whole, whatever the loss: its
/// logits are first computed without keeping their activations, the loss is differentiated as far as the logits,
/// and then each batch is computed again to carry its rows of that slope back.
pub(super) fn accumulate(blueprint: &Blueprint, model: &Model, piece: &Piece, device: Device) -> Result<Tensor> {
    let precision = || blueprint.settings.run.mixed_precision.then(|| Autocast::bf16(device)).transpose();
    let relate = |encoded: &[Tensor], batch: &PairBatch| -> Result<Tensor> {
        let _precision = precision()?;
        Ok(model.head.relate(encoded, &batch.upload(blueprint, device)).to_kind(Kind::Float))
    };
    let objects = piece.objects.upload(blueprint, model, device);
    let classified = model
        .classifier
        .as_ref()
        .map(|classifier| [classifier.class_logits(&objects), classifier.keep_logits(&objects)]);
    let encoded = {
        let _precision = precision()?;
        model.head.encode(&objects, &upload(&piece.labels, &[piece.labels.len() as i64], device))
    };
    let loss = |logits: &Tensor| {
        let parts =
            piece.targets.loss(&blueprint.settings.loss, classified.as_ref(), logits) / piece.step_images as f64;
        backward(parts.sum(None));
        parts.detach()
    };
    if let [whole] = piece.pairs.as_slice() {
        return Ok(loss(&relate(&encoded, whole)?));
    }

    let logits = {
        let _no_grad = tch::no_grad_guard();
        Tensor::cat(&piece.pairs.iter().map(|batch| relate(&encoded, batch)).collect::<Result<Vec<_>>>()?, 0)
    };
    let parts = loss(&logits.set_requires_grad(true));
    let leaves: Vec<Tensor> = encoded.iter().map(|tensor| tensor.detach().set_requires_grad(true)).collect();
    let sizes: Vec<i64> = piece.pairs.iter().map(|batch| batch.len() as i64).collect();
    for (batch, slope) in piece.pairs.iter().zip(logits.grad().split_with_sizes(&*sizes, 0)) {
        backward((relate(&leaves, batch)? * slope).sum(None));
    }
    let carried = encoded.iter().zip(&leaves).filter(|(_, leaf)| leaf.grad().defined());
    carried
        .map(|(tensor, leaf)| (tensor * leaf.grad()).sum(Kind::Float))
        .reduce(|a, b| a + b)
        .into_iter()
        .for_each(backward);
    Ok(parts)
}

/// The frequency head on boxes alone has nothing to learn.
fn backward(value: Tensor) {
    if value.requires_grad() {
        value.backward();
    }
}
