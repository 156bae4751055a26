// The library from end to end: `cargo run --example library -- CACHE NEW_RUN [PHOTO...]`

use std::path::PathBuf;

use relcache::{Cache, EvalOptions, PredictOptions, Run, TrainOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [cache_dir, run_dir, photos @ ..] = arguments.as_slice() else {
        return Err("usage: library CACHE NEW_RUN [PHOTO...]".into());
    };

    let cache = Cache::open(cache_dir)?;
    if let Some(name) = cache.images().next() {
        let image = cache.image(name)?;
        let width = image.detection_features.first().map_or(0, Vec::len);
        println!("{name}: {} detections, with {width} values each", image.detections.len());
    }

    // `&()` hears no progress. Implement `relcache::Progress` to show it, or to stop the work.
    let mut options = TrainOptions::default();
    options.epochs = Some(5);
    let report = relcache::train(cache_dir, run_dir, &options, &())?;
    println!("trained at {:.0} images a second", report.images_per_second);

    let run = Run::open(run_dir)?;
    for summary in run.evaluate(&EvalOptions::default(), &())? {
        if let (Some(task), (name, recall)) = (summary.task(), summary.headline()) {
            println!("{task} {name} {recall:.3}");
        }
    }

    if !photos.is_empty() {
        run.predict(photos, &PredictOptions::default(), &(), |path, graph| match graph {
            Ok(graph) => graph.relations.iter().take(3).for_each(|relation| {
                let [subject, object] = [relation.subject, relation.object].map(|end| &graph.objects[end].label);
                println!("{}: {subject} - {} - {object}", path.display(), relation.predicate);
            }),
            Err(error) => eprintln!("{}: {error}", path.display()),
        })?;
    }
    Ok(())
}
