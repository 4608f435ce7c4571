//! `caged exec`: a command in a sandbox that exists.

use std::env;
use std::ffi::{OsStr, OsString};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use caged_api::ProcessStart;
use clap::Args;

use super::{attached, command};
use crate::args::Target;
use crate::client::Client;
use crate::sandbox::Variables;

#[derive(Args)]
#[command(override_usage = "caged exec [OPTIONS] [ID] -- <COMMAND>...\n       \
                            caged exec [OPTIONS] <ID> <SHELL LINE>...")]
pub struct ExecArgs {
    /// A name or an id, each with an optional :GROUP [default: the image's]
    #[arg(long, short)]
    user: Option<String>,
    /// Variables for the command; repeat it, or join them with commas
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<Variables>,
    /// The folder to start in [default: the sandbox's]
    #[arg(long, short, value_name = "PATH")]
    workdir: Option<String>,
    /// Kill the command after this long, as in 90 or 5m, and exit with 124
    #[arg(long, value_name = "TIME", value_parser = caged_notation::duration)]
    time_limit: Option<Duration>,
    /// A sandbox's id or name [default: this project's latest, else last]
    id: OsString,
    /// After `--`, a program and its arguments. Without it, words to join into a shell line
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

pub async fn exec(args: ExecArgs) -> Result<ExitCode> {
    let (id, argv) = interpret(args.id, args.words, &env::args_os().collect::<Vec<_>>())?;
    let start = ProcessStart {
        env: args.env.into_iter().flatten().collect(),
        cwd: args.workdir,
        user: args.user,
        ..command(&argv, args.time_limit)
    };
    let client = Client::connect().await?;
    let sandbox = Target { id }.name(&client).await?;
    Ok(attached(&client, &sandbox, start, None).await.finish())
}

/// Finds the sandbox and the command. That turns on where `--` stood, which only `line` still shows.
fn interpret(
    id: OsString,
    mut words: Vec<OsString>,
    line: &[OsString],
) -> Result<(Option<String>, Vec<OsString>)> {
    match &line[..line.len().saturating_sub(words.len())] {
        [.., dashes, program] if dashes == "--" && *program == id => {
            words.insert(0, id);
            return Ok((None, words));
        }
        _ if words.is_empty() => {}
        [.., dashes] if dashes == "--" => {}
        _ => words = vec!["sh".into(), "-c".into(), words.join(OsStr::new(" "))],
    }
    ensure!(!words.is_empty(), "give a command, as in `caged exec ID -- ls`");
    Ok((Some(id.into_string().ok().context("that is not a sandbox's id or name")?), words))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Exec {
        #[command(flatten)]
        args: ExecArgs,
    }

    #[test]
    fn dashes_keep_the_words_apart() {
        for (line, expected) in [
            ("box -- ls -l *", "box: ls|-l|*"),
            ("box -u me -- git log -- a", "box: git|log|--|a"),
            ("box git log -- a", "box: sh|-c|git log -- a"),
            ("box ls -u --user", "box: sh|-c|ls -u --user"),
            ("-- ls", "default: ls"),
            ("-u me -- git -- a", "default: git|--|a"),
        ] {
            let line: Vec<_> =
                ["exec"].into_iter().chain(line.split(' ')).map(Into::into).collect();
            let args = Exec::parse_from(&line).args;
            let (sandbox, argv) = interpret(args.id, args.words, &line).unwrap();
            let sandbox = sandbox.as_deref().unwrap_or("default");
            assert_eq!(format!("{sandbox}: {}", argv.join(OsStr::new("|")).display()), expected);
        }
    }
}
