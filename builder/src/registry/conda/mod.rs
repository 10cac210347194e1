//! conda-forge. Every package lies under one prefix, and glibc comes from the sysroot package.

mod dwarf;
mod install;
mod settings;
mod solve;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub(super) use install::unpack;
use serde::Deserialize;
pub(super) use settings::channels;
pub(crate) use solve::solve;

use crate::package::Spec;
use crate::platform::Platform;
use crate::wildcard;

pub(crate) const PREFIX: &str = "/opt/conda";

/// The glibc of the conda base: the first with the usual NSS modules built in, and new enough for
/// most wheels and downloads.
pub(crate) const GLIBC: (u32, u32) = (2, 34);

/// conda has no index of files, so `"*"` goes by this table, and else by the program's own name.
#[derive(Deserialize)]
struct Names {
    packages: BTreeMap<String, Vec<String>>,
    programs: BTreeMap<String, String>,
}

static NAMES: LazyLock<Names> =
    LazyLock::new(|| toml::from_str(include_str!("names.toml")).expect("a test parses it"));

/// The package that has a program or a soname.
pub(crate) fn package_of(name: &str) -> Spec {
    let has = |names: &Vec<String>| {
        names.iter().any(|known| wildcard::matches(known.as_bytes(), name.as_bytes()))
    };
    let listed =
        NAMES.packages.iter().find(|(_, names)| has(names)).map(|(package, _)| package.as_str());
    Spec::any(listed.unwrap_or_else(|| name.split(".so").next().unwrap_or(name)))
}

/// The program that stands in for one that conda lacks.
pub(crate) fn program_for(name: &str) -> Option<&'static str> {
    NAMES.programs.get(name).map(String::as_str)
}

/// What the conda base can supply without being asked. Only the files that are needed are pinned.
pub(crate) fn base_specs(platform: Platform) -> Vec<Spec> {
    let sysroot = Spec {
        name: format!("sysroot_{}", subdir(platform)),
        version: Some(format!("{}.{}", GLIBC.0, GLIBC.1)),
    };
    ["ca-certificates", "libgcc", "libstdcxx", "libzlib", "tzdata"]
        .map(Spec::any)
        .into_iter()
        .chain([sysroot])
        .collect()
}

fn subdir(platform: Platform) -> &'static str {
    match platform {
        Platform::X86_64 => "linux-64",
        Platform::Aarch64 => "linux-aarch64",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lead_to_packages() {
        for (name, package) in [
            ("rg", "ripgrep"),
            ("ls", "coreutils"),
            ("jq", "jq"),
            ("libsqlite3.so.0", "libsqlite"),
            ("libffi.so.8", "libffi"),
        ] {
            assert_eq!(package_of(name).name, package);
        }
        assert_eq!(program_for("sh"), Some("bash"));
    }
}
