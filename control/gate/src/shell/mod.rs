//! Finds the programs and the files that a shell line names. It expands nothing, so it catches
//! mistakes and plain attempts, and not a line that was written to deceive.

mod words;

use std::rc::Rc;

use caged_trust::resolve;

use self::words::{Simple, split};

/// The longest argument that Linux passes to a shell.
const MAX_LINE: usize = 128 << 10;
const MAX_DEPTH: usize = 8;
/// How many of a wrapper's arguments may each be the program that it runs.
const MAX_WRAPPED: usize = 16;
const MAX_CWD: usize = 1024;

const KEYWORDS: [&str; 9] = ["!", "do", "elif", "else", "if", "then", "until", "while", "{"];
const SHELLS: [&str; 6] = ["ash", "bash", "dash", "eval", "sh", "zsh"];
const WRAPPERS: [&str; 14] = [
    "busybox", "command", "doas", "env", "exec", "find", "nice", "nohup", "setsid", "stdbuf",
    "sudo", "time", "timeout", "xargs",
];

pub struct Program {
    pub argv: Vec<String>,
    pub cwd: Rc<str>,
}

#[derive(Default)]
pub struct Reading {
    pub programs: Vec<Program>,
    /// Each word that may be a file, after the folder that it would lead from.
    pub files: Vec<(Rc<str>, String)>,
    pub is_opaque: bool,
    /// How much has been read, counting what is nested again.
    len: usize,
}

pub fn read(line: &str, cwd: &str) -> Reading {
    let mut reading = Reading::default();
    reading.add_line(line, cwd.into(), 0);
    reading
}

pub fn name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

impl Reading {
    fn add_line(&mut self, line: &str, mut cwd: Rc<str>, depth: usize) {
        self.len += line.len();
        self.is_opaque |= depth > MAX_DEPTH || line.len() > MAX_LINE || self.len > 4 * MAX_LINE;
        if self.is_opaque {
            return;
        }
        for Simple { words, redirects, substitutions, input } in split(line) {
            let is_preamble = |word: &&String| KEYWORDS.contains(&&***word) || word.contains('=');
            let argv = &words[words.iter().take_while(is_preamble).count()..];
            let program = argv.first().map_or("", |program| name(program));
            let only_prints = matches!(program, "echo" | "printf");
            let files = words.iter().filter(|_| !only_prints).chain(&redirects);
            self.files.extend(files.map(|word| (Rc::clone(&cwd), word.clone())));

            let starts = if WRAPPERS.contains(&program) { MAX_WRAPPED } else { 1 };
            let mut scripts = substitutions;
            for argv in (0..argv.len().min(starts)).map(|start| &argv[start..]) {
                if SHELLS.contains(&name(&argv[0])) {
                    let operands = argv[1..].iter().filter(|word| !word.starts_with('-'));
                    scripts.extend(operands.cloned().chain(input.clone()));
                    scripts.extend((argv[0] == "eval").then(|| argv[1..].join(" ")));
                }
                self.programs.push(Program { argv: argv.to_vec(), cwd: Rc::clone(&cwd) });
            }
            scripts.iter().for_each(|script| self.add_line(script, Rc::clone(&cwd), depth + 1));
            if let ("cd", [_, folder]) = (program, argv) {
                cwd = resolve(&cwd, folder).into();
                if cwd.len() > MAX_CWD {
                    self.is_opaque = true;
                    return;
                }
            }
        }
    }
}
