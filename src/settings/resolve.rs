//! From the defaults, a recipe and overrides to settings, remembering where each value came from.

use std::collections::BTreeMap;
use std::path::Path;

use indexmap::IndexMap;
use toml::{Table, Value};

use super::Settings;
use crate::error::{Context, Error, Result, bail};
use crate::text::closest;

/// The files of `configs/`, built in so that they work by name anywhere. The first holds every key's default.
const RECIPES: [(&str, &str); 5] = [
    ("default", include_str!("../../configs/default.toml")),
    ("balanced", include_str!("../../configs/balanced.toml")),
    ("frequency", include_str!("../../configs/frequency.toml")),
    ("reldn", include_str!("../../configs/reldn.toml")),
    ("reldn_no_spt", include_str!("../../configs/reldn_no_spt.toml")),
];

/// Every setting under its dotted key, with the source of its value.
pub(crate) struct Layers(IndexMap<String, (Value, String)>);

impl Layers {
    pub fn defaults() -> Self {
        let table = RECIPES[0].1.parse().expect("the default recipe is valid");
        Self(flatten(table).into_iter().map(|(key, value)| (key, (value, "default".into()))).collect())
    }

    /// The defaults under a run's settings.
    pub fn of_run(settings: &Settings) -> Self {
        let mut layers = Self::defaults();
        layers.0.extend(settings.flat().into_iter().map(|(key, value)| (key, (value, "the run".into()))));
        layers
    }

    /// Lays a TOML file, or the built-in recipe of that name, over what is there.
    pub fn apply_config(&mut self, config: &Path) -> Result<()> {
        let name = config.display().to_string();
        let bare = name.trim_start_matches("configs/").trim_end_matches(".toml").replace('-', "_");
        let text = match RECIPES.iter().find(|(recipe, _)| recipe.eq_ignore_ascii_case(&bare)) {
            _ if config.is_file() => read_text(config)?,
            Some((_, text)) => (*text).to_owned(),
            None => bail!("there is no file or recipe {name}"; "the recipes are {}", RECIPES.map(|r| r.0).join(", ")),
        };
        flatten(text.parse().at(config)?).into_iter().try_for_each(|(key, value)| self.put(&key, value, &name))
    }

    /// Applies `KEY=VALUE`. A word needs no quotes.
    pub fn apply_assignment(&mut self, assignment: &str, source: &str) -> Result<()> {
        let Some((key, value)) = assignment.split_once('=') else {
            bail!("{source} {assignment}: expected KEY=VALUE"; "for example, --set batch_size=32");
        };
        let value = value.trim();
        let number = || value.parse().map(Value::Float);
        self.put(
            key.trim(),
            value.parse().or_else(|_| number()).unwrap_or_else(|_| Value::String(value.into())),
            source,
        )
    }

    fn put(&mut self, key: &str, value: Value, source: &str) -> Result<()> {
        let Some(slot) = self.0.get_mut(key) else {
            let help = match self.likely_key(key) {
                Some(known) => format!("did you mean `{known}`?"),
                None => {
                    format!("the settings are {}", self.0.keys().map(String::as_str).collect::<Vec<_>>().join(", "))
                }
            };
            return Err(Error::new(format!("{source}: there is no setting `{key}`")).with_help(help));
        };
        let value = match value {
            Value::String(kind) if key.ends_with(".kind") => Value::String(kind.to_lowercase()),
            other => other,
        };
        *slot = (value, source.into());
        Ok(())
    }

    /// The key that `slip` stands for, which may also lack its section or be in the wrong one.
    fn likely_key(&self, slip: &str) -> Option<&str> {
        fn leaf(key: &str) -> &str {
            key.rsplit('.').next().unwrap_or(key)
        }
        let keys = || self.0.keys().map(String::as_str);
        let wanted = if leaf(slip) == "lr" { "learning_rate" } else { closest(leaf(slip), keys().map(leaf))? };
        let mut candidates = keys().filter(|key| leaf(key) == wanted);
        closest(slip, candidates.clone()).or_else(|| candidates.next())
    }

    pub fn resolve(&self) -> Result<Settings> {
        let mut table = Table::new();
        for (key, (value, _)) in &self.0 {
            match key.split_once('.') {
                None => table.insert(key.clone(), value.clone()),
                Some((section, key)) => (table.entry(section).or_insert(Table::new().into()).as_table_mut())
                    .and_then(|section| section.insert(key.into(), value.clone())),
            };
        }
        let wrong = |key: &str, cause: &str| match self.0.get(key) {
            Some((value, source)) => Error::new(format!("{source}: {key} = {value}: {cause}")),
            None => Error::new(format!("{key}: {cause}")),
        };
        let settings: Settings = serde_path_to_error::deserialize(Value::Table(table))
            .map_err(|error| wrong(&error.path().to_string(), error.inner().message()))?;
        settings
            .out_of_range()
            .map_or(Ok(settings.clone()), |(key, expected)| Err(wrong(key, &format!("expected {expected}"))))
    }

    /// The settings in force, as `key = value` lists under each source.
    pub fn by_source(&self) -> BTreeMap<&str, Vec<String>> {
        let mut sources: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (key, (value, source)) in &self.0 {
            sources.entry(source).or_default().push(format!("{key} = {value}"));
        }
        sources
    }
}

fn read_text(path: &Path) -> Result<String> {
    Ok(encoding_rs::UTF_8.decode(&std::fs::read(path).at(path)?).0.into_owned())
}

pub(super) fn flatten(table: Table) -> IndexMap<String, Value> {
    let mut flat = IndexMap::new();
    for (key, value) in table {
        match value {
            Value::Table(section) => {
                flat.extend(flatten(section).into_iter().map(|(leaf, v)| (format!("{key}.{leaf}"), v)))
            }
            value => drop(flat.insert(key, value)),
        }
    }
    flat
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(assignment: &str) -> Result<Settings> {
        let mut layers = Layers::defaults();
        layers.apply_assignment(assignment, "--set")?;
        layers.resolve()
    }

    #[test]
    fn every_file_in_configs_is_a_recipe_by_name() {
        let files: Vec<_> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/configs")).unwrap().collect();
        assert_eq!(files.len(), RECIPES.len());
        for file in files {
            let path = file.unwrap().path();
            let (mut by_path, mut by_name) = (Layers::defaults(), Layers::defaults());
            by_path.apply_config(&path).unwrap();
            by_name.apply_config(Path::new(path.file_stem().unwrap())).unwrap();
            assert_eq!(by_path.resolve().unwrap(), by_name.resolve().unwrap());
        }
    }

    #[test]
    fn an_unknown_key_suggests_the_right_one() {
        for (slip, key) in [
            ("epoch=3", "epochs"),
            ("batch=3", "batch_size"),
            ("train.batch_size=3", "batch_size"),
            ("lr=0.1", "optimizer.learning_rate"),
            ("optimiser.learning_rate=0.1", "optimizer.learning_rate"),
            ("Dropout=0", "head.dropout"),
        ] {
            assert_eq!(set(slip).unwrap_err().help(), Some(format!("did you mean `{key}`?").as_str()));
        }
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(set("head.dropout = 0").unwrap().head.dropout, 0.0);
        assert_eq!(set("head.dropout=.25").unwrap().head.dropout, 0.25);
        assert_eq!(set("optimizer.learning_rate=1e-4").unwrap().optimizer.learning_rate, 1e-4);
        assert_eq!(set("head.kind=RelDN").unwrap(), set("head.kind=\"reldn\"").unwrap());
    }

    #[test]
    fn a_wrong_value_names_its_key_and_source() {
        assert_eq!(set("batch_size=0").unwrap_err().to_string(), "--set: batch_size = 0: expected 1 or more");
        assert!(set("epochs=many").unwrap_err().to_string().starts_with("--set: epochs = \"many\": invalid type"));
        assert!(set("optimizer.learning_rate=nan").is_err());
    }
}
