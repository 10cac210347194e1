//! What each toolset's closure holds, against the whole Debian packages of the same programs.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::site::{Site, output};
use crate::{Result, dpkg, elf};

const TOOLSETS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../toolsets");
/// Not `rust`: its toolchain comes from rustup, so there is no package to compare it with.
const PRESETS: [&str; 5] = ["shell", "python", "node", "go", "c"];
const TOOLS: [(&str, &str); 3] = [
    ("git", "git = '*'"),
    ("git, https", "git = { from = '*', features = ['https'] }"),
    ("python3", "python3 = '*'"),
];

pub(crate) fn run() -> Result {
    let (site, database) = (Site::new()?, dpkg::Database::read()?);
    println!("toolsets: the closure, and the packages of its programs with their dependencies");
    let columns = format!("{:>8} {:>7} {:>7}", "programs", "scripts", "MB");
    println!("  {:<14} {columns} | {:>8} {columns}", "", "packages");
    for (name, manifest) in manifests()? {
        fs::write(site.workspace.join("toolcell.toml"), manifest)?;
        let files = WalkDir::new(site.closure()?).into_iter().map(|entry| Ok(entry?.into_path()));
        let closure = Census::of(&files.collect::<Result<Vec<_>>>()?)?;
        let packages = database.with_dependencies(owners(&site)?);
        let whole = Census::of(&dpkg::paths(&packages)?)?;
        println!("  {name:<14} {closure} | {:>8} {whole}", packages.len());
        fs::remove_file(site.workspace.join("toolcell.lock"))?;
    }
    println!();
    Ok(())
}

fn manifests() -> Result<Vec<(String, String)>> {
    let tools = TOOLS.map(|(name, line)| (name.into(), format!("base = 'host'\n[tools]\n{line}")));
    let presets = PRESETS.map(|name| {
        (format!("preset:{name}"), format!("base = 'host'\nextends = ['preset:{name}']"))
    });
    let mut all = [&tools[..], &presets].concat();
    for entry in WalkDir::new(TOOLSETS).max_depth(1).sort_by_file_name() {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".toml") {
            all.push((name.to_owned(), fs::read_to_string(entry.path())?));
        }
    }
    Ok(all)
}

/// The packages that hold the lock's programs.
fn owners(site: &Site) -> Result<Vec<String>> {
    let contents: serde_json::Value =
        serde_json::from_str(&output(&mut site.toolcell(&["ls", "--json"]))?)?;
    let parts = contents["parts"].as_array().ok_or("`ls` lists no parts")?;
    let programs = parts.iter().filter(|part| part["kind"] == "program");
    programs
        .filter_map(|part| part["origin"].as_str()?.strip_prefix("host:"))
        .map(dpkg::owner)
        .collect()
}

/// A count of files by their content. Links, hard or symbolic, add nothing.
#[derive(Default)]
struct Census {
    /// ELF programs.
    programs: usize,
    /// Executable files that start with `#!`.
    scripts: usize,
    bytes: u64,
}

impl Census {
    fn of(paths: &[PathBuf]) -> Result<Self> {
        let (mut census, mut seen) = (Self::default(), BTreeSet::new());
        for path in paths {
            // Slim images leave out the manuals that dpkg lists.
            let Ok(metadata) = path.symlink_metadata() else { continue };
            if metadata.is_file() && seen.insert((metadata.dev(), metadata.ino())) {
                census.bytes += metadata.len();
                census.programs += usize::from(elf::is_program(path)?);
                census.scripts += usize::from(metadata.mode() & 0o100 != 0 && has_shebang(path));
            }
        }
        Ok(census)
    }
}

fn has_shebang(path: &Path) -> bool {
    let mut start = [0; 2];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"#!"
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tenths = (self.bytes + 50_000) / 100_000;
        write!(f, "{:>8} {:>7} {:>5}.{}", self.programs, self.scripts, tenths / 10, tenths % 10)
    }
}
