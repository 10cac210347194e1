//! A closure as one file. A released format: see "The archive" in `docs/formats.md`.

use std::io::{Read, Write};
use std::path::Path;

use super::ShareError;
use super::index::{Index, LARGEST_INDEX, Wanted};
use super::members::{members, send, written};
use super::receive::receive;
use super::tape::{Head, Reader, Writer};
use crate::error::Result;
use crate::hash::Digest;
use crate::progress::Progress;
use crate::store::{Arrival, Record, Session};

const INDEX: &str = "index";
const ROOT: &str = "closure";
const LEVEL: i32 = 6;
/// A frame may ask its reader for up to 32 MiB.
const LARGEST_WINDOW_LOG: u32 = 25;

pub(super) fn write(index: &Index, root: &Path, into: impl Write) -> Result<()> {
    let mut encoder = written(zstd::Encoder::new(into, LEVEL))?;
    written(encoder.include_checksum(true))?;
    let mut tape = Writer(encoder);
    written(tape.file(INDEX, &index.encode()).and_then(|()| tape.head(&Head::folder(ROOT))))?;
    let progress = Progress::start("exporting", index.listing.blobs().len());
    send(members(&index.listing.items(), ROOT), root, &mut tape, &progress)?;
    written(tape.finish().and_then(zstd::Encoder::finish).and_then(|mut into| into.flush()))
}

pub(super) fn unzstd<'a>(from: impl Read + 'a) -> Result<impl Read + 'a, ShareError> {
    let open = || {
        let mut decoder = zstd::Decoder::new(from)?;
        decoder.window_log_max(LARGEST_WINDOW_LOG).map(|()| decoder)
    };
    open().map_err(|error| ShareError::unreadable(&error))
}

/// Takes an archive into the store, with the `record` that is made for its index.
pub(super) fn read(
    session: &Session,
    from: impl Read,
    wanted: Wanted,
    record: impl FnOnce(&Index) -> Record,
) -> Result<Digest> {
    let mut tape = Reader(unzstd(from)?);
    let index = Index::decode(&tape.file(INDEX, LARGEST_INDEX)?, wanted)?;
    tape.expect(&Head::folder(ROOT))?;
    let items = index.listing.items();
    let arrival = Arrival::new(session, &index, &items)?;
    let progress = Progress::start("importing", index.listing.blobs().len());
    receive(tape, members(&items, ROOT), &arrival, &progress)?;
    arrival.commit(record(&index)).map(|()| index.closure)
}
