//! A session as one page that replays it, and asks nothing of any server.
//!
//! Its data is JSON in script elements that do not run. The policy lets only the dashboard's own
//! script run, by its hash.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use caged::{Engine, Event, EventKind, Source};
use caged_api::Session;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use crate::dashboard::{Dashboard, digest};
use crate::wire;

const PAGE: u32 = 1000;
const BUFFER: usize = 64 << 10;

type Result<T> = std::result::Result<T, caged::Error>;

/// What we need of the blob that a call to a model names.
#[derive(Deserialize)]
struct Manifest {
    prompt: Vec<String>,
}

struct Page<'a, W: Write> {
    engine: &'a Engine,
    session: &'a Session,
    out: BufWriter<W>,
    blobs: HashSet<String>,
}

/// It blocks, so call it on one of the runtime's threads for that.
pub fn write(
    engine: &Engine,
    session: &Session,
    dashboard: Dashboard,
    out: impl Write,
) -> Result<()> {
    let out = BufWriter::with_capacity(BUFFER, out);
    let mut page = Page { engine, session, out, blobs: HashSet::new() };
    let (script, style) =
        (inline_script(dashboard.offline_js), dashboard.app_css.replace("</", "<\\/"));
    let hash = digest(&script);
    page.put(&format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
        <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; \
        script-src 'sha256-{hash}'; style-src 'unsafe-inline'; img-src blob:; \
        base-uri 'none'; form-action 'none'\">\n\
        <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
        <title>Caged replay</title>\n<style>{style}</style>\n</head>\n<body>\n\
        <div id=\"app\"></div>\n<noscript>The replay needs JavaScript.</noscript>\n"
    ))?;
    page.put_json("id=\"session\"", session)?;
    page.put_events()?;
    page.put(&format!("<script>{script}</script>\n</body>\n</html>\n"))?;
    page.out.flush().map_err(unwritten)
}

impl<W: Write> Page<'_, W> {
    /// Only those that the session's description counts. An active one may have more by now.
    fn put_events(&mut self) -> Result<()> {
        let Session { id, event_count, .. } = self.session;
        let mut after = 0;
        loop {
            let limit = u32::try_from(event_count.saturating_sub(after)).unwrap_or(PAGE).min(PAGE);
            let events = Handle::current().block_on(self.engine.events(id, after, limit))?;
            let last = events.last().map(|event| event.sequence);
            events.iter().try_for_each(|event| self.put_blobs_of(event))?;
            self.put_json(
                "class=\"events\"",
                &Vec::from_iter(events.into_iter().map(wire::event)),
            )?;
            match last {
                Some(last) if last < *event_count => after = last,
                _ => return Ok(()),
            }
        }
    }

    fn put_blobs_of(&mut self, event: &Event) -> Result<()> {
        let name = event.data["blob"].as_str().filter(|_| event.source != Source::Client);
        let Some(name) = name else { return Ok(()) };
        self.put_blob(name)?;
        if event.kind == EventKind::LlmCall {
            let manifest: Manifest = serde_json::from_slice(&self.blob(name)?).map_err(|_| {
                caged::Error::Tampered(format!(
                    "the blob of event {} lists no prompt",
                    event.sequence
                ))
            })?;
            manifest.prompt.iter().try_for_each(|piece| self.put_blob(piece))?;
        }
        Ok(())
    }

    fn put_blob(&mut self, name: &str) -> Result<()> {
        if !self.blobs.insert(name.to_owned()) {
            return Ok(());
        }
        // A blob is found only by a name in hex, which is safe in an attribute.
        let data = self.blob(name)?;
        self.put_json(&format!("id=\"blob-{name}\""), &BASE64_STANDARD.encode(data))
    }

    fn blob(&self, name: &str) -> Result<Vec<u8>> {
        Handle::current().block_on(self.engine.blob(&self.session.id, name))
    }

    /// With no `<`, nothing in it can close the element, or open a comment that hides its end.
    fn put_json(&mut self, attribute: &str, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value).expect("a message has only strings for keys");
        let json = json.replace('<', "\\u003c");
        self.put(&format!("<script type=\"application/json\" {attribute}>{json}</script>\n"))
    }

    fn put(&mut self, text: &str) -> Result<()> {
        self.out.write_all(text.as_bytes()).map_err(unwritten)
    }
}

/// The same program, in text that HTML leaves as it is. These occur only in its strings and patterns.
fn inline_script(script: &str) -> String {
    let (lower, mut inline) = (script.to_ascii_lowercase(), String::new());
    let mut done = 0;
    for (at, _) in lower.match_indices('<') {
        if ["<!--", "</script"].iter().any(|markup| lower[at..].starts_with(markup)) {
            inline.extend([&script[done..at], "\\x3C"]);
            done = at + 1;
        }
    }
    (inline + &script[done..]).replace("\r\n", "\n")
}

fn unwritten(error: io::Error) -> caged::Error {
    caged::Error::Record(error.into())
}
