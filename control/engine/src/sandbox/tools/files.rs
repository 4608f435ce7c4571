//! The tools for files. None follows a link unasked, so that the gate sees every real path.

use std::io;

use caged_protocol::{FileTask, Match};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};

use super::gate::Rules;
use super::{MAX_TEXT, ToolResult, Toolbox};
use crate::error::{Error, Result};
use crate::sandbox::check;
use crate::sandbox::files::Work;
use crate::{FileInfo, FileKind};

/// The most that is read into memory: of a file to edit, a listing, or a search's matches.
const MAX_HELD: usize = 8 << 20;

impl Toolbox {
    pub(super) async fn read(
        &self,
        path: &str,
        offset: Option<u64>,
        limit: Option<u64>,
    ) -> Result<ToolResult> {
        let work = self.work("read", path).await?;
        let mut process = work.start(FileTask::Read { path: work.path.clone() }).await?;
        let contents =
            process.stdout.take().ok_or_else(|| work.failed(io::ErrorKind::BrokenPipe.into()))?;
        let first = offset.unwrap_or(1).max(1);
        let last = limit.map_or(u64::MAX, |limit| (first - 1).saturating_add(limit));
        let lines = Lines::read(BufReader::new(contents), first, last).await;
        let Lines { bytes, next, is_last } = lines.map_err(|error| work.failed(error))?;
        if is_last {
            work.check(process.wait().await?)?;
        }
        if bytes.contains(&0) {
            return Ok(ToolResult::error("it is not text; look at it with a program, such as od"));
        }
        if bytes.is_empty() && is_last && first > 1 {
            return Ok(ToolResult::error(format!("it ends before line {first}")));
        }
        let note = match next {
            _ if is_last || next > last => String::new(),
            _ if next > first => format!("[Cut. Go on with offset {next}.]"),
            _ => format!("\n[Line {next} is cut. Read the rest of it with terminal_exec.]"),
        };
        Ok(ToolResult::ok(String::from_utf8_lossy(&bytes) + &*note))
    }

    pub(super) async fn write(&self, path: &str, content: &str) -> Result<ToolResult> {
        let (work, len) = (self.work("write", path).await?, content.len());
        work.write(content.as_bytes(), len as u64, None).await?;
        Ok(ToolResult::ok(format!("Wrote {len} bytes to {}", work.path.display())))
    }

    pub(super) async fn edit(
        &self,
        path: &str,
        (old, new): (&str, &str),
        all: bool,
    ) -> Result<ToolResult> {
        let _turn = self.sandbox.0.workbench.editing.lock().await;
        let work = self.work("edit", path).await?;
        let Ok(text) =
            String::from_utf8(work.collect(FileTask::Read { path: work.path.clone() }).await?)
        else {
            return Ok(ToolResult::error("it is not UTF-8 text; change it with a program"));
        };
        let count = text.matches(old).count();
        let refusal = match count {
            _ if old.is_empty() => {
                "old_text is empty; to replace a whole file, use filesystem_write".into()
            }
            0 => {
                "old_text is not in the file; read it again, and copy the text with its white space"
                    .into()
            }
            2.. if !all => format!(
                "old_text occurs {count} times; add the lines around it, or set replace_all"
            ),
            _ if count.saturating_mul(new.len()) > MAX_HELD => {
                "the file would grow too much; use a program".into()
            }
            _ => {
                let text = text.replace(old, new);
                work.write(text.as_bytes(), text.len() as u64, None).await?;
                return Ok(ToolResult::ok(format!("Replaced {count} in {}", work.path.display())));
            }
        };
        Ok(ToolResult::error(refusal))
    }

    pub(super) async fn list_folder(&self, path: &str, offset: usize) -> Result<ToolResult> {
        let describe = |FileInfo { name, kind, size, .. }: FileInfo| match kind {
            FileKind::Directory => format!("{}/", name.display()),
            FileKind::File => format!("{} ({size} bytes)", name.display()),
            FileKind::Symlink => format!("{} (link)", name.display()),
            _ => name.display().to_string(),
        };
        let entries = self.work("list", path).await?.list().await?;
        let rest = |shown| format!("[Cut. Go on with offset {}.]", offset + shown);
        Ok(listing(
            entries.into_iter().skip(offset).map(describe),
            "The folder has no entries",
            rest,
        ))
    }

    pub(super) async fn search(
        &self,
        path: &str,
        glob: String,
        text: Option<String>,
    ) -> Result<ToolResult> {
        let (root, glob) = (self.locate(path), glob.trim_start_matches("./").to_owned());
        check::glob(&glob)?;
        if glob.starts_with('/') {
            return Ok(ToolResult::error("the pattern leads from a folder; give that as path"));
        }
        let work = self.work("search", path).await?;
        let found: Vec<Match> =
            work.receive(FileTask::Search { path: work.path.clone(), glob, text }).await?;
        let is_cut = found.len() >= Match::MAX_COUNT;
        let mut lines: Vec<_> = Rules::consult(&self.sandbox, move |rules| {
            let describe = |Match { path, line }| match line {
                None => Some(path),
                // Even to name it would say that it holds the text.
                Some(_) if !rules.shows(&caged_trust::resolve(&root, &path)) => None,
                Some((number, line)) => Some(format!("{path}:{number}: {line}")),
            };
            found.into_iter().take(Match::MAX_COUNT).filter_map(describe).collect()
        })
        .await?;
        let rest = |_| "[Cut. Narrow the pattern or the path to see the rest.]".to_owned();
        lines.extend(is_cut.then(|| rest(0)));
        Ok(listing(lines, "Nothing matches", rest))
    }

    /// With `rm`, so that it has the record and the score that it would have from inside.
    pub(super) async fn delete(&self, path: &str, recursive: bool) -> Result<ToolResult> {
        let path = self.locate(path);
        self.work("enter", &format!("{path}/..")).await?.inspect().await?;
        let remove =
            self.sandbox.command("rm").args([if recursive { "-r" } else { "-d" }, "--", &path]);
        let result = self.finish(remove, None, None).await?;
        Ok(if result.is_error { result } else { ToolResult::ok(format!("Deleted {path}")) })
    }

    /// Where a call's path leads, if its `error` says that there is a link in that.
    pub(super) async fn follow_link(
        &self,
        tool: &str,
        arguments: &Value,
        error: &Error,
    ) -> Option<String> {
        if !matches!(error, Error::Guest { error, .. } if error.raw_os_error() == Some(libc::ELOOP))
        {
            return None;
        }
        let path = self.locate(arguments["path"].as_str().unwrap_or_default());
        let real = match path.rsplit_once('/').filter(|_| tool == "filesystem_delete") {
            // It is the link that goes, and not its target.
            Some((folder, name)) => {
                format!("{}/{name}", self.sandbox.real_path(folder).await.ok()?)
            }
            None => self.sandbox.real_path(&path).await.ok()?,
        };
        (real != path).then_some(real)
    }

    async fn work(&self, verb: &'static str, path: &str) -> Result<Work> {
        let mut work = self.sandbox.direct_work(verb, &self.locate(path)).await?;
        work.limit = MAX_HELD;
        Ok(work)
    }
}

/// Whole lines of a file, unless the first alone is too long.
struct Lines {
    bytes: Vec<u8>,
    /// The number of the first line that is not whole in them.
    next: u64,
    /// Whether the file ends there.
    is_last: bool,
}

impl Lines {
    async fn read(mut file: impl AsyncBufRead + Unpin, first: u64, last: u64) -> io::Result<Self> {
        let (mut bytes, mut next, mut whole) = (Vec::new(), 1, 0);
        loop {
            let chunk = file.fill_buf().await?;
            if chunk.is_empty() || next > last {
                return Ok(Self { bytes, next, is_last: chunk.is_empty() });
            }
            let end = memchr::memchr(b'\n', chunk);
            let len = end.map_or(chunk.len(), |end| end + 1);
            if next >= first {
                bytes.extend_from_slice(&chunk[..len]);
            }
            if bytes.len() > MAX_TEXT {
                bytes.truncate(if whole > 0 { whole } else { MAX_TEXT });
                return Ok(Self { bytes, next, is_last: false });
            }
            if end.is_some() {
                (next, whole) = (next + 1, bytes.len());
            }
            file.consume(len);
        }
    }
}

/// As many lines as fit. `rest` says how to get the others, given how many are shown.
fn listing(
    lines: impl IntoIterator<Item = String>,
    when_empty: &str,
    rest: impl FnOnce(usize) -> String,
) -> ToolResult {
    let mut text = String::new();
    for (shown, line) in lines.into_iter().enumerate() {
        if text.len() + line.len() > MAX_TEXT {
            return ToolResult::ok(text + &rest(shown));
        }
        text += &(line + "\n");
    }
    ToolResult::ok(if text.is_empty() { when_empty } else { &text })
}
