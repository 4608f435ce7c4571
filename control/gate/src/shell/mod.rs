//! Finds the programs and the files that a shell line names. It expands nothing, so it catches
//! mistakes and plain attempts, and not a line that was written to deceive.

mod folders;
mod words;

use std::rc::Rc;

use self::folders::Folders;
pub use self::folders::locate;
use self::words::{Simple, split};

/// The longest argument that Linux passes to a shell.
const MAX_LINE: usize = 128 << 10;
const MAX_DEPTH: usize = 8;
/// How many of a wrapper's arguments may each be the program that it runs.
const MAX_WRAPPED: usize = 16;
/// The longest path that Linux opens.
const MAX_PATH: usize = 4096;
/// About the most memory that one line's reading takes.
const MAX_WEIGHT: usize = 16 << 20;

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
    /// The absolute path of each word, as if it were a file.
    pub paths: Vec<String>,
    pub is_opaque: bool,
    /// How much has been read, counting what is nested again.
    len: usize,
    weight: usize,
}

pub fn read(line: &str, cwd: &str) -> Reading {
    let mut reading = Reading::default();
    reading.is_opaque = reading.add_line(line, &[cwd.into()], 0).is_none();
    reading
}

pub fn name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// Each of these returns nothing once a limit is passed.
impl Reading {
    fn add_line(&mut self, line: &str, possible: &[Rc<str>], depth: usize) -> Option<()> {
        self.len += line.len();
        (depth <= MAX_DEPTH && line.len() <= MAX_LINE && self.len <= 4 * MAX_LINE).then_some(())?;
        let mut folders = Folders::new(possible);
        for Simple { words, redirects, substitutions, input, is_chained } in split(line) {
            let is_preamble = |word: &&String| KEYWORDS.contains(&&***word) || word.contains('=');
            let argv = &words[words.iter().take_while(is_preamble).count()..];
            let program = argv.first().map_or("", |program| name(program));
            let only_prints = matches!(program, "echo" | "printf");
            for file in words.iter().filter(|_| !only_prints).chain(&redirects) {
                self.add_file(file, folders.possible())?;
            }

            let starts = if WRAPPERS.contains(&program) { MAX_WRAPPED } else { 1 };
            let mut scripts = substitutions;
            for argv in (0..argv.len().min(starts)).map(|start| &argv[start..]) {
                if SHELLS.contains(&name(&argv[0])) {
                    let operands = argv[1..].iter().filter(|word| !word.starts_with('-'));
                    scripts.extend(operands.cloned().chain(input.clone()));
                    scripts.extend((argv[0] == "eval").then(|| argv[1..].join(" ")));
                }
                for cwd in folders.possible() {
                    argv.iter().try_for_each(|word| self.weigh(word.len() + cwd.len()))?;
                    self.programs.push(Program { argv: argv.to_vec(), cwd: Rc::clone(cwd) });
                }
            }
            for script in scripts {
                self.weigh(size_of_val(folders.possible()))?;
                self.add_line(&script, folders.possible(), depth + 1)?;
            }
            folders.follow(argv, is_chained);
        }
        Some(())
    }

    fn add_file(&mut self, word: &str, possible: &[Rc<str>]) -> Option<()> {
        // As in `--file=.env` and `curl -d @.env`.
        let value = word.rsplit(['=', '@']).next().filter(|&value| value != word);
        for path in [word].into_iter().chain(value).filter(|path| path.len() < MAX_PATH) {
            for cwd in possible {
                self.weigh(cwd.len() + path.len())?;
                self.paths.push(locate(cwd, path));
            }
        }
        Some(())
    }

    fn weigh(&mut self, len: usize) -> Option<()> {
        self.weight += len + size_of::<String>();
        (self.weight <= MAX_WEIGHT).then_some(())
    }
}
