//! Where each command of a line may run. A `cd` can fail, be undone, or end with its subshell, so it
//! is trusted only as far as `&&` leads from it.

use std::rc::Rc;

use caged_trust::resolve;

pub struct Folders {
    /// The first one, and each that a `cd` led to.
    seen: Vec<Rc<str>>,
    /// How many of those are left behind for now.
    left: usize,
}

impl Folders {
    pub fn new(possible: &[Rc<str>]) -> Self {
        Self { seen: possible.to_vec(), left: 0 }
    }

    pub fn possible(&self) -> &[Rc<str>] {
        &self.seen[self.left..]
    }

    /// Follows a command. `is_chained` says that the next one runs only if it succeeds.
    pub fn follow(&mut self, argv: &[String], is_chained: bool) {
        let mut operands = argv.iter().map(String::as_str).filter(|word| !word.starts_with('-'));
        match (operands.next(), operands.next()) {
            (Some("cd" | "pushd"), Some(folder)) => self.enter(folder),
            (Some("cd"), None) if argv.len() == 1 => self.enter("~"),
            (Some("cd" | "pushd" | "popd"), _) => self.left = 0,
            _ => {}
        }
        if !is_chained {
            self.left = 0;
        }
    }

    fn enter(&mut self, folder: &str) {
        // From the two likeliest places only, or each `cd` would double them.
        let ends = [self.possible().first(), self.possible().last()];
        let mut reached = Vec::from_iter(ends.into_iter().flatten().map(|it| locate(it, folder)));
        reached.dedup();
        self.left = self.seen.len();
        self.seen.extend(reached.into_iter().map(Rc::from));
    }
}

/// The absolute path that a word stands for.
pub fn locate(cwd: &str, word: &str) -> String {
    match word.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => resolve("/", &format!("/root{rest}")),
        None => resolve(cwd, word),
    }
}
