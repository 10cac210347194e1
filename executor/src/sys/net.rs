//! The cell's network namespace.
//!
//! Making one takes the kernel about as long as all the mounts together, so a helper process does
//! it meanwhile. The helper shares PID 1's memory, which spares a fork, and with it `errno`: so it
//! makes its system calls without libc.

use std::arch::asm;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use libc::{c_int, c_long};
use nix::Result;
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use nix::unistd::Pid;

use super::process::{Init, Stack, wait_for};

/// The request for a socket's network namespace.
const SIOCGSKNS: usize = 0x894C;

/// The kernel's `struct ifreq`, as `SIOCSIFFLAGS` reads it.
#[repr(C, align(8))]
struct InterfaceFlags {
    name: [u8; 16],
    flags: u16,
    rest: [u8; 22],
}

static LOOPBACK_UP: InterfaceFlags =
    InterfaceFlags { name: *b"lo\0\0\0\0\0\0\0\0\0\0\0\0\0\0", flags: 1, rest: [0; 22] };

/// A network namespace in the making. Only PID 1 writes these statics, in its own copy of memory.
pub(crate) struct Network(Pid);

static mut STACK: Stack = MaybeUninit::uninit();
/// The namespace's descriptor, or a negated errno.
static RESULT: AtomicI32 = AtomicI32::new(NOT_STARTED);
const NOT_STARTED: i32 = i32::MIN;

impl Network {
    /// Signals must have been reset. A second call fails.
    pub(crate) fn start(_: &Init) -> Result<Self> {
        // The value that stays if the helper is killed.
        if RESULT.swap(-libc::ECHILD, Ordering::AcqRel) != NOT_STARTED {
            return Err(Errno::EALREADY);
        }
        let flags = libc::CLONE_VM | libc::CLONE_FILES;
        // SAFETY: the swap above gives the stack to this one helper, and as a static it outlives
        // it. The helper touches no other memory but two statics, one constant and one atomic.
        let pid = unsafe {
            libc::clone(helper, (&raw mut STACK).add(1).cast(), flags, std::ptr::null_mut())
        };
        Errno::result(pid).map(|pid| Self(Pid::from_raw(pid)))
    }

    /// Waits for the namespace, and moves this process into it.
    pub(crate) fn join(self) -> Result<()> {
        wait_for(self.0)?;
        match RESULT.load(Ordering::Acquire) {
            errno @ ..0 => Err(Errno::from_raw(-errno)),
            // SAFETY: the helper opened it in the shared table, and `self` is the only claim to it.
            fd => setns(unsafe { OwnedFd::from_raw_fd(fd) }, CloneFlags::CLONE_NEWNET),
        }
    }
}

extern "C" fn helper(_: *mut c_void) -> c_int {
    let result = make_namespace().map(|fd| c_int::try_from(fd).unwrap_or(-libc::EBADF));
    RESULT.store(result.unwrap_or_else(|errno| -(errno as c_int)), Ordering::Release);
    0
}

#[allow(clippy::cast_possible_truncation, reason = "small constants")]
fn make_namespace() -> Result<usize> {
    const KIND: usize = (libc::SOCK_DGRAM | libc::SOCK_CLOEXEC) as usize;
    let request = (&raw const LOOPBACK_UP).expose_provenance();
    // SAFETY: the only pointer is to a whole `ifreq`, which that request does not write. The only
    // descriptor closed is the one opened here.
    unsafe {
        raw_syscall(libc::SYS_unshare, [libc::CLONE_NEWNET as usize, 0, 0])?;
        let socket = raw_syscall(libc::SYS_socket, [libc::AF_INET as usize, KIND, 0])?;
        let namespace =
            raw_syscall(libc::SYS_ioctl, [socket, libc::SIOCSIFFLAGS as usize, request])
                .and_then(|_| raw_syscall(libc::SYS_ioctl, [socket, SIOCGSKNS, 0]));
        raw_syscall(libc::SYS_close, [socket, 0, 0])?;
        namespace
    }
}

/// A system call that leaves `errno` alone.
///
/// # Safety
/// The call must be safe with these arguments.
unsafe fn raw_syscall(number: c_long, [a, b, c]: [usize; 3]) -> Result<usize> {
    let result: isize;
    // SAFETY: this is the kernel's calling convention; `syscall` also overwrites rcx and r11.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    // SAFETY: this is the kernel's calling convention, which preserves all registers but x0.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!(
            "svc 0",
            in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, options(nostack),
        );
    }
    usize::try_from(result).map_err(|_| i32::try_from(-result).map_or(Errno::EIO, Errno::from_raw))
}
