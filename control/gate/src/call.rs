//! A call, and what it would touch.

use crate::shell::{self, Program, Reading};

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
        let Reading { programs, mut paths, is_opaque, .. } = reading;
        paths.extend(call.path.map(str::to_owned));
        Self { call, context, paths, programs, is_opaque }
    }
}
