//! `relcache compare`: runs side by side.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::ExitCode;

use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::output;
use super::runs::{self, Opened, RunsArgs, Scored, TableArgs};
use super::terminal::Terminal;
use crate::device::Device;
use crate::error::Result;
use crate::metrics::{Protocol, Summary};
use crate::report::comparison;
use crate::report::results::{Mean, Results, Row, describe};
use crate::scene::Task;
use crate::text::{grouped, printable};

/// Score runs side by side, with the settings that differ and an interval for each difference in recall
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relcache compare runs/first runs/balanced
  relcache compare sweep theirs.jsonl --table results.tex
  relcache compare runs/* --split val --task predcls --per-predicate")]
pub(super) struct Args {
    /// Runs, folders of runs, or files of predictions. Each is set against the first, and seeds share a row
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// Print one JSON object, with every figure as a fraction
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tables: TableArgs,
    #[command(flatten)]
    scoring: RunsArgs,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let options = self.scoring.options()?;
        let opened = runs::open(&self.runs, &options, terminal)?;
        let device = Device::open(options.compute, terminal)?;
        let score = |opened| match opened {
            Opened::Run(run) => Scored::new(&run.0, &run.1, &options, &device, &mut |_, _, _| {}, terminal),
            Opened::Predictions(scored) => Ok(*scored),
        };
        let scored = opened.into_iter().map(score).collect::<Result<Vec<Scored>>>()?;
        let all = Vec::from_iter(&scored);
        let groups = runs::group_seeds(&all);
        let runs = Runs { results: runs::results(&all, &groups), all, groups };
        self.tables.table.iter().try_for_each(|table| table.write(&runs.results))?;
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
struct Runs<'a> {
    all: Vec<&'a Scored>,
    /// For each row of the results, its seeds among `all`.
    groups: Vec<Vec<usize>>,
    results: Results,
}

impl Runs<'_> {
    fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.all.iter().flat_map(|run| &run.summaries)
    }

    fn tasks(&self) -> IndexSet<Task> {
        self.summaries().filter_map(|summary| summary.about.task).collect()
    }

    /// Each row, with its first seed.
    fn rows(&self) -> impl Iterator<Item = (&Row, &Scored)> {
        self.results.rows.iter().zip(self.groups.iter().map(|group| self.all[group[0]]))
    }

    fn print_json(&self) -> Result<()> {
        let first = self.all[0];
        let run = |(index, run): (usize, &&Scored)| {
            let tasks = || run.summaries.iter().filter_map(|summary| Some((summary.about.task?, summary)));
            let differences = tasks().filter(|_| index > 0 && run.is_comparable(first));
            let differences =
                differences.filter_map(|(task, own)| Some((task, own.scores().minus(&first.summary(task)?.scores())?)));
            json!({
                "run": run.name,
                "tasks": tasks().collect::<IndexMap<_, _>>(),
                "differences": differences.collect::<IndexMap<_, _>>(),
                "comparable": run.is_comparable(first),
                "caveats": run.caveats(first),
            })
        };
        let runs: Vec<_> = self.all.iter().enumerate().map(run).collect();
        let mut settings = comparison::differing(&Vec::from_iter(self.all.iter().map(|run| &run.settings)));
        settings.retain(|_, values| {
            values
                .iter()
                .zip(&self.all)
                .filter(|(_, run)| run.is_run())
                .map(|(value, _)| value.map(ToString::to_string))
                .collect::<IndexSet<_>>()
                .len()
                > 1
        });
        output::json(&json!({ "runs": runs, "settings": settings, "rows": self.results.json() }))
    }

    fn print_settings(&self) -> Result<()> {
        let trained = || self.rows().filter(|(_, run)| run.is_run());
        let mut differing = comparison::differing(&Vec::from_iter(trained().map(|(_, run)| &run.settings)));
        differing.retain(|key, _| *key != "seed" || self.groups.len() == self.all.len());
        if differing.is_empty() {
            return if trained().count() > 1 { output::line("no setting differs\n") } else { Ok(()) };
        }
        let rows = differing.into_iter().map(|(key, values)| {
            let values = values.into_iter().map(|value| value.map_or("-".into(), ToString::to_string));
            [key.to_owned()].into_iter().chain(values).collect()
        });
        let header = Vec::from_iter(["setting"].into_iter().chain(trained().map(|(row, _)| row.name.as_str())));
        output::table(&header, usize::MAX, rows)?;
        output::line("")
    }

    fn print_figures(&self) -> Result<()> {
        let Some(first) = self.summaries().next() else { return Ok(()) };
        let mut figures = comparison::main_figures(self.summaries());
        figures.retain(|name| first.about.protocol != Protocol::Vg || name.ends_with("@50"));
        let mut lines = Vec::new();
        for task in self.tasks() {
            for (row, run) in self.rows() {
                let Some(summary) = run.summary(task) else { continue };
                let mut line =
                    vec![task.to_string(), row.name.clone(), grouped(row.trials.len()), grouped(summary.about.images)];
                line.push(summary.about.images_trained_on.flatten().map_or("?".into(), grouped));
                line.extend(figures.iter().map(|name| row.figure(task, name).map_or("-".into(), Mean::in_percent)));
                line.extend(match row.differences.get(&task) {
                    Some(&difference) => describe(difference),
                    None if run.is_comparable(self.all[0]) => Default::default(),
                    None => [String::new(), String::new(), "not comparable".into()],
                });
                lines.push(line);
            }
        }
        let mut header: Vec<&str> =
            ["task", "run", "seeds", "images", "trained on"].into_iter().chain(figures).collect();
        output::line(printable(&format!("{}, in percent", first.about.conditions())))?;
        if self.groups.len() > 1 {
            let (recall, reference) = (first.headline().0, &self.results.rows[0].name);
            output::line(printable(&format!("gain: {recall} minus that of {reference}, paired by image")))?;
            header.extend(["gain", "95% interval", ""]);
        }
        output::line("")?;
        output::table(&header, 2, lines)
    }

    fn print_predicates(&self, task: Task) -> Result<()> {
        let Some(first) = self.all.iter().find_map(|run| run.summary(task)) else { return Ok(()) };
        let headline = first.headline().0;
        let mut predicates: Vec<_> = first.about.predicates.iter().filter(|predicate| predicate.support > 0).collect();
        predicates.sort_by_key(|predicate| Reverse(predicate.support));
        let rows = predicates.into_iter().map(|predicate| {
            let recall = |&run: &usize| {
                let own =
                    self.all[run].summary(task)?.about.predicates.iter().find(|own| own.name == predicate.name)?;
                own.figures.get(headline).copied()
            };
            let recalls =
                self.groups.iter().map(|group| Mean::of(group.iter().map(recall)).map_or("-".into(), Mean::in_percent));
            [predicate.name.clone(), grouped(predicate.support)].into_iter().chain(recalls).collect()
        });
        output::line(format!("\n{task} {headline}"))?;
        let header = ["predicate", "support"].into_iter().chain(self.rows().map(|(row, _)| row.name.as_str()));
        output::table(&Vec::from_iter(header), 1, rows)
    }

    fn print_caveats(&self) -> Result<()> {
        let of_row = |(row, run): (&Row, &Scored)| {
            run.caveats(self.all[0]).into_iter().map(|text| format!("{} {text}", row.name)).collect()
        };
        let caveats = self.rows().map(of_row).collect::<Vec<Vec<String>>>().concat();
        if !caveats.is_empty() {
            output::line("")?;
        }
        caveats.iter().try_for_each(|caveat| output::line(printable(caveat)))
    }
}
