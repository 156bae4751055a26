//! A command that fails leaves things as they were, and no sequence of commands changes a run's figures in silence.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

use crate::import::{WIDTH, arrays, safetensors, values};
use crate::lab::{EXTRACT, Lab, Running};
use crate::stored::{files, records};
use crate::support::{assert_says, run};

const IMPORT: &str = "import features --labels scenes.jsonl --cache cache";
const SMALL: &str = "--epochs 2 --set head.width=8 --set validation.share=0 --set run.checkpoint_seconds=0";

/// Features of every image, as the detector numbered `source` would give them.
fn write_features(lab: &Lab, source: usize) {
    for i in 0..lab.scenes.len() {
        let mut arrays = arrays(lab, i);
        arrays.extend(
            [("features", 0), ("annotated_features", 1)]
                .map(|(key, n)| (key, values(997 * source + 2 * i + n, &[3, WIDTH]))),
        );
        lab.write(&format!("features/{i:02}.safetensors"), safetensors(&arrays, false));
    }
}

/// The command, on a disk that is full once any file has so many bytes.
fn on_a_full_disk(mut command: Command, bytes: u64) -> Command {
    // SAFETY: both calls are allowed between `fork` and `exec`.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes });
            Ok(())
        })
    };
    command
}

#[test]
fn a_failed_import_leaves_every_file_as_it_was() {
    let lab = Lab::new(40);
    write_features(&lab, 0);
    lab.ok(IMPORT);
    let before = files(&lab.path("cache"));
    write_features(&lab, 1);
    lab.write("features/39.safetensors", "cut short");
    lab.fails(IMPORT, &["39.safetensors"]);
    assert!(files(&lab.path("cache")) == before);

    (20..40).for_each(|i| fs::remove_file(lab.path(format!("features/{i}.safetensors"))).unwrap());
    lab.fails(
        &format!("{IMPORT} --accept-skips"),
        &["other features for all 20 images", "20 images more", "another --cache"],
    );
    assert!(files(&lab.path("cache")) == before);
}

#[test]
fn an_unfinished_extraction_changes_nothing_that_is_served() {
    let mut lab = Lab::new(8);
    lab.extract("");
    lab.train("--cache cache --run run");
    let (figures, photo) = (lab.json("eval --run run"), lab.read("photos/03.png"));
    lab.write("photos/03.png", lab.read("photos/00.png"));
    lab.extract("");
    // As if it had been killed just before its end.
    fs::remove_file(records(&lab.path("cache"), "extractions").pop().unwrap()).unwrap();
    assert_eq!(lab.json("eval --run run"), figures);
    lab.write("photos/03.png", photo);
    lab.grow_to(9);
    lab.extract("");
    assert_eq!(lab.json("eval --run run"), figures);
}

#[test]
fn a_refused_command_leaves_no_folder_that_fixes_its_settings() {
    let lab = Lab::new(4);
    lab.fails(&format!("{EXTRACT} --cache cache --memory 1KiB"), &["too small"]);
    assert!(!lab.path("cache").exists());
    lab.extract("--storage int8");
    lab.fails("train --cache cache --run run --memory 1KiB", &["too small"]);
    assert!(!lab.path("run").exists());
    let diverging = "train --cache cache --run run --epochs 1 --set batch_size=1 --set optimizer.learning_rate=1e30";
    lab.fails(diverging, &["not finite", "nothing was saved"]);
    lab.train("--cache cache --run run");
}

#[test]
fn a_file_that_cannot_be_written_whole_leaves_the_earlier_one() {
    let lab = Lab::new(8);
    lab.extract("");
    lab.train("--cache cache --run run");
    for command in [
        "inspect scenes.jsonl --export out/all.jsonl",
        "inspect scenes.jsonl --draw out",
        "predict --run run photos/00.png --draw out",
        "report run --out out/page.html",
    ] {
        lab.ok(command);
        let before = files(&lab.path("out"));
        assert_says(&run(&mut on_a_full_disk(lab.command(command), 500)).stderr, &["error: cannot write"]);
        assert!(files(&lab.path("out")) == before, "{command}");
    }
}

#[test]
fn resuming_never_replaces_trained_weights_and_restores_lost_ones() {
    let lab = Lab::new(8);
    lab.extract("");
    let train = "train --cache cache --run run --epochs 4 --set validation.share=0 --resume";
    let report = lab.json(train);
    let (whole, head, checkpoint) =
        (files(&lab.path("run")), lab.path("run/head.safetensors"), lab.path("run/checkpoint.safetensors"));
    let weights = fs::read(&head).unwrap();

    fs::remove_file(&head).unwrap();
    lab.fails("eval --run run", &["head.safetensors is missing"]);
    assert_says(&lab.ok(train).stderr, &["restored head.safetensors"]);
    assert!(fs::read(&head).unwrap() == weights);

    fs::remove_file(&checkpoint).unwrap();
    let again = lab.json(train);
    assert!(["epochs", "steps", "parameters", "best_epoch"].iter().all(|key| again[key] == report[key]), "{again}");
    let log = String::from_utf8(whole[std::path::Path::new("metrics.jsonl")].clone()).unwrap();
    lab.write("run/metrics.jsonl", log.lines().next().unwrap());
    lab.fails(train, &["no checkpoint.safetensors", "--init run"]);

    lab.ok("train --cache cache --run short --epochs 1 --set validation.share=0");
    fs::copy(lab.path("short/checkpoint.safetensors"), &checkpoint).unwrap();
    lab.fails(train, &["the weights of epoch 4, and a checkpoint.safetensors from before them"]);
    assert!(fs::read(&head).unwrap() == weights);
}

/// One cache, the runs that have finished on it, and chance.
struct Sequence {
    lab: Lab,
    random: Pcg64,
    imports: bool,
    source: usize,
    /// Each one's name and figures.
    runs: Vec<(String, Value)>,
    done: Vec<String>,
    /// How often a run gave its former figures, and how often it refused.
    outcomes: [usize; 2],
}

impl Sequence {
    /// Runs a command, which in two of five cases meets a full disk or is killed. Says whether it succeeded.
    fn attempt(&mut self, arguments: &str) -> bool {
        let (command, watched) =
            (self.lab.command(arguments), self.lab.path(if arguments.starts_with("train") { "runs" } else { "cache" }));
        let (failure, status) = match self.random.random_range(0..5) {
            0 => {
                let bytes = 1 << self.random.random_range(9..14);
                (format!("on a disk of {bytes} bytes a file"), run(&mut on_a_full_disk(command, bytes)).status)
            }
            1 => {
                let count = || walkdir::WalkDir::new(&watched).into_iter().count();
                let (after, mut running) = (count() + self.random.random_range(1..8), Running::new(command));
                running.wait_until(|| count() >= after);
                running.signal(libc::SIGKILL);
                ("killed".into(), running.finish().0)
            }
            _ => (String::new(), run(&mut self.lab.command(arguments)).status),
        };
        self.done.push(format!("{arguments} {failure}: {status:?}"));
        status == Some(0)
    }

    fn fill(&mut self) -> String {
        self.lab.save("scenes.jsonl");
        if self.imports {
            write_features(&self.lab, self.source);
        }
        if self.imports { IMPORT.into() } else { format!("{EXTRACT} --cache cache --shard-images 2 --redetect") }
    }

    fn change_the_data(&mut self) {
        let (image, images) = (self.random.random_range(0..self.lab.scenes.len()), self.lab.scenes.len());
        let change = self.random.random_range(0..7);
        self.done.push(format!("change {change} of image {image}"));
        let scene = &mut self.lab.scenes[image];
        match change {
            0 => scene["relations"][0]["predicate"] = json!(["above", "below"].choose(&mut self.random)),
            1 => scene["split"] = json!(if scene["split"] == "test" { "train" } else { "test" }),
            2 => scene["objects"][0]["box"] = json!([1, 2, self.random.random_range(10..40), 40]),
            3 => scene["objects"][1]["label"] = json!("teal"),
            4 => self.lab.grow_to(images + 2),
            _ if self.imports => self.source += 1,
            _ => self.lab.write(
                &format!("photos/{image:02}.png"),
                self.lab.read(&format!("photos/{:02}.png", (image + 1) % images)),
            ),
        }
        let fill = self.fill();
        if self.imports && self.random.random_bool(0.25) {
            self.lab.write(&format!("features/{image:02}.safetensors"), "cut short");
        }
        self.attempt(&fill);
    }

    fn train(&mut self) {
        let name = format!("runs/{}", self.random.random_range(0..3));
        let is_new = self.runs.iter().all(|(known, _)| *known != name);
        if !is_new && self.random.random_bool(0.5) {
            let lost = ["head", "checkpoint"].choose(&mut self.random).unwrap();
            self.done.push(format!("{name} loses its {lost}"));
            // One of the two is all that a run needs, so they never both go.
            if ["head", "checkpoint"].iter().all(|file| self.lab.path(format!("{name}/{file}.safetensors")).exists()) {
                fs::remove_file(self.lab.path(format!("{name}/{lost}.safetensors"))).unwrap();
            }
        }
        if self.attempt(&format!("train --cache cache --run {name} --resume {SMALL}")) && is_new {
            self.runs.extend(self.figures(&name).ok().map(|figures| (name, figures)));
        }
    }

    fn figures(&self, run: &str) -> Result<Value, String> {
        let ran = self.lab.run(&format!("eval --run {run} --json"));
        if ran.status == Some(0) { Ok(serde_json::from_str(&ran.stdout).unwrap()) } else { Err(ran.stderr) }
    }

    fn check(&mut self) {
        const REASONS: [&str; 4] =
            ["the labels have changed since", "has other features for", "has no split", "head.safetensors is missing"];
        for (run, former) in &self.runs {
            let now = self.figures(run);
            self.outcomes[usize::from(now.is_err())] += 1;
            let is_sound = now
                .as_ref()
                .map_or_else(|said| REASONS.iter().any(|reason| said.contains(reason)), |now| now == former);
            assert!(is_sound, "{run} gave {former}\nand now {now:?}\nafter\n{}", self.done.join("\n"));
        }
    }
}

fn follow_a_sequence(seed: u64, imports: bool) -> [usize; 2] {
    let (lab, random) = (Lab::new(12), Pcg64::seed_from_u64(seed));
    let mut sequence = Sequence {
        lab,
        random,
        imports,
        source: 0,
        runs: Vec::new(),
        done: vec![format!("seed {seed}")],
        outcomes: [0; 2],
    };
    let fill = sequence.fill();
    sequence.lab.ok(&fill);
    sequence.lab.ok(&format!("train --cache cache --run runs/0 {SMALL}"));
    sequence.runs.push(("runs/0".into(), sequence.figures("runs/0").unwrap()));
    for _ in 0..12 {
        match sequence.random.random_range(0..6) {
            0 => drop(sequence.attempt("compact cache")),
            1 | 2 => sequence.train(),
            _ => sequence.change_the_data(),
        }
        sequence.check();
    }
    sequence.outcomes
}

/// `RELCACHE_TEST_SEQUENCES` asks for more seeds than the few that every test run can afford.
fn follow_sequences(imports: bool) {
    let seeds = std::env::var("RELCACHE_TEST_SEQUENCES").map_or(3, |seeds| seeds.parse().unwrap());
    let outcomes = Vec::from_iter((0..seeds).map(|seed| follow_a_sequence(2 * seed + u64::from(imports), imports)));
    println!("former figures and refusals, by seed: {outcomes:?}");
    assert!([0, 1].iter().all(|&kind| outcomes.iter().any(|outcome| outcome[kind] > 0)), "{outcomes:?}");
}

#[test]
fn through_any_extractions_a_run_gives_its_former_figures_or_refuses_with_the_reason() {
    follow_sequences(false);
}

#[test]
fn through_any_imports_a_run_gives_its_former_figures_or_refuses_with_the_reason() {
    follow_sequences(true);
}
