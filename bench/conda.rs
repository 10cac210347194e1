//! `build --locked` of python3, git and rg against `micromamba create` of the same packages.
//!
//! Both have their packages downloaded and unpacked, and start with an empty store or prefix.

use std::cell::Cell;
use std::collections::HashSet;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use walkdir::WalkDir;

use crate::race::{Race, peak_mebibytes, verdict};
use crate::site::{Site, output};
use crate::{Result, settings};

const MANIFEST: &str = "base = 'conda'\n[tools]\ngit = '*'\npython3 = '*'\nrg = '*'\n";
const SOLVING_GOAL: f64 = 1024.0;
const BYTES_GOAL: f64 = 0.4;

pub(crate) fn run() -> Result {
    let site = Site::new()?;
    let micromamba = find_micromamba(&site)?;
    let folders = Cell::new(0);
    let new_folder = || {
        // Neither is to pay for writing out the other's files.
        nix::unistd::sync();
        site.beside(&format!("folder-{}", folders.replace(folders.get() + 1)))
    };
    let in_empty_store = |args: &[&str]| {
        let (home, mut command) = (new_folder(), online(site.toolcell(args)));
        fs::create_dir(&home)?;
        symlink(site.beside("toolcell/cache"), home.join("cache"))?;
        command.env("TOOLCELL_HOME", home);
        Ok(command)
    };
    let mamba = |words: &str, prefix: &Path| {
        let mut command = online(site.program(&micromamba));
        command.args(words.split(' ')).arg("--prefix").arg(prefix);
        command.env("MAMBA_ROOT_PREFIX", site.beside("mamba"));
        // It would add a package that nobody asked for, and then compile it.
        command.env("MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY", "false");
        command
    };

    let lock = site.workspace.join("toolcell.lock");
    fs::write(site.workspace.join("toolcell.toml"), MANIFEST)?;
    let closure = output(&mut online(site.toolcell(&["build", "--path"])))?;
    let specs = pinned_specs(&fs::read_to_string(&lock)?)?;
    let create = format!("create --yes --quiet --override-channels --channel conda-forge {specs}");
    let prefix = new_folder();
    output(&mut mamba(&create, &prefix))?;
    let list = output(&mut mamba("env export --explicit", &prefix))?;
    fs::write(site.workspace.join("explicit.txt"), list)?;

    for (what, words) in [
        (specs.as_str(), format!("{create} --offline")),
        (
            "its own list of those, with no solving",
            "create --yes --quiet --offline --file explicit.txt".into(),
        ),
    ] {
        Race {
            title: format!("conda: `build --locked` against `micromamba create` of {what}"),
            rounds: 5,
            rest: Duration::ZERO,
            toolcell: &|| in_empty_store(&["build", "--locked", "--offline"]),
            peer: ("micromamba", &|| Ok(mamba(&words, &new_folder()))),
            ratio_goal: 0.5,
            memory_goal: 64.0,
        }
        .run()?;
    }

    compare_contents(closure.trim_end().as_ref(), &prefix)?;
    let peak = peak_mebibytes(&|| {
        fs::remove_file(&lock)?;
        in_empty_store(&["lock", "--offline"])
    })?;
    println!(
        "  solving peaks at {peak:.0} MiB, goal {SOLVING_GOAL}: {}\n",
        verdict(peak < SOLVING_GOAL)
    );
    Ok(())
}

pub(crate) fn online(mut command: Command) -> Command {
    command.envs(settings::for_conda());
    command
}

/// The caller's, or else conda-forge's: its libraries are found from where it lies.
pub(crate) fn find_micromamba(site: &Site) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).map(|folder| folder.join("micromamba"));
    if let Some(found) = candidates.find(|file| file.is_file()) {
        return Ok(found);
    }
    let manifest = "base = 'host'\n[tools]\nmicromamba = 'conda:micromamba'\n";
    fs::write(site.workspace.join("peer.toml"), manifest)?;
    let closure = output(&mut online(site.toolcell(&["build", "--path", "-m", "peer.toml"])))?;
    Ok(Path::new(closure.trim_end()).join("opt/conda/bin/micromamba"))
}

/// The three packages, in the versions that `lock` pins.
fn pinned_specs(lock: &str) -> Result<String> {
    let spec = |name: &str| {
        let version = lock.split_once(&format!("\"conda:{name}@"))?.1.split('"').next()?;
        Some(format!("{name}={version}"))
    };
    let specs: Option<Vec<_>> = ["python", "git", "ripgrep"].into_iter().map(spec).collect();
    Ok(specs.ok_or("the lock lacks a package")?.join(" "))
}

fn compare_contents(closure: &Path, prefix: &Path) -> Result {
    let (ours, theirs) = (megabytes(closure)?, megabytes(prefix)?);
    let ratio = ours / theirs;
    println!("conda: what each leaves, and toolcell's `lock`");
    println!(
        "  {ours} MB against {theirs}: ratio {ratio:.2}, goal {BYTES_GOAL:.2}: {}",
        verdict(ratio <= BYTES_GOAL)
    );
    let ours = fs::read_dir(closure.join("opt/toolcell/bin"))?.count();
    let theirs = fs::read_dir(prefix.join("bin"))?.count();
    println!("  {ours} programs on PATH against {theirs}, goal 3: {}", verdict(ours == 3));
    Ok(())
}

/// A file with several names counts once: conda's git has over a hundred.
fn megabytes(tree: &Path) -> Result<f64> {
    let (mut seen, mut bytes) = (HashSet::new(), 0);
    for entry in WalkDir::new(tree) {
        let metadata = entry?.path().symlink_metadata()?;
        if metadata.is_file() && seen.insert(metadata.ino()) {
            bytes += metadata.len();
        }
    }
    Ok(u32::try_from((bytes + 500_000) / 1_000_000)?.into())
}
