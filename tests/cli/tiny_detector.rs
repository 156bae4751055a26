//! Seeded random checkpoints, laid out like the real ones, that take milliseconds a photo.
//!
//! Their detections mean nothing, but a box's feature follows the colour under it.

use std::fs;
use std::path::Path;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

const WIDTH: usize = 32;

/// Features 32 wide, from 8×8 patches of a 64-pixel input.
pub fn write_owlvit(dir: &Path, seed: u64) {
    write_owl("owlvit", dir, seed);
}

/// The same, on a padded square.
pub fn write_owlv2(dir: &Path, seed: u64) {
    write_owl("owlv2", dir, seed);
}

fn write_owl(kind: &str, dir: &Path, seed: u64) {
    let mut alphabet: Vec<char> = ByteLevel::alphabet().into_iter().collect();
    alphabet.sort_unstable();
    let tokens = (alphabet.iter().flat_map(|letter| [letter.to_string(), format!("{letter}</w>")]))
        .chain(["<|startoftext|>".into(), "<|endoftext|>".into()]);
    let vocabulary: Map<_, _> = tokens.zip(0..).map(|(token, id)| (token, json!(id))).collect();

    let mut weights = Weights::new(seed);
    let (text, vision) = (&format!("{kind}.text_model"), &format!("{kind}.vision_model"));
    weights.random(&format!("{text}.embeddings.token_embedding.weight"), &[vocabulary.len(), WIDTH], 1.0);
    weights.random(&format!("{text}.embeddings.position_embedding.weight"), &[32, WIDTH], 0.1);
    weights.random(&format!("{kind}.text_projection.weight"), &[WIDTH, WIDTH], 0.3);
    weights.random(&format!("{vision}.embeddings.class_embedding"), &[WIDTH], 1.0);
    weights.random(&format!("{vision}.embeddings.position_embedding.weight"), &[65, WIDTH], 0.2);
    // Each kernel is flat, so that a token starts from its patch's mean colour.
    let kernels = weights.noise(WIDTH * 3, 1.0 / 64.0).into_iter().flat_map(|value| [value; 64]).collect();
    weights.add(&format!("{vision}.embeddings.patch_embedding.weight"), &[WIDTH, 3, 8, 8], kernels);
    // The text tower mixes strongly, since only attention brings a prompt's letters to its end marker.
    for (tower, gain) in [(text, 3.0), (vision, 0.5)] {
        let layer = format!("{tower}.encoder.layers.0");
        weights.attention(&format!("{layer}.self_attn"), gain);
        weights.feed_forward(&format!("{layer}.mlp"));
        weights.norms(&layer, &["layer_norm1", "layer_norm2"]);
    }
    weights.norms(text, &["final_layer_norm"]);
    weights.norms(vision, &["pre_layernorm", "post_layernorm"]);
    weights.norm("layer_norm", WIDTH);
    for (name, outputs) in [("dense0", WIDTH), ("logit_shift", 1), ("logit_scale", 1)] {
        weights.linear(&format!("class_head.{name}"), outputs, 0.5);
    }
    weights.linear("box_head.dense0", WIDTH, 1.0);
    weights.linear("box_head.dense1", WIDTH, 1.0);
    weights.random("box_head.dense2.weight", &[4, WIDTH], 0.2);
    // Boxes near their patches, about a quarter of the photo across.
    weights.add("box_head.dense2.bias", &[4], vec![-0.3, -0.3, 0.9, 0.9]);

    let tower = |mut config: Value| {
        for (key, value) in [("hidden_size", WIDTH), ("intermediate_size", WIDTH)] {
            config[key] = json!(value);
        }
        (config["num_hidden_layers"], config["num_attention_heads"]) = (json!(1), json!(2));
        config
    };
    let config = json!({
        "model_type": kind,
        "projection_dim": WIDTH,
        "text_config": tower(json!({"vocab_size": vocabulary.len(), "max_position_embeddings": 32})),
        "vision_config": tower(json!({"image_size": 64, "patch_size": 8})),
    });
    weights.save(dir, &config, &json!({"size": [64, 64]}));
    fs::write(dir.join("vocab.json"), Value::Object(vocabulary).to_string()).unwrap();
    fs::write(dir.join("merges.txt"), "#version: 0.2\n").unwrap();
}

/// Features 64 wide and 20 queries, for the labels `circle`, `square` and `triangle`, from a shorter side of 128.
pub fn write_detr(dir: &Path, seed: u64) {
    let mut weights = Weights::new(seed);
    let backbone = "model.backbone.conv_encoder.model";
    weights.conv(&format!("{backbone}.embedder.embedder"), 3, 7);
    for stage in 0..4 {
        let block = format!("{backbone}.encoder.stages.{stage}.layers.0");
        weights.conv(&format!("{block}.layer.0"), 8, 3);
        weights.conv(&format!("{block}.layer.1"), 8, 3);
        if stage > 0 {
            weights.conv(&format!("{block}.shortcut"), 8, 1);
        }
    }
    weights.random("model.input_projection.weight", &[WIDTH, 8, 1, 1], 0.5);
    weights.random("model.input_projection.bias", &[WIDTH], 0.1);
    weights.random("model.query_position_embeddings.weight", &[20, WIDTH], 3.0);
    for layer in ["model.encoder.layers.0", "model.decoder.layers.0"] {
        weights.attention(&format!("{layer}.self_attn"), 0.5);
        weights.feed_forward(layer);
        weights.norms(layer, &["self_attn_layer_norm", "final_layer_norm"]);
    }
    weights.attention("model.decoder.layers.0.encoder_attn", 3.0);
    weights.norms("model.decoder", &["layers.0.encoder_attn_layer_norm", "layernorm"]);
    weights.linear("class_labels_classifier", 4, 1.0);
    for (index, outputs) in [WIDTH, WIDTH, 4].into_iter().enumerate() {
        weights.linear(&format!("bbox_predictor.layers.{index}"), outputs, 2.5);
    }

    let config = json!({
        "model_type": "detr",
        "id2label": {"0": "circle", "1": "square", "2": "triangle"},
        "backbone_config": {
            "model_type": "resnet", "layer_type": "basic",
            "embedding_size": 8, "hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1],
        },
        "d_model": WIDTH, "num_queries": 20,
        "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": WIDTH,
        "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": WIDTH,
    });
    weights.save(dir, &config, &json!({"size": {"shortest_edge": 128, "longest_edge": 192}}));
}

/// Features 32 wide, from patches of 2×2 pixels.
pub fn write_dinov2(dir: &Path, seed: u64) {
    let (mut weights, layer) = (Weights::new(seed), "encoder.layer.0");
    weights.random("embeddings.cls_token", &[1, 1, WIDTH], 1.0);
    weights.random("embeddings.position_embeddings", &[1, 17, WIDTH], 0.1);
    let kernels = weights.noise(WIDTH * 3, 0.25).into_iter().flat_map(|value| [value; 4]).collect();
    weights.add("embeddings.patch_embeddings.projection.weight", &[WIDTH, 3, 2, 2], kernels);
    weights.random("embeddings.patch_embeddings.projection.bias", &[WIDTH], 0.1);
    for part in ["attention.query", "attention.key", "attention.value", "output.dense"] {
        weights.linear(&format!("{layer}.attention.{part}"), WIDTH, 0.5);
    }
    weights.feed_forward(&format!("{layer}.mlp"));
    [1, 2]
        .into_iter()
        .for_each(|branch| weights.random(&format!("{layer}.layer_scale{branch}.lambda1"), &[WIDTH], 1.0));
    weights.norms(layer, &["norm1", "norm2"]);
    weights.norm("layernorm", WIDTH);
    let config = json!({
        "model_type": "dinov2", "hidden_size": WIDTH, "mlp_ratio": 1, "num_hidden_layers": 1, "num_attention_heads": 2,
        "image_size": 8, "patch_size": 2,
    });
    weights.save(dir, &config, &json!({"do_center_crop": true, "size": {"shortest_edge": 256}}));
}

struct Weights {
    random: Pcg64,
    tensors: Vec<(String, Vec<usize>, Vec<f32>)>,
}

impl Weights {
    fn new(seed: u64) -> Self {
        Self { random: Pcg64::seed_from_u64(seed), tensors: Vec::new() }
    }

    fn add(&mut self, name: &str, shape: &[usize], values: Vec<f32>) {
        self.tensors.push((name.into(), shape.into(), values));
    }

    fn noise(&mut self, count: usize, bound: f32) -> Vec<f32> {
        (0..count).map(|_| self.random.random_range(-bound..bound)).collect()
    }

    fn random(&mut self, name: &str, shape: &[usize], bound: f32) {
        let values = self.noise(shape.iter().product(), bound);
        self.add(name, shape, values);
    }

    fn linear(&mut self, name: &str, outputs: usize, gain: f32) {
        self.random(&format!("{name}.weight"), &[outputs, WIDTH], gain / (WIDTH as f32).sqrt());
        self.random(&format!("{name}.bias"), &[outputs], 0.1);
    }

    fn attention(&mut self, name: &str, gain: f32) {
        for part in ["q", "k", "v", "out"] {
            self.linear(&format!("{name}.{part}_proj"), WIDTH, gain);
        }
    }

    fn feed_forward(&mut self, parent: &str) {
        self.linear(&format!("{parent}.fc1"), WIDTH, 0.5);
        self.linear(&format!("{parent}.fc2"), WIDTH, 0.5);
    }

    fn norm(&mut self, name: &str, width: usize) {
        self.add(&format!("{name}.weight"), &[width], vec![1.0; width]);
        self.random(&format!("{name}.bias"), &[width], 0.1);
    }

    fn norms(&mut self, parent: &str, names: &[&str]) {
        for name in names {
            self.norm(&format!("{parent}.{name}"), WIDTH);
        }
    }

    /// To 8 channels, with its batch norm.
    fn conv(&mut self, name: &str, inputs: usize, kernel: usize) {
        let bound = 2.0 / (kernel as f32 * (inputs as f32).sqrt());
        self.random(&format!("{name}.convolution.weight"), &[8, inputs, kernel, kernel], bound);
        self.norm(&format!("{name}.normalization"), 8);
        self.random(&format!("{name}.normalization.running_mean"), &[8], 0.1);
        self.add(&format!("{name}.normalization.running_var"), &[8], vec![1.0; 8]);
    }

    fn save(&self, dir: &Path, config: &Value, processor: &Value) {
        let views = self.tensors.iter().map(|(name, shape, values)| {
            (name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
        });
        fs::create_dir_all(dir).unwrap();
        fs::write(dir.join("model.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
        fs::write(dir.join("config.json"), config.to_string()).unwrap();
        fs::write(dir.join("preprocessor_config.json"), processor.to_string()).unwrap();
    }
}
