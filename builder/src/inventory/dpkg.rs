//! dpkg's database: `status`, and a list of hashes for each package.

use std::fs;
use std::path::{Path, PathBuf};

use super::host::{Installed, Sum};
use super::purl::Distribution;

/// One line that is not UTF-8 must not hide the others.
fn text(path: &Path) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn installed(root: &Path, distribution: &Distribution) -> Vec<Installed> {
    let folder = root.join("var/lib/dpkg");
    let status = text(&folder.join("status")).unwrap_or_default();
    status.split("\n\n").filter_map(|stanza| package(stanza, &folder, distribution)).collect()
}

fn package(stanza: &str, folder: &Path, distribution: &Distribution) -> Option<Installed> {
    let field = |name: &str| stanza.lines().find_map(|line| line.strip_prefix(name));
    field("Status: ").filter(|status| status.ends_with(" installed"))?;
    let (name, architecture) = (field("Package: ")?, field("Architecture: ")?);
    // Advisories name the source package.
    let source = field("Source: ").map(|source| source.replace(" (", "@").replace(')', ""));
    let qualifiers = [("arch", Some(architecture)), ("upstream", source.as_deref())];
    let supplier = distribution.package("deb", name, field("Version: ")?, &qualifiers);

    let names = [format!("info/{name}:{architecture}.md5sums"), format!("info/{name}.md5sums")];
    let sums = names.iter().find_map(|name| text(&folder.join(name))).unwrap_or_default();
    let files = sums.lines().filter_map(|line| line.split_once("  "));
    let settings = (stanza.lines().skip_while(|line| *line != "Conffiles:").skip(1))
        .map_while(|line| line.strip_prefix(' '))
        .filter_map(|line| line.trim_end_matches(" obsolete").rsplit_once(' '))
        .map(|(path, sum)| (sum, path));
    Some((supplier, files.chain(settings).filter_map(file).collect()))
}

fn file((digits, path): (&str, &str)) -> Option<(PathBuf, Sum)> {
    let mut sum = [0; 16];
    hex::decode_to_slice(digits, &mut sum).ok()?;
    Some((Path::new("/").join(path), Sum::Md5(sum)))
}
