//! Runs a program again in a network namespace of its own, with no way out.
//!
//! Inside, 198.51.100.0/24 stands for the internet: anything can listen there, and no interface has
//! those addresses. The name server is [`NAME_SERVER`], if the program starts one.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fs};

/// An address that counts as public.
pub const PUBLIC: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);

/// The address of the namespace's one interface, which leads nowhere.
pub const OWN: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 2);

/// The address in the namespace's `resolv.conf`.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);

const MARKER: &str = "CAGED_IN_NETNS";
const KEPT: [&str; 8] = [
    "CAGED_CACHE",
    "CAGED_TEST_FUZZER",
    "CAGED_TEST_KERNEL",
    "CAGED_TEST_SDK",
    "HOME",
    "PATH",
    "RUST_BACKTRACE",
    "TMPDIR",
];

/// `$0` is a folder of files to put over those in `/etc`.
const SET_UP: &str = r#"set -e
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip route add local 198.51.100.0/24 dev lo
ip tuntap add nowhere mode tap
ip address add 203.0.113.2/24 dev nowhere
ip link set nowhere up
for file in "$0"/*; do mount --bind "$file" "/etc/${file##*/}"; done
exec "$@""#;

/// Whether this process was started by [`rerun`].
pub fn is_inside() -> bool {
    env::var_os(MARKER).is_some()
}

/// Runs this program with `args` in a new namespace, with a cleared environment.
pub fn rerun(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<ExitStatus> {
    let etc = tempfile::tempdir()?;
    fs::write(etc.path().join("resolv.conf"), format!("nameserver {NAME_SERVER}\n"))?;
    fs::write(etc.path().join("hosts"), "127.0.0.1 localhost\n")?;
    fs::write(etc.path().join("nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files dns\n")?;

    let is_root = rustix::process::geteuid().is_root();
    let mut command = Command::new("unshare");
    if !is_root {
        // The user becomes root of a user namespace, with the subordinate ids from 1 for containers.
        ["subuid", "subgid"]
            .iter()
            .try_for_each(|file| fs::write(etc.path().join(file), "root:1:65536\n"))?;
        command.args(["--user", "sh", "-c", r#"echo >&0; read mapped; exec unshare "$@""#, "sh"]);
    }
    command
        .args(["--net", "--mount", "sh", "-c", SET_UP])
        .arg(etc.path())
        .arg(env::current_exe()?)
        .args(args);
    command
        .env_clear()
        .env(MARKER, "1")
        .envs(KEPT.iter().filter_map(|name| Some((name, env::var_os(name)?))));
    if is_root {
        return command.stdin(Stdio::null()).status();
    }

    let (mut gate, theirs) = std::os::unix::net::UnixStream::pair()?;
    let mut child = command.stdin(std::os::fd::OwnedFd::from(theirs)).spawn()?;
    drop(command);
    gate.read_exact(&mut [0])?;
    map_ids(child.id())?;
    gate.write_all(b"\n")?;
    child.wait()
}

fn map_ids(pid: u32) -> io::Result<()> {
    let range = caged_container::id_map().map_err(io::Error::other)?;
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    [("newuidmap", uid, range.uid), ("newgidmap", gid, range.gid)].into_iter().try_for_each(
        |(helper, own, first)| {
            let args = [pid, 0, own, 1, 1, first, 65_536].map(|number| number.to_string());
            let mapped = Command::new(helper).args(args).status()?.success();
            mapped.then_some(()).ok_or_else(|| io::Error::other(format!("{helper} failed")))
        },
    )
}

/// Runs the calling test's `body` in a namespace. `name` is the test's own, with its modules.
///
/// # Panics
///
/// If the test fails there, or does not run.
pub fn test(name: &str, body: impl FnOnce()) {
    if let Some(proof) =
        env::args().skip_while(|arg| arg != "--skip").nth(1).filter(|_| is_inside())
    {
        body();
        return fs::write(proof, "ran").expect("cannot report the run");
    }
    // No test has a path for its name, so skipping one only carries that path inside.
    let proof = tempfile::NamedTempFile::new().expect("cannot make a temporary file");
    let args = ["--exact", name, "--include-ignored", "--quiet", "--skip"].map(OsStr::new);
    let status =
        rerun(args.into_iter().chain([proof.path().as_os_str()])).expect("cannot make a namespace");
    assert!(
        status.success() && fs::read(proof).is_ok_and(|proof| proof == b"ran"),
        "{name} failed in its namespace"
    );
}

/// Makes a module of [`test`]s from `async fn`s that each take an isolation. The caller's crate
/// needs `caged` and `tokio`.
#[macro_export]
macro_rules! suite {
    ($group:ident, $isolation:ident, $attribute:meta, $($module:ident::$case:ident,)*) => {
        mod $group {$(
            #[test]
            #[$attribute]
            fn $case() {
                $crate::test(concat!(stringify!($group), "::", stringify!($case)), || {
                    let case = super::$module::$case(caged::Isolation::$isolation);
                    let limit = std::time::Duration::from_secs(600);
                    let bounded = async { tokio::time::timeout(limit, case).await };
                    tokio::runtime::Runtime::new().unwrap().block_on(bounded).expect("the case hangs");
                });
            }
        )*}
    };
}
