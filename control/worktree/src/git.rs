//! Runs git in one folder, on either side.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::ops::Deref;
use std::{fmt, thread};

use crate::{Error, Exit, Local, Process, Runner, Side};

/// The longest answer that is kept in memory: a listing of some two million files.
const MAX_ANSWER: u64 = 256 << 20;

/// Linux opens no longer path, so only a lying guest names one.
pub const MAX_PATH: usize = 4096;

/// On the host no hook or monitor runs, and a scratch index leaves no shared half behind. A folder
/// that only looks like a repository may have come with a clone, and its settings name programs.
const HOST_SETTINGS: [&str; 5] = [
    "safe.bareRepository=explicit",
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
];

/// An object's id. It is only hex digits, so even a guest's is safe as an argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Oid(String);

impl Oid {
    pub fn parse(text: &str) -> Option<Self> {
        let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && matches!(text.len(), 40 | 64)).then(|| Self(text.into()))
    }
}

impl Deref for Oid {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Git, in one folder of one machine.
#[derive(Clone)]
pub struct Git<'a> {
    runner: &'a dyn Runner,
    pub side: Side,
    pub folder: String,
    env: BTreeMap<String, String>,
}

impl<'a> Git<'a> {
    pub fn host(folder: &str) -> Self {
        Self::new(&Local, Side::Host, folder.into())
    }

    pub fn guest(runner: &'a dyn Runner, folder: &str) -> Self {
        Self::new(runner, Side::Guest, folder.into())
    }

    fn new(runner: &'a dyn Runner, side: Side, folder: String) -> Self {
        // Some of git's messages are matched.
        Self { runner, side, folder, env: [("LC_ALL".into(), "C".into())].into() }
    }

    /// Git in a folder below this one, without this one's variables.
    pub fn below(&self, path: &str) -> Self {
        self.at(&format!("{}/{path}", self.folder))
    }

    /// Git in another folder of the same machine, without this one's variables.
    pub fn at(&self, folder: &str) -> Self {
        Self::new(self.runner, self.side, folder.into())
    }

    pub fn with_env(&self, name: &str, value: &str) -> Self {
        let mut git = self.clone();
        git.env.insert(name.into(), value.into());
        git
    }

    pub fn call(&self, args: &[&str]) -> Call<'_> {
        let settings = HOST_SETTINGS.iter().filter(|_| self.side == Side::Host);
        let mut argv = vec!["git", "-C", &self.folder];
        argv.extend(settings.flat_map(|setting| ["-c", setting]));
        let name = format!("git {}", args.first().unwrap_or(&""));
        Call { name, ..self.program(&[&argv, args].concat()) }
    }

    /// Another program on the same machine. It does not start in the folder.
    pub fn program(&self, argv: &[&str]) -> Call<'_> {
        let argv: Vec<_> = argv.iter().map(|&word| word.to_owned()).collect();
        Call { git: self, name: argv.first().cloned().unwrap_or_default(), argv, input: Vec::new() }
    }

    pub fn oid(&self, text: &str) -> Result<Oid, Error> {
        Oid::parse(text).ok_or(Error::Nonsense(self.side))
    }
}

/// A command that has not run yet.
pub struct Call<'a> {
    git: &'a Git<'a>,
    name: String,
    argv: Vec<String>,
    input: Vec<u8>,
}

impl Call<'_> {
    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn run(&self) -> Result<(), Error> {
        self.bytes().map(drop)
    }

    pub fn bytes(&self) -> Result<Vec<u8>, Error> {
        let (exit, output) = self.outcome()?;
        self.check(&exit).map(|()| output)
    }

    pub fn text(&self) -> Result<String, Error> {
        self.bytes().map(|output| text(&output))
    }

    pub fn oid(&self) -> Result<Oid, Error> {
        self.git.oid(&self.text()?)
    }

    /// The answer to a question, for which the exit code 1 means "no" or "none".
    pub fn answer(&self) -> Result<Option<String>, Error> {
        match self.outcome()? {
            (Exit { code: 1, .. }, _) => Ok(None),
            (exit, output) => self.check(&exit).map(|()| Some(text(&output))),
        }
    }

    /// The output of a command that is allowed to fail.
    pub fn attempt(&self) -> Result<Option<String>, Error> {
        self.outcome().map(|(exit, output)| (exit.code == 0).then(|| text(&output)))
    }

    pub fn outcome(&self) -> Result<(Exit, Vec<u8>), Error> {
        let mut output = Vec::new();
        let exit = self.stream(&mut self.input.as_slice(), &mut Limited::new(&mut output))?;
        Ok((exit, output))
    }

    pub fn write_to(&self, output: &mut (dyn Write + Send)) -> Result<(), Error> {
        self.check(&self.stream(&mut self.input.as_slice(), output)?)
    }

    /// Runs it on what `produce` writes meanwhile.
    pub fn read_from(
        &self,
        produce: impl FnOnce(&mut io::PipeWriter) -> Result<(), Error> + Send,
    ) -> Result<(), Error> {
        let (mut reader, mut writer) = io::pipe().map_err(|source| self.unrunnable(source))?;
        thread::scope(|scope| {
            let producer = scope.spawn(move || produce(&mut writer));
            let consumed = self.stream(&mut reader, &mut Limited::new(io::sink()));
            drop(reader);
            match producer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                // The consumer gave up first, so it knows why.
                Err(Error::Run { source, .. } | Error::Io { source, .. })
                    if source.kind() == io::ErrorKind::BrokenPipe => {}
                produced => produced?,
            }
            self.check(&consumed?)
        })
    }

    pub fn check(&self, exit: &Exit) -> Result<(), Error> {
        if exit.code == 0 {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&exit.stderr);
        let is_noise = |line: &&str| line.is_empty() || line.starts_with("hint:");
        let lines: Vec<_> = said.lines().map(str::trim).filter(|line| !is_noise(line)).collect();
        let message = match lines.as_slice() {
            [] => format!("exit code {}", exit.code),
            [.., _, _, _, _] => lines[lines.len() - 4..].join(" "),
            _ => lines.join(" "),
        };
        let (command, side) = (self.name.clone(), self.git.side);
        Err(Error::Failed { command, side, message: format!("{message:.800}") })
    }

    fn stream(
        &self,
        stdin: &mut (dyn Read + Send),
        stdout: &mut (dyn Write + Send),
    ) -> Result<Exit, Error> {
        let process = Process { argv: &self.argv, env: &self.git.env, stdin, stdout };
        let exit = self.git.runner.run(process).map_err(|source| self.unrunnable(source))?;
        match (exit.code, self.name.starts_with("git "), self.git.side) {
            (Exit::NOT_FOUND, true, Side::Host) => Err(Error::NoGitOnHost),
            (Exit::NOT_FOUND, true, Side::Guest) => Err(Error::NoGitInGuest),
            _ => Ok(exit),
        }
    }

    fn unrunnable(&self, source: io::Error) -> Error {
        Error::Run { command: self.name.clone(), side: self.git.side, source }
    }
}

/// A writer that fails past [`MAX_ANSWER`] bytes.
pub struct Limited<W> {
    inner: W,
    left: u64,
}

impl<W> Limited<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, left: MAX_ANSWER }
    }
}

impl<W: Write> Write for Limited<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let left = self.left.checked_sub(bytes.len() as u64);
        self.left = left.ok_or_else(|| io::Error::other("its answer is longer than 256 MiB"))?;
        self.inner.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// The records in the output of a command with `-z`.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}

pub fn text(output: &[u8]) -> String {
    String::from_utf8_lossy(output.strip_suffix(b"\n").unwrap_or(output)).into_owned()
}
