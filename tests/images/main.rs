//! An imported image, as a guest sees it.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod sample;

use std::path::Path;
use std::time::Duration;

use caged::{Engine, Isolation, Network, Sandbox};
use tempfile::TempDir;

mod container {
    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn the_guest_sees_what_docker_would_show() {
        crate::the_guest_sees_what_docker_would_show(caged::Isolation::Container).await;
    }
}

mod vm {
    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs KVM"]
    async fn the_guest_sees_what_docker_would_show() {
        crate::the_guest_sees_what_docker_would_show(caged::Isolation::Vm).await;
    }
}

async fn the_guest_sees_what_docker_would_show(isolation: Isolation) {
    let scratch = TempDir::new().unwrap();
    let [home, cache, layout] = ["home", "cache", "layout"].map(|name| scratch.path().join(name));
    sample::write_layout(&layout);
    let engine = Engine::builder().home(home).cache(&cache).open().unwrap();
    engine.import_image(&layout, "sample").await.unwrap();

    let builder = engine.sandbox().template("sample").isolation(isolation).network(Network::None);
    // An emulated guest can be starved for longer than the default.
    let builder = builder.cpus(1).memory_mib(256).heartbeat_timeout(Duration::from_secs(120));
    let builder = match isolation {
        Isolation::Vm => builder.kernel(std::env::var_os("CAGED_TEST_KERNEL").unwrap()),
        _ => builder,
    };
    let sandbox = builder.create().await.unwrap();
    assert_layers_are_flattened(&sandbox).await;
    assert_attributes_are_kept(&sandbox).await;
    assert_settings_apply(&sandbox).await;
    sandbox.destroy().await.unwrap();

    // An ordinary user could not delete a container's tree in any other way.
    let trees = cache.join("trees");
    assert_eq!(count(&trees), usize::from(isolation == Isolation::Container));
    assert_eq!(engine.prune_images(true).await.unwrap().len(), 1);
    assert_eq!(count(&trees), 0);
}

async fn assert_layers_are_flattened(sandbox: &Sandbox) {
    let listing = sh(sandbox, r"find /case ! -type d -printf '%P %y %m %n %s\n'").await;
    let mut listing: Vec<_> = listing.lines().collect();
    listing.sort_unstable();
    let expected = [
        "execute-only f 111 1 6",
        "large f 644 1 2147483652",
        "link l 777 1 10",
        "linked-above f 644 2 3",
        "linked-below f 644 2 3",
        "marked f 644 1 0",
        "opaque/new f 644 1 0",
        "real/child f 644 1 5",
        "replaced f 644 1 3",
    ];
    assert_eq!(listing, expected);
    let contents = "cd /case; tail -qc 5 linked-above replaced link/child; tail -c 5 large";
    assert_eq!(sh(sandbox, contents).await, "oldnewchild\0tail");
}

async fn assert_attributes_are_kept(sandbox: &Sandbox) {
    let archive = sh(sandbox, "tar --xattrs -cC /case marked").await;
    assert!(archive.contains("SCHILY.xattr.user.note=two\nlines\n"), "{archive:?}");
    let owners = sh(sandbox, r"find /case/marked /tmp -maxdepth 0 -printf '%U:%G %m '").await;
    assert_eq!(owners, "7:8 644 0:0 1777 ");
}

async fn assert_settings_apply(sandbox: &Sandbox) {
    let script = r#"echo "$GREETING" >note; find /workspace/note -printf '%U:%G '; tail note"#;
    assert_eq!(sh(sandbox, script).await, "1000:2000 hello there\n");
}

async fn sh(sandbox: &Sandbox, script: &str) -> String {
    let output = sandbox.shell(script).output().await.unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn count(folder: &Path) -> usize {
    std::fs::read_dir(folder).into_iter().flatten().count()
}
