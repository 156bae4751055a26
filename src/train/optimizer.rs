//! AdamW and SGD over the flat buffers, with their schedules. Their whole state can be saved.

use std::f64::consts::PI;

use tch::{Kind, Tensor};

use crate::device::{adamw, sgd};
use crate::error::Result;
use crate::head::{Group, Parameters, slice};
use crate::settings::{self, OptimizerKind};

pub(super) struct Optimizer {
    settings: settings::Optimizer,
    /// Steps in the whole run.
    steps: usize,
    /// Laid out like the weights, under their names in a checkpoint.
    pub moments: Vec<(&'static str, Tensor)>,
    /// Scalars that the update reads on the device, made once so that an update allocates nothing.
    step_number: Tensor,
    divisor: Tensor,
}

impl Optimizer {
    pub fn new(settings: &settings::Optimizer, parameters: &Parameters, steps: usize) -> Self {
        let names: &[&str] = match settings.kind {
            OptimizerKind::Adamw => &["first_moment.", "second_moment."],
            OptimizerKind::Sgd => &["momentum."],
        };
        let one = || Tensor::ones([], (Kind::Float, parameters.weights.device()));
        let moments = names.iter().map(|&name| (name, parameters.weights.zeros_like())).collect();
        Self { settings: settings.clone(), steps, moments, step_number: one(), divisor: one() }
    }

    /// The learning rate of step `step`, from 0.
    pub fn rate(&self, step: usize) -> f64 {
        let done = step as f64 / self.steps as f64;
        let warm = ((step + 1) as f64 / (self.settings.warmup * self.steps as f64)).min(1.0);
        self.settings.learning_rate
            * match self.settings.kind {
                OptimizerKind::Adamw => warm * (1.0 + (PI * done).cos()) / 2.0,
                OptimizerKind::Sgd => {
                    (1.0 + 2.0 * warm) / 3.0 * 0.1f64.powi(i32::from(done >= 2.0 / 3.0) + i32::from(done >= 8.0 / 9.0))
                }
            }
    }

    /// Applies the gradient and clears it. Nothing is read back from the device, and nothing is allocated once a
    /// weight has changed, so a step that runs out of memory has changed none.
    pub fn update(&mut self, parameters: &Parameters, step: usize) -> Result<()> {
        let _no_grad = tch::no_grad_guard();
        if self.settings.clip > 0.0 {
            self.divisor.copy_(&(parameters.gradient.norm() / self.settings.clip).clamp_min(1.0));
        }
        let _ = self.step_number.fill_((step + 1) as f64);
        for (group, span) in &parameters.groups {
            let (weights, gradient) = (slice(&parameters.weights, span), slice(&parameters.gradient, span));
            let moments = self.moments.iter().map(|(_, moment)| slice(moment, span)).collect::<Vec<_>>();
            let (rate, decay) =
                (self.rate(step), if *group == Group::Biases { 0.0 } else { self.settings.weight_decay });
            match self.settings.kind {
                OptimizerKind::Adamw => {
                    let tensors = [&weights, &gradient, &moments[0], &moments[1], &self.step_number, &self.divisor];
                    adamw(tensors, rate, [0.9, 0.999], decay)?;
                }
                OptimizerKind::Sgd => {
                    // RelDN gives biases and its table twice the rate.
                    let rate = if *group == Group::Biases { 2.0 * rate } else { rate };
                    sgd([&weights, &gradient, &moments[0], &self.divisor], rate, 0.9, decay)?;
                }
            }
        }
        let _ = parameters.gradient.shallow_clone().zero_();
        Ok(())
    }
}
