//! What a process costs the host in memory.

use std::fs;

use anyhow::{Context, Result};

/// The KiB that one more such process would take: anonymous and shared-memory pages, and page
/// tables. Pages of files are left out, since all VMs share them.
pub fn private_kib(process: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let field = |name: &str| -> Option<u64> {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse().ok()
    };
    let fields = ["RssAnon:", "RssShmem:", "VmPTE:"].map(field);
    fields.into_iter().sum::<Option<u64>>().context("the kernel reports no memory use")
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
