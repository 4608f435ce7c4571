//! Terminals that outlast whoever looks at them.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex};

use caged_protocol::{LOGIN_PATH, MAX_CHUNK};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

use super::{Command, ExitStatus, OutputStream, Process, Sandbox, Stdin, check};
use crate::error::{Error, Result};
use crate::util::lock;

const SCROLLBACK: usize = 1 << 20;
const MAX_TERMINALS: usize = 32;

/// One guest's terminals, by name.
#[derive(Default)]
pub(super) struct Terminals {
    shells: Mutex<BTreeMap<String, Arc<Shell>>>,
    /// Held while one is opened, so that two callers get the same.
    opening: tokio::sync::Mutex<()>,
}

struct Shell {
    process: Process,
    keys: tokio::sync::Mutex<Option<Stdin>>,
    size: Mutex<(u16, u16)>,
    shown: watch::Receiver<Scrollback>,
}

/// The end of all that a terminal has shown.
#[derive(Default)]
struct Scrollback {
    bytes: VecDeque<u8>,
    /// How many came before those.
    dropped: usize,
}

/// A view of a login shell. Dropping it detaches, and the shell runs on. A clone reads on its own.
#[derive(Clone)]
pub struct Terminal {
    sandbox: Sandbox,
    shell: Arc<Shell>,
    shown: watch::Receiver<Scrollback>,
    /// How many bytes this view has passed.
    position: usize,
}

impl Sandbox {
    /// Describes a login shell on a terminal of this size: bash or, failing that, sh.
    pub fn login_shell(&self, rows: u16, cols: u16) -> Command<'_> {
        let script =
            format!("export {LOGIN_PATH}=\"$PATH\"; exec \"$(command -v bash || echo sh)\" -l");
        self.shell(script).terminal(rows, cols).in_background()
    }

    /// Attaches to the terminal called `name`, first opening it if need be, and gives it this size.
    pub async fn terminal(&self, name: &str, rows: u16, cols: u16) -> Result<Terminal> {
        check::name(name)?;
        let run = self.running().await?;
        let _opening = run.terminals.opening.lock().await;
        let open = run.terminals.open();
        let shell = match open.get(name) {
            Some(shell) => Arc::clone(shell),
            None if open.len() >= MAX_TERMINALS => {
                let why = format!("the sandbox has {MAX_TERMINALS} terminals; exit one of them");
                return Err(Error::State(why));
            }
            None => Shell::new(self.login_shell(rows, cols).spawn().await?),
        };
        lock(&run.terminals.shells).insert(name.to_owned(), Arc::clone(&shell));
        let shown = shell.shown.clone();
        let terminal = Terminal { sandbox: self.clone(), shell, shown, position: 0 };
        terminal.resize(rows, cols).await.map(|()| terminal)
    }

    /// The name, rows and columns of each terminal whose shell still runs.
    pub fn terminals(&self) -> Vec<(String, u16, u16)> {
        let open = self.live_run().map(|run| run.terminals.open()).unwrap_or_default();
        let describe = |(name, shell): (_, Arc<Shell>)| {
            let (rows, cols) = *lock(&shell.size);
            (name, rows, cols)
        };
        open.into_iter().map(describe).collect()
    }
}

impl Terminals {
    fn open(&self) -> BTreeMap<String, Arc<Shell>> {
        let mut shells = lock(&self.shells);
        shells.retain(|_, shell| shell.process.try_wait().is_none());
        shells.clone()
    }
}

impl Shell {
    fn new(mut process: Process) -> Arc<Self> {
        let (sender, shown) = watch::channel(Scrollback::default());
        process.stdout.take().map(|output| tokio::spawn(fill(output, sender)));
        let keys = process.stdin.take().into();
        Arc::new(Self { process, keys, size: Mutex::default(), shown })
    }
}

async fn fill(mut output: OutputStream, scrollback: watch::Sender<Scrollback>) {
    let mut buffer = vec![0; MAX_CHUNK];
    while let Ok(len @ 1..) = output.read(&mut buffer).await {
        scrollback.send_modify(|Scrollback { bytes, dropped }| {
            let excess = (bytes.len() + len).saturating_sub(SCROLLBACK);
            *dropped += bytes.drain(..excess).len();
            bytes.extend(&buffer[..len]);
        });
    }
}

impl Terminal {
    /// Waits for output, starting with the last MiB of scrollback. Returns `None` after the shell's
    /// last. A reader that falls further behind skips ahead. It is safe to cancel.
    pub async fn read(&mut self) -> Option<Vec<u8>> {
        let is_ahead = |shown: &Scrollback| shown.dropped + shown.bytes.len() > self.position;
        let shown = self.shown.wait_for(is_ahead).await.ok()?;
        let start = self.position.saturating_sub(shown.dropped);
        let output: Vec<_> = shown.bytes.range(start..).take(MAX_CHUNK).copied().collect();
        self.position = shown.dropped + start + output.len();
        Some(output)
    }

    /// Types into it.
    pub async fn write(&self, keys: &[u8]) -> Result<()> {
        self.sandbox.running().await?;
        if let Some(stdin) = &mut *self.shell.keys.lock().await {
            // As on any terminal, keys that come after the shell's end go nowhere.
            let _ = stdin.write_all(keys).await;
        }
        Ok(())
    }

    /// Resizes it, for all who look.
    pub async fn resize(&self, rows: u16, cols: u16) -> Result<()> {
        *lock(&self.shell.size) = (rows, cols);
        self.shell.process.resize(rows, cols).await
    }

    /// Waits for the shell to end.
    pub async fn wait(&self) -> Result<ExitStatus> {
        self.shell.process.wait().await
    }
}

impl fmt::Debug for Terminal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Terminal").field("sandbox", &self.sandbox).finish_non_exhaustive()
    }
}
