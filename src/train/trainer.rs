//! The training loop.

use std::time::Instant;

use indexmap::IndexMap;
use tch::Tensor;

use super::fit::Learner;
use super::loader::{Loader, Pieces};
use super::state::{State, save_head};
use super::step::accumulate;
use super::{NOT_FINITE, TrainReport};
use crate::device::{Device, download, guard};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::head::LOSS_PARTS;
use crate::infer::{Cut, Evaluation, Ranker};
use crate::metrics::{Protocol, Rules};
use crate::progress::Progress;
use crate::report::tensorboard::EventWriter;
use crate::run::{Epoch, Run};
use crate::scene::{Task, VAL};
use crate::text::grouped;

/// Steps between looks at the loss on a card, where each look makes the host wait for it.
const UNREAD_STEPS: usize = 64;

pub(super) struct Trainer<'a> {
    run: &'a Run,
    loader: Loader<'a>,
    held_out: &'a [usize],
    learner: Learner,
    cut: Cut,
    state: State,
    /// The sum of the loss's parts over the steps since it was last read, and how many those are.
    unread: Option<(Tensor, usize)>,
    saved: Instant,
    events: EventWriter,
    device: &'a Device,
    progress: &'a dyn Progress,
}

impl<'a> Trainer<'a> {
    pub fn start(
        run: &'a Run,
        loader: Loader<'a>,
        held_out: &'a [usize],
        learner: Learner,
        cut: Cut,
        device: &'a Device,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let state = guard(|| State::load(&run.dir, &learner.model.parameters, &learner.optimizer))?;
        if let Some(State { step, history, .. }) = &state {
            let steps = run.blueprint.settings.epochs * loader.steps_per_epoch();
            progress.note(&format!("resuming after step {} of {}", grouped(step), grouped(steps)));
            run.write_history(history)?;
        }
        let (state, events) = (state.unwrap_or_default(), EventWriter::create(&run.dir.join("tensorboard"))?);
        Ok(Self {
            run,
            loader,
            held_out,
            learner,
            cut,
            state,
            unread: None,
            saved: Instant::now(),
            events,
            device,
            progress,
        })
    }

    pub fn run(mut self) -> Result<TrainReport> {
        let (epochs, per_epoch) = (self.run.blueprint.settings.epochs, self.loader.steps_per_epoch());
        for epoch in self.state.history.len() + 1..=epochs {
            let outcome = self
                .train_until(epoch * per_epoch, &format!("epoch {epoch}/{epochs}"))
                .and_then(|()| self.end_epoch(epoch));
            outcome.map_err(|error| match error.kind() {
                ErrorKind::Interrupted => self.stopped(ErrorKind::Interrupted, "interrupted"),
                ErrorKind::OutOfMemory => self.stopped(
                    ErrorKind::OutOfMemory,
                    &format!("out of memory at the smallest cut{}", self.device.occupancy()),
                ),
                _ => error,
            })?;
        }
        self.report()
    }

    fn train_until(&mut self, end: usize, stage: &str) -> Result<()> {
        let (loader, batch_size) = (self.loader, self.run.blueprint.settings.batch_size);
        while self.state.step < end {
            let left = loader.images.len() - self.state.step % loader.steps_per_epoch() * batch_size;
            self.progress.begin(stage, left as u64, "images");
            if let Err(error) = loader.pieces(self.state.step, self.cut, |pieces| guard(|| self.steps(pieces))) {
                self.cut.shrink(error)?;
                self.learner.clear_gradient();
                let (step, pairs, card) = (self.state.step + 1, grouped(self.cut.pairs()), self.device.occupancy());
                self.progress
                    .warn(&format!("memory ran short{card}; trying step {step} again in pieces of {pairs} pairs"));
            }
        }
        self.progress.end();
        Ok(())
    }

    /// Trains on every piece that comes.
    fn steps(&mut self, pieces: &Pieces) -> Result<()> {
        let (blueprint, device) = (&self.run.blueprint, self.device.torch);
        let mut step_loss: Option<Tensor> = None;
        loop {
            let asked = Instant::now();
            let Some(piece) = pieces.next()? else { return Ok(()) };
            let received = Instant::now();
            let (images, ends_step) = (piece.step_images, piece.ends_step);
            let loss = accumulate(blueprint, &self.learner.model, &piece, device)?;
            pieces.recycle(piece);
            step_loss = Some(step_loss.map_or(loss.shallow_clone(), |sum| sum + loss));
            if let Some(loss) = step_loss.take_if(|_| ends_step) {
                let unread =
                    self.unread.as_ref().map_or((loss.shallow_clone(), 1), |(sum, steps)| (sum + loss, steps + 1));
                self.learner.optimizer.update(&self.learner.model.parameters, self.state.step)?;
                self.state.step += 1;
                if self.unread.insert(unread).1 >= if device.is_cuda() { UNREAD_STEPS } else { 1 } {
                    self.read_loss()?;
                }
                self.progress.advance(images as u64);
            }
            self.state.waiting_seconds += (received - asked).as_secs_f64();
            self.state.computing_seconds += received.elapsed().as_secs_f64();

            if self.progress.should_stop() {
                return Err(Error::of(ErrorKind::Interrupted, "interrupted"));
            }
            if ends_step && self.saved.elapsed().as_secs_f64() >= blueprint.settings.run.checkpoint_seconds {
                self.save()?;
            }
        }
    }

    /// Brings the loss to the host, and stops the run if it is not finite.
    fn read_loss(&mut self) -> Result<()> {
        let Some((sum, steps)) = self.unread.take() else { return Ok(()) };
        let parts = download::<f32>(&sum);
        if parts.iter().any(|part| !part.is_finite()) {
            let parts = LOSS_PARTS.iter().zip(parts).map(|(name, part)| format!("{name} {}", part / steps as f32));
            bail!("the loss is not finite at step {}: {}", self.state.step, parts.collect::<Vec<_>>().join(", "); "{NOT_FINITE}");
        }
        self.state.loss_parts.iter_mut().zip(parts).for_each(|(total, part)| *total += f64::from(part));
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        guard(|| {
            self.read_loss()?;
            self.state.save(&self.run.dir, &self.learner.model.parameters, &self.learner.optimizer)
        })?;
        self.saved = Instant::now();
        Ok(())
    }

    /// Saves the last whole step, and words the error that ends the run there.
    fn stopped(&mut self, kind: ErrorKind, cause: &str) -> Error {
        let stopped = Error::of(kind, format!("{cause}; the run is saved after step {}", grouped(self.state.step)));
        self.save().err().unwrap_or(stopped.with_help("add --resume to the same command to go on"))
    }

    /// Saves, validates, keeps the weights if they are the best so far, and logs.
    fn end_epoch(&mut self, epoch: usize) -> Result<()> {
        self.save()?;
        let started = Instant::now();
        self.swap_average()?;
        let (validation, weights) = (self.validate(), guard(|| Ok(self.learner.model.parameters.to_host())));
        self.swap_average()?;
        let validation = validation?;
        let metric = &self.run.blueprint.settings.validation.metric;
        let scores: Vec<f64> = validation.values().filter_map(|figures| figures.get(metric).copied()).collect();
        let score = (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64);
        let best = self.state.history.iter().all(|earlier| earlier.validation_score <= score);
        if best {
            save_head(&self.run.dir, &self.learner.model.parameters, &weights?, epoch)?;
        }

        let State { step, mut history, loss_parts, waiting_seconds, computing_seconds } = self.state.clone();
        let loss_parts = loss_parts.map(|sum| sum / self.loader.steps_per_epoch() as f64);
        let record = Epoch {
            epoch,
            step,
            loss: loss_parts.iter().sum(),
            loss_parts: LOSS_PARTS.map(String::from).into_iter().zip(loss_parts).collect(),
            learning_rate: self.learner.optimizer.rate(step - 1),
            validation,
            validation_score: score,
            best,
            images: self.loader.images.len(),
            waiting_seconds,
            computing_seconds,
            validation_seconds: started.elapsed().as_secs_f64(),
            device: self.device.name().into(),
            peak_memory_bytes: self.device.peak()?,
            memory_budget_bytes: self.device.budget,
        };
        self.progress.note(&record.line(self.run.blueprint.settings.epochs, metric));
        record.scalars().try_for_each(|(tag, value)| self.events.scalar(&tag, step as u64, value))?;
        history.push(record);
        self.state = State { step, history, ..Default::default() };
        self.save()?;
        self.run.write_history(&self.state.history)
    }

    fn swap_average(&self) -> Result<()> {
        guard(|| {
            self.learner.optimizer.swap_average(&self.learner.model.parameters);
            Ok(())
        })
    }

    fn validate(&mut self) -> Result<IndexMap<Task, IndexMap<String, f64>>> {
        let (blueprint, rules) = (&self.run.blueprint, Rules::new(Protocol::Vg, None)?);
        let ranker = Ranker {
            per_pair: rules.predicates_per_pair(),
            ..Ranker::new(blueprint, &self.learner.model, self.device.torch)
        };
        let evaluation = Evaluation {
            ranker: &ranker,
            corpus: self.loader.corpus,
            images: self.held_out,
            split: VAL,
            rules,
            seen: None,
        };
        // Validation may cut finer for itself, but must not change how the steps that follow are rounded.
        let mut cut = self.cut;
        let figures = |task| {
            let summary = evaluation.run(task, &mut cut, &mut |_, _| {}, self.progress)?;
            Ok((task, summary.figures().map(|(name, value)| (name.to_owned(), value)).collect()))
        };
        blueprint.tasks().into_iter().filter(|_| !self.held_out.is_empty()).map(figures).collect()
    }

    fn report(&self) -> Result<TrainReport> {
        let history = &self.state.history;
        let total = |of: fn(&Epoch) -> f64| history.iter().map(of).sum::<f64>();
        let seconds = total(|epoch| epoch.waiting_seconds + epoch.computing_seconds);
        let best = history.iter().rfind(|epoch| epoch.best).expect("the first epoch is always the best so far");
        Ok(TrainReport {
            epochs: history.len(),
            steps: self.state.step,
            images_per_second: total(|epoch| epoch.images as f64) / seconds,
            peak_memory_bytes: self.device.peak()?,
            parameters: self.learner.model.parameters.count(),
            best_epoch: best.epoch,
            validation_score: best.validation_score,
            waiting_share: total(|epoch| epoch.waiting_seconds) / seconds,
        })
    }
}
