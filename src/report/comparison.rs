//! What to show of several runs side by side.

use indexmap::{IndexMap, IndexSet};

use crate::metrics::Summary;

/// A run's settings, under dotted keys such as `head.width`.
pub(crate) type Settings = IndexMap<String, toml::Value>;

/// The settings on which the runs do not all agree, with each run's value.
pub(crate) fn differing<'a>(runs: &[&'a Settings]) -> IndexMap<&'a str, Vec<Option<&'a toml::Value>>> {
    let keys: IndexSet<&str> = runs.iter().flat_map(|settings| settings.keys()).map(String::as_str).collect();
    let values = |key: &str| runs.iter().map(|settings| settings.get(key)).collect::<Vec<_>>();
    let rows = keys.into_iter().map(|key| (key, values(key)));
    rows.filter(|(_, values)| values.iter().any(|value| *value != values[0])).collect()
}

/// The figures that fit in one row: of `vg`'s eighteen, R and mR at every K and the rest at 50.
pub(crate) fn main_figures<'a>(summaries: impl Iterator<Item = &'a Summary>) -> IndexSet<&'a str> {
    let minor = |name: &str| ["ng", "z", "F1"].iter().any(|start| name.starts_with(start)) && !name.ends_with("@50");
    summaries.flat_map(Summary::figures).map(|(name, _)| name).filter(|name| !minor(name)).collect()
}
