//! Kinds of program, by name.

/// Words with white space between them.
#[derive(Clone, Copy)]
pub struct Names(pub &'static str);

impl Names {
    pub fn has(self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub fn find(self, name: &str) -> Option<&'static str> {
        self.iter().find(|own| *own == name)
    }

    pub fn iter(self) -> impl Iterator<Item = &'static str> {
        self.0.split_ascii_whitespace()
    }
}

pub const SHELLS: Names = Names("ash bash csh dash fish ksh mksh sh tcsh zsh");

pub const INTERPRETERS: Names = Names("bun deno lua node nodejs perl php pypy python ruby");

/// They run a command as another user.
pub const ELEVATORS: Names = Names("doas pkexec su sudo");

/// All that they do is run the command that they are given.
pub const WRAPPERS: Names = Names(
    "chroot doas env find flock ionice nice nohup pkexec runuser setpriv setsid stdbuf su sudo
     taskset time timeout xargs",
);

/// They work for long, and do many unrelated things themselves.
pub const AGENTS: Names = Names("aider claude cline cn codex gemini goose grok");

/// They run the project's own code or scripts.
pub const RUNNERS: Names = Names(
    "bundle cargo cmake composer dotenv dotnet flask gmake go gradle gradlew gunicorn hatch java
     just make mix mvn mvnw next ninja nodemon nox npm npx pdm pipenv pnpm poetry rails rake task
     tox tsx turbo uv uvicorn venv virtualenv vite yarn",
);

/// They show or copy the files that their operands name.
pub const FILE_READERS: Names = Names(
    "awk base32 base64 bat cat column comm cp curl cut dd diff egrep emacs fgrep fold gawk grep
     gzip head hexdump jq less mawk more nano nl od paste rev rg rsync scp sed sort strings tac
     tail tar uniq vi vim vim.basic vim.tiny wc xxd zip",
);

/// Their first operand is a pattern or a program, unless a flag gives that.
pub const PATTERN_FIRST: Names = Names("awk egrep fgrep gawk grep jq mawk rg sed");
