//! An operator's `trust.toml`. This is a stored format: only add to it.

use std::fmt::Display;
use std::str::FromStr;

use fast_glob::glob_match;
use serde::Deserialize;
use toml::Spanned;

use crate::invocation::Invocation;
use crate::paths::Workspace;
use crate::rule::{BUILT_IN, Verdict};

const MAX_NAME_LEN: usize = 64;

/// An unknown key is an error: a misspelt rule must not be a missing one.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    known_hosts: Vec<Spanned<String>>,
    rule: Vec<Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    name: Spanned<String>,
    points: Spanned<toml::Value>,
    program: Option<Spanned<String>>,
    args: Option<Spanned<Vec<Spanned<String>>>>,
    changes: Option<Spanned<String>>,
    host: Option<Spanned<String>>,
}

/// What is wrong with a [`RuleFile`], and how to mend it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct RuleFileError {
    line: usize,
    /// The message, without its line.
    pub problem: String,
}

/// Where in the text a problem is, and what it is.
type Problem = (usize, String);

/// Rules beside the built-in ones, and more hosts to know.
#[derive(Debug)]
pub struct RuleFile<Host> {
    /// Hosts that cost nothing.
    pub known_hosts: Vec<Host>,
    /// The rules, in the file's order.
    pub rules: Vec<CustomRule>,
}

impl<Host: FromStr<Err: Display>> FromStr for RuleFile<Host> {
    type Err = RuleFileError;

    fn from_str(text: &str) -> Result<Self, RuleFileError> {
        let read = || {
            let document: Document = toml::from_str(text).map_err(|error| {
                (error.span().map_or(0, |span| span.start), error.message().to_owned())
            })?;
            let host = |entry: &Spanned<String>| {
                entry.get_ref().parse().map_err(|error: Host::Err| at(entry, &error))
            };
            Ok(Self {
                known_hosts: document.known_hosts.iter().map(host).collect::<Result<_, _>>()?,
                rules: document.rule.iter().map(CustomRule::new).collect::<Result<_, _>>()?,
            })
        };
        read().map_err(|(offset, problem): Problem| {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            RuleFileError { line, problem }
        })
    }
}

/// A rule from a [`RuleFile`].
#[derive(Clone, Debug)]
pub struct CustomRule {
    name: String,
    points: i32,
    subject: Subject,
}

/// Each string is a glob.
#[derive(Clone, Debug)]
enum Subject {
    Program { name: String, args: Vec<String> },
    Changes(String),
    Host(String),
}

impl CustomRule {
    fn new(table: &Table) -> Result<Self, Problem> {
        let name = table.name.get_ref();
        let is_plain =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        if !(1..=MAX_NAME_LEN).contains(&name.len()) || !name.bytes().all(is_plain) {
            let mend =
                format!("give a name of up to {MAX_NAME_LEN} lower-case letters, digits and _");
            return Err(at(&table.name, &mend));
        }
        if BUILT_IN.iter().any(|rule| rule.name == name) {
            return Err(at(
                &table.name,
                &format!("{name} is a built-in rule; choose another name"),
            ));
        }
        let points = table.points.get_ref().as_integer().and_then(|it| i32::try_from(it).ok());
        let points = points.filter(|points| (1..=100).contains(&points.unsigned_abs()));
        let mend = "give points from -100 to 100, as a whole number without quotes, and not 0";
        let points = points.ok_or_else(|| at(&table.points, &mend))?;
        Ok(Self { name: name.clone(), points, subject: Subject::new(table)? })
    }

    pub(crate) fn on_start(&self, call: &Invocation<'_>) -> Option<Verdict> {
        let Subject::Program { name, args } = &self.subject else { return None };
        // In an argument a slash is nothing special, so that `*` matches it too.
        let flat = |text: &str| text.replace('/', "\0");
        let is_given = |glob: &String| {
            let glob = flat(glob);
            call.args.iter().any(|arg| glob_match(&glob, flat(arg)))
        };
        let names = [call.name, crate::paths::name(&call.file)];
        let program = names.into_iter().find(|own| glob_match(name, own))?;
        args.iter().all(is_given).then(|| self.on(program))
    }

    pub(crate) fn on_change(&self, path: &str, workspace: &Workspace) -> Option<Verdict> {
        let Subject::Changes(glob) = &self.subject else { return None };
        let subject = if glob.starts_with('/') { path } else { workspace.relative(path)? };
        glob_match(glob, subject).then(|| self.on(path))
    }

    pub(crate) fn on_flow(&self, host: &str) -> Option<Verdict> {
        let Subject::Host(glob) = &self.subject else { return None };
        glob_match(glob, host).then(|| self.on(host))
    }

    fn on(&self, target: &str) -> Verdict {
        Verdict::new(self.name.clone().into(), self.points, target)
    }
}

impl Subject {
    fn new(table: &Table) -> Result<Self, Problem> {
        if let (Some(args), None) = (&table.args, &table.program) {
            return Err(at(args, &"args are a program's; add program, which may be \"*\""));
        }
        match (&table.program, &table.changes, &table.host) {
            (Some(program), None, None) if program.get_ref().contains(['/', ' ']) => {
                Err(at(program, &"give the program's name alone, and its arguments in args"))
            }
            (Some(program), None, None) => {
                let args = table.args.iter().flat_map(|args| args.get_ref()).map(glob);
                Ok(Self::Program { name: glob(program)?, args: args.collect::<Result<_, _>>()? })
            }
            (None, Some(path), None) if path.get_ref().starts_with('~') => {
                Err(at(path, &"write the home folder out, as in /root/.bashrc"))
            }
            (None, Some(path), None) => {
                let glob = glob(path)?;
                let inside = if glob.ends_with('/') { "**" } else { "" };
                Ok(Self::Changes(format!("{}{inside}", glob.strip_prefix("./").unwrap_or(&glob))))
            }
            (None, None, Some(host)) if host.get_ref().contains(['/', ':', ' ']) => {
                Err(at(host, &"give the host's name alone, as in example.com or *.example.com"))
            }
            (None, None, Some(host)) => {
                Ok(Self::Host(glob(host)?.trim_end_matches('.').to_ascii_lowercase()))
            }
            _ => Err(at(&table.name, &"give this rule exactly one of program, changes and host")),
        }
    }
}

fn glob(text: &Spanned<String>) -> Result<String, Problem> {
    let glob = text.get_ref().trim();
    if glob.is_empty() {
        return Err(at(text, &"this is empty; give a name, or a glob"));
    }
    match fast_glob::validate(glob) {
        Ok(()) => Ok(glob.to_owned()),
        Err(error) => Err(at(text, &format!("{glob:?} is not a glob: {error}"))),
    }
}

fn at<T>(value: &Spanned<T>, problem: &dyn Display) -> Problem {
    (value.span().start, problem.to_string())
}
