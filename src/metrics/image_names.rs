//! Telling that two names mean the same image.

use std::collections::HashMap;
use std::path::Path;

use crate::photo;

/// For each true image, its index among `others`. Ever less of a name has to agree, but what does agree must
/// belong to one true image and to one other that is still free.
pub(crate) fn match_images(truths: &[&str], others: &[&str]) -> Vec<Option<usize>> {
    let keys: [fn(&str) -> &str; 4] = [|name| name, |name| tail(name, 2), |name| tail(name, 1), stem];
    let mut matches = vec![None; truths.len()];
    let mut free = vec![true; others.len()];
    for key in keys {
        let wanting = only_holders(others.iter().copied().enumerate().filter(|&(index, _)| free[index]), key);
        if wanting.is_empty() {
            break;
        }
        for (name, truth) in only_holders(truths.iter().copied().enumerate(), key) {
            if let (Some(truth), Some(&Some(other))) = (truth, wanting.get(name))
                && matches[truth].is_none()
            {
                (matches[truth], free[other]) = (Some(other), false);
            }
        }
    }
    matches
}

/// Each key's image, or None where several share it.
fn only_holders<'a>(
    names: impl Iterator<Item = (usize, &'a str)>,
    key: fn(&str) -> &str,
) -> HashMap<&'a str, Option<usize>> {
    let mut holders = HashMap::new();
    for (index, name) in names {
        holders.entry(key(name)).and_modify(|holder| *holder = None).or_insert(Some(index));
    }
    holders
}

/// The last `parts` parts of a path from any system.
fn tail(name: &str, parts: usize) -> &str {
    name.rmatch_indices(['/', '\\']).nth(parts - 1).map_or(name, |(at, _)| &name[at + 1..])
}

fn stem(name: &str) -> &str {
    let name = tail(name, 1);
    name.rsplit_once('.').filter(|_| photo::is_named_like_one(Path::new(name))).map_or(name, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_name_wins_and_a_file_name_will_do() {
        assert_eq!(match_images(&["a.jpg", "x/b.jpg"], &["y/a.jpg", "a.jpg", r"C:\b.jpg"]), [Some(1), Some(2)]);
        assert_eq!(match_images(&["a.jpg", "7", "v1.2"], &["photos/a.gif", "7.jpg", "v1.3"]), [Some(0), Some(1), None]);
    }

    #[test]
    fn a_shared_file_name_needs_its_folder() {
        assert_eq!(match_images(&["train/1.jpg", "test/1.jpg"], &["1.jpg"]), [None, None]);
        assert_eq!(match_images(&["train/1.jpg", "test/1.jpg"], &["/data/test/1.jpg"]), [None, Some(0)]);
        assert_eq!(match_images(&["1.jpg"], &["a/1.jpg", "b/1.jpg"]), [None]);
    }
}
