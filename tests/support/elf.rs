//! Tells a program by its content. It shares no code with the builder, whose work it checks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const ET_EXEC: u64 = 2;
const ET_DYN: u64 = 3;
const PT_DYNAMIC: u64 = 2;
const PT_INTERP: u64 = 3;
const DT_SONAME: u64 = 14;
const DT_FLAGS_1: u64 = 0x6fff_fffb;
const DF_1_PIE: u64 = 0x0800_0000;

/// Whether the file is an ELF program, whatever its name and mode.
pub(crate) fn is_program(path: &Path) -> io::Result<bool> {
    let file = File::open(path)?;
    let mut ident = [0; 6];
    if file.read_exact_at(&mut ident, 0).is_err() || !ident.starts_with(b"\x7fELF") {
        return Ok(false);
    }
    let number = |offset: u64, width: u64| {
        (0..width).try_fold(0, |sum, index| {
            let mut byte = [0];
            let place = if ident[5] == 1 { width - 1 - index } else { index };
            file.read_exact_at(&mut byte, offset + place).map(|()| sum << 8 | u64::from(byte[0]))
        })
    };
    match number(16, 2)? {
        ET_DYN => {}
        kind => return Ok(kind == ET_EXEC),
    }

    // The layouts for 32 and 64 bits differ in the size of a word.
    let word = if ident[4] == 1 { 4 } else { 8 };
    let table = number(24 + word, word)?;
    let (stride, count) = (number(30 + 3 * word, 2)?, number(32 + 3 * word, 2)?);
    let (mut has_loader, mut has_soname) = (false, false);
    for segment in (0..count).map(|index| table + index * stride) {
        let kind = number(segment, 4)?;
        has_loader |= kind == PT_INTERP;
        if kind != PT_DYNAMIC {
            continue;
        }
        let (start, size) = (number(segment + word, word)?, number(segment + 4 * word, word)?);
        for entry in (0..size / (2 * word)).map(|index| start + index * 2 * word) {
            match number(entry, word)? {
                DT_FLAGS_1 if number(entry + word, word)? & DF_1_PIE != 0 => return Ok(true),
                tag => has_soname |= tag == DT_SONAME,
            }
        }
    }
    // libc names a loader too, so that it can print its version.
    Ok(has_loader && !has_soname)
}
