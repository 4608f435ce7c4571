//! A call, and what it would touch.

use caged_trust::resolve;

use crate::shell::{self, Program};

/// The longest path that Linux opens.
const MAX_PATH: usize = 4096;

/// The parts of a call that rules look at.
#[derive(Clone, Copy, Debug, Default)]
pub struct Call<'a> {
    /// The tool's name.
    pub tool: &'a str,
    /// The absolute path of the file that it names.
    pub path: Option<&'a str>,
    /// The shell line that it runs.
    pub command: Option<&'a str>,
    /// The absolute path of the folder that this runs in.
    pub cwd: &'a str,
    /// The host that it contacts, in lower case.
    pub host: Option<&'a str>,
}

/// What rules know of the sandbox.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The absolute path of its project.
    pub workspace: &'a str,
    /// Globs over the absolute paths of its sensitive files.
    pub secret_paths: &'a [String],
    /// Its trust score.
    pub trust: u8,
}

pub struct Facts<'a> {
    pub call: &'a Call<'a>,
    pub context: &'a Context<'a>,
    /// Its path, and each word of its command as if that were one.
    pub paths: Vec<String>,
    pub programs: Vec<Program>,
    /// Whether its command is too long or too deep to be read, and so may do anything.
    pub is_opaque: bool,
}

impl<'a> Facts<'a> {
    pub fn of(call: &'a Call<'a>, context: &'a Context<'a>) -> Self {
        let reading = call.command.map(|line| shell::read(line, call.cwd)).unwrap_or_default();
        let words = reading.files.iter().filter(|(_, word)| word.len() < MAX_PATH);
        let paths = words.flat_map(|(cwd, word)| {
            // As in `--file=.env` and `curl -d @.env`.
            let value = word.rsplit(['=', '@']).next().filter(|value| value != word);
            [word.as_str()].into_iter().chain(value).map(|path| match path.strip_prefix("~/") {
                Some(path) => resolve("/root", path),
                None => resolve(cwd, path),
            })
        });
        let paths = paths.chain(call.path.map(str::to_owned)).collect();
        Self { call, context, paths, programs: reading.programs, is_opaque: reading.is_opaque }
    }
}
