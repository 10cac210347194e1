//! What dpkg's database says of the installed packages.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::site::output;

const FORMAT: &str = "${db:Status-Status}\t${Package}\t${Provides}\t${Pre-Depends},${Depends}\n";

pub(crate) struct Database {
    /// For each package, its `Pre-Depends` and `Depends`.
    depends: BTreeMap<String, String>,
    /// For each real or virtual name, an installed package that answers to it.
    providers: BTreeMap<String, String>,
}

impl Database {
    pub(crate) fn read() -> Result<Self> {
        let (mut depends, mut providers) = (BTreeMap::new(), BTreeMap::new());
        for line in query(&["--show", "--showformat", FORMAT])?.lines() {
            let fields: Vec<_> = line.split('\t').collect();
            let ["installed", package, provides, needs] = fields[..] else { continue };
            for name in provides.split(',').filter_map(name_in) {
                providers.entry(name.to_owned()).or_insert_with(|| package.to_owned());
            }
            providers.insert(package.to_owned(), package.to_owned());
            depends.insert(package.to_owned(), needs.to_owned());
        }
        Ok(Self { depends, providers })
    }

    /// `packages` and all that they depend on. Essential packages count only where one is named,
    /// and recommended ones never, so a real installation is larger still.
    pub(crate) fn with_dependencies(&self, mut packages: Vec<String>) -> BTreeSet<String> {
        let mut all = BTreeSet::new();
        while let Some(package) = packages.pop() {
            let needs = self.depends.get(&package).map_or("", String::as_str);
            if all.insert(package) {
                packages.extend(needs.split(',').filter_map(|choices| {
                    choices.split('|').find_map(|one| self.providers.get(name_in(one)?).cloned())
                }));
            }
        }
        all
    }
}

/// The package that holds `path`.
pub(crate) fn owner(path: &str) -> Result<String> {
    // Debian 12 still lists some files of `/usr/bin` and `/usr/lib` under `/bin` and `/lib`.
    let answer = query(&["--search", path])
        .or_else(|_| query(&["--search", path.trim_start_matches("/usr")]))?;
    let owner = answer.lines().filter(|line| !line.contains("diversion")).find_map(name_in);
    Ok(owner.ok_or_else(|| format!("no package holds {path}"))?.to_owned())
}

/// Every path of `packages`.
pub(crate) fn paths(packages: &BTreeSet<String>) -> Result<Vec<PathBuf>> {
    let mut args = vec!["--show", "--showformat", "${db-fsys:Files}"];
    args.extend(packages.iter().map(String::as_str));
    Ok(query(&args)?.lines().map(|line| Path::new(line.trim_start()).into()).collect())
}

/// The name in a relation such as `perl:any (>= 5)`.
fn name_in(relation: &str) -> Option<&str> {
    relation.split([' ', ':', ',']).find(|word| !word.is_empty())
}

fn query(args: &[&str]) -> Result<String> {
    output(Command::new("dpkg-query").env("LC_ALL", "C").args(args))
}
