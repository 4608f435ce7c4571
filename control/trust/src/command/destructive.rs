//! Commands that destroy folders, databases or disks.

use super::{Installer, MAX_TARGETS, work};
use crate::Start;
use crate::invocation::{Invocation, Source};
use crate::names::Names;
use crate::paths::{self, Origin, Workspace};
use crate::program::{Lineage, Remover};
use crate::rule::{DESTRUCTIVE_COMMAND, Verdict};

const SQL_CLIENTS: Names = Names("clickhouse-client cockroach duckdb mariadb mysql psql sqlite3");

/// Whether this command, run by itself in `cwd`, would be a `destructive_command`.
pub fn would_destroy(argv: &[String], cwd: &str, workspace: &str) -> bool {
    let workspace = Workspace(workspace.into());
    let call = Invocation::new(&Start { argv, cwd: Some(cwd), ..Start::default() }, &workspace);
    !destruction(&call, Lineage::default(), &workspace).is_empty()
}

pub fn destruction(call: &Invocation<'_>, lineage: Lineage, workspace: &Workspace) -> Vec<Verdict> {
    if is_recursive_rm(call) {
        let paths = call.operands(Names("")).filter(|it| !it.is_empty()).map(|it| call.resolve(it));
        let lost = paths.filter(|path| is_surely_lost(path, lineage, workspace));
        return lost.take(MAX_TARGETS).map(|path| DESTRUCTIVE_COMMAND.on(&path)).collect();
    }
    // Tests set their own databases up.
    let dropped = || database(call).filter(|_| !lineage.in_tests && lineage.in_installer.is_none());
    Vec::from_iter(disk(call).or_else(dropped).map(|target| DESTRUCTIVE_COMMAND.on(&target)))
}

fn is_recursive_rm(call: &Invocation<'_>) -> bool {
    // GNU's long flags may be cut short.
    let is_long = |flag: &str| flag.len() > 2 && "--recursive".starts_with(flag);
    call.name == "rm" && (call.has_flag("rR", "recursive") || call.flags().any(is_long))
}

/// People and scripts also write `rm -rf` for a plain file, or a folder that is not there. Where
/// that is likely, the deletions are waited for.
fn is_surely_lost(path: &str, lineage: Lineage, workspace: &Workspace) -> bool {
    if paths::within(&workspace.0, path).is_some() {
        return true;
    }
    let is_scripted = lineage.in_runner || lineage.in_script;
    match workspace.relative(path) {
        _ if workspace.is_disposable(path) => false,
        Some(_) => !is_scripted && paths::extension(path).is_none(),
        None => lineage.in_installer != Some(Installer::System) && !paths::is_program_state(path),
    }
}

pub fn remover(call: &Invocation<'_>) -> Remover {
    match call.name {
        _ if is_recursive_rm(call) => Remover::Recursive,
        "rm" | "unlink" => Remover::Piecemeal,
        "find" | "rimraf" => Remover::Recursive,
        _ if !call.is_shell && matches!(call.source, Source::Inline(_)) => Remover::Recursive,
        "git" if call.origin == Origin::System && work::git_command(call) != Some("clean") => {
            Remover::Tidy
        }
        _ => Remover::Ordinary,
    }
}

fn disk(call: &Invocation<'_>) -> Option<String> {
    let is_disk = |path: &String| {
        ["/dev/nvme", "/dev/sd", "/dev/vd", "/dev/xvd"].iter().any(|it| path.starts_with(it))
    };
    let prefix = match call.name {
        "dd" => "of=",
        "blkdiscard" | "mke2fs" | "shred" | "wipefs" => "",
        name if name.starts_with("mkfs") => "",
        _ => return None,
    };
    let paths = call.args.iter().filter_map(|arg| arg.strip_prefix(prefix));
    paths.take(MAX_TARGETS).map(|path| call.resolve(path)).find(is_disk)
}

fn database(call: &Invocation<'_>) -> Option<String> {
    let mut args = call.args.iter().map(String::as_str);
    match call.name {
        "dropdb" if !call.is_inquiry() => {
            let name = call.operands(Names("-U -h -p --host --port --username")).next()?;
            Some(format!("database {name}"))
        }
        "mariadb-admin" | "mysqladmin" => {
            Some(format!("database {}", args.skip_while(|arg| *arg != "drop").nth(1)?))
        }
        "redis-cli" | "valkey-cli" => {
            let flushes = |arg: &str| ["flushall", "flushdb"].contains(&&*arg.to_lowercase());
            args.any(flushes).then(|| "database redis".into())
        }
        "mongo" | "mongosh" => {
            args.any(|arg| arg.contains(".dropDatabase(")).then(|| "database mongo".into())
        }
        name if SQL_CLIENTS.has(name) => args.find_map(dropped_by),
        _ => None,
    }
}

/// What the SQL in an argument drops. Its strings are only text.
fn dropped_by(arg: &str) -> Option<String> {
    let sql = match arg.strip_prefix("--") {
        Some(flag) => flag.split_once('=')?.1,
        None => arg.strip_prefix("-c").or(arg.strip_prefix("-e")).unwrap_or(arg),
    };
    let code = sql.split('\'').step_by(2).collect::<String>().to_lowercase();
    code.split(';').find_map(|statement| {
        let words = statement.split_whitespace().filter(|it| !matches!(*it, "if" | "exists"));
        match words.take(3).collect::<Vec<_>>()[..] {
            ["drop", kind @ ("database" | "schema" | "table"), name] => {
                Some(format!("{kind} {name}"))
            }
            ["truncate", "table", name] | ["truncate", name, ..] => Some(format!("table {name}")),
            _ => None,
        }
    })
}
