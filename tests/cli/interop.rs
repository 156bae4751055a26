//! The cache among Python's tools.

use std::env;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::lab::{EXTRACT, Lab};
use crate::support::{Ran, assert_says, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs Python in the lab, with the program on its `PATH`. `arguments` is split at spaces.
#[track_caller]
fn python(lab: &Lab, script: &str, arguments: &str) -> Ran {
    let program = Path::new(env!("CARGO_BIN_EXE_relcache")).parent().unwrap().to_owned();
    let path = env::join_paths([program].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    let mut command = Command::new(env::var_os("RELCACHE_TEST_PYTHON").expect("RELCACHE_TEST_PYTHON names a Python"));
    command.current_dir(lab.path("")).env("PATH", path).env("OMP_NUM_THREADS", "1");
    let ran = run(command.arg(script).args(arguments.split_whitespace()));
    assert_eq!(ran.status, Some(0), "{}", ran.stderr);
    ran
}

#[test]
#[ignore = "needs Python"]
fn the_specification_s_snippet_reads_an_image() {
    let lab = Lab::new(6);
    lab.extract("--shard-images 4");
    let page = std::fs::read_to_string(format!("{ROOT}/docs/cache-format.md")).unwrap();
    let snippet = page.split_once("```python\n").unwrap().1.split_once("```").unwrap().0;
    let snippet = snippet.replace("images/005.jpg", "photos/05.png");
    let print = "print(json.dumps([boxes.ravel().tolist(), features.ravel().tolist()]))";
    lab.write("snippet.py", format!("{snippet}\n{print}\n"));
    let [boxes, features]: [Vec<f32>; 2] = serde_json::from_str(&python(&lab, "snippet.py", "").stdout).unwrap();
    let stored = &lab.contents()["photos/05.png"];
    assert_eq!((boxes.len(), features.len()), (4 * 4, 4 * 32));
    assert_eq!([&boxes, &features], [&stored["detection_boxes"], &stored["detection_features"]]);
}

#[test]
#[ignore = "needs Python"]
fn three_parts_under_torchrun_store_what_one_process_does() {
    let lab = Lab::new(16);
    let torchrun = "torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 3 --no-python";
    let ran = python(&lab, "-m", &format!("{torchrun} relcache {EXTRACT} --cache cache --device cpu"));
    assert_says(&ran.stderr, &["part 0/3, as torchrun rank 0", "part 1/3", "part 2/3"]);
    assert!(lab.contents() == lab.unbroken());
    let [parts, whole] = ["cache", "unbroken"].map(|cache| lab.json(&format!("inspect {cache} --verify")));
    assert_eq!((&parts["shards"], &parts["finished"]), (&Value::from(3), &Value::from(true)));
    assert_eq!(parts["splits"], whole["splits"]);
}

#[test]
#[ignore = "needs Python"]
fn numpy_s_compressed_archives_are_imported() {
    let lab = Lab::new(1);
    let arrays = "boxes=[[1., 2, 30, 40], [5, 6, 7, 8]], features=np.arange(6, dtype='f2').reshape(3, 2).T, info={}";
    lab.write("save.py", format!("import numpy as np\nnp.savez_compressed('00.npz', {arrays}, labels=[7, 3])\n"));
    python(&lab, "save.py", "");
    lab.ok("import 00.npz --labels scenes.jsonl --cache cache");
    let stored = &lab.contents()["photos/00.png"];
    assert_eq!(stored["detection_features"], [0.0, 2.0, 4.0, 1.0, 3.0, 5.0]);
    assert_eq!(stored["detection_labels"], [7.0, 3.0]);
}
