//! One manifest's tools: what each does, under the warden's eyes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rmcp::model::{CallToolResult, JsonObject};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use toolcell_builder::Resource;
use toolcell_executor::Outcome;

use super::Options;
use super::approval::Approvals;
use super::arguments::{ReadFile, RequestTool, Run, WriteFile, parse, refuse_nul};
use super::catalog::Verb;
use super::cells::{Cells, Lease};
use super::entry::Entry;
use super::excerpt::{Ends, Excerpt, PAGE, Page};
use super::process::{self, End, Terms};
use super::reply::{self, Ran};
use crate::audit::Event;
use crate::cell::limits;
use crate::failure::{Cause, Failure};
use crate::output::{self, quoted};
use crate::project::Project;
use crate::status::Status;
use crate::warden::{Job, Prepared, Service};

/// How long a write that has begun may go on after it is cancelled, or the server is to end.
pub(super) const WRITE_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Toolset {
    service: Service,
    pub(super) cells: Cells,
    pub(super) approvals: Approvals,
    suffix: String,
}

/// What a call asks of the cell.
struct Order<'a> {
    verb: Verb,
    /// For the log and for `watch.refuse`.
    words: &'a [String],
    /// As the agent wrote it, for `watch.refuse`.
    cwd: &'a str,
    job: Job,
    input: &'a [u8],
    timeout: Option<Duration>,
    /// Is set once the job has its place in a cell.
    has_begun: &'a AtomicBool,
}

impl Toolset {
    pub(super) fn open(
        prepared: Prepared,
        suffix: String,
        options: &Options,
    ) -> Result<Self, Failure> {
        let (approvals, elicit) = Approvals::new();
        let service = Service::open(prepared, elicit)?;
        Ok(Self { cells: Cells::new(&service, options.fresh), service, approvals, suffix })
    }

    pub(super) fn project(&self) -> &Project {
        self.service.project()
    }

    pub(super) fn name_of(&self, verb: Verb) -> String {
        [verb.name(), &self.suffix].concat()
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.cells.fresh
    }

    pub(super) fn limit(&self, resource: Resource) -> Option<u64> {
        self.project().manifest.policy().limits.amounts.get(&resource).copied()
    }

    /// A failure is a result too, and no error of the protocol: the model is to read it.
    pub(super) async fn call(
        self: &Arc<Self>,
        verb: Verb,
        arguments: JsonObject,
    ) -> CallToolResult {
        let result = match verb {
            Verb::Run => self.run(arguments).await,
            Verb::ReadFile => self.read_file(arguments).await,
            Verb::WriteFile => self.write_file(arguments).await,
            Verb::RequestTool => self.request_tool(arguments),
        };
        result.unwrap_or_else(|failure| reply::error(self.masked(failure.lines().join("\n"))))
    }

    async fn run(&self, arguments: JsonObject) -> Result<CallToolResult, Failure> {
        let run: Run = parse(arguments)?;
        let argv = run.argv(self.project().shell())?;
        refuse_nul(argv.iter().chain(&run.cwd))?;
        let cwd = run.cwd.as_ref().filter(|cwd| !cwd.is_empty()).map(Into::into);
        let order = Order {
            verb: Verb::Run,
            words: &argv,
            cwd: run.cwd.as_deref().unwrap_or_default(),
            job: Job::Run { argv: argv.iter().map(Into::into).collect(), cwd },
            input: run.stdin.as_deref().unwrap_or_default().as_bytes(),
            timeout: run.timeout()?,
            has_begun: &AtomicBool::default(),
        };
        let (mut stdout, mut stderr) = (Ends::default(), Ends::default());
        let result = self.execute(order, [&mut stdout, &mut stderr]).await;

        let mut notes = result.as_ref().err().map(Failure::lines).unwrap_or_default();
        if result.as_ref().is_err_and(|failure| failure.cause == Cause::NotInToolset) {
            notes
                .push(format!("to ask the user for it, use `{}`", self.name_of(Verb::RequestTool)));
        }
        notes.extend(self.service.warden().take_notices());
        notes.extend(self.cells.take_news());
        let mut notes = notes.into_iter().map(|note| self.masked(note)).collect();
        let (stdout, stderr) =
            (stdout.text("stdout", &mut notes), stderr.text("stderr", &mut notes));
        let ending = Status::new(&result, None).ending(Duration::ZERO, None);
        let ran = Ran { outcome: ending.outcome, exit_code: ending.code, stdout, stderr, notes };
        Ok(ran.reply(result.is_err()))
    }

    async fn read_file(&self, arguments: JsonObject) -> Result<CallToolResult, Failure> {
        let ReadFile { path, offset } = parse(arguments)?;
        let offset = offset.unwrap_or(0);
        let most = self.limit(Resource::Output).and_then(|most| usize::try_from(most).ok());
        let mut page = Page::new(offset, most.map_or(PAGE, |most| most.clamp(1, PAGE)));
        let job = Job::Read(path.clone().into());
        self.copy(job, path, &[], &mut page, &AtomicBool::default()).await?;
        Ok(reply::page(&page, offset))
    }

    /// A write that has begun outlasts its call: killing it could leave a part, or a draft.
    async fn write_file(
        self: &Arc<Self>,
        arguments: JsonObject,
    ) -> Result<CallToolResult, Failure> {
        let (path, bytes) = parse::<WriteFile>(arguments)?.decoded()?;
        let done = format!("wrote {} to {path}", output::count(bytes.len(), "byte"));
        let job = Job::Write(path.clone().into(), bytes.len() as u64);
        let (own, (_caller, cancelled)) = (Arc::clone(self), oneshot::channel::<()>());
        let write = tokio::spawn(async move {
            let (has_begun, mut nothing) = (AtomicBool::new(false), Ends::default());
            let given_up = async {
                let _ = cancelled.await;
                if has_begun.load(Ordering::Relaxed) {
                    sleep(WRITE_GRACE).await;
                }
            };
            tokio::select! {
                biased;
                () = given_up => Err(cut_short(Verb::WriteFile)),
                written = own.copy(job, path, &bytes, &mut nothing, &has_begun) => written,
            }
        });
        write.await.unwrap_or_else(|_| Err(cut_short(Verb::WriteFile)))?;
        let lines = [vec![done], self.service.warden().take_notices()].concat();
        Ok(reply::plain(self.masked(lines.join("\n"))))
    }

    fn request_tool(&self, arguments: JsonObject) -> Result<CallToolResult, Failure> {
        let wish: RequestTool = parse(arguments)?;
        wish.check()?;
        let (RequestTool { tool, reason }, project) = (wish, self.project());
        self.refuse_if_tripped()?;
        self.service.warden().screen(&[&tool], &[reason.as_bytes()])?;
        if project.declares(&tool) {
            return Ok(reply::plain(format!("`{tool}` is in the toolset already")));
        }
        let add = project.command(&format!("add {}", quoted(&tool)));
        let notice =
            self.service.warden().sayable(&format!("the agent asks for `{tool}`: {reason}"));
        self.service.warden().record(&Event::Wish { tool, reason })?;
        output::say([notice]);
        Ok(reply::plain(self.masked(format!(
            "The request is recorded, and nothing is granted. If the user agrees, they run {add} and restart this server."
        ))))
    }

    /// Has the cell read or write a file.
    async fn copy(
        &self,
        job: Job,
        path: String,
        input: &[u8],
        stdout: &mut (dyn Excerpt + Send),
        has_begun: &AtomicBool,
    ) -> Result<(), Failure> {
        let verb = if matches!(job, Job::Read(_)) { Verb::ReadFile } else { Verb::WriteFile };
        let (words, mut stderr) = ([path], Ends::default());
        refuse_nul(&words)?;
        let order = Order { verb, words: &words, cwd: "", job, input, timeout: None, has_begun };
        match self.execute(order, [stdout, &mut stderr]).await? {
            Outcome::Exited(0) => Ok(()),
            _ => Err(cut_short(verb)),
        }
    }

    /// Logs, screens and runs.
    async fn execute(
        &self,
        order: Order<'_>,
        excerpts: [&mut (dyn Excerpt + Send); 2],
    ) -> Result<Outcome, Failure> {
        let warden = self.service.warden();
        let entry = Entry::open(warden, order.verb, order.words)?;
        let result = async {
            self.refuse_if_tripped()?;
            warden.screen(order.words, &[order.cwd.as_bytes(), order.input])?;
            let cell = self.cells.lease(&self.service, &order.job).await?;
            order.has_begun.store(true, Ordering::Relaxed);
            let limit = self.limit(Resource::Time).map(Duration::from_millis);
            let timeout = order.timeout.filter(|time| limit.is_none_or(|limit| *time < limit));
            let terms = Terms {
                input: order.input,
                time: timeout.or(limit),
                // What a read skips is not output.
                output: self.limit(Resource::Output).filter(|_| order.verb == Verb::Run),
                redaction: warden.redaction(),
            };
            let (time, started) = (terms.time.unwrap_or(Duration::MAX), Instant::now());
            let mut end = process::run(&cell, &order.job, terms, excerpts).await?;
            if let End::Own(outcome) = end
                && self.is_fresh()
                && order.verb == Verb::Run
            {
                end = deliver(&cell, outcome, time.saturating_sub(started.elapsed())).await?;
            }
            match end {
                End::Own(outcome) => Ok(outcome),
                End::Enough => Ok(Outcome::Exited(0)),
                End::Output => Err(self.reached(Resource::Output)),
                End::Time => Err(timeout.map_or_else(|| self.reached(Resource::Time), timed_out)),
            }
        }
        .await;
        entry.close(&result);
        result
    }

    fn refuse_if_tripped(&self) -> Result<(), Failure> {
        let warden = self.service.warden();
        let objection = warden.objection().filter(|_| warden.is_tripped());
        objection.map_or(Ok(()), |failure| {
            Err(failure.details(["nothing more runs until the user restarts this server".into()]))
        })
    }

    fn reached(&self, resource: Resource) -> Failure {
        let line = resource.line(self.limit(resource).unwrap_or_default());
        let message = format!("the call reached its limit `{line}`, and was ended");
        limits::failure(resource, message)
    }

    fn masked(&self, text: String) -> String {
        match self.service.warden().redaction() {
            Some(redaction) => String::from_utf8_lossy(&redaction.all(text.as_bytes())).into(),
            None => text,
        }
    }
}

/// Ends a call's own cell, whose last bytes have the `time` that is left. Their loss takes the place
/// of a success, and beside a failure is only a note.
async fn deliver(cell: &Lease<'_>, outcome: Outcome, time: Duration) -> Result<End, Failure> {
    match timeout(time, cell.wind_down()).await {
        _ if outcome != Outcome::Exited(0) => Ok(End::Own(outcome)),
        Ok(delivered) => delivered.map(|()| End::Own(outcome)),
        Err(_) => Ok(End::Time),
    }
}

fn cut_short(verb: Verb) -> Failure {
    Failure::new(Cause::Fault, format!("`{}` was cut short", verb.name()))
}

fn timed_out(timeout: Duration) -> Failure {
    let message = format!("the call reached its `timeout` of {timeout:?}, and was ended");
    Failure::new(Cause::Limit(Resource::Time), message)
}

impl Drop for Toolset {
    fn drop(&mut self) {
        self.cells.end();
        self.service.close();
    }
}
