//! Works out which program a start really runs, and reads its arguments.

use crate::Start;
use crate::names::{INTERPRETERS, Names, SHELLS};
use crate::paths::{self, Origin, Workspace};

/// One file that is many programs, and tells them apart by `argv[0]`.
const MULTI_CALL: Names = Names("busybox coreutils pg_wrapper rustup toybox");

/// Agents that hold a search tool, and start themselves again under its name.
const SEARCH_HOSTS: Names = Names("claude codex");

/// Where the code that runs comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source<'a> {
    /// The executable, which may be a script with a `#!` line.
    Executable,
    /// A file or a module that an interpreter is given.
    Script,
    /// An argument, as in `python -c`.
    Inline(&'a str),
    /// Standard input.
    Input,
    /// Another descriptor, as in `bash <(…)`.
    Descriptor,
}

pub struct Invocation<'a> {
    /// The program or, for an interpreter that runs an installed tool, the tool.
    pub name: &'a str,
    /// What its caller called it.
    pub alias: &'a str,
    /// What follows the program, or the interpreter's script.
    pub args: &'a [String],
    /// The executable or the script. It is empty if the search of `PATH` was not seen.
    pub file: String,
    pub origin: Origin,
    pub source: Source<'a>,
    pub is_shell: bool,
    pub stdin_file: Option<&'a str>,
    cwd: &'a str,
}

impl<'a> Invocation<'a> {
    pub fn new(start: &Start<'a>, workspace: &Workspace) -> Self {
        let (first, args) = split(start.argv);
        let mut call = Self {
            name: "",
            // A login shell's starts with a dash.
            alias: paths::name(first).trim_start_matches('-'),
            args,
            file: String::new(),
            origin: Origin::System,
            source: Source::Executable,
            is_shell: false,
            stdin_file: start.stdin_file,
            cwd: start.cwd.unwrap_or("/"),
        };
        match start.executable {
            None if !first.contains('/') => call.name = tool_name(first),
            file => call.run_file(file.unwrap_or(first), workspace),
        }
        if call.name.starts_with("ld-linux") || call.name.starts_with("ld-musl") {
            let file = call.shift();
            call.alias = paths::name(file);
            call.run_file(file, workspace);
        }
        if MULTI_CALL.has(call.name) {
            call.name = if call.alias == call.name { call.shift() } else { call.alias };
        } else if SEARCH_HOSTS.has(call.name) && matches!(call.alias, "rg" | "ugrep") {
            call.name = "rg";
        }
        call.is_shell = SHELLS.has(call.name);
        if call.is_shell || INTERPRETERS.has(call.name) {
            call.read_interpreter(workspace);
        }
        call
    }

    fn run_file(&mut self, file: &'a str, workspace: &Workspace) {
        self.file = self.resolve(file);
        let origin = workspace.origin(&self.file);
        self.origin = self.origin.min(origin);
        self.name = if origin >= Origin::Installed { tool_name(file) } else { paths::name(file) };
    }

    fn shift(&mut self) -> &'a str {
        let (first, rest) = split(self.args);
        self.args = rest;
        first
    }

    /// Reads an interpreter's own flags, up to whatever gives it code.
    fn read_interpreter(&mut self, workspace: &Workspace) {
        let (inline, valued) = match self.name {
            _ if self.is_shell => ("c", Names("-o +o -O +O --init-file --rcfile")),
            "python" | "pypy" => ("c", Names("-W -X")),
            "php" => ("r", Names("-c -d")),
            "perl" | "ruby" | "lua" => ("eE", Names("-I -r")),
            _ => ("ep", Names("-r --env-file --import --loader --require")),
        };
        let (all, is_python) = (self.args, matches!(self.name, "python" | "pypy"));
        let (mut is_inline, mut reads_input) = (false, false);
        let operand = loop {
            match self.shift() {
                "--" => break self.shift(),
                "-m" if is_python => return self.run_module(),
                "--eval" | "--print" | "eval" if !self.is_shell => is_inline = true,
                "--test" | "--version" | "--help" => return self.args = all,
                flag if valued.has(flag) => drop(self.shift()),
                flag if flag.starts_with("--") => {}
                flag if flag.len() > 1 && flag.starts_with(['-', '+']) => {
                    let letters = flag.get(1..).unwrap_or_default();
                    if let Some(code) = letters.strip_prefix('c').filter(|_| is_python)
                        && !code.is_empty()
                    {
                        return self.source = Source::Inline(code);
                    }
                    if self.is_shell {
                        is_inline |= letters.contains('c');
                        reads_input |= letters.contains('s');
                        // As in `-euo pipefail`.
                        letters.ends_with('o').then(|| self.shift());
                    } else {
                        is_inline |= letters.ends_with(|letter| inline.contains(letter));
                    }
                }
                operand => break operand,
            }
        };
        self.source = match operand {
            code if is_inline => Source::Inline(code),
            _ if reads_input => Source::Input,
            "" | "-" | "/dev/stdin" | "/dev/fd/0" => Source::Input,
            _ if operand.starts_with("/dev/fd/") || operand.starts_with("/proc/self/fd/") => {
                Source::Descriptor
            }
            // These two also take commands, as in `bun install`.
            _ if matches!(self.name, "bun" | "deno") && !operand.contains(['.', '/']) => {
                return self.args = all;
            }
            script => return self.run_script(script, workspace),
        };
    }

    fn run_module(&mut self) {
        self.source = Source::Script;
        let module = self.shift();
        self.name = module.split('.').next().unwrap_or(module);
    }

    fn run_script(&mut self, script: &'a str, workspace: &Workspace) {
        let interpreter = self.name;
        self.source = Source::Script;
        self.run_file(script, workspace);
        if self.origin < Origin::Installed {
            self.name = interpreter;
        }
    }

    pub fn resolve(&self, path: &str) -> String {
        paths::resolve(self.cwd, path)
    }

    /// The same program, with only the arguments that follow its `command`.
    pub fn after(&self, command: &str) -> Self {
        let args = self.args.splitn(2, |arg| arg == command).nth(1).unwrap_or_default();
        Self { args, file: self.file.clone(), ..*self }
    }

    /// The flags before any `--`.
    pub fn flags(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let args = self.args.iter().map(String::as_str).take_while(|arg| *arg != "--");
        args.filter(|arg| arg.len() > 1 && arg.starts_with('-'))
    }

    /// Whether one of these letters is a flag, alone or among others, or `long` is given.
    pub fn has_flag(&self, letters: &str, long: &str) -> bool {
        self.flags().any(|flag| match flag.strip_prefix("--") {
            Some(name) => name.split('=').next() == Some(long),
            None => flag.contains(|letter| letters.contains(letter)),
        })
    }

    /// What is neither a flag, nor the value after one of the `valued`.
    pub fn operands(&self, valued: Names) -> impl Iterator<Item = &'a str> + use<'a> {
        let (mut flags_ended, mut is_value) = (false, false);
        self.args.iter().map(String::as_str).filter(move |&arg| {
            if flags_ended {
                return true;
            }
            if std::mem::take(&mut is_value) {
                return false;
            }
            let is_flag = arg.len() > 1 && arg.starts_with('-');
            (flags_ended, is_value) = (arg == "--", is_flag && valued.has(arg));
            !is_flag
        })
    }

    /// Whether it only prints something about itself.
    pub fn is_inquiry(&self) -> bool {
        self.flags().any(|flag| matches!(flag, "--help" | "--version" | "--dry-run"))
    }
}

fn split(args: &[String]) -> (&str, &[String]) {
    args.split_first().map_or(("", args), |(first, rest)| (first, rest))
}

/// An installed file's name as people type it: `python3.11` is `python`, and `npm-cli.js` is `npm`.
fn tool_name(file: &str) -> &str {
    if file.contains("/claude-code") && paths::name(file) != "rg"
        || file.contains("/claude/versions/")
    {
        return "claude";
    }
    let name = paths::name(file);
    let endings = ["-cli.js", ".js", ".cjs", ".mjs"];
    let name = endings.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    let bare = name.trim_end_matches(|char: char| char.is_ascii_digit() || char == '.');
    if INTERPRETERS.has(bare) || bare == "pip" { bare } else { name }
}
