//! File transfer.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;

use caged::{Error, FileKind, Isolation, Source};

use crate::fixture::Fixture;

pub async fn files_go_in_and_come_back_with_their_modes(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let data: Vec<u8> = (0..=250).cycle().take(1_000_000).collect();
    sandbox.write_file("new/folder/data", &data).await.unwrap();
    assert!(sandbox.read_file("/workspace/new/folder/data").await.unwrap() == data);

    let (sent, back) =
        (sandbox.host.scratch.path().join("sent"), sandbox.host.scratch.path().join("back"));
    fs::write(&sent, "#!/bin/sh\necho ran\n").unwrap();
    fs::set_permissions(&sent, Permissions::from_mode(0o755)).unwrap();
    sandbox.upload(&sent, "script").await.unwrap();
    sandbox.remove("new").await.unwrap();
    let record = sandbox.clean_record().await;
    let changes =
        ["write /workspace/new/folder/data", "write /workspace/script", "delete /workspace/new"];
    assert_eq!(record.files(), changes);
    let mut changes = record.0.iter().filter(|event| event.data["operation"] != "content");
    assert!(changes.all(|event| event.source == Source::Host));

    assert_eq!(
        sandbox.sh("./script; chown 7:8 script; chmod u+s script; ln -s script link").await,
        "ran\n"
    );
    sandbox.write_file("link", "changed").await.unwrap();
    assert_eq!(sandbox.sh("stat -c '%a %u %g' script").await, "4755 7 8\n");
    sandbox.download("link", &back).await.unwrap();
    assert_eq!(fs::read(&back).unwrap(), b"changed");
    assert_eq!(fs::metadata(&back).unwrap().permissions().mode() & 0o7777, 0o755);

    let listed = sandbox.list_dir(".").await.unwrap();
    let listed: Vec<_> =
        listed.iter().map(|entry| (entry.name.to_str().unwrap(), entry.kind)).collect();
    assert_eq!(listed, [("link", FileKind::Symlink), ("script", FileKind::File)]);
    assert_eq!(sandbox.metadata("link").await.unwrap().size, 7);
}

pub async fn a_failed_transfer_names_its_cause_and_loses_nothing(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    sandbox.sh("mkfifo fifo").await;
    let missing = sandbox.read_file("missing").await.unwrap_err();
    assert!(matches!(&missing, Error::Guest { error, .. } if error.kind() == ErrorKind::NotFound));
    assert!(missing.to_string().contains("/workspace/missing"), "{missing}");
    for special in ["fifo", "/dev/zero"] {
        let error = sandbox.read_file(special).await.unwrap_err();
        assert!(error.to_string().ends_with("not a regular file"), "{error}");
    }
    let error = sandbox.write_file("/etc", vec![0; 1 << 20]).await.unwrap_err();
    assert!(matches!(error, Error::Guest { error, .. } if error.kind() == ErrorKind::IsADirectory));

    let kept = sandbox.host.scratch.path().join("kept");
    fs::write(&kept, "mine").unwrap();
    assert!(matches!(sandbox.download("fifo", &kept).await, Err(Error::Guest { .. })));
    assert_eq!(fs::read(&kept).unwrap(), b"mine");

    // This file holds more than its length says, and the next one less.
    sandbox.write_file("old", "old").await.unwrap();
    for changing in ["/proc/self/status", "/sys/devices/system/cpu/online"] {
        let error = sandbox.upload(changing, "old").await.unwrap_err();
        assert!(error.to_string().contains("changed while"), "{error}");
    }
    assert_eq!(sandbox.sh("cat old; ls -A").await, "oldfifo\nold\n");
}

pub async fn another_user_writes_in_the_workspace(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let script = "echo $(id -un) $(id -gn) $HOME > mine; cat mine; ! touch /etc/mine 2>/dev/null";
    let output = sandbox.shell(script).user("nobody").output().await.unwrap();
    assert_eq!(
        (&output.stdout[..], output.status.code()),
        (&b"nobody nogroup /nonexistent\n"[..], 0)
    );
    let error = sandbox.command("true").user("ghost").output().await.unwrap_err();
    assert!(error.to_string().contains("no user \"ghost\""), "{error}");
}

pub async fn the_contents_of_workspace_text_files_are_kept(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    sandbox.write_file("note", "first").await.unwrap();
    let left_out = "echo key > .env; ln -s .env link; printf 'a\\0' > binary; echo x > /outside
        yes | head -c 300K > long; mkdir .git node_modules; echo x | tee .git/a node_modules/a";
    sandbox.sh(&format!("printf second > aside; mv aside note; {left_out}")).await;
    sandbox.sh("printf third > note; mkdir /root/.ssh; ln -s /root/.ssh keys").await;
    sandbox.write_file("keys/id", "key").await.unwrap();
    sandbox.write_file("node_modules/b", "x").await.unwrap();
    sandbox.destroy().await.unwrap();

    let mut kept = Vec::new();
    for event in sandbox.record().await.iter().filter(|event| event.data["operation"] == "content")
    {
        let blob =
            sandbox.host.engine.blob(&event.session_id, event.data["blob"].as_str().unwrap());
        kept.push(format!(
            "{} {}",
            event.data["path"],
            String::from_utf8(blob.await.unwrap()).unwrap()
        ));
    }
    // A file that was read while it was written has a version more, or the same one twice.
    let is_note = |kept: &String| kept.starts_with("\"/workspace/note\"");
    let others: Vec<_> =
        kept.iter().filter(|kept| !is_note(kept) && !kept.ends_with(' ')).collect();
    assert!(
        others.iter().all(|kept| kept.contains("aside") || kept.contains("long")),
        "{others:?}"
    );
    kept.retain(|kept| is_note(kept) && !kept.ends_with(' '));
    kept.dedup();
    assert_eq!(
        kept,
        ["first", "second", "third"].map(|text| format!("\"/workspace/note\" {text}"))
    );
    sandbox.host.engine.verify(sandbox.id()).await.unwrap();
}
