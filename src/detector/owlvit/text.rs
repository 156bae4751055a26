//! The text tower. It runs once, so each layer is loaded, applied to every prompt and freed.

use tch::{Device, Tensor};

use crate::detector::encoder::{EncoderConfig, Layer};
use crate::detector::linear::Target;
use crate::detector::weights::Module;
use crate::device::upload;
use crate::error::Result;

const PROMPTS_AT_ONCE: usize = 128;

pub(super) struct Config {
    pub encoder: EncoderConfig,
    /// Distinct tokens.
    pub vocabulary: i64,
    /// The most tokens in a prompt.
    pub positions: i64,
}

/// `[prompts, width]` embeddings of unit length, on the CPU. They are computed in f32 on every device.
pub(super) fn embed(clip: &Module, config: &Config, prompts: &[Vec<i64>], device: Device) -> Result<Tensor> {
    let (tower, target, width) = (clip.at("text_model"), Target::plain(device), config.encoder.width);

    // Prompts of one length go together, so none is padded.
    let mut order: Vec<i64> = (0..prompts.len() as i64).collect();
    let tokens = |index: &i64| prompts[*index as usize].as_slice();
    order.sort_by_key(|index| tokens(index).len());
    let mut batches: Vec<Tensor> = {
        let words = tower.tensor("embeddings.token_embedding.weight", &[config.vocabulary, width])?;
        let positions = tower.tensor("embeddings.position_embedding.weight", &[config.positions, width])?;
        let look_up = |batch: &[i64]| {
            let ids: Vec<i64> = batch.iter().flat_map(tokens).copied().collect();
            let x = words.index_select(0, &Tensor::from_slice(&ids)).view([batch.len() as i64, -1, width]);
            target.place(&(&x + positions.narrow(0, 0, x.size()[1])))
        };
        let alike = order.chunk_by(|a, b| tokens(a).len() == tokens(b).len());
        alike.flat_map(|group| group.chunks(PROMPTS_AT_ONCE)).map(look_up).collect()
    };

    for index in 0..config.encoder.layers {
        let layer = Layer::load(&tower, index, &config.encoder, target)?;
        batches.iter_mut().try_for_each(|batch| layer.update(batch, true))?;
    }

    // A prompt's embedding is that of its end marker, which has seen all of it.
    let ends: Vec<Tensor> = batches.iter().map(|batch| batch.select(1, -1)).collect();
    let ends = Tensor::cat(&ends, 0).index_select(0, &upload(&order, &[-1], device).argsort(0, false));
    let projection = target.place(&clip.at("text_projection").tensor("weight", &[width, width])?);
    let embeddings =
        config.encoder.norm(&tower.at("final_layer_norm"), target)?.forward(&ends).matmul(&projection.tr());
    Ok((&embeddings / embeddings.norm_scalaropt_dim(2, [1], true)).to_device(Device::Cpu))
}
