//! A folder of the host's, served by the distribution's `virtiofsd`.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use caged_vmm::{Error, Exit, Save};

use crate::MIB;
use crate::guest::{Guest, builder, file_with, pattern};

/// Its own package, and the older one that came with QEMU.
const PROGRAMS: [&str; 2] = ["/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd"];

/// Both programs take these options. The daemon ends when its socket closes.
fn serve(folder: &Path, socket: &Path) -> (Child, UnixStream) {
    let program = PROGRAMS.map(PathBuf::from).into_iter().find(|program| program.exists());
    let listener = OwnedFd::from(UnixListener::bind(socket).unwrap());
    let mut command = Command::new(program.expect("virtiofsd must be installed"));
    command.args(["--fd=0", "-o", "cache=none", "-o"]).arg(format!("source={}", folder.display()));
    (command.stdin(listener).spawn().unwrap(), UnixStream::connect(socket).unwrap())
}

/// There is RAM on both sides of the hole, so the daemon must find each part in the file.
#[test]
#[ignore = "needs KVM"]
fn a_shared_folder_is_live_both_ways_until_its_daemon_dies() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("folder");
    fs::create_dir(&folder).unwrap();
    let (mut daemon, socket) = serve(&folder, &scratch.path().join("socket"));
    let guest = Guest::boot(builder().memory_mib(3200).shared_folder("work", socket));
    guest.ask("mount-folder work /work").unwrap();

    fs::write(folder.join("file"), pattern(1, 2 * MIB)).unwrap();
    assert!(guest.ask("cat /work/file").unwrap() == pattern(1, 2 * MIB));
    guest.vm.pause().unwrap();
    let refusal = guest.vm.save(&file_with(&[]), Save::Whole).unwrap_err();
    assert!(matches!(refusal, Error::Snapshot(why) if why.contains("shared folder")));
    guest.vm.resume().unwrap();
    guest.write("/work/file", 0, &pattern(2, 2 * MIB)).unwrap();
    assert!(fs::read(folder.join("file")).unwrap() == pattern(2, 2 * MIB));

    daemon.kill().unwrap();
    daemon.wait().unwrap();
    assert!(matches!(guest.vm.wait(), Exit::MonitorFailure(why) if why.contains("virtiofsd")));
}
