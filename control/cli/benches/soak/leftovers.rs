//! Looks for what a server should have taken with it.

use std::fs;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};

use crate::host::{Client, Host, eventually, id_of, items};

/// Waits until all that a dead server started has ended by itself.
pub async fn await_no_processes() {
    let is_alone = || loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            outcome => break matches!(outcome, Err(Errno::CHILD)),
        }
    };
    eventually(async || is_alone().then_some(())).await;
}

/// With no sandbox left, there must be no mount, no control group, and no file without a row.
pub async fn assert_none(host: &Host, client: &Client) {
    assert_eq!(items(&client.get("sandboxes").await).len(), 0);
    assert_eq!(names(&host.home.join("sandboxes")), [""; 0]);
    let mut listed: Vec<_> = items(&client.get("snapshots").await).iter().map(id_of).collect();
    let all = items(&client.get("sandboxes?all=true").await);
    let database = rusqlite::Connection::open(host.home.join("caged.db")).unwrap();
    let mut checkpoints = database.prepare("SELECT id FROM snapshots WHERE is_checkpoint").unwrap();
    listed.extend(checkpoints.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap));
    listed.sort();
    assert_eq!(names(&host.home.join("snapshots")), listed);
    let top = names(&host.home);
    assert!(!top.iter().any(|name| name.starts_with('.')), "{top:?}");

    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(!mounts.contains(host.home.join("sandboxes").to_str().unwrap()), "{mounts}");
    let groups = control_groups(Path::new("/sys/fs/cgroup"));
    assert!(!all.iter().any(|sandbox| groups.contains(&id_of(sandbox))), "{groups}");
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let mut names: Vec<_> = entries.map(|it| it.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A line for each.
fn control_groups(group: &Path) -> String {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    let groups = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    groups.map(|it| format!("{}\n{}", it.path().display(), control_groups(&it.path()))).collect()
}
