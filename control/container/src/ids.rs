//! Finds the range of the host's ids that containers use.

use std::fs;

use caged_launcher::{ID_COUNT, IdMap};
use nix::unistd::{Uid, User};

use crate::Error;

/// Root needs no grant. Neither `useradd` nor systemd hands out ids from here.
const ROOT_DEFAULT: u32 = 0x7000_0000;

/// Where `useradd` starts to hand out ranges.
const FIRST_SUBORDINATE: u32 = 100_000;

/// The current user's subordinate ids.
pub fn id_map() -> Result<IdMap, Error> {
    let uid = Uid::effective();
    let user = User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
    let first_id = |file| {
        let table = fs::read_to_string(file).unwrap_or_default();
        granted(&table, [&user, &uid.to_string()])
            .or(uid.is_root().then_some(ROOT_DEFAULT))
            .ok_or_else(|| Error::NoIdRange { file, user: user.clone(), free: free_range(&table) })
    };
    Ok(IdMap { uid: first_id("/etc/subuid")?, gid: first_id("/etc/subgid")?, root_is_user: false })
}

/// The owner, first id and length of each range in a `subuid(5)` file.
fn ranges(table: &str) -> impl Iterator<Item = (&str, u32, u32)> {
    table.lines().filter_map(|line| {
        let mut fields = line.split(':').map(str::trim);
        Some((fields.next()?, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
    })
}

fn granted(table: &str, owners: [&str; 2]) -> Option<u32> {
    // A range from 0 would make the container's root the host's.
    ranges(table)
        .find(|&(owner, first, count)| owners.contains(&owner) && first > 0 && count >= ID_COUNT)
        .map(|(_, first, _)| first)
}

fn free_range(table: &str) -> String {
    let ends = ranges(table).map(|(_, first, count)| u64::from(first) + u64::from(count));
    let first = ends.fold(FIRST_SUBORDINATE.into(), u64::max);
    format!("{first}-{}", first + u64::from(ID_COUNT) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "# a comment\r\nsmall:100000:1000\r\nroot:0:65536\r\n1001:165536:65536\r\n";

    #[test]
    fn a_range_is_found_by_number_as_well_as_by_name() {
        assert_eq!(granted(TABLE, ["builder", "1001"]), Some(165_536));
    }

    #[test]
    fn a_range_that_is_short_or_holds_root_is_not_used() {
        assert_eq!(granted(TABLE, ["small", "1000"]), None);
        assert_eq!(granted(TABLE, ["root", "0"]), None);
    }

    #[test]
    fn the_suggested_range_overlaps_no_other() {
        assert_eq!(free_range(TABLE), "231072-296607");
        assert_eq!(free_range(""), "100000-165535");
    }
}
