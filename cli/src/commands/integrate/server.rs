//! How an agent is to start `toolcell mcp`.

use std::collections::BTreeSet;
use std::path::Path;

use toolcell_builder::SecretSource;

use crate::failure::{Cause, Failure};
use crate::project::{Choice, DEFAULT_MANIFEST, Project, TOOLSETS};

/// By name, since the settings are committed and each machine keeps it elsewhere.
pub(super) const PROGRAM: &str = "toolcell";

pub(super) struct Server {
    pub(super) arguments: Vec<String>,
    /// The caller's variables that the manifest names. Some agents withhold them from a server.
    pub(super) variables: BTreeSet<String>,
}

impl Server {
    pub(super) fn of(project: &Project, choice: &Choice) -> Result<Self, Failure> {
        let mut arguments = vec!["mcp".to_owned()];
        arguments.extend(manifest_word(project)?.into_iter().flat_map(|word| ["-m".into(), word]));
        // Left to itself, the server would take a repository around the chosen folder.
        if choice.workspace.is_some() && project.site.workspace.repository.is_none() {
            arguments.extend(["-w".into(), ".".into()]);
        }
        let policy = project.manifest.policy();
        let secrets = policy.secrets.values().filter_map(|secret| match &secret.from {
            SecretSource::Variable(name) => Some(name.to_string()),
            SecretSource::File(_) => None,
        });
        let passed = policy.env.pass.iter().map(ToString::to_string);
        let is_name = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        Ok(Self { arguments, variables: secrets.chain(passed).filter(is_name).collect() })
    }
}

/// What `-m` takes to mean this manifest from the workspace's root, in any checkout.
fn manifest_word(project: &Project) -> Result<Option<String>, Failure> {
    let path = project.manifest.path();
    let inner = path.strip_prefix(&project.site.workspace.root).unwrap_or(path);
    let text = inner.to_str().ok_or_else(|| {
        Failure::new(Cause::Fault, format!("settings cannot name {}: not UTF-8", path.display()))
            .hint("rename it")
    })?;
    let toolset = text.strip_prefix(TOOLSETS).and_then(|rest| rest.strip_prefix('/'));
    let name = toolset.and_then(|file| file.strip_suffix(".toml"));
    Ok(match name.filter(|name| !name.contains(['/', '.']) && !name.starts_with('-')) {
        Some(name) => Some(name.into()),
        None if text == DEFAULT_MANIFEST => None,
        None => Some(Path::new(".").join(text).display().to_string()),
    })
}
