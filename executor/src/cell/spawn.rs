//! The command of a cell that starts processes on request. `crate::spawner` is the other side.
//!
//! It has all the confinement of a command, and hands that down. It is still a copy of the launcher,
//! so it allocates nothing, cannot be traced, and lets no job read its own entries in `/proc`.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{MsgFlags, Shutdown, send, shutdown};
use nix::sys::stat::{FileStat, Mode, fstat, mkdirat, stat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::{Pid, chdir, ftruncate, read, setsid, write};

use super::Streams;
use crate::report::Report;
use crate::spawner::{LONGEST_JOB, MOST_JOBS, READ, RUN};
use crate::sys::{self, Program};

type Result<T, E = Errno> = std::result::Result<T, E>;

/// A process, and the line on which its end is reported.
type Job = (Pid, OwnedFd);

/// Returns when the launcher hangs up. Every signal must be blocked.
#[allow(clippy::large_stack_arrays, reason = "there is no heap to use")]
pub(crate) fn serve(requests: BorrowedFd, template: &Program) -> Result<()> {
    let ends = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC)?;
    let mut jobs: [Option<Job>; MOST_JOBS] = [const { None }; MOST_JOBS];
    let mut message = [0; LONGEST_JOB];
    loop {
        let fd = |index: usize| match jobs.get(index) {
            Some(Some((_, line))) => PollFd::new(line.as_fd(), PollFlags::POLLIN),
            _ if index == MOST_JOBS => PollFd::new(requests, PollFlags::POLLIN),
            _ => PollFd::new(ends.as_fd(), PollFlags::POLLIN),
        };
        let mut fds: [_; MOST_JOBS + 2] = std::array::from_fn(fd);
        match poll(&mut fds, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            result => result?,
        };
        let [given_up @ .., is_asked, has_ended] = fds.map(|fd| fd.any() != Some(false));
        for (job, is_given_up) in jobs.iter_mut().zip(given_up) {
            if let Some((group, _)) = job.take_if(|_| is_given_up) {
                // It fails only if all of them have ended.
                let _ = killpg(group, Signal::SIGKILL);
            }
        }
        if has_ended {
            ends.read_signal()?;
            report_ends(&mut jobs);
        }
        if !is_asked {
            continue;
        }
        let (length @ 1.., [Some(input), Some(output), Some(error), Some(line)]) =
            sys::receive(requests, &mut message)?
        else {
            return Ok(());
        };
        let streams = [input.as_fd(), output.as_fd(), error.as_fd()];
        let slot = jobs.iter_mut().find(|slot| slot.is_none());
        let slot = slot.ok_or(Report::InitFailed(Errno::EAGAIN));
        match slot.and_then(|slot| Ok((slot, start(&message[..length], streams, template)?))) {
            Ok((slot, process)) => *slot = Some((process, line)),
            Err(report) => tell(&line, report),
        }
    }
}

fn report_ends(jobs: &mut [Option<Job>]) {
    while let Ok(Some((process, status))) = sys::reap() {
        let has_ended = |job: &mut Job| job.0 == process && !libc::WIFSTOPPED(status);
        if let Some((_, line)) = jobs.iter_mut().find_map(|job| job.take_if(has_ended)) {
            tell(&line, Report::Ended(status));
        }
    }
}

fn tell(line: &OwnedFd, report: Report) {
    // The launcher may have lost interest.
    let _ = send(line.as_raw_fd(), report.encode().as_flattened(), MsgFlags::MSG_NOSIGNAL);
    // A job that copies a file holds a copy of every line.
    let _ = shutdown(line.as_raw_fd(), Shutdown::Both);
}

/// A job is its kind, a path, and for a program a folder and arguments, each ended by a NUL.
fn start(job: &[u8], streams: Streams, template: &Program) -> Result<Pid, Report> {
    let malformed = Report::InitFailed(Errno::EBADMSG);
    let (kind, rest) = job.split_first().ok_or(malformed)?;
    if *kind != RUN {
        let copy =
            || if *kind == READ { copy_out(rest, streams[1]) } else { copy_in(rest, streams[0]) };
        return sys::fork_job(|| setsid().and_then(|_| copy())).map_err(Report::InitFailed);
    }
    let mut words = rest.split_inclusive(|byte| *byte == 0).flat_map(CStr::from_bytes_with_nul);
    let (program, folder) = words.next().zip(words.next()).ok_or(malformed)?;
    template.spawn(program, words, &|| {
        let [input, output, error] = streams;
        let connected = sys::set_streams([input, output, error]);
        connected.and(setsid()).map_err(Report::InitFailed)?;
        chdir(folder).map_err(|errno| Report::StepFailed(0, errno))
    })
}

fn open_regular(path: &[u8], flags: OFlag) -> Result<OwnedFd> {
    let path = CStr::from_bytes_with_nul(path).map_err(|_| Errno::EINVAL)?;
    let flags = flags | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    sys::announce(path.to_bytes());
    let file = open(path, flags, Mode::from_bits_truncate(0o666))?;
    let (found, identity) = (fstat(&file)?, |it: FileStat| (it.st_dev, it.st_ino));
    match found.st_mode & libc::S_IFMT {
        // Only Landlock would keep the link in `/proc` from leading there.
        _ if stat(c"/proc/self/exe").map(identity) == Ok(identity(found)) => Err(Errno::EACCES),
        // `/proc/self` is the launcher's memory and environment.
        _ if fstatfs(&file)?.filesystem_type() == PROC_SUPER_MAGIC => Err(Errno::EACCES),
        libc::S_IFREG => Ok(file),
        libc::S_IFDIR => Err(Errno::EISDIR),
        _ => Err(Errno::EINVAL),
    }
}

fn copy_out(path: &[u8], to: BorrowedFd) -> Result<()> {
    copy(open_regular(path, OFlag::O_RDONLY)?.as_fd(), to)
}

fn copy_in(path: &[u8], from: BorrowedFd) -> Result<()> {
    for end in memchr::memchr_iter(b'/', path).filter(|end| (1..1024).contains(end)) {
        sys::announce(&path[..end]);
        // Most exist, and any other failure shows when the file is opened.
        let _ = mkdirat(AT_FDCWD, &path[..end], Mode::from_bits_truncate(0o777));
    }
    let file = open_regular(path, OFlag::O_WRONLY | OFlag::O_CREAT)?;
    ftruncate(&file, 0).and_then(|()| copy(from, file.as_fd()))
}

fn copy(from: BorrowedFd, to: BorrowedFd) -> Result<()> {
    let mut chunk = [0; 16 << 10];
    while let length @ 1.. = read(from, &mut chunk)? {
        let mut done = 0;
        while done < length {
            done += write(to, &chunk[done..length])?;
        }
    }
    Ok(())
}
