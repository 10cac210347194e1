//! What a manifest and its lock allow an agent, and whether a change allows more.

use std::collections::BTreeSet;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::layout::ClosurePath;
use crate::lock::{Content, Entries, Entry, Role};
use crate::manifest::{
    Manifest, MountMode, Request, Resource, VariableName, VariablePattern, WorkspaceMode,
};

/// One thing that the user agrees to. Trust records hold these, so variants only get added.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "grant", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Grant {
    /// `base`.
    Base {
        /// Its value.
        base: String,
    },
    /// An entry of `[tools]`, `[libraries]` or `[files]`.
    Entry {
        /// Its table and key.
        entry: Request,
        /// Its source.
        from: String,
    },
    /// `workspace.mode`, unless that is `none`.
    Workspace {
        /// Its value.
        mode: WorkspaceMode,
        /// Whether it lies over a mount, which would show without it.
        covers: bool,
    },
    /// `workspace.exec`.
    Exec,
    /// An item of `workspace.hide`.
    Hide {
        /// The paths.
        pattern: String,
    },
    /// An item of `workspace.protect`.
    Protect {
        /// The paths.
        pattern: String,
    },
    /// An item of `workspace.unprotect`.
    Unprotect {
        /// The paths.
        pattern: String,
    },
    /// `home.keep`.
    KeptHome,
    /// An amount of `[limits]`.
    Limit {
        /// Its key.
        resource: Resource,
        /// Its value, in the resource's unit.
        amount: u64,
    },
    /// `limits.strict`.
    Strict,
    /// An entry of `[mounts]`.
    Mount {
        /// Its path in the cell.
        at: ClosurePath,
        /// Its real path on the host; from the workspace, if it lies in that.
        from: String,
        /// What the cell may do to it.
        mode: MountMode,
        /// Whether its files may run.
        exec: bool,
        /// Whether it lies over the workspace or another mount, which would show without it.
        covers: bool,
    },
    /// An item of `env.pass`.
    Pass {
        /// The names.
        pattern: VariablePattern,
    },
    /// An entry of `env.set`.
    Set {
        /// The variable.
        name: VariableName,
        /// Its value.
        value: String,
    },
    /// A program of the lock, or the fact that a tool is that program.
    Program {
        /// Its path in the cell, or the tool's name.
        name: String,
        /// Its origin and hash.
        pinned: String,
    },
    /// Any other entry of the lock.
    Pin {
        /// Its path in the cell.
        path: ClosurePath,
        /// What lies there.
        pinned: String,
    },
}

impl Grant {
    /// Whether agreeing to this is agreeing to `other`.
    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Workspace { mode, .. }, Self::Workspace { mode: other, .. }) => other <= mode,
            (
                Self::Mount { at, from, mode, exec, .. },
                Self::Mount {
                    at: other_at,
                    from: other_from,
                    mode: other_mode,
                    exec: other_exec,
                    ..
                },
            ) => (at, from) == (other_at, other_from) && other_mode <= mode && other_exec <= exec,
            (
                Self::Limit { resource, amount },
                Self::Limit { resource: other, amount: other_amount },
            ) => resource == other && other_amount <= amount,
            // A `*` in the other pattern can be matched only by a `*` in this one.
            (Self::Pass { pattern }, Self::Pass { pattern: other }) => {
                pattern.matches(other.as_ref())
            }
            _ => self == other,
        }
    }

    /// Whether a cell has less with it than without it.
    pub fn restricts(&self) -> bool {
        match self {
            Self::Hide { pattern } | Self::Protect { pattern } => !pattern.starts_with('!'),
            Self::Unprotect { pattern } => pattern.starts_with('!'),
            // These two have defaults, which a large amount goes beyond.
            Self::Limit { resource: Resource::Processes, amount } => *amount <= 4096,
            Self::Limit { resource: Resource::Scratch, amount } => *amount <= 1 << 30,
            Self::Limit { .. } | Self::Strict => true,
            _ => false,
        }
    }

    /// The entry of `[tools]`, `[libraries]` or `[files]` that it stands for.
    pub fn entry(&self) -> Option<&Request> {
        match self {
            Self::Entry { entry, .. } => Some(entry),
            _ => None,
        }
    }

    /// Whether it comes from the lock rather than from the manifest.
    pub fn is_pin(&self) -> bool {
        matches!(self, Self::Program { .. } | Self::Pin { .. })
    }

    /// Whether the cell has more `after` a change that takes this away.
    fn shields(&self, after: &Grants) -> bool {
        let sets = |name| {
            after.iter().any(|grant| matches!(grant, Self::Set { name: set, .. } if set == name))
        };
        let mounts = |at| {
            after.iter().any(|grant| matches!(grant, Self::Mount { at: other, .. } if other == at))
        };
        match self {
            Self::Workspace { covers, .. } => {
                *covers && !after.iter().any(|grant| matches!(grant, Self::Workspace { .. }))
            }
            Self::Mount { at, covers, .. } => *covers && !mounts(at),
            Self::Set { name, .. } => {
                let passes = |grant: &Self| matches!(grant, Self::Pass { pattern } if pattern.matches(name.as_ref()));
                !sets(name) && after.iter().any(passes)
            }
            Self::Limit { resource: Resource::Processes, .. } if !self.restricts() => false,
            Self::Limit { .. } => !after.iter().any(|grant| self.includes(grant)),
            _ => self.restricts() && !after.contains(self),
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = |writes| if writes { "read and write" } else { "read" };
        match self {
            Self::Base { base } => write!(f, "base       {base}"),
            Self::Entry { entry, from } => {
                let kind = match entry {
                    Request::Tool(_) => "tool",
                    Request::Library(_) => "library",
                    Request::File(_) => "file",
                };
                write!(
                    f,
                    "{kind:<10} {} from {}",
                    entry.key(),
                    from.strip_prefix('*')
                        .map_or(from.clone(), |details| format!("the base{details}"))
                )
            }
            Self::Workspace { mode: WorkspaceMode::Review, .. } => {
                write!(f, "workspace  read, and write for review")
            }
            Self::Workspace { mode, .. } => {
                write!(f, "workspace  {}", verb(*mode == WorkspaceMode::Write))
            }
            Self::Hide { pattern } => write!(f, "hide       {pattern}"),
            Self::Protect { pattern } => write!(f, "protect    {pattern}"),
            Self::Unprotect { pattern } => write!(f, "unprotect  {pattern}"),
            Self::KeptHome => write!(f, "home       kept from run to run"),
            Self::Limit { resource, amount } => write!(f, "limit      {}", resource.line(*amount)),
            Self::Strict => write!(f, "limit      strict = true"),
            Self::Exec => write!(f, "exec       run files from the workspace, /tmp and HOME"),
            Self::Mount { at, from, mode, exec, .. } => {
                let run = if *exec { ", run" } else { "" };
                write!(f, "mount      {from} at {at}: {}{run}", verb(*mode == MountMode::Write))
            }
            Self::Pass { pattern } => write!(f, "env        pass {pattern}"),
            Self::Set { name, value } => write!(f, "env        set {name}={value}"),
            Self::Program { name, pinned } => write!(f, "program    {name} is {pinned}"),
            Self::Pin { path, pinned } => write!(f, "pin        {path} is {pinned}"),
        }
    }
}

/// A set of grants.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grants(BTreeSet<Grant>);

/// How a set of grants goes beyond an earlier one.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Widening {
    /// Grants that nothing earlier includes.
    pub added: Vec<Grant>,
    /// Earlier grants whose loss lifts a restriction or uncovers something.
    pub removed: Vec<Grant>,
}

impl Widening {
    /// Whether the change is provably no wider.
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }
}

/// Text that no other path shares, though the path be no UTF-8.
fn spelled(path: &Path) -> String {
    let spell = |chunk: std::str::Utf8Chunk<'_>| {
        format!("{}{}", chunk.valid().replace('\\', r"\\"), chunk.invalid().escape_ascii())
    };
    path.as_os_str().as_bytes().utf8_chunks().map(spell).collect()
}

impl Grants {
    /// What `manifest` grants in the workspace at the real path `workspace`, pins aside.
    pub fn of_manifest(manifest: &Manifest, workspace: &Path) -> Self {
        let policy = manifest.policy();
        let mut grants = BTreeSet::from([Grant::Base { base: manifest.base.to_string() }]);
        grants.extend(
            manifest.requests().into_iter().map(|(entry, from)| Grant::Entry { entry, from }),
        );
        let mode = policy.workspace.mode;
        let covers = policy.mounts.keys().any(|at| workspace.starts_with(at.as_path()));
        grants.extend((mode != WorkspaceMode::None).then_some(Grant::Workspace { mode, covers }));
        grants.extend(policy.workspace.exec.then_some(Grant::Exec));
        grants.extend(policy.workspace.hide.iter().map(|it| Grant::Hide { pattern: it.clone() }));
        grants.extend(
            policy.workspace.protect.iter().map(|it| Grant::Protect { pattern: it.clone() }),
        );
        grants.extend(
            policy.workspace.unprotect.iter().map(|it| Grant::Unprotect { pattern: it.clone() }),
        );
        grants.extend(policy.keeps_home.then_some(Grant::KeptHome));
        grants.extend(
            policy
                .limits
                .amounts
                .iter()
                .map(|(&resource, &amount)| Grant::Limit { resource, amount }),
        );
        grants.extend(policy.limits.strict.then_some(Grant::Strict));
        for (at, mount) in &policy.mounts {
            // All the worktrees of a project share one record.
            let inside = mount.from.strip_prefix(workspace).map(|inner| Path::new(".").join(inner));
            let others =
                policy.mounts.keys().filter(|other| *other != at).map(ClosurePath::as_path);
            let covers = others.chain([workspace]).any(|other| at.as_path().starts_with(other));
            let from = spelled(inside.as_ref().unwrap_or(&mount.from));
            grants.insert(Grant::Mount {
                at: at.clone(),
                from,
                mode: mount.mode,
                exec: mount.exec,
                covers,
            });
        }
        grants
            .extend(policy.env.pass.iter().map(|pattern| Grant::Pass { pattern: pattern.clone() }));
        grants.extend(
            policy.env.set.clone().into_iter().map(|(name, value)| Grant::Set { name, value }),
        );
        Self(grants)
    }

    pub(crate) fn of_pins(entries: &Entries) -> Self {
        let pinned = |entry: &Entry| match &entry.content {
            Content::File(file) => format!("{} sha256:{}", file.origin, file.blob.hash),
            Content::Tree(tree) => format!("the tree {} sha256:{}", tree.origin, tree.hash),
            Content::Link(target) => format!("a link to {target}"),
            Content::Folder => "a folder".into(),
            Content::Variable(value) => format!("a variable with the value {value}"),
            Content::Cached(soname) => format!("loaded for {soname}"),
        };
        let mut grants = BTreeSet::new();
        for entry in entries.iter() {
            let (path, pinned) = (entry.path.clone(), pinned(entry));
            grants.insert(match &entry.content {
                Content::File(_) if entry.role() == Role::Program => {
                    Grant::Program { name: path.to_string(), pinned }
                }
                _ => Grant::Pin { path, pinned },
            });
        }
        let interpreters = entries.files().flat_map(|(_, file)| &file.traits.needs);
        grants.extend(
            interpreters.map(|(at, tool)| Grant::Pin {
                path: at.clone(),
                pinned: format!("the tool {tool}"),
            }),
        );
        let tools = entries.tools().into_iter();
        grants.extend(tools.map(|(name, entry)| Grant::Program {
            name: name.to_string(),
            pinned: entry.path.to_string(),
        }));
        Self(grants)
    }

    /// The grants, in a fixed order.
    pub fn iter(&self) -> impl Iterator<Item = &Grant> {
        self.0.iter()
    }

    pub(crate) fn contains(&self, grant: &Grant) -> bool {
        self.0.contains(grant)
    }

    /// These and `other`.
    #[must_use]
    pub fn with(mut self, other: &Self) -> Self {
        self.0.extend(other.iter().cloned());
        self
    }

    /// These but for `other`.
    #[must_use]
    pub fn without(self, other: &Self) -> Self {
        self.filter(|grant| !other.0.contains(grant))
    }

    /// Those that `keep` picks.
    #[must_use]
    pub fn filter(mut self, keep: impl Fn(&Grant) -> bool) -> Self {
        self.0.retain(keep);
        self
    }

    /// How these go beyond `trusted`.
    pub fn beyond(&self, trusted: &Self) -> Widening {
        let is_included = |grant: &Grant| {
            // At first all is shown, so that the user knows what a later change takes away.
            (grant.restricts() && !trusted.0.is_empty())
                || trusted.0.contains(grant)
                || (!grant.is_pin() && trusted.iter().any(|old| old.includes(grant)))
        };
        Widening {
            added: self.iter().filter(|grant| !is_included(grant)).cloned().collect(),
            removed: trusted.iter().filter(|grant| grant.shields(self)).cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_wider(before: &str, after: &str) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let grants = |text: &str| {
            let path = folder.path().join("toolcell.toml");
            std::fs::write(&path, format!("base = 'host'\n{text}")).unwrap();
            Grants::of_manifest(&Manifest::load(&path).unwrap(), "/ws".as_ref())
        };
        !grants(after).beyond(&grants(before)).is_empty()
    }

    #[test]
    fn only_what_is_provably_narrower_passes() {
        let mount = |at: &str, rest: &str| format!("mounts.'{at}' = {{ from = '/etc' {rest} }}");
        for (narrow, wide) in [
            ("", "tools.jq = '*'"),
            ("workspace.mode = 'read'", ""),
            ("workspace.mode = 'none'", "workspace.mode = 'read'"),
            ("", "workspace.exec = true"),
            ("env.pass = ['LC_ALL', 'LC_T*']", "env.pass = ['LC_*']"),
            ("", "env.set.A = '1'"),
            ("workspace.mode = 'review'", ""),
            ("workspace.hide = ['*.pem']", ""),
            ("workspace.hide = ['*.pem']", "workspace.hide = ['*.pem', '!a.pem']"),
            ("workspace.protect = ['/a']", ""),
            ("", "workspace.unprotect = ['/.envrc']"),
            ("", "home.keep = true"),
            ("limits.time = '1m'", "limits.time = '61s'"),
            ("limits.memory = '1GiB'", ""),
            ("", "limits.processes = 5000"),
            ("limits.strict = true", ""),
            ("", &mount("/data", "")),
            (&mount("/data", ""), &mount("/data", ", mode = 'write'")),
            (&mount("/data", ""), &mount("/data", ", exec = true")),
        ] {
            assert!(is_wider(narrow, wide), "{wide}");
            assert!(!is_wider(wide, narrow), "{narrow}");
        }
        for (one, other) in [
            ("tools.jq = '*'", "tools.jq = { from = '*', program = 'curl' }"),
            ("env.set.A = '1'", "env.set.A = '2'"),
            ("env.pass = ['A']", "env = { pass = ['A'], set.A = '1' }"),
            ("", &mount("/ws/secrets", "")),
            (&mount("/ws", ""), &format!("workspace.mode = 'none'\n{}", mount("/ws", ""))),
        ] {
            assert!(is_wider(one, other) && is_wider(other, one), "{other}");
        }
    }
}
