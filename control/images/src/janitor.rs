//! Ends a build's tools and removes its files, even if this process is killed.
//!
//! Two idle shells do it. The *guard* leads the process group that every tool joins, and kills
//! that group when its input, a pipe from this process, closes. The *sweeper* reads a pipe from the
//! guard, so it starts on the files only once the tools are dead. Neither is in the terminal's
//! process group, so both outlive a Ctrl-C. A build that succeeds ends the same way.
//!
//! A host with no shell can pull images too. There, what a killed process leaves waits for the next build.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

const SHELL: &str = "/bin/sh";

const GUARD: &str = "read -r _; kill -s KILL 0";

// A first attempt can fail in two ways: a dying tool adds a last file, or the files belong to the
// subordinate ids of an ordinary user's mmdebstrap, and can be removed only from its namespace.
const SWEEPER: &str = r#"
read -r _
remove() { rm -rf --one-file-system -- "$@"; }
remove "$@" && exit
sleep 1
for path; do mmdebstrap --unshare-helper find "$path" -xdev -mindepth 1 -delete; done
remove "$@"
"#;

pub(crate) struct Janitor {
    /// The guard and the sweeper.
    shells: Option<[Child; 2]>,
    paths: Vec<PathBuf>,
}

impl Janitor {
    /// `paths` must be absolute. `lock` stays held until they are gone, whoever dies first.
    pub(crate) fn start(paths: &[&Path], lock: &File) -> io::Result<Self> {
        let mut janitor = Self { shells: None, paths: paths.iter().map(PathBuf::from).collect() };
        if !Path::new(SHELL).exists() {
            return Ok(janitor);
        }
        let (guard_alive, guard_output) = io::pipe()?;
        let sweeper =
            shell(SWEEPER).args(paths).stdin(guard_alive).stdout(lock.try_clone()?).spawn()?;
        let guard = shell(GUARD).stdin(Stdio::piped()).stdout(guard_output).spawn()?;
        janitor.shells = Some([guard, sweeper]);
        Ok(janitor)
    }

    /// Makes `tool`, and all that it starts, end with the build.
    pub(crate) fn adopt(&self, tool: &mut Command) {
        if let Some([guard, _]) = &self.shells {
            tool.process_group(guard.id().cast_signed());
        }
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Waiting closes the guard's input first.
        self.shells.iter_mut().flatten().for_each(|shell| drop(shell.wait()));
        // Where there was a sweeper, nothing is left.
        self.paths.iter().for_each(|path| drop(fs::remove_dir_all(path)));
    }
}

fn shell(script: &str) -> Command {
    let mut shell = Command::new(SHELL);
    shell.args(["-c", script, "caged-janitor"]);
    shell.current_dir("/").stderr(Stdio::null()).process_group(0);
    shell
}
