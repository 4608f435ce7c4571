//! What the workload's root can and cannot do.

use std::fs;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use caged::Isolation;

use crate::fixture::Fixture;

/// Makes system calls, each given as `number, arguments`, and returns their `errno`s.
async fn errors_of(sandbox: &Fixture, calls: &[String]) -> Vec<i32> {
    let script: String =
        calls.iter().map(|call| format!("print syscall({call}) < 0 ? 0 + $! : 0, ' ';")).collect();
    let output = sandbox.command("perl").args(["-e", &script]).output().await.unwrap();
    String::from_utf8(output.stdout)
        .unwrap()
        .split_whitespace()
        .map(|errno| errno.parse().unwrap())
        .collect()
}

pub async fn root_cannot_end_the_recording(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    sandbox
        .sh("for signal in $(seq 64); do kill -$signal 1; done; sleep 99 & kill -KILL -1; true")
        .await;
    for file in ["mem", "environ", "exe", "fd/3"] {
        sandbox.sh(&format!("! head -c 1 /proc/1/{file} && ! (echo >> /proc/1/{file})")).await;
    }
    let attempts = [
        format!("{}, {}, 1, 0, 0", libc::SYS_ptrace, libc::PTRACE_ATTACH),
        format!("{}, {}, 1, 0, 0", libc::SYS_ptrace, libc::PTRACE_SEIZE),
        format!("{}, syscall({}, 1, 0), 3, 0", libc::SYS_pidfd_getfd, libc::SYS_pidfd_open),
    ];
    assert_eq!(errors_of(&sandbox, &attempts).await, [libc::EPERM; 3]);

    sandbox.sh("touch still-recorded").await;
    let files = sandbox.clean_record().await.files();
    assert!(files.contains(&"touch create /workspace/still-recorded".to_owned()), "{files:?}");
}

pub async fn root_can_do_what_development_needs(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.name("my-box")).await;
    let script = r#"set -e; id -u; hostname; getent hosts my-box | cut -d' ' -f1
        useradd -m dev; su dev -c 'touch ~/f /tmp/f; stat -c %U ~/f > /dev/stdout'
        cp /usr/bin/id /tmp/id; chmod u+s /tmp/id; su dev -c '/tmp/id -u'
        perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => "localhost:80");
            print IO::Socket::INET->new("localhost:80") ? "connected\n" : "$!\n"'
        git init -q r; git -C r -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m m
        dpkg --purge --force-depends curl > /dev/null; ! command -v curl"#;
    assert_eq!(sandbox.sh(script).await, "0\nmy-box\n127.0.1.1\ndev\n0\nconnected\n");
}

pub async fn a_container_sees_nothing_of_the_host(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let home = &sandbox.host.home;
    let mounts = sandbox.sh("cat /proc/self/mountinfo /proc/1/cmdline /proc/self/cgroup").await;
    assert!(!mounts.contains(sandbox.host.scratch.path().to_str().unwrap()), "{mounts}");
    assert!(!sandbox.command("test").arg("-e").arg(home).output().await.unwrap().status.success());
    assert_eq!(sandbox.sh("exec ps -eo pid=,args=").await.lines().count(), 2);
    assert_eq!(sandbox.sh("ls -A /sys; cat /proc/cmdline").await, "");
    let devices =
        sandbox.sh("find /dev -type b,c | sort | tr '\n' ' '; ! mknod /tmp/disk b 8 0").await;
    assert!(
        devices.split_whitespace().all(|path| {
            ["full", "null", "pts/ptmx", "random", "tty", "urandom", "zero"].contains(&&path[5..])
        }),
        "{devices}"
    );

    // Both listeners are this test's own.
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let _unix = UnixListener::bind_addr(&SocketAddr::from_abstract_name(sandbox.id()).unwrap());
    let (port, name) = (tcp.local_addr().unwrap().port(), sandbox.id());
    let connect = format!(
        r#"perl -MIO::Socket -e 'IO::Socket::INET->new("127.0.0.1:{port}") or print "no ";
            IO::Socket::UNIX->new("\0{name}") or print "no"'"#
    );
    assert_eq!(sandbox.sh(&connect).await, "no no");

    // Root's files belong to neither the host's root nor the user who made the sandbox.
    sandbox.sh("touch /mine").await;
    let on_host = home.join("sandboxes").join(sandbox.id()).join("container/layer/upper/mine");
    let owner = fs::metadata(on_host).unwrap().uid();
    assert!(![0, fs::metadata(home).unwrap().uid()].contains(&owner), "{owner}");
}

pub async fn a_container_is_refused_the_kernels_wider_surface(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let refused = [
        format!("{}, {}, 1, 0", libc::SYS_socket, libc::AF_VSOCK),
        // The kernel ignores the upper half.
        format!("{}, (1 << 32) + {}, 1, 0", libc::SYS_socket, libc::AF_VSOCK),
        format!("{}, {}", libc::SYS_unshare, libc::CLONE_NEWUSER),
        format!("{}, {}", libc::SYS_unshare, libc::CLONE_NEWNS),
        format!("{}, {}, 0, 0, 0, 0", libc::SYS_clone, libc::CLONE_UNTRACED | libc::SIGCHLD),
        format!("{}, 1, {}, 0", libc::SYS_seccomp, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER),
        format!("{}, 0, -3, 0", libc::SYS_keyctl),
        format!("{}, 0, 0, 0", libc::SYS_bpf),
    ];
    assert_eq!(errors_of(&sandbox, &refused).await, [libc::EPERM; 8]);
    let x32_getpid = 0x4000_0000 | libc::SYS_getpid;
    let hidden = [libc::SYS_io_uring_setup, libc::SYS_clone3, x32_getpid]
        .map(|call| format!("{call}, 0, 0"));
    assert_eq!(errors_of(&sandbox, &hidden).await, [libc::ENOSYS; 3]);
}

pub async fn a_limit_holds_or_is_reported(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.memory_mib(128)).await;
    assert!(sandbox.info().notices.iter().any(|notice| notice.contains("disk")));
    if sandbox.info().notices.iter().any(|notice| notice.contains("memory")) {
        // Where the test runner has provided a cgroup, not finding it is a failure.
        return assert_eq!(std::env::var_os("CAGED_TEST_HAS_CGROUP"), None);
    }
    let hog = sandbox.command("dd").args(["if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"]);
    assert_eq!(hog.output().await.unwrap().status.signal(), Some(libc::SIGKILL));
    assert_eq!(sandbox.sh("echo survived").await, "survived\n");
}

pub async fn a_guest_has_its_own_kernel_and_one_vsock_connection(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.cpus(2).disk_gib(1)).await;
    assert!(sandbox.info().notices.is_empty());
    assert_ne!(sandbox.sh("cat /proc/version").await, fs::read_to_string("/proc/version").unwrap());
    assert_eq!(
        sandbox.sh("nproc; df -BG --output=size / | tail -1").await.replace(' ', ""),
        "2\n1G\n"
    );
    sandbox.sh("unshare --user --pid --net --mount --fork true; mkdir /sys/fs/cgroup/mine").await;

    // The agent's own port on this guest's monitor, and another.
    let connect = r#"perl -e 'for (1024, 1025) { socket S, 40, 1, 0 or die;
        print connect(S, pack "SSLLL", 40, 0, $_, 2, 0) ? "connected " : "refused " }'"#;
    assert_eq!(sandbox.sh(connect).await, "refused refused ");
    let record = sandbox.clean_record().await;
    assert_eq!(record.end(record.start("perl"))["exit_code"], 0);
}
