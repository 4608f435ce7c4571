//! Runs the distribution's `virtiofsd`, which serves one of the host's folders to a microVM.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, io};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::Mount;
use crate::error::{Error, Result};

const PROGRAM: &str = "virtiofsd";

const LOG_BYTES: usize = 4096;

/// Where distributions put it, since that is not in `PATH`.
const FOLDERS: [&str; 3] = ["/usr/libexec", "/usr/lib", "/usr/lib/qemu"];

/// Runs a program that sees the folder `$2` at `/mnt`, mounted with the options `$1`. So the host's
/// kernel refuses writes, which only the newest daemons can, and no path needs escaping.
const ENTER: &str = r#"mount -o "$1" "$2" /mnt && shift 2 && exec "$@""#;

/// In the form that QEMU's older daemon shares with today's. Root's must not make devices, or give
/// files capabilities, for a guest.
const OPTIONS: [&str; 3] = ["--fd=0", "-o", "source=/mnt,cache=auto,modcaps=-mknod:-setfcap"];

/// It ends by itself when the monitor's socket closes, and so also when this process dies.
pub struct Daemon {
    process: Child,
    log: File,
}

pub fn tag(index: usize) -> String {
    format!("mount{index}")
}

pub fn find() -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    let mut programs = folders.chain(FOLDERS.map(PathBuf::from)).map(|it| it.join(PROGRAM));
    programs.find(|program| program.is_file()).ok_or_else(|| {
        Error::Unsupported("a microVM's mounts need virtiofsd; install that package or, on Debian 12, qemu-system-common".into())
    })
}

impl Daemon {
    /// `folder` is one that no other user can enter.
    pub fn start(mount: &Mount, folder: &Path) -> Result<(Self, UnixStream)> {
        let program = find()?;
        if mount.read_only && has_mounts_inside(&mount.host) {
            return Err(Error::Unsupported(format!(
                "{:?} has mounts inside, which a microVM cannot share read-only; mount those \
                 folders one by one",
                mount.host
            )));
        }
        Self::spawn(&program, mount, folder).map_err(|error| {
            Error::isolation(format!("cannot run {} under unshare: {error}", program.display()))
        })
    }

    fn spawn(program: &Path, mount: &Mount, folder: &Path) -> io::Result<(Self, UnixStream)> {
        // By way of a descriptor, because a socket's path must be short.
        let handle = File::open(folder)?;
        let path = format!("/proc/self/fd/{}/virtiofs.socket", handle.as_raw_fd());
        let listener = UnixListener::bind(&path)?;
        let socket =
            UnixStream::connect(&path).and_then(|it| fs::remove_file(&path).map(|()| it))?;

        // Of a fixed size, since a guest can have the daemon complain without end.
        let log =
            File::from(memfd_create(PROGRAM, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        log.set_len(LOG_BYTES as u64)?;
        fcntl_add_seals(&log, SealFlags::GROW)?;
        let is_root = rustix::process::geteuid().is_root();
        // Only the top of a recursive mount would be read-only.
        let binding = if mount.read_only { "bind,ro,nosuid,nodev" } else { "rbind" };
        let process = Command::new("unshare")
            .args((!is_root).then_some("--map-root-user"))
            .args(["--mount", "sh", "-c", ENTER, "sh", binding])
            .arg(&mount.host)
            .arg(program)
            .args(OPTIONS)
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            // Ctrl-C is for the caller to pass on.
            .process_group(0)
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::null())
            .stderr(log.try_clone()?)
            .spawn()?;
        Ok((Self { process, log }, socket))
    }

    fn last_words(&self) -> Option<String> {
        let mut log = [0; LOG_BYTES];
        self.log.read_exact_at(&mut log, 0).ok()?;
        let words = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
        Some(words).filter(|words| !words.is_empty())
    }
}

fn has_mounts_inside(folder: &Path) -> bool {
    let escape = |text: String, c: char| text.replace(c, &format!("\\{:03o}", u32::from(c)));
    let prefix = ['\\', ' ', '\t', '\n'].into_iter().fold(format!("{}/", folder.display()), escape);
    let table = fs::read("/proc/self/mounts").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    table.lines().filter_map(|line| line.split(' ').nth(1)).any(|it| it.starts_with(&prefix))
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // These fail only if it has been waited for.
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// Adds what a daemon has said to the reason why its VM did not boot.
pub fn explain(daemons: &[Daemon], error: Error) -> Error {
    match daemons.iter().find_map(Daemon::last_words) {
        Some(words) => Error::isolation(format!("{error}; virtiofsd said {words:?}")),
        None => error,
    }
}
