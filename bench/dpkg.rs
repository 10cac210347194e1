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
    /// The package of each path.
    owners: BTreeMap<PathBuf, String>,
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
        Ok(Self { depends, providers, owners: owners()? })
    }

    /// Generated files, such as bytecode and the CA bundle, have none.
    pub(crate) fn owner(&self, path: &Path) -> Option<String> {
        self.owners.get(path).cloned()
    }

    pub(crate) fn paths(&self, packages: &BTreeSet<String>) -> impl Iterator<Item = &PathBuf> {
        self.owners.iter().filter(|(_, owner)| packages.contains(*owner)).map(|(path, _)| path)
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

fn owners() -> Result<BTreeMap<PathBuf, String>> {
    let listing = query(&["--show", "--showformat", "${Package}\n${db-fsys:Files}"])?;
    let (mut owners, mut package) = (BTreeMap::new(), "");
    for line in listing.lines() {
        let Some(path) = line.strip_prefix(' ') else {
            package = line;
            continue;
        };
        // Debian 12 still lists some files under the folders that are now links into `/usr`.
        let has_moved = ["/bin/", "/sbin/", "/lib"].iter().any(|top| path.starts_with(top));
        let path = if has_moved { format!("/usr{path}") } else { path.to_owned() };
        owners.insert(path.into(), package.to_owned());
    }
    Ok(owners)
}

/// The name in a relation such as `perl:any (>= 5)`.
fn name_in(relation: &str) -> Option<&str> {
    relation.split([' ', ':', ',']).find(|word| !word.is_empty())
}

fn query(args: &[&str]) -> Result<String> {
    output(Command::new("dpkg-query").env("LC_ALL", "C").args(args))
}
