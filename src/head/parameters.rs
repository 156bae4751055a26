//! Every weight as a view of one flat buffer, and every gradient of another, so that an update is a few kernels.

use std::ops::Range;

use tch::{Device, Kind, Tensor};

use crate::device::{download, fill, set_grad};
use crate::error::Result;
use crate::random::Random;
use crate::store::{TensorFile, TensorWriter};

/// What a side of a weight counts, which is how it is carried over to another vocabulary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Plain(usize),
    Classes,
    /// "A class that the model lacks", then the classes.
    UnknownAndClasses,
    /// "No relation", then the predicates.
    NoneAndPredicates,
    /// "Any other pair", then the prior's pairs of classes.
    ClassPairs,
}

/// Weights that the optimiser treats alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Group {
    Weights,
    /// No weight decay.
    Biases,
    /// The object classifier's, which is trained the same way whatever the head's optimiser.
    Classifier,
}

pub(super) enum Init {
    Constant(f32),
    /// Uniform between minus and plus this.
    Within(f32),
    Values(Vec<f32>),
}

pub(crate) struct Parameter {
    pub name: String,
    pub sides: Vec<Side>,
    pub shape: Vec<usize>,
    /// Where it lies in the flat buffer.
    pub span: Range<usize>,
}

struct Declared {
    parameter: Parameter,
    group: Group,
    init: Init,
    tensor: Tensor,
}

/// Hands out tensors while a model is built. They get their storage at [`Builder::finish`].
pub(super) struct Builder {
    pub device: Device,
    classes: usize,
    predicates: usize,
    class_pairs: usize,
    declared: Vec<Declared>,
}

impl Builder {
    pub fn new(device: Device, classes: usize, predicates: usize, class_pairs: usize) -> Self {
        Self { device, classes, predicates, class_pairs, declared: Vec::new() }
    }

    pub fn len(&self, side: Side) -> usize {
        match side {
            Side::Plain(len) => len,
            Side::Classes => self.classes,
            Side::UnknownAndClasses => 1 + self.classes,
            Side::NoneAndPredicates => 1 + self.predicates,
            Side::ClassPairs => 1 + self.class_pairs,
        }
    }

    pub fn add(&mut self, name: &str, sides: &[Side], init: Init, group: Group) -> Tensor {
        let shape = sides.iter().map(|&side| self.len(side)).collect();
        let tensor = Tensor::empty([0], (Kind::Float, self.device));
        let parameter = Parameter { name: name.into(), sides: sides.to_vec(), shape, span: 0..0 };
        self.declared.push(Declared { parameter, group, init, tensor: tensor.shallow_clone() });
        tensor
    }

    /// With a seed, the weights start as declared and are trainable. Without, they are zeros to load into.
    pub fn finish(mut self, seed: Option<u64>) -> Result<Parameters> {
        self.declared.sort_by_key(|declared| declared.group);
        let (mut end, mut groups) = (0, Vec::<(Group, Range<usize>)>::new());
        for Declared { parameter, group, .. } in &mut self.declared {
            parameter.span = end..end + parameter.shape.iter().product::<usize>();
            // Matrix kernels are fastest on operands that start on a cache line.
            end = parameter.span.end.next_multiple_of(16);
            match groups.last_mut() {
                Some((last, span)) if last == group => span.end = end,
                _ => groups.push((*group, parameter.span.start..end)),
            }
        }
        let weights = Tensor::zeros([end as i64], (Kind::Float, self.device));
        let gradient = Tensor::zeros([if seed.is_some() { end as i64 } else { 0 }], (Kind::Float, self.device));
        let mut list = Vec::new();
        for Declared { parameter, init, mut tensor, .. } in self.declared {
            let view =
                |flat| slice(flat, &parameter.span).view(&*Vec::from_iter(parameter.shape.iter().map(|&n| n as i64)));
            tensor.set_data(&view(&weights));
            if let Some(seed) = seed {
                let (mut random, len) = (Random::keyed(&parameter.name, &[seed]), parameter.span.len());
                let values = match init {
                    Init::Constant(value) => vec![value; len],
                    Init::Within(bound) => (0..len).map(|_| (2.0 * random.unit() - 1.0) * bound).collect(),
                    Init::Values(values) => values,
                };
                fill(&slice(&weights, &parameter.span), &values);
                set_grad(&tensor.set_requires_grad(true), &view(&gradient))?;
            }
            list.push(parameter);
        }
        Ok(Parameters { weights, gradient, groups, list })
    }
}

pub(crate) fn slice(flat: &Tensor, span: &Range<usize>) -> Tensor {
    flat.narrow(0, span.start as i64, span.len() as i64)
}

pub(crate) struct Parameters {
    pub weights: Tensor,
    pub gradient: Tensor,
    pub groups: Vec<(Group, Range<usize>)>,
    pub list: Vec<Parameter>,
}

impl Parameters {
    pub fn count(&self) -> usize {
        self.list.iter().map(|parameter| parameter.span.len()).sum()
    }

    pub fn to_host(&self) -> Vec<f32> {
        download(&self.weights)
    }

    /// Adds `flat`, laid out like the weights, to a file: one tensor a parameter, under `prefix` and its name.
    pub fn write<'a>(&self, prefix: &str, flat: &'a [f32], file: &mut TensorWriter<'a>) {
        for Parameter { name, shape, span, .. } in &self.list {
            file.add(format!("{prefix}{name}"), &flat[span.clone()], shape);
        }
    }

    /// The reverse of [`Parameters::write`]: from the mapped file straight into `flat`, allocating no tensor.
    pub fn read(&self, prefix: &str, file: &TensorFile, flat: &Tensor) -> Result<()> {
        for Parameter { name, shape, span, .. } in &self.list {
            fill(&slice(flat, span), &file.column::<f32>(&format!("{prefix}{name}"), shape)?);
        }
        Ok(())
    }
}
