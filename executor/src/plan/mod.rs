//! Turns a spec and the facts about the host into steps. Nothing here touches the system.

mod command;
mod fixtures;
mod mounts;
mod shield;
mod skeleton;
#[cfg(test)]
mod tests;

use std::ffi::CString;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::command::Exec;
pub(crate) use self::fixtures::nsswitch;
pub use self::fixtures::{Furnishing, furnishings};
use self::shield::Shield;
use crate::facts::Facts;
use crate::landlock::Ruleset;
use crate::limits::{Delegation, Limit, Limits};
use crate::network::Gateway;
use crate::seccomp::{Filter, Policy};
use crate::step::{BLANK, CPath, Early, Step};
use crate::trail::{Kind, Trail};
use crate::{Error, Gap, ID, Network, Spec, stand_in, trace};

/// A cell, ready to start any number of times.
pub struct Plan {
    pub(crate) steps: Vec<Step>,
    pub(crate) exec: Exec,
    gaps: Vec<Gap>,
    pub(crate) has_terminal: bool,
    pub(crate) limits: Limits,
    /// Those of the limits that the kernel will not enforce.
    pub(crate) approximate: Vec<Limit>,
    pub(crate) cgroup: Option<Delegation>,
    pub(crate) gateway: Option<Arc<Gateway>>,
}

impl Plan {
    /// Plans the cell that `spec` asks for, or refuses it. This changes nothing on the host.
    pub fn new(spec: &Spec) -> Result<Self, Error> {
        let mut spec = normalize(spec)?;
        let gateway = Gateway::prepare(&mut spec)?;
        let targets = spec.mounts.iter().map(|mount| mount.target.as_path());
        let facts = Facts::gather(&spec, fixture_paths().chain(targets))?;
        Ok(Self { gateway, ..Self::from_facts(&spec, &facts)? })
    }

    /// One line for each step. Variables are named, but their values are left out.
    pub fn describe(&self) -> Vec<String> {
        let clone = "create user and pid namespaces".to_owned();
        let cgroup = self
            .cgroup
            .as_ref()
            .map(|parent| format!("make a cgroup in {}", parent.path().display()));
        let steps = self.steps.iter().map(Step::to_string);
        cgroup.into_iter().chain([clone]).chain(steps).chain(self.exec.describe()).collect()
    }

    /// The promises that this kernel cannot keep for this cell.
    pub fn gaps(&self) -> Vec<Gap> {
        self.gaps.clone()
    }

    /// `spec` must be normalized.
    fn from_facts(spec: &Spec, facts: &Facts) -> Result<Self, Error> {
        let exec = Exec::new(&spec.command)?;
        let root = existing(facts.trail(&spec.root), &spec.root)?;
        if root.kind != Kind::Folder {
            return Err(Error::NotAFolder { path: spec.root.clone() });
        }
        let approximate = spec.limits.approximate(facts.cgroup.as_ref(), facts.uid == 0);
        if let Some(&limit) = approximate.first().filter(|_| spec.limits.strict) {
            return Err(Error::NotStrict { limit });
        }
        let shield = Shield::new(spec, facts)?;
        let mounts = mounts::check(&spec.mounts, &shield, facts)?;

        let mut steps = opening(facts.uid, facts.gid)?;
        let has_own_network = !matches!(spec.network, Network::Open);
        let policy =
            Policy { memory_files: spec.scratch_exec, setgid: facts.uid != 0 && facts.gid != 0 };
        let early = [Early::DropPrivileges, Early::Seccomp(Filter::new(policy))];
        let mut early =
            has_own_network.then_some(Early::NewNetwork).into_iter().chain(early).map(Step::Early);
        // Only a process that starts after PID 1 has a terminal inherits it.
        if !spec.terminal {
            steps.extend(&mut early);
        }
        steps.push(Step::Isolate);
        steps.extend(spec.limits.scratch.map(|bytes| resize_root(bytes, spec)));
        steps.extend(skeleton::steps(&root.end, &mounts, spec, facts)?);
        if shield.hides_a_file() {
            steps.push(Step::File { path: CPath::from(BLANK), text: String::new() });
        }
        for mount in &mounts {
            steps.extend(shield.steps(
                mount,
                &mounts,
                spec.layers.iter().find(|layer| layer.target == mount.target),
            )?);
        }
        for (&number, target) in &spec.stand_ins {
            let file = CPath::new(format!("/dev/.stand-in-{number}").as_ref())?;
            let (program, target) = (stand_in::program(number), CPath::new(target)?);
            steps.push(Step::StandIn { program, file, target });
        }
        let has_stand_ins = !spec.stand_ins.is_empty();
        steps.extend(has_stand_ins.then_some(Step::ListenForStandIns));
        steps.push(Step::EnterRoot);
        steps.extend((facts.uid == 0).then_some(Step::ReopenNull));
        steps.extend(spec.terminal.then_some(Step::Terminal));
        steps.extend(early);
        steps.extend(has_own_network.then_some(Step::JoinNetwork));
        steps.extend(matches!(spec.network, Network::Filtered(_)).then_some(Step::LendSockets));
        steps.push(Step::BecomeCommand);
        // Room for PID 1, and for the one too many by which the watchdog knows.
        steps.push(Step::LimitProcesses(u64::from(spec.limits.most_processes()) + 2));
        let processors = spec.limits.millicpus.filter(|_| approximate.contains(&Limit::Cpus));
        steps
            .extend(processors.map(|millis| Step::LimitProcessors(millis.div_ceil(1000) as usize)));
        steps.push(Step::ForbidDumps);
        steps.push(Step::ChangeFolder { path: CPath::new(&spec.command.cwd)? });
        let landlock = Ruleset::for_abi(facts.landlock_abi);
        steps.extend(landlock.map(|ruleset| Step::Landlock { ruleset, has_stand_ins }));
        steps.extend(spec.is_spawner.then_some(Step::BecomeSpawner));
        steps.extend(spec.is_traced.then(trace::step));
        let mut gaps = Gap::find(landlock, spec);
        gaps.extend(approximate.iter().copied().map(Gap::Approximate));
        let (limits, cgroup) = (spec.limits.clone(), facts.cgroup.clone());
        let has_terminal = spec.terminal;
        Ok(Self { steps, exec, gaps, has_terminal, limits, approximate, cgroup, gateway: None })
    }
}

/// Leaves out the environment's values, which may be secrets.
impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.describe()).finish()
    }
}

/// The paths that a cell supplies by itself: devices, scratch folders and the generated `/etc`.
pub fn fixture_paths<'a>() -> impl Iterator<Item = &'a Path> {
    fixtures::paths().map(Path::new)
}

/// The first steps of a cell that this user starts, whatever its spec.
pub(crate) fn opening(uid: u32, gid: u32) -> Result<Vec<Step>, Error> {
    let mut steps = vec![
        Step::ResetSignals,
        Step::KeepOnlyStreams,
        Step::DieWithLauncher,
        Step::NewSession,
        Step::MapIds { uid_map: format!("{ID} {uid} 1"), gid_map: format!("{ID} {gid} 1") },
        Step::NewNamespaces,
        Step::SetHostname,
        Step::NewMounts,
        Step::NewRoot,
    ];
    steps.extend(skeleton::essentials()?);
    for path in fixtures::masked(uid) {
        steps.push(Step::Mask { path: CPath::new(Path::new(path))? });
    }
    Ok(steps)
}

/// The skeleton shares the scratch folders' tmpfs, so it gets room of its own. Empty files take
/// memory too, and so are counted: about one to a page.
fn resize_root(scratch: u64, Spec { etc, stand_ins, .. }: &Spec) -> Step {
    let generated = etc.iter().map(|(_, text)| text.len().next_multiple_of(4096) as u64);
    let skeleton = (64 << 10) + (16 << 10) * stand_ins.len() as u64 + generated.sum::<u64>();
    let (size, files) = (scratch.saturating_add(skeleton), (scratch / 4096).min(1 << 30) + 8192);
    let options = CString::new(format!("size={size},nr_inodes={files}")).unwrap_or_default();
    Step::ResizeRoot { options }
}

/// Spells each path in one way, and puts every mount after those that it lies in.
fn normalize(spec: &Spec) -> Result<Spec, Error> {
    let followed = [&spec.root, &spec.command.cwd].into_iter();
    let mut followed = followed.chain(&spec.protected).chain(&spec.concealed).chain(&spec.hidden);
    if let Some(path) = followed.find(|path| !path.is_absolute()) {
        return Err(Error::NotAbsolute { path: path.clone() });
    }
    let mut spec = spec.clone();
    for mount in &mut spec.mounts {
        mount.source = plain(&mount.source)?;
        mount.target = plain(&mount.target)?;
    }
    spec.mounts.sort_by(|a, b| a.target.cmp(&b.target));
    Ok(spec)
}

fn plain(path: &Path) -> Result<PathBuf, Error> {
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        return Err(Error::NotAbsolute { path: path.to_owned() });
    }
    Ok(path.components().collect())
}

/// Passes on a trail that leads to something.
fn existing(trail: Trail, path: &Path) -> Result<Trail, Error> {
    let errno = match trail.kind {
        Kind::Missing => nix::errno::Errno::ENOENT,
        Kind::Unreadable(errno) => errno,
        _ => return Ok(trail),
    };
    Err(Error::Inspect { path: path.to_owned(), source: errno.into() })
}
