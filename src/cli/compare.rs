//! `relcache compare`: runs side by side.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::ExitCode;

use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::output;
use super::runs::{self, RunsArgs, Scored};
use super::terminal::Terminal;
use crate::device::Device;
use crate::error::Result;
use crate::metrics::{Difference, Protocol, Summary, paired_difference};
use crate::report::comparison;
use crate::scene::Task;
use crate::text::{grouped, percent, printable};

/// Score runs side by side, with the settings that differ and an interval for each difference in recall
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relcache compare runs/first runs/balanced
  relcache compare runs/* --split val --task predcls --per-predicate")]
pub(super) struct Args {
    /// The runs. Each is set against the first
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// Print one JSON object, with every figure as a fraction
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scoring: RunsArgs,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let options = self.scoring.options()?;
        let opened = runs::open(&self.runs, &options, terminal)?;
        let device = Device::open(options.compute, terminal)?;
        let scored =
            opened.iter().map(|(run, data)| Scored::new(run, data, &options, &device, &mut |_, _, _| {}, terminal));
        let runs = Runs(scored.collect::<Result<_>>()?);
        if self.json {
            runs.print_json()?;
        } else {
            runs.print_settings()?;
            runs.print_figures()?;
            if self.scoring.metrics.per_predicate {
                runs.tasks().into_iter().try_for_each(|task| runs.print_predicates(task))?;
            }
            runs.print_caveats()?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// One run or more.
struct Runs(Vec<Scored>);

impl Runs {
    fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.0.iter().flat_map(|run| &run.summaries)
    }

    fn tasks(&self) -> IndexSet<Task> {
        self.summaries().filter_map(|summary| summary.about.task).collect()
    }

    fn differing(&self) -> IndexMap<&str, Vec<Option<&toml::Value>>> {
        comparison::differing(&self.0.iter().map(|run| &run.settings).collect::<Vec<_>>())
    }

    /// A later run's headline recall minus the first's.
    fn difference(&self, index: usize, task: Task) -> Option<Difference> {
        let (run, first) = (&self.0[index], &self.0[0]);
        let paired = || paired_difference(run.summary(task)?, first.summary(task)?);
        (index > 0 && run.is_comparable(first)).then(paired).flatten()
    }

    fn header<'a>(&'a self, leading: &[&'a str]) -> Vec<&'a str> {
        leading.iter().copied().chain(self.0.iter().map(|run| run.name.as_str())).collect()
    }

    fn print_json(&self) -> Result<()> {
        let run = |(index, run): (usize, &Scored)| {
            let tasks = || run.summaries.iter().filter_map(|summary| Some((summary.about.task?, summary)));
            let differences = tasks().filter_map(|(task, _)| Some((task, self.difference(index, task)?)));
            json!({
                "run": run.name,
                "tasks": tasks().collect::<IndexMap<_, _>>(),
                "differences": differences.collect::<IndexMap<_, _>>(),
                "comparable": run.is_comparable(&self.0[0]),
                "caveats": run.caveats(&self.0[0]),
            })
        };
        let runs: Vec<_> = self.0.iter().enumerate().map(run).collect();
        output::json(&json!({ "runs": runs, "settings": self.differing() }))
    }

    fn print_settings(&self) -> Result<()> {
        let differing = self.differing();
        if differing.is_empty() {
            return if self.0.len() > 1 { output::line("no setting differs\n") } else { Ok(()) };
        }
        let rows = differing.into_iter().map(|(key, values)| {
            let values = values.into_iter().map(|value| value.map_or("-".into(), ToString::to_string));
            [key.to_owned()].into_iter().chain(values).collect()
        });
        output::table(&self.header(&["setting"]), usize::MAX, rows)?;
        output::line("")
    }

    fn print_figures(&self) -> Result<()> {
        let Some(first) = self.summaries().next() else { return Ok(()) };
        let mut figures = comparison::main_figures(self.summaries());
        figures.retain(|name| first.about.protocol != Protocol::Vg || name.ends_with("@50"));
        let mut rows = Vec::new();
        for task in self.tasks() {
            for (index, run) in self.0.iter().enumerate() {
                let Some(summary) = run.summary(task) else { continue };
                let mut row = vec![task.to_string(), run.name.clone(), grouped(summary.about.images)];
                row.push(summary.about.images_trained_on.flatten().map_or("?".into(), grouped));
                row.extend(figures.iter().map(|name| summary.figure(name).map_or("-".into(), percent)));
                row.extend(match self.difference(index, task) {
                    Some(difference) => describe(difference),
                    None if run.is_comparable(&self.0[0]) => Default::default(),
                    None => [String::new(), String::new(), "not comparable".into()],
                });
                rows.push(row);
            }
        }
        let mut header: Vec<&str> = ["task", "run", "images", "trained on"].into_iter().chain(figures).collect();
        output::line(printable(&format!("{}, in percent", first.about.conditions())))?;
        if self.0.len() > 1 {
            let (recall, reference) = (first.headline().0, &self.0[0].name);
            output::line(printable(&format!("gain: {recall} minus that of {reference}, paired by image")))?;
            header.extend(["gain", "95% interval", ""]);
        }
        output::line("")?;
        output::table(&header, 2, rows)
    }

    fn print_predicates(&self, task: Task) -> Result<()> {
        let Some(first) = self.0.iter().find_map(|run| run.summary(task)) else { return Ok(()) };
        let headline = first.headline().0;
        let mut predicates: Vec<_> = first.about.predicates.iter().filter(|predicate| predicate.support > 0).collect();
        predicates.sort_by_key(|predicate| Reverse(predicate.support));
        let rows = predicates.into_iter().map(|predicate| {
            let recall = |run: &Scored| {
                let own = run.summary(task)?.about.predicates.iter().find(|own| own.name == predicate.name)?;
                own.figures.get(headline).copied()
            };
            let recalls = self.0.iter().map(|run| recall(run).map_or("-".into(), percent));
            [predicate.name.clone(), grouped(predicate.support)].into_iter().chain(recalls).collect()
        });
        output::line(format!("\n{task} {headline}"))?;
        output::table(&self.header(&["predicate", "support"]), 1, rows)
    }

    fn print_caveats(&self) -> Result<()> {
        let of_run =
            |run: &Scored| run.caveats(&self.0[0]).into_iter().map(|text| format!("{} {text}", run.name)).collect();
        let caveats = self.0.iter().map(of_run).collect::<Vec<Vec<String>>>().concat();
        if !caveats.is_empty() {
            output::line("")?;
        }
        caveats.iter().try_for_each(|caveat| output::line(printable(caveat)))
    }
}

fn describe(Difference { difference, interval: [low, high] }: Difference) -> [String; 3] {
    let signed = |fraction: f64| format!("{:+.1}", 100.0 * fraction);
    let verdict = match (low > 0.0, high < 0.0) {
        (true, _) => "better",
        (_, true) => "worse",
        _ => "within noise",
    };
    [signed(difference), format!("{} to {}", signed(low), signed(high)), verdict.into()]
}
