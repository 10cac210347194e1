//! What a process without a heap needs to replace a file.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::Result;
use nix::errno::Errno;

/// Memory straight from the kernel, which lasts until the process exits.
pub(crate) struct Buffer(pub(crate) &'static mut [u8]);

impl Buffer {
    pub(crate) fn new(length: usize) -> Result<Self> {
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel chooses the place, so no other mapping is touched.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), length.max(1), rights, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Errno::last());
        }
        // SAFETY: the mapping is new, zeroed and never unmapped, and this is its only reference.
        Ok(Self(unsafe { std::slice::from_raw_parts_mut(start.cast(), length) }))
    }
}

/// The names of a file's extended attributes, each ended by a NUL.
pub(crate) fn attribute_names<'a>(file: BorrowedFd, room: &'a mut [u8]) -> Result<&'a [u8]> {
    // SAFETY: the kernel writes no more than the length that it is given.
    let length =
        unsafe { libc::flistxattr(file.as_raw_fd(), room.as_mut_ptr().cast(), room.len()) };
    Ok(&room[..Errno::result(length)?.cast_unsigned()])
}

/// The value of one of a file's extended attributes.
pub(crate) fn attribute<'a>(file: BorrowedFd, name: &CStr, room: &'a mut [u8]) -> Result<&'a [u8]> {
    let (file, value) = (file.as_raw_fd(), room.as_mut_ptr().cast());
    // SAFETY: the name ends in a NUL, and the kernel writes no more than the length that it is given.
    let length = unsafe { libc::fgetxattr(file, name.as_ptr(), value, room.len()) };
    Ok(&room[..Errno::result(length)?.cast_unsigned()])
}

/// The target of a symbolic link.
pub(crate) fn read_link<'a>(path: &CStr, room: &'a mut [u8]) -> Result<&'a [u8]> {
    // SAFETY: the path ends in a NUL, and the kernel writes no more than the length that it is given.
    let length = unsafe { libc::readlink(path.as_ptr(), room.as_mut_ptr().cast(), room.len()) };
    Ok(&room[..Errno::result(length)?.cast_unsigned()])
}
