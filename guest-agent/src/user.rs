//! The guest's users. A static program cannot ask libc, so this reads the files.

use std::os::unix::fs::chown;
use std::path::Path;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

#[derive(Debug, PartialEq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    groups: Vec<u32>,
    pub home: String,
}

impl User {
    /// Looks up `NAME` or `UID`, and perhaps `:GROUP`, as Docker does. `None` is root.
    pub fn find(name: Option<&str>) -> io::Result<Self> {
        let Some(name) = name else {
            return Ok(Self { uid: 0, gid: 0, groups: Vec::new(), home: "/root".into() });
        };
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        Self::parse(name, &read("/etc/passwd"), &read("/etc/group")).ok_or(Errno::NOENT.into())
    }

    fn parse(name: &str, passwd: &str, group: &str) -> Option<Self> {
        let (name, group_name) = name.split_once(':').map_or((name, None), |(a, b)| (a, Some(b)));
        let (users, groups) = (rows(passwd), rows(group));
        let (uid, gid, name, home) = match find(&users, name) {
            Some([name, _, uid, gid, _, home, ..]) => (id(uid)?, id(gid)?, *name, *home),
            _ => (id(name)?, 0, name, "/"),
        };
        let group_id = |name| find(&groups, name).and_then(|row| id(row.get(2)?)).or(id(name));
        let gid = group_name.map_or(Some(gid), group_id)?;
        let joined = groups.iter().filter_map(|row| match row[..] {
            [_, _, gid, members] if members.split(',').any(|member| member == name) => id(gid),
            _ => None,
        });
        Some(Self { uid, gid, groups: joined.chain([gid]).collect(), home: home.into() })
    }

    /// Becomes this user. The caller must have one thread.
    pub fn enter(&self) -> io::Result<()> {
        set_thread_groups(&self.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        set_thread_gid(Gid::from_raw(self.gid))?;
        Ok(set_thread_uid(Uid::from_raw(self.uid))?)
    }

    /// Creates a folder and those above it. The new ones are this user's.
    pub fn create_folders(&self, path: &Path) -> io::Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
        fs::create_dir_all(path)?;
        missing.into_iter().try_for_each(|folder| chown(folder, Some(self.uid), Some(self.gid)))
    }
}

fn rows(table: &str) -> Vec<Vec<&str>> {
    table.lines().map(|line| line.split(':').collect()).collect()
}

/// In both files, the first column is the name and the third the id.
fn find<'a>(rows: &'a [Vec<&'a str>], name: &str) -> Option<&'a [&'a str]> {
    let with = |column| rows.iter().find(|row| row.get(column) == Some(&name));
    with(0).or_else(|| with(2)).map(Vec::as_slice)
}

/// To the kernel, -1 means "leave it as it is".
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::User;

    #[test]
    fn users_and_groups_go_by_name_or_number() {
        let passwd = "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n";
        let find = |name| {
            let user = User::parse(name, passwd, "staff:x:50:web,app\napp:x:1001:\n")?;
            Some(format!("{} {} {:?} {}", user.uid, user.gid, user.groups, user.home))
        };
        assert_eq!(find("app").unwrap(), "1000 1001 [50, 1001] /home/app");
        assert_eq!(find("1000"), find("app"));
        assert_eq!(find("root:staff").unwrap(), "0 50 [50] /root");
        assert_eq!(find("7:8").unwrap(), "7 8 [8] /");
        assert_eq!(["ghost", "app:ghosts", "4294967295"].map(find), [None, None, None]);
    }
}
