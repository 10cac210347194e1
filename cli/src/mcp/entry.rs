//! A call's two records in the audit log.

use std::time::Instant;

use toolcell_executor::Outcome;

use super::catalog::Verb;
use crate::audit::{Ending, Event};
use crate::failure::Failure;
use crate::status::Status;
use crate::warden::Warden;

/// A call that has been logged. Its end is logged when this is dropped, so a cancelled one's is too.
pub(super) struct Entry<'a> {
    warden: &'a Warden,
    call: u64,
    start: Instant,
    ending: Option<Ending>,
}

impl<'a> Entry<'a> {
    pub(super) fn open(warden: &'a Warden, verb: Verb, argv: &[String]) -> Result<Self, Failure> {
        let call = warden.next_call();
        warden.record(&Event::Call { call, tool: verb.name().into(), argv: argv.into() })?;
        Ok(Self { warden, call, start: Instant::now(), ending: None })
    }

    pub(super) fn close(mut self, result: &Result<Outcome, Failure>) {
        self.ending = Some(self.ending_of(result));
    }

    fn ending_of(&self, result: &Result<Outcome, Failure>) -> Ending {
        Status::new(result, None).ending(self.start.elapsed(), None)
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let ending = self.ending.take().unwrap_or_else(|| Ending {
            message: Some("the call was cancelled".into()),
            ..self.ending_of(&Ok(Outcome::Signaled(nix::libc::SIGKILL)))
        });
        // The call has run. If the log stays broken, the next one will not.
        if let Err(failure) = self.warden.record(&Event::Return { call: self.call, ending }) {
            failure.show();
        }
    }
}
