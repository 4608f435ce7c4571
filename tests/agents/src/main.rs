//! Runs real coding agents through the real `caged`, against a scripted model.
//!
//! `install` needs the package registries, and starts no agent. `run` starts them, in a network
//! namespace with no way out, with a cleared environment and a made-up key.

mod cases;
mod checks;
mod shift;
mod trial;
mod user;

use std::env;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::cases::Case;
use crate::user::User;

fn main() -> Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["install", caged, names @ ..] => {
            chosen(names)?.iter().try_for_each(|case| install(Path::new(caged), case))
        }
        ["run", caged, isolation, names @ ..] if caged_netns::is_inside() => {
            run(Path::new(caged), isolation, chosen(names)?)
        }
        ["run", ..] if !caged_netns::is_inside() => {
            ensure!(caged_netns::rerun(&args)?.success(), "the run failed in its namespace");
            Ok(())
        }
        _ => bail!("this program is started by `cargo xtask agents`"),
    }
}

fn chosen(names: &[&str]) -> Result<Vec<Case>> {
    let mut cases = cases::all();
    let known: Vec<_> = cases.iter().map(|case| case.agent).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        bail!("there is no agent {name:?}; the agents are {}", known.join(", "));
    }
    cases.retain(|case| names.is_empty() || names.contains(&case.agent));
    Ok(cases)
}

/// Fills the cache. It does so under an allowlist, which is the harder case.
fn install(caged: &Path, case: &Case) -> Result<()> {
    println!("Installing {}, unless it is cached", case.agent);
    let user = User::new(caged)?;
    user.store_spare_keys()?;
    let run = [&["run"], case.flags, &["--network", "allowlist", "--", "true"]].concat();
    user.stdout(&run).map(drop).with_context(|| format!("cannot install {}", case.agent))
}

fn run(caged: &Path, isolation: &str, cases: Vec<Case>) -> Result<()> {
    let mut failed = Vec::new();
    for case in cases {
        println!("== {}", case.agent);
        let outcome = trial::run(caged, isolation, &case).and_then(|seen| {
            println!("{}", seen.summary());
            checks::all(&case, &seen).with_context(|| format!("it printed:\n{}", seen.output))?;
            if case.agent == "claude-code" { shift::run(caged, isolation) } else { Ok(()) }
        });
        match outcome {
            Ok(()) => println!("passed"),
            Err(error) => {
                println!("FAILED: {error:?}");
                failed.push(case.agent);
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}
