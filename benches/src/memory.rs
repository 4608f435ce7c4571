//! What a process costs the host in memory.

use std::fs;

use anyhow::{Context, Result};

/// The KiB that one more such process would take: anonymous and shared-memory pages, and page
/// tables. Pages of files are left out, since all VMs share them.
pub fn private_kib(process: u32) -> Result<u64> {
    sum_kib(&format!("/proc/{process}/status"), &["RssAnon:", "RssShmem:", "VmPTE:"])
}

/// Adds up some fields of one of the kernel's memory reports.
pub fn sum_kib(path: &str, names: &[&str]) -> Result<u64> {
    let report = fs::read_to_string(path)?;
    let field = |name: &&str| -> Option<u64> {
        let line = report.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse().ok()
    };
    names.iter().map(field).sum::<Option<u64>>().with_context(|| format!("{path} lacks {names:?}"))
}

/// When the host gives transparent huge pages: `always`, `madvise`, `never` or `absent`.
pub fn huge_page_mode() -> String {
    let modes = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    modes.unwrap_or_default().split(['[', ']']).nth(1).unwrap_or("absent").to_owned()
}

/// How much this process grows from one moment on.
pub struct Growth(u64);

impl Growth {
    pub fn from_now() -> Result<Self> {
        private_kib(std::process::id()).map(Self)
    }

    pub fn kib(&self) -> Result<u64> {
        Ok(private_kib(std::process::id())?.saturating_sub(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn touched_memory_counts() {
        let growth = Growth::from_now().unwrap();
        let _touched = std::hint::black_box(vec![1_u8; 64 << 20]);
        assert!((56 << 10..72 << 10).contains(&growth.kib().unwrap()));
    }
}
