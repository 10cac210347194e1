//! The paths that are read-only in a cell by default.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use toolcell_builder::{Closure, Manifest};

use super::{Workspace, small_text};
use crate::project::{DEFAULT_MANIFEST, TOOLSETS};

/// What the host runs, or takes commands from, as soon as the folder is entered or opened.
const RUN_ON_SIGHT: [&str; 21] = [
    // Shells and version managers.
    ".envrc",
    ".mise.toml",
    "mise.toml",
    // What installed git hooks read their commands from.
    ".husky",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    // Editors.
    ".devcontainer",
    ".dir-locals.el",
    ".exrc",
    ".idea",
    ".nvim.lua",
    ".vscode",
    ".zed",
    // Agents.
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".mcp.json",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
];

impl Workspace {
    pub(crate) fn protected(&self, manifest: &Manifest, closure: &Closure) -> Vec<PathBuf> {
        let mut paths = manifest.inputs();
        paths.extend(closure.project_files(manifest));
        for folder in self.start.ancestors().take_while(|folder| folder.starts_with(&self.root)) {
            paths.extend(RUN_ON_SIGHT.map(|name| folder.join(name)));
            let toolsets = fs::read_dir(folder.join(TOOLSETS)).into_iter().flatten().flatten();
            let toolsets = toolsets
                .map(|entry| entry.path())
                .filter(|path| path.extension().is_some_and(|e| e == "toml"));
            for other in toolsets
                .chain([folder.join(DEFAULT_MANIFEST)])
                .filter(|other| other != manifest.path())
            {
                paths.extend(inputs_of(&other));
            }
        }
        match &self.repository {
            Some(repository) => paths.extend(repository.sensitive(&self.root)),
            None => paths.push(self.root.join(".git")),
        }
        // Most are absent, and planning for each would take longer than looking.
        paths.retain(|path| {
            !path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        });
        paths.sort();
        paths.dedup();
        paths
    }
}

/// Another agent's manifest, and what decides its cells.
fn inputs_of(manifest: &Path) -> Vec<PathBuf> {
    // Most name no other file, and a start should not wait for them to be parsed.
    let names_files = small_text(manifest).is_some_and(|text| {
        let text = String::from_utf8_lossy(&text);
        text.contains("path:") || text.contains(".toml")
    });
    let loaded = names_files.then(|| Manifest::load(manifest).ok()).flatten();
    let inputs = loaded.map(|manifest| manifest.inputs()).unwrap_or_default();
    [manifest.into(), manifest.with_extension("lock")].into_iter().chain(inputs).collect()
}
