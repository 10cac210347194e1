//! A virtual machine for each cell. It has no disk and no network device: two shared folders, and
//! one serial port for the bridge.

pub(super) mod init;
mod initramfs;
mod qemu;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use toolcell_policy::defaults;

use self::qemu::Qemu;
use super::keeper::Boot;
use super::layout::{GUEST, KERNEL, SCRATCH, TREE};
use super::{Accelerator, Machine};
use crate::{Limits, sys};

const MIB: u64 = 1 << 20;
/// What the kernel and the guest need, besides a part of all memory for its tables.
const OWN_MEMORY: u64 = 192 * MIB;
/// The share that `sys/bare/boot.rs` makes the root, and the one that shows each change at once.
const STILL: &str = "still";
const LIVE: &str = "live";

/// A machine has some amount of memory, whatever its limits say.
pub(crate) fn memory_of(limits: &Limits) -> u64 {
    limits.memory.unwrap_or(defaults::MICROVM_MEMORY)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Hardware {
    pub(super) accelerator: Accelerator,
    mebibytes: u64,
    processors: usize,
}

/// All that a monitor must make.
struct Blueprint<'a> {
    hardware: &'a Hardware,
    kernel: &'a Path,
    initramfs: PathBuf,
    command_line: OsString,
    /// Folders that the guest mounts by 9p: each one's tag, and whether it may be written.
    shares: [(&'a str, &'a Path, bool); 2],
    /// The socket behind the guest's first virtio port.
    wire: OwnedFd,
    /// Takes the guest's console, and the monitor's own complaints.
    log: OwnedFd,
}

/// A program that runs virtual machines.
trait Monitor {
    /// The command that makes the machine, and ends when that resets.
    fn command(blueprint: Blueprint) -> io::Result<Command>;
}

impl Hardware {
    pub(crate) fn new(machine: &Machine, limits: &Limits, processors: usize) -> Self {
        let memory = memory_of(limits);
        let wanted = match (machine.accelerator, limits.millicpus) {
            // QEMU can keep its translation of code that another processor has just rewritten. A
            // kernel that patches itself then traps for ever on a breakpoint that is gone. Several
            // processors on one thread avoid that too, but are slower than one.
            (Accelerator::Emulation, _) => 1,
            (Accelerator::Kvm, Some(millis)) => millis.div_ceil(1000) as usize,
            (Accelerator::Kvm, None) => defaults::MICROVM_PROCESSORS as usize,
        };
        Self {
            accelerator: machine.accelerator,
            mebibytes: memory.saturating_add(memory / 32 + OWN_MEMORY).div_ceil(MIB),
            processors: wanted.min(processors),
        }
    }

    pub(super) fn boot(&self, guest: &[OsString]) -> io::Result<Boot> {
        let initramfs = Path::new(SCRATCH).join("initramfs");
        initramfs::write(&initramfs)?;
        // A panic resets the machine, and a triple fault is the way that every monitor sees.
        let mut command_line = OsString::from(
            "console=ttyS0 quiet loglevel=1 panic=-1 reboot=t pci=off cryptomgr.notests",
        );
        if self.accelerator == Accelerator::Emulation {
            // An emulated processor does not speculate. Its counter is the host's, which the guest
            // cannot measure while the host is busy, and then it hangs.
            let rate = sys::timestamp_kilohertz();
            command_line
                .push(format!(" mitigations=off no_timer_check tsc=reliable tsc_early_khz={rate}"));
        }
        command_line.push(" -- ");
        command_line.push(guest.join(" ".as_ref()));
        let ((ours, theirs), (log, console)) = (UnixStream::pair()?, io::pipe()?);
        let command = Qemu::command(Blueprint {
            hardware: self,
            kernel: Path::new(KERNEL),
            initramfs,
            command_line,
            shares: [(STILL, Path::new(GUEST), false), (LIVE, Path::new(TREE), true)],
            wire: theirs.into(),
            log: console.into(),
        })?;
        let wire = File::from(OwnedFd::from(ours));
        // Where KVM does not work, it may hang without a word.
        let patience = if self.accelerator == Accelerator::Kvm {
            Duration::from_secs(10)
        } else {
            super::LONGEST_START
        };
        Ok(Boot { command, wire: (wire.try_clone()?, wire), log, patience, takes_terminal: false })
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { accelerator, mebibytes, processors } = self;
        let how = if *accelerator == Accelerator::Kvm { "KVM" } else { "software emulation" };
        write!(
            f,
            "boot a microVM on {TREE:?} under {how}, with {mebibytes} MiB and {processors} processor(s)"
        )
    }
}
