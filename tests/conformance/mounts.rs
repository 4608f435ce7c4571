//! The host's folders, shared live.

use std::fs;
use std::os::unix::fs::symlink;

use caged::{Error, Isolation, Mount, Network};

use crate::fixture::{Host, sh};

pub async fn a_mount_is_live_both_ways_and_in_no_snapshot(isolation: Isolation) {
    let host = Host::new();
    let [open, sealed] = ["open, with: a space", "sealed"].map(|it| host.scratch.path().join(it));
    for folder in [&open, &sealed] {
        fs::create_dir(folder).and_then(|()| fs::write(folder.join("file"), "host\n")).unwrap();
    }
    fs::write(host.scratch.path().join("outside"), "not shared").unwrap();
    symlink("../outside", open.join("link")).unwrap();
    let new = host.sandbox(isolation).mount(Mount::new(&open, "/workspace/open"));
    let sandbox = new.mount(Mount::new(&sealed, "/sealed").read_only(true)).create().await.unwrap();

    fs::write(open.join("later"), "later\n").unwrap();
    let script = "cat open/file /sealed/file open/later; echo guest > open/new; echo own > own
        mount -o remount,rw /sealed 2>/dev/null; ! (echo > /sealed/file) 2>&- && ! cat open/link 2>&-";
    assert_eq!(sh(&sandbox, script).await, "host\nhost\nlater\n");
    assert_eq!(fs::read_to_string(open.join("new")).unwrap(), "guest\n");
    assert_eq!(fs::read_to_string(sealed.join("file")).unwrap(), "host\n");

    let error = sandbox.snapshot().memory(true).create().await.unwrap_err();
    assert!(error.to_string().contains("files only"), "{error}");
    let id = sandbox.snapshot().create().await.unwrap().id;
    sh(&sandbox, "echo after > open/after").await;
    host.engine.restore_snapshot(&id, &sandbox).await.unwrap();
    assert_eq!(fs::read_dir(&open).unwrap().count(), 5);
    let child = host.engine.sandbox_from(&id).await.unwrap().network(Network::None);
    assert_eq!(sh(&child.create().await.unwrap(), "find . -type f").await, "./own\n");
}

pub async fn only_the_hosts_owner_mounts_and_never_the_state_folder(isolation: Isolation) {
    let host = Host::new();
    let folder = host.scratch.path().join("folder");
    fs::create_dir(&folder).unwrap();
    let refusals = [
        (Mount::new(host.scratch.path(), "/all").read_only(true), "state folder"),
        (Mount::new(folder.join("missing"), "/data"), "No such file"),
        (Mount::new(&folder, "/proc/x"), "nothing can be mounted"),
        (Mount::new(&folder, "/a/../b"), "nothing can be mounted"),
        (Mount::new(&folder, "data"), "nothing can be mounted"),
    ];
    for (mount, cause) in refusals {
        let error = host.sandbox(isolation).mount(mount).create().await.unwrap_err();
        assert!(matches!(&error, Error::Invalid(why) if why.contains(cause)), "{error:?}");
    }
    for other in [host.engine.as_owner("tenant", "owner"), host.engine.as_member("local", "member")]
    {
        let new = other.sandbox().isolation(isolation).mount(Mount::new(&folder, "/data"));
        assert!(matches!(new.create().await, Err(Error::Forbidden(_))));
    }
    let inner = folder.join("inner");
    fs::create_dir(&inner).unwrap();
    let new = host.sandbox(isolation).mount(Mount::new(&inner, "/inner"));
    let error = new.clone().mount(Mount::new(&folder, "/outer")).create().await.unwrap_err();
    assert!(error.to_string().contains("could replace"), "{error}");
    assert_eq!(host.sandbox_folders(), 0);

    let sandbox = new.create().await.unwrap();
    fs::rename(&inner, folder.join("moved")).and_then(|()| symlink(&host.home, &inner)).unwrap();
    assert!(matches!(sandbox.fork(1).await, Err(Error::State(_))));
    sandbox.stop().await.unwrap();
    let error = sandbox.wake().await.unwrap_err();
    assert!(error.to_string().contains("now a link"), "{error}");
}
