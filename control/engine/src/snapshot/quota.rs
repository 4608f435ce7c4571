//! The operator's limits on snapshots, and which ones go to keep within them.

use std::collections::HashMap;
use std::time::Duration;

use super::SnapshotInfo;
use crate::config::Config;
use crate::error::{Error, Result};

/// However small they are. It bounds the work that each new one takes.
const MAX_CHECKPOINTS: usize = 2000;

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    per_sandbox: usize,
    per_account: u64,
    checkpoints: u64,
    /// How long a microVM sleeps before its memory moves to the disk.
    pub page_out_after: Duration,
}

/// One snapshot's share of a quota.
pub struct Holding {
    pub id: String,
    pub sandbox_id: Option<String>,
    pub is_automatic: bool,
    /// The name and the cost of each part.
    pub parts: Vec<(String, u64)>,
}

impl Quota {
    pub fn new(config: &Config) -> Result<Self> {
        let file = &config.snapshots;
        let count = |text: &str| text.parse().map_err(|_| "give a whole number");
        let size = |value, default_mib| {
            let mib = config.amount(value, caged_notation::memory_mib)?;
            Ok::<_, Error>(u64::from(mib.unwrap_or(default_mib)) << 20)
        };
        Ok(Self {
            per_sandbox: config.amount(file.per_sandbox.as_ref(), count)?.unwrap_or(20),
            per_account: size(file.per_account.as_ref(), 10 << 10)?,
            checkpoints: size(file.checkpoints.as_ref(), 5 << 10)?,
            page_out_after: config
                .amount(file.page_out_after.as_ref(), caged_notation::duration)?
                .unwrap_or(Duration::from_secs(600)),
        })
    }

    /// The most that an account's checkpoints, or its other snapshots, may take.
    pub fn bytes(&self, for_checkpoints: bool) -> u64 {
        if for_checkpoints { self.checkpoints } else { self.per_account }
    }

    pub fn too_large(&self, for_checkpoints: bool) -> Error {
        let mib = self.bytes(for_checkpoints) >> 20;
        Error::State(if for_checkpoints {
            format!(
                "an account's checkpoints may take {mib} MiB, and this one does not fit; raise \
                 `checkpoints` under [snapshots] in config.toml"
            )
        } else {
            format!(
                "an account's snapshots may take {mib} MiB, and this one does not fit; delete some \
                 with `caged snapshot rm`, or raise `per_account` under [snapshots] in config.toml"
            )
        })
    }

    /// Picks what must go from `held`, which is oldest first and ends with `new`.
    pub fn make_room(&self, new: &SnapshotInfo, held: &[Holding]) -> Result<Vec<String>> {
        let is_checkpoint = new.trigger.is_checkpoint();
        let may_go = |it: &&Holding| it.is_automatic && it.id != new.id;
        let is_counted = |it: &&Holding| {
            is_checkpoint || it.sandbox_id.is_some() && it.sandbox_id == new.sandbox_id
        };
        let most = if is_checkpoint { MAX_CHECKPOINTS } else { self.per_sandbox };
        let excess = held.iter().filter(is_counted).count().saturating_sub(most);
        let mut going: Vec<_> =
            held.iter().filter(is_counted).filter(may_go).take(excess).collect();
        if going.len() < excess {
            return Err(Error::State(format!(
                "a sandbox may have {most} snapshots; delete one with `caged snapshot rm`, or \
                 raise `per_sandbox` under [snapshots] in config.toml"
            )));
        }

        let staying = || held.iter().filter(|it| going.iter().all(|gone| gone.id != it.id));
        let (mut users, mut total) = (HashMap::<&str, usize>::new(), 0);
        for (name, bytes) in staying().flat_map(|it| &it.parts) {
            let count = users.entry(name).or_default();
            total += if *count == 0 { *bytes } else { 0 };
            *count += 1;
        }
        let mut candidates = staying().filter(may_go).collect::<Vec<_>>().into_iter();
        while total > self.bytes(is_checkpoint) {
            let oldest = candidates.next().ok_or_else(|| self.too_large(is_checkpoint))?;
            for (name, bytes) in &oldest.parts {
                let count = users.entry(name).and_modify(|count| *count -= 1).or_default();
                total -= if *count == 0 { *bytes } else { 0 };
            }
            going.push(oldest);
        }
        Ok(going.into_iter().map(|it| it.id.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Trigger;

    const QUOTA: Quota =
        Quota { per_sandbox: 3, per_account: 100, checkpoints: 50, page_out_after: Duration::MAX };

    /// An id that starts with `a` is automatic. Each part is named after its size.
    fn room(held: &[(&str, &[u64])]) -> Result<Vec<String>> {
        let holding = |(id, parts): &(&str, &[u64])| Holding {
            id: id.to_string(),
            sandbox_id: Some("cage".into()),
            is_automatic: id.starts_with('a'),
            parts: parts.iter().map(|bytes| (bytes.to_string(), *bytes)).collect(),
        };
        let mut new = SnapshotInfo::new("", "", Trigger::Manual).unwrap();
        (new.id, new.sandbox_id) = (held.last().unwrap().0.into(), Some("cage".into()));
        QUOTA.make_room(&new, &held.iter().map(holding).collect::<Vec<_>>())
    }

    #[test]
    fn the_oldest_automatic_one_goes_and_never_a_manual_one() {
        assert_eq!(room(&[("m1", &[]), ("a1", &[]), ("a2", &[]), ("m2", &[])]).unwrap(), ["a1"]);
        let full = room(&[("m1", &[]), ("m2", &[]), ("m3", &[]), ("a1", &[])]).unwrap_err();
        assert!(full.to_string().contains("per_sandbox"), "{full}");
    }

    #[test]
    fn a_shared_part_counts_once_and_is_freed_by_its_last_user() {
        assert!(room(&[("a1", &[90]), ("a2", &[90, 5]), ("m", &[90, 5, 4])]).unwrap().is_empty());
        assert_eq!(room(&[("a1", &[90]), ("a2", &[90, 5]), ("m", &[20])]).unwrap(), ["a1", "a2"]);
        let full = room(&[("m1", &[90]), ("a", &[5]), ("m2", &[20])]).unwrap_err();
        assert!(full.to_string().contains("per_account"), "{full}");
    }
}
