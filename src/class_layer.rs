//! A detector's class layer on a device. The detector ranks its boxes with it, and a head starts from its logits.

use tch::{Device, Tensor};

use crate::cache::{ClassLayer, ClassLayerKind, Matrix};
use crate::device::upload;

pub(crate) struct Classifier {
    /// `[outputs, width]`
    weight: Tensor,
    /// `[outputs]`
    bias: Tensor,
    /// `[labels, outputs - 2]`, for a prompted layer.
    embeddings: Option<Tensor>,
}

impl Classifier {
    pub fn new(layer: &ClassLayer, device: Device) -> Self {
        let matrix = |matrix: &Matrix| upload(&matrix.values, &[matrix.rows as i64, matrix.columns as i64], device);
        Self {
            weight: matrix(&layer.weight),
            bias: upload(&layer.bias, &[layer.bias.len() as i64], device),
            embeddings: (layer.kind == ClassLayerKind::Prompted).then(|| matrix(&layer.embeddings)),
        }
    }

    /// `[.., width]` features in f32 to `[.., labels]` logits. A linear layer gives one more, for "no object".
    pub fn logits(&self, features: &Tensor) -> Tensor {
        let outputs = features.linear(&self.weight, Some(&self.bias));
        let Some(embeddings) = &self.embeddings else { return outputs };
        let width = embeddings.size()[1];
        let (embedding, shift, scale) =
            (outputs.narrow(-1, 0, width), outputs.narrow(-1, width, 1), outputs.narrow(-1, width + 1, 1));
        let length = embedding.norm_scalaropt_dim(2, [-1], true) + 1e-6;
        embedding.linear(embeddings, None::<Tensor>).g_div_(&length).g_add_(&shift).g_mul_(&(scale.elu() + 1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::download;

    /// The logits of the feature `[3, 4]`.
    fn logits(kind: ClassLayerKind, embeddings: Matrix) -> Vec<f32> {
        let layer = ClassLayer {
            kind,
            weight: Matrix { rows: 4, columns: 2, values: vec![1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 0.0] },
            bias: vec![0.0, 0.0, -0.5, -2.0],
            labels: Vec::new(),
            embeddings,
        };
        download(&Classifier::new(&layer, Device::Cpu).logits(&upload(&[3f32, 4.0], &[1, 2], Device::Cpu)))
    }

    #[test]
    fn a_linear_layer_gives_its_outputs() {
        assert_eq!(logits(ClassLayerKind::Linear, Matrix::default()), [3.0, 4.0, -0.5, 1.0]);
    }

    #[test]
    fn a_prompted_layer_shifts_and_scales_the_cosines() {
        let logits = logits(ClassLayerKind::Prompted, Matrix { rows: 2, columns: 2, values: vec![1.0, 0.0, 0.0, 1.0] });
        assert_eq!(logits.len(), 2);
        assert!((logits[0] - (0.6 - 0.5) * 2.0).abs() < 1e-5 && (logits[1] - (0.8 - 0.5) * 2.0).abs() < 1e-5);
    }
}
