//! Hides secrets in what a server sends back. The length stays, so all framing stays true.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::HeaderValue;
use memchr::memmem;

/// The state of one stream.
#[derive(Clone)]
pub(super) struct Mask {
    spellings: Arc<[Vec<u8>]>,
    /// The end of the stream so far, if that could be the start of a secret.
    held: Vec<u8>,
}

impl Mask {
    pub(super) fn new(spellings: impl Iterator<Item = Vec<u8>>) -> Self {
        Self { spellings: spellings.collect(), held: Vec::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    /// Returns whether there was anything to cover.
    fn cover(&self, text: &mut [u8]) -> bool {
        let places = |it| memmem::find_iter(text, it).map(move |at| at..at + Vec::len(it));
        let places: Vec<_> = self.spellings.iter().flat_map(places).collect();
        for place in &places {
            text[place.clone()].fill(b'*');
        }
        !places.is_empty()
    }

    /// What can be passed on, now that `chunk` has come.
    pub(super) fn pass(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut text = [&self.held, chunk].concat();
        self.cover(&mut text);
        let start_of = |spelling: &Vec<u8>| {
            let earliest = text.len().saturating_sub(spelling.len());
            (earliest..text.len()).find(|at| spelling.starts_with(&text[*at..]))
        };
        let doubtful = self.spellings.iter().filter_map(start_of).min();
        self.held = text.split_off(doubtful.unwrap_or(text.len()));
        text
    }

    /// What is left at the end of the stream.
    pub(super) fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    pub(super) fn cover_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            if self.cover(&mut bytes) {
                *value = HeaderValue::try_from(bytes).unwrap_or(HeaderValue::from_static("*"));
            }
        }
    }
}

/// A response's body, which streams as it comes.
pub(super) struct Masked {
    body: Incoming,
    mask: Mask,
    /// Set at the body's end: the trailers, if they have yet to be passed on.
    rest: Option<std::option::IntoIter<Frame<Bytes>>>,
}

impl Masked {
    pub(super) fn new(body: Incoming, mask: Mask) -> Self {
        Self { body, mask, rest: None }
    }
}

impl Body for Masked {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(rest) = &mut self.rest {
            return Poll::Ready(rest.next().map(Ok));
        }
        let mut frame = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()?;
        let data = if let Some(chunk) = frame.as_ref().and_then(Frame::data_ref) {
            self.mask.pass(chunk)
        } else {
            if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
                self.mask.cover_headers(trailers);
            }
            self.rest = Some(frame.into_iter());
            self.mask.finish()
        };
        Poll::Ready(Some(Ok(Frame::data(data.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.mask.held.is_empty() && self.rest.is_none()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_possible_start_is_held_back() {
        let mut mask = Mask::new([b"secret".into()].into_iter());
        assert_eq!(mask.pass(b"data: 1\n\n"), b"data: 1\n\n");
        assert_eq!(mask.pass(b"a sec"), b"a ");
        assert_eq!(mask.pass(b"ret, a sec"), b"******, a ");
        assert_eq!(mask.finish(), b"sec");
    }

    proptest! {
        #[test]
        fn any_cutting_gives_the_same_text(secret in "[ab]{1,5}", chunks in prop::collection::vec("[abc]{0,6}", 0..8)) {
            let mut mask = Mask::new([secret.clone().into()].into_iter());
            let mut text: Vec<_> = chunks.iter().flat_map(|chunk| mask.pass(chunk.as_bytes())).collect();
            text.extend(mask.finish());
            prop_assert_eq!(text, chunks.concat().replace(&secret, &"*".repeat(secret.len())).into_bytes());
        }
    }
}
