//! What the record holds.

use caged::{Isolation, Source};
use serde_json::{Value, json};

use crate::fixture::Fixture;

pub async fn programs_have_their_arguments_parent_pipes_and_end(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    sandbox.write_file("crash", "#!/bin/sh\nkill -SEGV $$\n").await.unwrap();
    let script = r#"cd /tmp; seq 3 | (tac > /dev/null); env -C / false '' "$(printf '\377')"
        chmod +x /workspace/crash; /workspace/crash now; missing-program; /etc/hosts; true"#;
    sandbox.sh(script).await;

    let record = sandbox.clean_record().await;
    let programs: Vec<_> =
        record.0.iter().filter_map(|event| event.data["argv"][0].as_str()).collect();
    assert_eq!(programs.len(), 7, "{programs:?}");
    let [shell, seq, tac, env, falsity, crash] =
        ["sh", "seq", "tac", "env", "false", "/workspace/crash"].map(|name| record.start(name));
    assert_eq!((shell.source, seq.source), (Source::Host, Source::Guest));
    assert_eq!(shell.data["argv"], json!(["sh", "-c", script]));

    assert_eq!(seq.data["argv"], json!(["seq", "3"]));
    assert_eq!(
        (&seq.data["cwd"], &seq.data["executable"]),
        (&json!("/tmp"), &json!("/usr/bin/seq"))
    );
    assert_eq!([&seq.data["parent"], &tac.data["parent"]], [shell.sequence; 2]);
    assert!(seq.data["stdout_pipe"].is_u64());
    assert_eq!(seq.data["stdout_pipe"], tac.data["stdin_pipe"]);
    assert_eq!(tac.data["stdout_pipe"], Value::Null);

    // `env` becomes `false` in the same process, and so shares its end.
    assert_eq!(falsity.data["argv"], json!(["false", "", "\\xff"]));
    assert_eq!(
        (&falsity.data["parent"], &falsity.data["cwd"]),
        (&json!(env.sequence), &json!("/"))
    );
    assert_eq!(falsity.data["pid"], env.data["pid"]);
    assert_eq!(
        [shell, seq, env, falsity].map(|start| &record.end(start)["exit_code"]),
        [0, 0, 1, 1]
    );

    assert_eq!(crash.data["argv"], json!(["/workspace/crash", "now"]));
    assert_eq!(record.end(crash)["signal"], libc::SIGSEGV);
}

pub async fn a_thousand_short_programs_give_a_thousand_starts(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.cpus(2)).await;
    sandbox.sh("seq 1000 | xargs -n 1 -P 4 true").await;
    let record = sandbox.clean_record().await;
    let argument = |start: &caged::Event| start.data["argv"][1].as_str().unwrap().parse().unwrap();
    let mut arguments: Vec<u32> = record.starts("true").map(argument).collect();
    arguments.sort_unstable();
    assert_eq!(arguments, (1..=1000).collect::<Vec<_>>());
    assert!(record.starts("true").all(|start| record.end(start)["exit_code"] == 0));
}

pub async fn threads_and_odd_ways_to_execute_are_followed(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let perl = async |script: &str| {
        sandbox
            .command("perl")
            .args(["-Mthreads", "-e", script])
            .output()
            .await
            .unwrap()
            .status
            .code()
    };
    // A thread writes a file, and then another replaces the whole process.
    let from_threads = "threads->create(sub { open F, '>', 'by-thread'; close F })->join;
        threads->create(sub { exec 'expr', '0' })->join";
    assert_eq!(perl(from_threads).await, 1);
    // A program that was never a file on disk; 319 is `memfd_create`.
    let from_memory = r#"my $name = 'm'; my $fd = syscall(319, $name, 0); open my $to, '>&=', $fd;
        open my $from, '<', '/usr/bin/true'; local $/; syswrite $to, <$from>;
        exec { "/proc/self/fd/$fd" } 'disguised', 'x'"#;
    assert_eq!(perl(from_memory).await, 0);
    sandbox.sh("printf %.0s $(seq 30000) > /dev/null; /bin/true $(seq 30000)").await;

    let record = sandbox.clean_record().await;
    assert_eq!(record.end(record.start("expr"))["exit_code"], 1);
    assert_eq!(
        record.files()[..2],
        ["perl create /workspace/by-thread", "perl write /workspace/by-thread"]
    );
    let executable = record.start("disguised").data["executable"].as_str().unwrap();
    assert!(executable.starts_with("/memfd:m"), "{executable}");
    assert_eq!(record.start("/bin/true").data["truncated"], true);
}

pub async fn file_changes_that_succeed_name_their_program(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    sandbox
        .sh("mkdir d; echo 1 > d/a; mv d/a d/b; ln -s d link; ln d/b link/c; rm d/b; truncate -s 0 link/c
            echo x >> /etc/profile; rm /etc/issue; touch /dev/shm/s; echo > /dev/null; cat d/c
            exec 2> /dev/null; mkdir d; rmdir d; rm gone; mv gone d; (echo > gone/file); true")
        .await;
    let expected = [
        "mkdir create /workspace/d",
        "sh create /workspace/d/a",
        "sh write /workspace/d/a",
        "mv rename /workspace/d/a /workspace/d/b",
        "ln create /workspace/link",
        "ln create /workspace/d/c",
        "rm delete /workspace/d/b",
        "truncate write /workspace/d/c",
        "sh write /etc/profile",
        "rm delete /etc/issue",
        "touch create /dev/shm/s",
        "touch write /dev/shm/s",
    ];
    assert_eq!(sandbox.clean_record().await.files(), expected);
}

pub async fn paths_are_those_at_the_time_of_the_change(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let shipped = sandbox.sh("find /usr/share/git-core").await;
    // One process, so nothing makes the recorder look before the folders have moved and gone.
    let script =
        "mkdir 'a'; mkdir 'a/b'; symlink 'x', 'a/b/1'; rename 'a', 'z'; symlink 'x', 'z/b/2';
        unlink 'z/b/1', 'z/b/2'; rmdir 'z/b'; rmdir 'z'";
    sandbox.sh(&format!("perl -e \"{script}\"; rm -r /usr/share/git-core")).await;

    let files = sandbox.clean_record().await.files();
    let (by_perl, by_rm) = files.split_at(9);
    let expected = [
        "create a",
        "create a/b",
        "create a/b/1",
        "rename a z",
        "create z/b/2",
        "delete z/b/1",
        "delete z/b/2",
        "delete z/b",
        "delete z",
    ];
    let mut by_perl: Vec<_> = by_perl.iter().map(|line| line.replace("/workspace/", "")).collect();
    // Changes to different files within a few milliseconds may swap places.
    by_perl[5..7].sort();
    assert_eq!(by_perl, expected.map(|change| format!("perl {change}")));

    let mut deleted: Vec<_> =
        by_rm.iter().map(|line| line.strip_prefix("rm delete ").unwrap()).collect();
    let mut shipped: Vec<_> = shipped.lines().collect();
    deleted.sort_unstable();
    shipped.sort_unstable();
    assert_eq!(deleted, shipped);
}

pub async fn sensitive_reads_are_recorded_and_build_output_is_summarised(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.sensitive_path("*.key")).await;
    for path in ["app/.env", "app/server.key", "app/notes", "node_modules/.keep"] {
        sandbox.write_file(path, "secret").await.unwrap();
    }
    sandbox.read_file("app/.env").await.unwrap();
    let before = sandbox.clean_record().await.files().len();
    sandbox
        .sh("cat app/notes; ls -l app; head .env; ln -s app/.env innocent; tac innocent
            cd app; od server.key; setpriv --reuid 9 tail /etc/shadow; wc /etc/shadow
            for n in $(seq 100); do echo > ../node_modules/$n; done")
        .await;

    let record = sandbox.clean_record().await;
    let mut files = record.files().split_off(before);
    // Counts are reported once a second, so a slow guest has several summaries.
    files.dedup();
    let expected = [
        "ln create /workspace/innocent",
        "tac read /workspace/app/.env",
        "od read /workspace/app/server.key",
        "wc read /etc/shadow",
        "sh summary /workspace/node_modules",
    ];
    assert_eq!(files, expected);
    assert_eq!(
        record.0.iter().filter_map(|event| event.data["creates"].as_u64()).sum::<u64>(),
        100
    );
}

pub async fn a_mount_that_is_not_watched_is_a_recorded_loss(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    sandbox
        .sh("mount --bind /etc /srv; mount -t tmpfs none /mnt; cp /bin/true /mnt; /mnt/true 1")
        .await;
    sandbox.sh("unshare -m sh -c 'mount -t tmpfs none /media; ls /media'").await;

    let record = crate::fixture::Record(sandbox.record().await);
    assert_eq!(record.start("/mnt/true").data["argv"][1], "1");
    let losses: Vec<_> =
        record.0.iter().filter_map(|event| event.data["message"].as_str()).collect();
    let expected = ["/mnt", "/media"]
        .map(|path| format!("files on the tmpfs mounted at {path} are not recorded"));
    assert_eq!(losses, expected);
}

pub async fn a_link_through_proc_self_cannot_misname_a_file(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    sandbox
        .sh("mkdir -p a etc; touch etc/passwd; cd a; ln -s /proc/self/cwd c; rm c/../etc/passwd")
        .await;
    let record = crate::fixture::Record(sandbox.record().await);
    let is_named = record.files().contains(&"rm delete /workspace/etc/passwd".to_owned());
    assert!(is_named || record.0.iter().any(|event| event.data["code"] == "recording_loss"));
    assert!(!record.files().contains(&"rm delete /etc/passwd".to_owned()));
}

pub async fn covering_proc_or_failing_an_exec_forges_no_command(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    // A script that cannot start, then a static program that was never a file; it waits for input.
    let script = r#"exec { './bad' } 'harmless'; my $name = 'm'; my $fd = syscall(319, $name, 0);
        open my $to, '>&=', $fd; open my $from, '<', '/usr/sbin/ldconfig'; local $/;
        syswrite $to, <$from>; exec { "/proc/self/fd/$fd" } 'real', '-N', '-X', '-f', '/dev/stdin'"#;
    sandbox.write_file("script", script).await.unwrap();
    sandbox.sh("echo '#!/nope' > bad; chmod +x bad; sleep 5 | perl script").await;
    // 166 is `umount2`, and 2 detaches.
    let unmount = "perl -e 'syscall(166, $path = q(/proc), 2) == 0 or die for 1, 2'";
    sandbox.sh(&format!("mount --bind /etc /proc; touch seen; {unmount}")).await;

    let record = sandbox.clean_record().await;
    assert_eq!((record.starts("harmless").count(), record.starts("real").count()), (0, 1));
    assert!(record.files().contains(&"touch create /workspace/seen".to_owned()));
    assert_eq!(sandbox.sh("echo still works").await, "still works\n");
}
