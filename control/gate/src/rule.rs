//! One rule of a policy. This is a stored format: only add to it.

use std::path::Path;

use fast_glob::glob_match;
use serde::{Deserialize, Serialize};

use crate::call::Facts;
use crate::shell::{self, Program};

/// What `would_destroy` leaves out, since it loses no file that git has.
const DESTRUCTIVE_GIT: [&str; 3] =
    ["git reset --hard", "git clean {-*f*,--force}", "git push {-f,--force*,--delete,+*}"];

/// What a rule says of a call, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// It runs.
    Allow,
    /// It waits for a person.
    #[serde(alias = "pause")]
    Ask,
    /// It is refused.
    #[default]
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guardrail {
    SecretPaths,
    DestructiveCommands,
}

/// It matches a call that meets all of its conditions. A list is met by any of its globs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub id: String,
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paths: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commands: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guardrail: Option<Guardrail>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust_below: Option<u8>,
}

impl Rule {
    pub fn matches(&self, facts: &Facts<'_>) -> bool {
        let Facts { call, context, paths, programs, is_opaque } = facts;
        let any = |globs: &Option<Vec<String>>, fits: &dyn Fn(&str) -> bool| {
            globs.as_ref().is_none_or(|globs| globs.iter().any(|glob| fits(glob.trim())))
        };
        let is_touched = |glob: &str| {
            paths.iter().any(|path| covers(glob, context.workspace, path))
                || programs
                    .iter()
                    .any(|it| removes_above(&shell::locate(context.workspace, glob), it))
        };
        any(&self.tools, &|glob| glob_match(glob, call.tool))
            && self.trust_below.is_none_or(|limit| context.trust < limit)
            && any(&self.hosts, &|glob| {
                call.host.is_some_and(|it| glob_match(glob.to_lowercase(), it))
            })
            && any(&self.paths, &|glob| *is_opaque || is_touched(glob))
            && any(&self.commands, &|line| *is_opaque || programs.iter().any(|it| runs(line, it)))
            && self.guardrail.is_none_or(|guardrail| *is_opaque || guardrail.is_hit(facts))
    }

    /// What is wrong with it, and how to mend that.
    pub fn check(&self) -> Result<(), String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_:.".contains(&byte);
        if !(1..=64).contains(&self.id.len()) || !self.id.bytes().all(is_plain) {
            return Err("give it an id of up to 64 letters, digits and -_:.".into());
        }
        if self.trust_below.is_some_and(|limit| !(1..=100).contains(&limit)) {
            return Err("give trust_below from 1 to 100".into());
        }
        let lists = [&self.tools, &self.paths, &self.commands, &self.hosts];
        for globs in lists.into_iter().flatten() {
            if globs.is_empty() || globs.iter().any(|glob| glob.trim().is_empty()) {
                return Err(
                    "an empty list or glob matches nothing; fill it, or leave it out".into()
                );
            }
            for glob in globs {
                fast_glob::validate(glob)
                    .map_err(|why| format!("{glob:?} is not a glob: {why}"))?;
            }
        }
        if self.paths.iter().flatten().any(|glob| glob.starts_with('~')) {
            return Err("write the home folder out, as in /root/.bashrc".into());
        }
        match self.hosts.iter().flatten().find(|host| host.contains('/')) {
            Some(host) => Err(format!("{host:?} is no host; give a name, as in *.example.com")),
            None => Ok(()),
        }
    }
}

impl Guardrail {
    fn is_hit(self, Facts { context, paths, programs, .. }: &Facts<'_>) -> bool {
        match self {
            Self::SecretPaths => paths.iter().any(|path| {
                context.secret_paths.iter().any(|glob| glob_match(glob, path))
                    && !caged_trust::is_public(path)
            }),
            Self::DestructiveCommands => programs.iter().any(|program| {
                caged_trust::would_destroy(&program.argv, &program.cwd, context.workspace)
                    || DESTRUCTIVE_GIT.iter().any(|line| runs(line, program))
            }),
        }
    }
}

/// Whether `glob` matches `path`, or a folder above it. A relative one starts at the workspace.
fn covers(glob: &str, workspace: &str, path: &str) -> bool {
    let inside =
        path.strip_prefix(workspace.trim_end_matches('/')).and_then(|it| it.strip_prefix('/'));
    let subject = if glob.starts_with('/') || glob.starts_with("**") { Some(path) } else { inside };
    let glob = glob.strip_prefix("./").unwrap_or(glob).trim_end_matches('/');
    subject.is_some_and(|it| glob_match(glob, it) || glob_match(format!("{glob}/**"), it))
}

/// Whether the program removes a folder in which the absolute `glob` starts.
fn removes_above(glob: &str, program: &Program) -> bool {
    let holds = |word: &String| Path::new(glob).starts_with(shell::locate(&program.cwd, word));
    runs("rm -*[rR]*", program) && program.argv[1..].iter().any(holds)
}

/// Whether the first glob of `line` matches the program, and each other one any of its arguments.
fn runs(line: &str, Program { argv, .. }: &Program) -> bool {
    // In an argument a slash is nothing special, so that `*` matches it too.
    let flat = |text: &str| text.replace('/', "\0");
    let (mut globs, Some((program, args))) = (line.split_whitespace(), argv.split_first()) else {
        return false;
    };
    globs.next().is_some_and(|glob| glob_match(shell::name(glob), shell::name(program)))
        && globs.map(flat).all(|glob| args.iter().any(|arg| glob_match(&glob, flat(arg))))
}
