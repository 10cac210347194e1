//! Runs the builder's jobs in cells.

use toolcell_builder::{Job, JobOutput, Sandbox};
use toolcell_executor::{Access, Command, Error, Mount, Outcome, Plan, Spec};

use super::own_variables;
use crate::failure::Failure;

#[derive(Debug)]
pub(crate) struct Cells;

impl Sandbox for Cells {
    fn run(&self, job: &Job<'_>) -> Result<JobOutput, String> {
        let mut env = own_variables();
        env.extend(job.env.iter().map(|(name, value)| (name.into(), value.into())));
        let (source, target) = (job.folder.0.into(), job.folder.1.clone());
        let command = Command {
            program: job.argv.first().map(Into::into).unwrap_or_default(),
            argv: job.argv.iter().map(Into::into).collect(),
            env: env.into_iter().collect(),
            cwd: target.clone(),
        };
        let mut spec = Spec::new(job.root.into(), command);
        spec.mounts.push(Mount { source, target, access: Access::Write, exec: true });
        spec.scratch_exec = true;
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        match Plan::new(&spec).and_then(|plan| plan.capture(job.timeout)) {
            Ok((outcome, stdout, stderr)) => Ok(JobOutput {
                succeeded: outcome == Outcome::Exited(0),
                stdout: text(stdout),
                stderr: text(stderr),
            }),
            Err(error @ (Error::Clone { .. } | Error::Step { .. })) => {
                Err(Failure::from(error).message)
            }
            Err(error) => Ok(JobOutput {
                succeeded: false,
                stdout: String::new(),
                stderr: Failure::from(error).message,
            }),
        }
    }
}
