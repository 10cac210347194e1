//! The `toolcell` command. It lowers a manifest's policy into the executor's spec, and owns all
//! output and every exit code.

mod audit;
mod cell;
mod changes;
mod commands;
mod costs;
mod dirs;
mod failure;
mod git;
mod history;
mod hold;
mod home;
mod kernel;
mod logging;
mod mcp;
mod mutex;
mod output;
mod programs;
mod progress;
mod project;
mod redact;
mod remedy;
mod review;
mod scope;
mod status;
mod trust;
mod warden;
mod workspace;

use std::process::ExitCode;

use crate::commands::Cli;
use crate::failure::Exit;

fn main() -> ExitCode {
    toolcell_executor::serve_wall();
    hold::serve_watcher();
    if let Err(failure) = scope::resume() {
        failure.show();
        return Exit::NOT_STARTED.0.into();
    }
    home::settle();
    logging::start();
    let exit = match Cli::read() {
        Ok(cli) => cli.execute(),
        Err(error) => commands::wrong_usage(&error),
    };
    let Exit(code) = exit;
    code.into()
}
