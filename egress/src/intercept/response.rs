//! A server's response as the guest may see it: decoded, and without real values.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use caged_meter::Decoder;
use hyper::body::{Body, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::http::response::Parts;
use hyper::{HeaderMap, Response, Version};

use super::allowance::Share;
use super::mask::Mask;
use super::{Error, explain, headers};
use crate::event::Report;

/// A decoder is fed this little at once, since a small input can have a huge output.
const ENCODED_STEP: usize = 4 << 10;

#[derive(Debug, thiserror::Error)]
#[error("its response has an encoding that cannot be read")]
pub struct Unreadable;

pub struct Screened {
    body: Incoming,
    /// What has arrived, and is not decoded yet.
    encoded: Bytes,
    decoder: Option<Decoder>,
    mask: Mask,
    /// Whether only the connection's end says where the body's is.
    is_unframed: bool,
    /// Once the data has ended: the trailers, if they have yet to go on.
    end: Option<Option<HeaderMap>>,
    report: Rc<Report>,
    _slot: Rc<Share>,
}

/// What cannot be read passes as it is, unless it `must_read`.
pub fn screen(
    response: Response<Incoming>,
    mask: Mask,
    must_read: bool,
    report: &Rc<Report>,
    slot: Rc<Share>,
) -> Result<Response<Screened>, Unreadable> {
    let (mut head, body) = response.into_parts();
    // hyper undoes no other, and the header does not go on.
    if headers::items(&head.headers, TRANSFER_ENCODING)
        .any(|it| !it.eq_ignore_ascii_case(b"chunked"))
    {
        return Err(Unreadable);
    }
    let decoder = match decoder_for(&head.headers) {
        _ if body.is_end_stream() => None,
        Err(_) if must_read => return Err(Unreadable),
        decoder => decoder.ok().filter(|decoder| !decoder.is_identity()),
    };
    let is_framed =
        [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|it| head.headers.contains_key(it));
    let is_unframed = head.version < Version::HTTP_2 && !is_framed;
    if decoder.is_some() {
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
    }
    screen_head(&mut head, &mask);
    let (encoded, report) = (Bytes::new(), Rc::clone(report));
    let body =
        Screened { body, encoded, decoder, mask, is_unframed, end: None, report, _slot: slot };
    Ok(Response::from_parts(head, body))
}

pub fn screen_head(head: &mut Parts, mask: &Mask) {
    head.version = Version::HTTP_11;
    head.extensions.remove::<ReasonPhrase>();
    headers::clean_response(&mut head.headers);
    mask.headers(&mut head.headers);
}

/// Fails for several encodings, one over the other.
pub fn decoder_for(headers: &HeaderMap) -> io::Result<Decoder> {
    let encodings = Vec::from_iter(headers::items(headers, CONTENT_ENCODING)).join(&b',');
    Decoder::for_encoding(Some(&String::from_utf8_lossy(&encodings)))
}

fn is_bare_close(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|it| it.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl Screened {
    fn poll_screened(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        loop {
            if let Some(trailers) = &mut self.end {
                return Poll::Ready(Ok(trailers.take().map(Frame::trailers)));
            }
            let data = match &mut self.decoder {
                Some(decoder) if !self.encoded.is_empty() => {
                    let step = self.encoded.split_to(self.encoded.len().min(ENCODED_STEP));
                    self.mask.push(decoder.push(step)?)
                }
                _ => {
                    match ready!(Pin::new(&mut self.body).poll_frame(context)).transpose() {
                        // Many servers close without ending TLS first, and clients bear it.
                        Err(error) if self.is_unframed && is_bare_close(&error) => self.take(None),
                        frame => self.take(frame?),
                    }
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Ok(Some(Frame::data(data))));
            }
        }
    }

    /// Returns the data that can go on now.
    fn take(&mut self, frame: Option<Frame<Bytes>>) -> Bytes {
        match frame.map(Frame::into_data) {
            Some(Ok(data)) if self.decoder.is_none() => self.mask.push(data),
            Some(Ok(data)) => {
                self.encoded = data;
                Bytes::new()
            }
            last => {
                let mut trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                trailers.iter_mut().for_each(|trailers| self.mask.headers(trailers));
                self.end = Some(trailers);
                self.mask.flush()
            }
        }
    }
}

impl Body for Screened {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let screened = ready!(self.poll_screened(context)).map_err(|error| {
            let reason = self.mask.text(&format!("the response broke off: {}", explain(&*error)));
            self.report.fail(&reason);
            reason.into()
        });
        Poll::Ready(screened.transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
            && self.encoded.is_empty()
            && self.mask.holds_nothing()
            && !matches!(self.end, Some(Some(_)))
    }
}
