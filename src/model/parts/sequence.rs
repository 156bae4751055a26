//! Motifs' context: an image's objects as a sequence, from right to left, read by bidirectional LSTMs.

use tch::{Kind, Tensor};

use super::{ObjectInput, Padding, Sizes};
use crate::model::layers::{Dropout, Linear};
use crate::model::parameters::Init;
use crate::model::{Axis, Builder, Group, ModelSpec, Objects};

/// One direction's weights for the input and the state, then its two biases, as libtorch takes them.
struct Lstm([Tensor; 4]);

impl Lstm {
    fn new(builder: &mut Builder, name: &str, inputs: usize, width: usize) -> Self {
        let gates = Axis::Plain(4 * width);
        let mut add = |part: &str, axes: &[Axis], group| {
            builder.add(&format!("{name}.{part}"), axes, Init::Within((width as f32).sqrt().recip()), group)
        };
        Self([
            add("weight_ih", &[gates, Axis::Plain(inputs)], Group::Weights),
            add("weight_hh", &[gates, Axis::Plain(width)], Group::Weights),
            add("bias_ih", &[gates], Group::Biases),
            add("bias_hh", &[gates], Group::Biases),
        ])
    }

    /// `[images, steps, inputs]` to `[images, steps, width]`. Padding comes last, so it changes no step before it.
    fn forward(&self, x: &Tensor, whole: bool) -> Tensor {
        let [input, hidden, first, second] = &self.0;
        let start = Tensor::zeros([x.size()[0], hidden.size()[1]], (Kind::Float, x.device()));
        if whole {
            let (start, weights) = (start.unsqueeze(0), [input, hidden, first, second]);
            return x.lstm(&[&start, &start], &weights, true, 1, 0.0, input.requires_grad(), false, true).0;
        }
        let step = |(h, c): &mut (Tensor, Tensor), x: Tensor| {
            (*h, *c) = x.lstm_cell(&[&*h, &*c], input, hidden, Some(first), Some(second));
            Some(h.shallow_clone())
        };
        Tensor::stack(&Vec::from_iter(x.unbind(1).into_iter().scan((start.shallow_clone(), start), step)), 1)
    }
}

/// Both directions, and the layer that joins them.
struct BiLstm {
    directions: [Lstm; 2],
    join: Linear,
    dropout: Dropout,
}

pub(in crate::model) struct SequenceContext {
    pub input: ObjectInput,
    object: BiLstm,
    edge: BiLstm,
    /// Whether a whole sequence is one operation. cuDNN would copy our weights at every call, and warn of it, and oneDNN
    /// has bfloat16 on some processors only.
    whole: bool,
}

/// An image's objects in both orders.
pub(in crate::model) struct Orders([Padding; 2]);

impl SequenceContext {
    pub fn new(builder: &mut Builder, sizes: &Sizes, spec: &ModelSpec) -> Self {
        let (input, width) = (ObjectInput::new(builder, sizes, spec), sizes.width);
        let mut both = |name: &str, inputs| BiLstm {
            directions: ["leftward", "rightward"]
                .map(|way| Lstm::new(builder, &format!("{name}.{way}"), inputs, width)),
            join: Linear::new(builder, &format!("{name}.join"), 2 * width, Axis::Plain(width)),
            dropout: Dropout::new(builder, name, 2 * width, sizes.dropout),
        };
        let (object, edge) = (both("object_context", input.widths[0]), both("edge_context", input.widths[1] + width));
        Self { input, object, edge, whole: !builder.device.is_cuda() && !spec.settings.run.mixed_precision }
    }

    pub fn orders(objects: &Objects) -> Orders {
        Orders([false, true].map(|backwards| {
            let places = objects.images.iter().map(|image| {
                let mut order = Vec::from_iter(0..image.boxes.len());
                order.sort_by(|&a, &b| image.boxes[b].center().0.total_cmp(&image.boxes[a].center().0));
                let mut places = order.clone();
                for (place, &object) in order.iter().enumerate() {
                    places[object] = if backwards { order.len() - 1 - place } else { place };
                }
                places
            });
            Padding::ordered(places, objects.labels.device())
        }))
    }

    fn read(&self, lstm: &BiLstm, x: &Tensor, Orders(orders): &Orders, objects: &Objects) -> Tensor {
        let halves =
            [0, 1].map(|way| orders[way].unpad(&lstm.directions[way].forward(&orders[way].pad(x), self.whole)));
        lstm.join.forward(&lstm.dropout.forward(Tensor::cat(&halves, 1), objects.dropout_masks.as_ref()))
    }

    /// c, from z.
    pub fn object_context(&self, z: &Tensor, orders: &Orders, objects: &Objects) -> Tensor {
        self.read(&self.object, z, orders, objects)
    }

    /// d, from [e₂; x] and c.
    pub fn edge_context(&self, again: &Tensor, c: &Tensor, orders: &Orders, objects: &Objects) -> Tensor {
        self.read(&self.edge, &Tensor::cat(&[again, c], 1), orders, objects)
    }
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    #[test]
    fn a_step_at_a_time_as_on_a_gpu_is_the_whole_sequence() {
        let mut builder = Builder::new(Device::Cpu, 0, 0, 0);
        let lstm = Lstm::new(&mut builder, "lstm", 5, 4);
        builder.finish(Some(0)).unwrap();
        let x = Tensor::arange(2 * 7 * 5, (Kind::Float, Device::Cpu)).sin().view([2, 7, 5]);
        let [whole, stepped] = [true, false].map(|whole| lstm.forward(&x, whole));
        assert!(whole.abs().max().double_value(&[]) > 0.1 && whole.allclose(&stepped, 0.0, 1e-6, false));
    }
}
