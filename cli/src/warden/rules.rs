//! `[[rules]]`: decides on each call of a tool that has them, and runs it in a sibling cell.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use toolcell_builder::{Action, Closure, Name, Pinned, Rule, TOOLS};
use toolcell_executor::{
    Access, Caller, Console, HOME, Launch, Network, Outcome, Plan, Request, Spec,
};

use super::approval::{Approver, exactly};
use super::{Audience, Warden};
use crate::audit::{Decision, Event};
use crate::failure::{Cause, Failure};
use crate::output::printable;
use crate::project::Project;
use crate::status::Status;

/// Each may be a cell.
const MOST_CALLS: usize = 64;

pub(super) struct Rules {
    tools: Vec<Tool>,
    /// Every file that is one of those tools.
    files: Vec<PathBuf>,
    /// The agent's cell, from which each sibling is made.
    template: OnceLock<Spec>,
    approver: Approver,
    calls: Mutex<Vec<JoinHandle<()>>>,
    /// Set if the run's own command is such a tool, and was refused.
    refusal: OnceLock<Failure>,
}

struct Tool {
    name: Name,
    rules: Vec<Rule>,
    files: Vec<PathBuf>,
}

impl Rules {
    /// `None` if the manifest has none.
    pub(super) fn new(
        project: &Project,
        closure: &Closure,
        audience: Audience,
    ) -> Result<Option<Self>, Failure> {
        let all = &project.manifest.policy().rules;
        if all.is_empty() {
            return Ok(None);
        }
        let contents = Pinned::check(&project.manifest)?.contents();
        if contents.closure != closure.digest() {
            return Err(Failure::new(Cause::Fault, "the lock has just changed").hint("try again"));
        }
        // A package may hold a program under several names, and a project a copy of the host's.
        let copies_of = |name: &Name| {
            let own =
                contents.parts.iter().find(|part| contents.tools.get(name) == Some(&part.path));
            let hash = own.and_then(|part| part.sha256);
            let copies = contents.parts.iter().filter(|part| hash.is_some() && part.sha256 == hash);
            let mut paths: Vec<_> =
                copies.map(|part| &part.path).chain(contents.tools.get(name)).collect();
            paths.sort();
            paths.dedup();
            paths.into_iter().map(|path| path.as_path().to_owned()).collect()
        };
        let tool = |(name, rules): (&Name, &Vec<Rule>)| Tool {
            files: copies_of(name),
            name: name.clone(),
            rules: rules.clone(),
        };
        let tools: Vec<_> = all.iter().map(tool).collect();
        for (free, path) in contents.tools.iter().filter(|(name, _)| !all.contains_key(name)) {
            if let Some(Tool { name, .. }) = tools.iter().find(|it| it.is_at(path.as_path())) {
                let message = format!("`{free}` is the same program as `{name}`, which has rules");
                let hint = format!("give `{free}` rules too, or take it from another source");
                return Err(Failure::new(Cause::Fault, message).hint(hint));
            }
        }
        let mut files: Vec<_> = tools.iter().flat_map(|tool| tool.files.clone()).collect();
        files.sort();
        files.dedup();
        let (template, calls, refusal) = Default::default();
        let approver = Approver::new(project, audience)?;
        Ok(Some(Self { tools, files, template, approver, calls, refusal }))
    }

    pub(super) fn equip(&self, spec: &mut Spec) {
        spec.stand_ins = self.files.iter().cloned().enumerate().collect();
        self.template.get_or_init(|| spec.clone());
    }

    pub(super) fn console(&self) -> Arc<Console> {
        self.approver.console()
    }

    pub(super) fn refusal_of_command(&self) -> Option<Failure> {
        self.refusal.get().cloned()
    }

    fn calls(&self) -> MutexGuard<'_, Vec<JoinHandle<()>>> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each ends soon after its caller.
    pub(super) fn await_calls(&self) {
        while let Some(call) = { self.calls().pop() } {
            let _ = call.join();
        }
    }

    /// Where tools share a program, the name that it was called by tells them apart.
    fn tool_for(&self, request: &Request) -> Option<&Tool> {
        let file = self.files.get(request.stand_in)?;
        let called = request.argv.first().and_then(|word| Path::new(word).file_name());
        let tools = self.tools.iter().filter(|tool| tool.is_at(file));
        tools.min_by_key(|tool| called != Some(tool.name.as_ref().as_ref()))
    }

    /// Whether the call with this number is the run's own command.
    fn is_command(&self, call: u64, tool: &Tool) -> bool {
        let is_tool =
            |spec: &Spec| spec.command.program == Path::new(TOOLS).join(tool.name.as_ref());
        call == 1 && self.template.get().is_some_and(|spec| !spec.is_spawner && is_tool(spec))
    }

    /// It has the manifest's policy, and of the agent's cell only the mounts.
    fn sibling(&self, tool: &Tool, argv: Vec<OsString>, cwd: PathBuf) -> Option<Spec> {
        let mut spec = self.template.get()?.clone();
        // The other tools keep their rules there.
        spec.stand_ins.retain(|_, file| !tool.is_at(file));
        let is_shared =
            cwd.is_absolute() && spec.mounts.iter().any(|it| cwd.starts_with(&it.target));
        spec.command.cwd = if is_shared { cwd } else { HOME.into() };
        spec.command.program = Path::new(TOOLS).join(tool.name.as_ref());
        spec.command.argv = argv;
        // A kept home is the agent's to write, and would configure the tool.
        (spec.home, spec.terminal, spec.is_spawner) = (None, false, false);
        // The caller's limits cover these.
        (spec.limits.time, spec.limits.output) = (None, None);
        if let Network::Filtered(list) = &mut spec.network {
            list.publish.clear();
        }
        // Only one cell can write a layer.
        for mount in &mut spec.mounts {
            if spec.layers.iter().any(|layer| layer.target == mount.target) {
                mount.access = Access::Read;
            }
        }
        Some(spec)
    }
}

impl Tool {
    fn is_at(&self, path: &Path) -> bool {
        self.files.iter().any(|file| file == path)
    }
}

fn denial(argv: &[OsString], rule: Option<&Rule>) -> Failure {
    let command = exactly(argv);
    let Some(rule) = rule else {
        let words: Vec<_> =
            argv.iter().take(2).map(|word| word.to_string_lossy()).chain(["**".into()]).collect();
        return Failure::new(Cause::Policy, format!("no rule allows `{command}`")).hint(format!(
            "to allow it, add [[rules]] with match = {words:?} and action = \"allow\""
        ));
    };
    let reason = rule.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    Failure::new(Cause::Policy, format!("a rule denies `{command}`{reason}"))
        .hint(format!("to allow it, change the rule with match = {:?}", rule.words))
}

fn answer(caller: Caller, result: &Result<Outcome, Failure>) {
    let lines = result.as_ref().err().map(Failure::lines).unwrap_or_default();
    let text: String = lines.into_iter().map(|line| printable(line) + "\n").collect();
    let signal = if let Ok(Outcome::Signaled(signal)) = result { Some(*signal) } else { None };
    caller.answer(Status::new(result, None).exit().0, signal, &text);
}

impl Warden {
    /// Attends to `caller` on a thread of its own.
    pub(super) fn take_on(self: &Arc<Self>, caller: Caller) {
        let Some(rules) = &self.rules else { return };
        let mut calls = rules.calls();
        calls.retain(|call| !call.is_finished());
        if calls.len() >= MOST_CALLS {
            let message = format!("{MOST_CALLS} calls of tools with rules are under way already");
            return answer(
                caller,
                &Err(Failure::new(Cause::Fault, message).hint("run fewer at once")),
            );
        }
        let warden = Arc::clone(self);
        // Without a thread the caller is dropped, and says that it could not be served.
        calls.extend(thread::Builder::new().spawn(move || warden.attend(caller)));
    }

    fn attend(self: &Arc<Self>, caller: Caller) {
        let Some((rules, request)) = self.rules.as_ref().zip(caller.read().ok()) else { return };
        let Some(tool) = rules.tool_for(&request) else { return };
        let Request { cwd, argv, streams, .. } = request;
        let argv = [tool.name.as_ref().into()].into_iter().chain(argv.into_iter().skip(1));
        let Some(mut spec) = rules.sibling(tool, argv.collect(), cwd) else { return };
        let call = self.next_call();
        let result = match self.decide(rules, tool, call, &spec, &caller) {
            Ok(Some(given_up)) => Ok(given_up),
            Ok(None) => {
                self.secrets.entrust(&mut spec, Some(&tool.name));
                let mut launch = Launch::default();
                launch.streams = Some(streams.each_ref().map(AsFd::as_fd));
                launch.remote = Some(caller.signals());
                self.run_sibling(call, &spec, launch)
            }
            // `run` says so itself.
            Err(failure) if rules.is_command(call, tool) => {
                rules.refusal.get_or_init(|| failure);
                Ok(Outcome::Halted)
            }
            Err(failure) => Err(failure),
        };
        drop(streams);
        answer(caller, &result);
    }

    /// `Ok(None)` lets the call run; an outcome is that of a caller who would not wait.
    fn decide(
        &self,
        rules: &Rules,
        tool: &Tool,
        call: u64,
        spec: &Spec,
        caller: &Caller,
    ) -> Result<Option<Outcome>, Failure> {
        let argv = &spec.command.argv;
        self.screen_command(argv)?;
        let rule = tool.rules.iter().find(|rule| rule.matches(&argv[1..]));
        let decision = match rule.map(|rule| rule.action) {
            Some(Action::Allow) => Decision::Allow,
            Some(Action::Ask) => Decision::Ask,
            Some(Action::Deny) | None => Decision::Deny,
        };
        let (words, reason) =
            (rule.map(|it| it.words.clone()), rule.and_then(|it| it.reason.clone()));
        let event = Event::Rule {
            call,
            argv: self.words(argv),
            decision,
            rule: words,
            reason: reason.clone(),
        };
        self.record(&event)?;
        match decision {
            Decision::Allow => Ok(None),
            Decision::Ask => {
                let answer =
                    rules.approver.ask(self.log.run(), call, &spec.command, reason, caller);
                let decision = if answer.result.as_ref().is_ok_and(Option::is_none) {
                    Decision::Allow
                } else {
                    Decision::Deny
                };
                self.record(&Event::Approval { call, decision, by: answer.by }).and(answer.result)
            }
            _ => Err(denial(argv, rule)),
        }
    }

    fn run_sibling(
        self: &Arc<Self>,
        call: u64,
        spec: &Spec,
        launch: Launch,
    ) -> Result<Outcome, Failure> {
        let started = Instant::now();
        let ended = Plan::new(spec).and_then(|plan| self.launch(&plan, false, launch));
        let usage = ended.as_ref().ok().map(|(_, usage)| *usage);
        let result = ended.map_err(Failure::from).and_then(|(outcome, _)| match outcome {
            Outcome::Exceeded(limit) => Err(Failure::new(
                Cause::Policy,
                format!("the tool has reached the limit on `{limit}`"),
            )),
            outcome => Ok(outcome),
        });
        let ending = Status::new(&result, None).ending(started.elapsed(), usage);
        self.record(&Event::Return { call, ending }).and(result)
    }
}
