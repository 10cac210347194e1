//! The MCP server. All of it runs on one thread, so that a call wakes nothing but its cell.

mod approval;
mod arguments;
mod catalog;
mod cells;
mod entry;
mod envelope;
mod excerpt;
mod process;
mod reply;
mod server;
mod stop;
mod toolset;
mod transport;

use std::sync::Arc;
use std::time::Instant;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use toolcell_builder::Update;

use self::server::Server;
use self::stop::Stop;
use self::toolset::{Toolset, WRITE_GRACE};
use self::transport::Stdio;
use crate::failure::{Cause, Failure};
use crate::output::background;
use crate::project::Project;
use crate::trust::Check;
use crate::warden::Prepared;

pub(crate) struct Options {
    pub(crate) update: Update,
    pub(crate) check: Check,
    /// Whether each call gets a new cell.
    pub(crate) fresh: bool,
}

/// Serves one connection, to its end.
pub(crate) fn serve(projects: Vec<Project>, options: &Options) -> Result<(), Failure> {
    let stop = Stop::watch().map_err(Failure::io("watch for", "signals"))?;
    let suffixes = catalog::suffixes(&projects)?;
    // Any of them may start this command anew, so none is opened before all are prepared.
    let prepare = |project| Prepared::new(project, &options.update, options.check);
    let prepared = projects.into_iter().map(prepare).collect::<Result<Vec<_>, _>>()?;
    // They outlast all cells.
    let _reservations =
        prepared.iter().map(Prepared::reserve_cgroup).collect::<Result<Vec<_>, _>>()?;
    let toolsets = prepared
        .into_iter()
        .zip(suffixes)
        .map(|(prepared, suffix)| Toolset::open(prepared, suffix, options).map(Arc::new))
        .collect::<Result<Vec<_>, _>>()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::io("start", "the MCP server"))?;
    background::begin();
    let result = runtime.block_on(async {
        let serve = async {
            let mut result = converse(Server::new(toolsets.clone())).await;
            finish_writes(&toolsets).await;
            for toolset in &toolsets {
                result = result.and(toolset.cells.wind_down().await);
            }
            result
        };
        let result = tokio::select! {
            result = serve => result,
            () = stop.signaled() => Ok(()),
        };
        finish_writes(&toolsets).await;
        result
    });
    // Ends and logs the calls that are left, and does not wait for a read from a terminal.
    runtime.shutdown_background();
    drop(toolsets);
    // A client need not read standard error.
    background::finish(Some(Instant::now()));
    result
}

async fn finish_writes(toolsets: &[Arc<Toolset>]) {
    for toolset in toolsets {
        let _ = tokio::time::timeout(WRITE_GRACE, toolset.cells.writes_done()).await;
    }
}

async fn converse(server: Server) -> Result<(), Failure> {
    let broken = |error: &dyn std::error::Error| {
        Failure::new(Cause::Fault, format!("the MCP connection has failed: {error}"))
    };
    let transport = Stdio::open().map_err(|error| broken(&error))?;
    match server.serve(transport).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|error| broken(&error)),
        // A client may leave once it knows which versions the server speaks.
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(broken(&error)),
    }
}
