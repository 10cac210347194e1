//! System calls without libc, for a process that shares its `errno` with another.

use std::arch::asm;

use libc::c_long;
use nix::Result;
use nix::errno::Errno;

/// A system call that leaves `errno` alone. Its fourth and fifth arguments are zero.
///
/// # Safety
/// The call must be safe with these arguments.
pub(super) unsafe fn raw_syscall(number: c_long, [a, b, c]: [usize; 3]) -> Result<usize> {
    let result: isize;
    // SAFETY: this is the kernel's calling convention; `syscall` also overwrites rcx and r11.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") 0_usize, in("r8") 0_usize,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    // SAFETY: this is the kernel's calling convention, which preserves all registers but x0.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!(
            "svc 0",
            in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") 0_usize, in("x4") 0_usize, options(nostack),
        );
    }
    usize::try_from(result).map_err(|_| i32::try_from(-result).map_or(Errno::EIO, Errno::from_raw))
}
