//! Each isolation with a sandbox's image and overlay, and with no agent.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use caged_images::Image;
use tempfile::TempDir;

use super::{MEMORY_MIB, Shell};
use crate::Options;
use crate::monitors::{Caged, Guest, Monitor, Order, Start};

/// A sandbox's default.
const DISK_SIZE: u64 = 5 << 30;

/// Runs in new namespaces, with the image's archive as `$1`. Then it reads scripts from its input.
const ENTER: &str = r#"set -e
mkdir lower upper work root
tar --extract --file "$1" --directory lower --no-same-owner --exclude ./dev/*
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr,volatile overlay root
mount --rbind /dev root/dev
mount -t proc proc root/proc
exec env -i PATH=/usr/sbin:/usr/bin chroot root sh"#;

pub fn vm(options: &Options, image: &Image) -> Result<Shell<'static>> {
    let mut guest = Guest::worker(options, MEMORY_MIB)?;
    guest.read_only_disk = image.erofs().into();
    fs::remove_file(&guest.writable_disk)?;
    caged_images::format_blank_disk(&guest.writable_disk, DISK_SIZE)?;
    let machine = Caged.boot(&guest, Start::Order)?.1;
    Order::give(&*machine, "enter-image", "")?.wait()?;
    Ok(Box::new(move |script| Order::give(&*machine, "shell", script)?.wait()))
}

pub fn container(image: &Image) -> Result<Shell<'static>> {
    let folder = tempfile::tempdir()?;
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "--net", "--pid", "--kill-child"]);
    unshare.args(["sh", "-fc", ENTER, "sh"]).arg(image.tar()).current_dir(&folder);
    let shell = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut shell = shell.context("cannot run unshare: install util-linux")?;
    let statuses = BufReader::new(shell.stdout.take().context("the shell has no output")?);
    let mut container = Container { shell, statuses, _folder: folder };
    Ok(Box::new(move |script| container.run(script)))
}

struct Container {
    shell: Child,
    statuses: BufReader<ChildStdout>,
    _folder: TempDir,
}

impl Container {
    fn run(&mut self, script: &str) -> Result<()> {
        let quoted = script.replace('\'', r"'\''");
        let input = self.shell.stdin.as_mut().context("the shell has no input")?;
        input.write_all(format!("sh -c '{quoted}' </dev/null >/dev/null; echo $?\n").as_bytes())?;
        let mut status = String::new();
        self.statuses.read_line(&mut status)?;
        ensure!(status == "0\n", "a script failed in the bare container");
        Ok(())
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it. It fails only if the shell is gone already.
        let _ = self.shell.wait();
    }
}
