//! Answers that arrive line by line: updates on long work, and live events.

use std::io;

use anyhow::{Context, Result, bail};
use caged_api::{Event, UPDATES, Update};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::ACCEPT;
use serde::de::DeserializeOwned;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::request::{LOST, Request};
use crate::progress::ProgressLine;

/// Far more than any event or update takes.
const MAX_LINE: usize = 16 << 20;

struct Lines(BoxStream<'static, Result<String>>);

impl Lines {
    async fn open(request: Request<'_>, media_type: &str) -> Result<Self> {
        let body = request.header(ACCEPT, media_type).response().await?.bytes_stream();
        let body = StreamReader::new(body.map_err(io::Error::other));
        let lines = FramedRead::new(body, LinesCodec::new_with_max_length(MAX_LINE));
        Ok(Self(lines.map(|line| line.ok().context(LOST)).boxed()))
    }

    /// Both kinds of answer announce their end, so running out of lines is an error.
    async fn next(&mut self) -> Result<String> {
        self.0.next().await.context(LOST)?
    }
}

/// Keeps a request open. An ephemeral sandbox is destroyed when its lease is dropped.
pub struct Lease {
    _answer: Lines,
}

/// A stream of server-sent events.
pub struct Events(Lines);

impl Request<'_> {
    /// Fetches the result of long work, and shows its progress meanwhile.
    pub async fn watch<T: DeserializeOwned>(self, progress: &ProgressLine) -> Result<T> {
        self.lease(progress).await.map(|(result, _)| result)
    }

    /// As [`Self::watch`], but the request stays open.
    pub async fn lease<T: DeserializeOwned>(self, progress: &ProgressLine) -> Result<(T, Lease)> {
        let work = async {
            let mut lines = Lines::open(self, UPDATES).await?;
            loop {
                match parse(&lines.next().await?)? {
                    Update::Step { name } => progress.step(&name),
                    Update::Advance { done, total } => progress.advance(done, total),
                    Update::Output { line } => progress.output(&line),
                    Update::Alive => {}
                    Update::Done { result } => return Ok((result, Lease { _answer: lines })),
                    Update::Failed { mut problem } => {
                        problem.output = problem.output.filter(|_| !progress.has_kept_output());
                        bail!(problem);
                    }
                }
            }
        };
        progress.during(work).await
    }

    pub async fn events(self) -> Result<Events> {
        Lines::open(self, "text/event-stream").await.map(Events)
    }
}

impl Events {
    /// Returns `None` once there will be no more.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            // The server writes each event's JSON on one line, after the event's name.
            match self.0.next().await?.split_once(':') {
                Some(("event", name)) if name.trim() == "end" => return Ok(None),
                Some(("data", event)) if event.trim_start().starts_with("{\"") => {
                    return parse(event).map(Some);
                }
                _ => {}
            }
        }
    }
}

pub(super) fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).context("the server sent a message that this version cannot read")
}
