//! Gives git in a cell the user's settings, hooks and worktrees.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs};

use nix::unistd::{getegid, geteuid};
use toolcell_builder::WorkspaceMode;
use toolcell_executor::{Access, Cover, HOME, ID, Mount, Spec};

use super::files::CellFiles;
use crate::dirs::xdg;
use crate::failure::{Cause, Failure, near};
use crate::git::config::{self, Key, Setting, expand, locate, outer_files};
use crate::git::hooks::{self, Program};
use crate::git::{GitConfig, Repository, Signer, settings};
use crate::hold::Policy;
use crate::output::quoted;
use crate::project::Project;
use crate::workspace::{bounded, links, literal};

/// The number of the stand-in that git takes for its signing program. Those of tools come before it.
pub(crate) const SIGNER: usize = 1 << 20;
const SIGNER_PATH: &str = "/etc/git/sign";
/// Where a cell has the hooks that lie outside its mounts.
const HOOKS: &str = "/etc/git/hooks";
/// git's commands that are scripts, and the features of its recipe that bring them.
const SCRIPTS: [(&str, &str); 4] = [
    ("bisect", "scripts"),
    ("merge-octopus", "scripts"),
    ("merge-resolve", "scripts"),
    ("submodule", "submodule"),
];
const LARGEST_LIST: u64 = 1 << 20;

/// What the launcher must know of a cell's git.
#[derive(Default)]
pub(crate) struct GitNeeds {
    /// Set if git asks the launcher for signatures: who makes them, or why nobody does.
    pub(crate) signer: Option<Result<Signer, Failure>>,
    /// For each hook that cannot run, what would let it.
    pub(crate) warnings: Vec<String>,
}

struct Setup<'a> {
    project: &'a Project,
    policy: &'a Policy,
    spec: &'a mut Spec,
    /// The system's and the user's settings.
    outer: GitConfig,
    /// Those, and then the repository's.
    config: GitConfig,
    /// For the cell's `/etc/gitconfig`, which a repository's own settings override.
    defaults: Vec<Setting>,
    /// For the cell's variables, which override all.
    forced: Vec<Setting>,
    needs: GitNeeds,
    has_sh: OnceCell<bool>,
}

fn setting(key: &str, value: impl Into<OsString>) -> Setting {
    Setting { key: Key::new(key), value: value.into() }
}

impl Project {
    pub(super) fn set_up_git(
        &self,
        policy: &Policy,
        spec: &mut Spec,
        variables: &mut BTreeMap<OsString, OsString>,
    ) -> Result<GitNeeds, Failure> {
        let workspace = &self.site.workspace;
        let is_mounted = self.manifest.policy().workspace.mode != WorkspaceMode::None;
        let repository = workspace.repository.as_ref().filter(|_| is_mounted);
        // `git init` may come later, and an `includeIf` applies to what that makes.
        let place = repository
            .cloned()
            .unwrap_or_else(|| Repository::in_folder(&workspace.root.join(".git")));
        let outer = GitConfig::default().followed_by(outer_files(), &place)?;
        let config = outer
            .clone()
            .followed_by(repository.into_iter().flat_map(Repository::config_files), &place)?;
        let (defaults, forced, needs, has_sh) = Default::default();
        let mut setup =
            Setup { project: self, policy, spec, outer, config, defaults, forced, needs, has_sh };
        setup.pass_settings();
        setup.copy_lists();
        setup.sign();
        if let Some(repository) = repository {
            setup
                .add_hooks(repository)
                .map_err(Failure::io("prepare the hooks of", &repository.common))?;
            setup.add_worktrees(repository);
        }
        setup.finish(variables)
    }
}

impl Setup<'_> {
    /// Whether the cell has the host's real `path` at that same path.
    fn is_visible(&self, path: &Path) -> bool {
        self.spec.mounts.iter().any(|it| it.source == it.target && path.starts_with(&it.source))
    }

    fn has(&self, program: &str) -> bool {
        let files = CellFiles { root: &self.spec.root, mounts: &self.spec.mounts };
        match Path::new(program) {
            path if path.is_absolute() && !self.is_visible(path) => files.open(path).is_some(),
            _ if program.contains('/') => self.policy.exec,
            _ => {
                self.project.declares(program)
                    || program == "sh"
                        && *self.has_sh.get_or_init(|| files.open("/bin/sh".as_ref()).is_some())
            }
        }
    }

    /// What would give the cell `programs`.
    fn remedy(&self, programs: &[String]) -> String {
        let (own, tools): (Vec<_>, Vec<_>) = programs.iter().partition(|it| {
            it.contains('/') && (!it.starts_with('/') || self.is_visible(it.as_ref()))
        });
        if !own.is_empty() {
            return "set `exec = true` in [workspace]".into();
        }
        let names: Vec<_> = tools.iter().filter_map(|it| it.rsplit('/').next()).collect();
        format!("run {}", self.project.command(&format!("add {}", names.join(" "))))
    }

    fn own_settings(&self) -> impl Iterator<Item = (&Setting, &Path)> {
        self.config.iter().skip(self.outer.iter().count())
    }

    fn is_repositorys(&self, key: &str) -> bool {
        self.config.all(key).count() > self.outer.all(key).count()
    }

    /// Sets `key` at the level at which the user has.
    fn replace(&mut self, key: &str, value: impl Into<OsString>) {
        let level = if self.is_repositorys(key) { &mut self.forced } else { &mut self.defaults };
        level.push(setting(key, value));
    }

    fn pass_settings(&mut self) {
        let has = |program: &str| self.has(program);
        // The index notes each file's owner, who has another number in the cell. git would take
        // them all for changed, and read them again.
        let has_other_ids = (geteuid().as_raw(), getegid().as_raw()) != (ID, ID);
        let mut defaults = Vec::new();
        // An alias counts only where git lacks the command. It would take a missing merge strategy's
        // exit code for conflicts, and then commit the merge without the other side.
        for (command, feature) in SCRIPTS {
            let add = self.project.command(&format!("add 'git[{feature}]'"));
            let hint =
                quoted(&format!("git {command} is not in the toolset; to grant it, run {add}"));
            defaults
                .push(setting(&format!("alias.{command}"), format!("!echo {hint} >&2; exit 2 #")));
        }
        defaults.extend(self.outer.iter().filter_map(|(it, _)| settings::for_cell(it, &has)));
        defaults.extend(has_other_ids.then(|| setting("core.checkstat", "minimal")));
        for (key, variable) in
            [("user.name", "GIT_AUTHOR_NAME"), ("user.email", "GIT_AUTHOR_EMAIL")]
        {
            defaults.extend(env::var_os(variable).map(|value| setting(key, value)));
        }
        // The repository's config may include a file that the cell lacks.
        let last: BTreeMap<_, _> =
            self.own_settings().map(|(it, file)| (&it.key, (it, file))).collect();
        let unseen = last.into_values().filter(|(_, file)| !self.is_visible(file));
        let mut forced: Vec<_> =
            unseen.filter_map(|(it, _)| settings::for_cell(it, &has)).collect();
        let all = defaults.iter().chain(self.own_settings().map(|(it, _)| it)).chain(&forced);
        let hint = |programs: &[String]| {
            format!("to run this filter in the cell, {}", self.remedy(programs))
        };
        let failing = settings::failing_filters(all, &has, hint);
        forced.extend(failing);
        (self.defaults, self.forced) = (defaults, forced);
    }

    /// The text of a file that `key` names, or else that lies at `usual` in the user's config folder.
    fn read_list(&self, key: &str, usual: Option<&str>) -> Option<String> {
        let root = &self.project.site.workspace.root;
        let named = self.config.last(key).map(|value| expand(value, root));
        let path = named.or_else(|| Some(xdg("XDG_CONFIG_HOME", ".config")?.join(usual?)))?;
        path.symlink_metadata().ok()?;
        // An earlier cell may have put a link on the way, and behind a wall even made the repository.
        let is_steered = Cell::new(false);
        let link_at = |step: &Path| {
            let is_mounted = || self.spec.mounts.iter().any(|it| step.starts_with(&it.source));
            Ok(fs::read_link(step)
                .ok()
                .inspect(|_| is_steered.set(is_steered.get() || is_mounted())))
        };
        let real = links::follow(&path, link_at).ok()?;
        let name = real.file_name()?.to_string_lossy();
        let is_list = ["ignore", "exclude", "attributes", "message", "template"]
            .iter()
            .any(|it| name.contains(it));
        let is_users = !is_steered.get() && (is_list || !self.is_repositorys(key));
        let may_read =
            (is_users || self.is_visible(&real)) && !self.policy.hidden.covers(&real, false);
        let bytes = may_read.then(|| bounded::read(&real, LARGEST_LIST))?.ok()?;
        Some(String::from_utf8_lossy(&bytes).into())
    }

    fn copy_lists(&mut self) {
        for (key, name, usual) in [
            ("core.excludesfile", "ignore", Some("git/ignore")),
            ("core.attributesfile", "attributes", Some("git/attributes")),
            ("commit.template", "message", None),
        ] {
            let mut text = self.read_list(key, usual);
            if name == "ignore" && !self.policy.hidden.is_empty() {
                text = Some(self.with_hidden(text.as_deref().unwrap_or_default()));
            }
            if let Some(text) = text {
                let path = Path::new("/etc/git").join(name);
                self.spec.etc.push((path.clone(), text));
                self.replace(key, path);
            }
        }
    }

    /// The user's list of what git ignores, and all that is hidden. An exception of `hide` must not
    /// undo a line of the user's, so the patterns come first.
    fn with_hidden(&self, users: &str) -> String {
        let (hidden, root) = (&self.policy.hidden, &self.project.site.workspace.root);
        let (exceptions, patterns): (Vec<_>, Vec<_>) =
            hidden.patterns.written.iter().cloned().partition(|it| it.starts_with('!'));
        let present = hidden.paths.iter().filter_map(|it| it.strip_prefix(root).ok()?.to_str());
        let present = present.filter(|it| !it.contains('\n')).map(|it| format!("/{}", literal(it)));
        let users = users.trim_start_matches('\u{feff}').into();
        patterns
            .into_iter()
            .chain(exceptions)
            .chain([users])
            .chain(present)
            .collect::<Vec<_>>()
            .join("\n")
            + "\n"
    }

    fn sign(&mut self) {
        const KEYS: [&str; 3] = ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"];
        let has_own_key = self.is_repositorys("user.signingkey")
            && ["gpg", "ssh-keygen"].iter().any(|it| self.has(it));
        self.needs.signer = match self.project.manifest.policy().signs {
            Some(true) => {
                self.defaults.push(setting(KEYS[0], "true"));
                Some(Signer::new(&self.config, &self.outer, &self.project.site.search_path()))
            }
            Some(false) => return KEYS.into_iter().for_each(|key| self.replace(key, "false")),
            None if KEYS.iter().any(|key| self.config.is_true(key)) && !has_own_key => {
                let failure = Failure::new(
                    Cause::Policy,
                    "you sign your commits, and the manifest does not say whether the cell may",
                );
                Some(Err(failure.hint("under [git], set `sign = true` to sign with your key, or `sign = false` for no signature")))
            }
            None => return,
        };
        self.spec.etc.push((SIGNER_PATH.into(), String::new()));
        self.spec.stand_ins.insert(SIGNER, SIGNER_PATH.into());
        // This format's program takes the data on its input. git stores whatever kind of signature it gives.
        let program = Key { subsection: Some("openpgp".into()), ..Key::new("gpg.program") };
        self.forced.extend([
            setting("gpg.format", "openpgp"),
            Setting { key: program, value: SIGNER_PATH.into() },
        ]);
    }

    /// Lets each hook run. git would pass over one that is missing, or on a mount where nothing may run.
    fn add_hooks(&mut self, repository: &Repository) -> std::io::Result<()> {
        let Policy { shelf, unprotect, exec, hidden, .. } = self.policy;
        let named = hooks::folder(&self.config, repository, &self.project.site.workspace.root);
        let Some(folder) = locate(&named) else { return Ok(()) };
        let is_outside = !self.is_visible(&folder);
        if let Some(value) = self.config.last("core.hookspath").map(OsStr::to_owned) {
            let value = expand(&value, "".as_ref());
            self.replace(
                "core.hookspath",
                if is_outside {
                    HOOKS.into()
                } else if value.is_absolute() {
                    folder.clone()
                } else {
                    value
                },
            );
        } else if is_outside {
            self.forced.push(setting("core.hookspath", HOOKS));
        }
        for hook in hooks::named_in(&folder) {
            let Some((program, real)) = hooks::program(&hook).zip(locate(&hook)) else { continue };
            let is_tracked = self.is_visible(&real) && !real.starts_with(&repository.common);
            let needed = match &program {
                _ if hidden.covers(&real, false) => {
                    Err("take it out of `hide` in [workspace]".into())
                }
                _ if !exec && unprotect.covers(&real, false) => Err(self.remedy(&["./".into()])),
                Program::Compiled if !exec => Err(self.remedy(&["./".into()])),
                Program::Compiled => Ok(Vec::new()),
                Program::Script(tools) => {
                    Ok(tools.iter().filter(|it| !self.has(it)).cloned().collect())
                }
            };
            let remedy = needed
                .as_ref()
                .map_or_else(|it| Some(it.clone()), |it| (!it.is_empty()).then(|| self.remedy(it)));
            let warning = |remedy| {
                format!("git in the cell cannot run the hook {}; to let it, {remedy}", near(&hook))
            };
            self.needs.warnings.extend(remedy.map(warning));
            let source = match needed {
                // git would commit the stand-in, and the manifest wants the file written.
                Err(_) if is_tracked || unprotect.covers(&real, false) => continue,
                Err(_) => shelf.view(hooks::FAILING, true)?,
                Ok(_) if *exec && self.is_visible(&real) && !is_outside => continue,
                // Through another name the cell could make a program of it.
                Ok(_) if real.metadata()?.nlink() > 1 && !exec => {
                    shelf.view(&bounded::read(&real, LARGEST_LIST)?, true)?
                }
                Ok(_) => real.clone(),
            };
            if is_outside {
                let target = Path::new(HOOKS).join(hook.file_name().unwrap_or_default());
                self.spec.mounts.push(Mount {
                    source: real.clone(),
                    target,
                    access: Access::Read,
                    exec: false,
                });
            }
            // A link that leads out of the mounts would lead nowhere.
            let path = if is_outside || self.is_visible(&real) { real } else { hook };
            self.spec.covers.push(Cover { path, source, access: Access::Read, exec: true });
        }
        Ok(())
    }

    /// git prunes the record of a worktree whose `.git` it cannot find, and with that its index.
    fn add_worktrees(&mut self, repository: &Repository) {
        for (dot_git, own) in repository.worktrees() {
            if !self.is_visible(&dot_git) && !dot_git.starts_with(HOME) {
                self.spec.etc.push((dot_git, format!("gitdir: {}\n", own.display())));
            }
        }
    }

    fn finish(self, variables: &mut BTreeMap<OsString, OsString>) -> Result<GitNeeds, Failure> {
        if !self.defaults.is_empty() {
            let text =
                config::render(&self.defaults).map_err(Failure::io("pass on", "git's settings"))?;
            self.spec.etc.push(("gitconfig".into(), String::from_utf8_lossy(&text).into()));
            // Where git looks for this file depends on how it was built.
            variables.entry("GIT_CONFIG_SYSTEM".into()).or_insert("/etc/gitconfig".into());
        }
        // The manifest may set some itself.
        let count =
            variables.get(OsStr::new("GIT_CONFIG_COUNT")).and_then(|it| it.to_str()?.parse().ok());
        for (number, Setting { key, value }) in (count.unwrap_or(0_usize)..).zip(self.forced) {
            variables.insert(format!("GIT_CONFIG_KEY_{number}").into(), key.dotted());
            variables.insert(format!("GIT_CONFIG_VALUE_{number}").into(), value);
            variables.insert("GIT_CONFIG_COUNT".into(), (number + 1).to_string().into());
        }
        Ok(self.needs)
    }
}
